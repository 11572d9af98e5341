// Sends a real server generated ops and requests. Any may be refused, but none may end a process,
// break a backend, get an unclear error, or touch another lease's memory.
#include <gmock/gmock.h>
#include <grpcpp/create_channel.h>

#include <csignal>
#include <deque>
#include <map>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "client/cpp/client.h"
#include "kernelserve/v1/memory.pb.h"
#include "tests/fuzz/message_mutator.h"
#include "tests/fuzz/starting_ops.h"
#include "tests/support/must.h"
#include "tests/support/raw_call.h"
#include "tests/support/raw_ring.h"
#include "tests/support/server_process.h"

namespace kernelserve {
namespace {

using absl::StatusCode;
using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::MethodDescriptor;

constexpr int kGenerations = 150;
constexpr int kOpsOfEachKind = 32;
constexpr int kGenerationsInATurn = 12;  // For the ops of a large family.
constexpr int64_t kLeasedBytes = 1 << 19;
constexpr const char* kPublishedName = "weights";

std::unique_ptr<Message> New(const Descriptor* type) {
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

// Whether so many ops share its message that there is no time to send each in every generation.
bool IsOfALargeFamily(const FieldDescriptor& kind) {
  int members = 0;
  for (int i = 0; i < v1::Op::descriptor()->field_count(); ++i)
    members += v1::Op::descriptor()->field(i)->message_type() == kind.message_type() ? 1 : 0;
  return members > 4;
}

// The messages of one type that have each ended in a new way. They stand in for coverage, which a
// server in another process does not give.
class Corpus {
 public:
  explicit Corpus(const Descriptor* type) { refused_.push_back({New(type)}); }

  std::unique_ptr<Message> Breed(Dice& dice, MessageMutator& mutator) const {
    const Entry& parent = PickParent(dice);
    std::unique_ptr<Message> child = New(parent.message->GetDescriptor());
    child->CopyFrom(*parent.message);
    mutator.Repair(*child, parent.error);
    while (dice.OneIn(accepted_.empty() ? 20 : 4)) mutator.Mutate(*child);
    return child;
  }

  // One that is known to be valid. It counts as no success, and no other takes its place.
  void Plant(const Message& message) {
    std::unique_ptr<Message> copy = New(message.GetDescriptor());
    copy->CopyFrom(message);
    accepted_.push_back({std::move(copy)});
  }

  void Learn(std::unique_ptr<Message> message, const absl::Status& status) {
    std::string ending(status.message().substr(0, status.message().find('"')));
    std::erase_if(ending, [](char letter) { return !absl::ascii_isalpha(letter); });
    std::vector<const FieldDescriptor*> fields;
    message->GetReflection()->ListFields(*message, &fields);
    if (status.ok()) {
      for (const auto* field : fields) ending += field->name() + " ";
      ++successes_;
    }
    Entry fresh{std::move(message), std::string(status.message()), fields.size()};
    if (!status.ok()) recent_.push_back(fresh);
    if (recent_.size() > kOpsOfEachKind) recent_.pop_front();

    auto& pool = status.ok() ? accepted_ : refused_;
    const auto [known, is_new] = endings_.try_emplace(ending, pool.size());
    if (is_new) pool.emplace_back();
    // Of two that end alike, the smaller has less else wrong with it.
    Entry& entry = pool[known->second];
    if (is_new || fresh.fields <= entry.fields) entry = std::move(fresh);
  }

  bool has_valid() const { return !accepted_.empty(); }
  int successes() const { return successes_; }
  size_t endings() const { return endings_.size(); }

 private:
  struct Entry {
    std::shared_ptr<const Message> message;
    std::string error;
    size_t fields = 0;
  };

  const Entry& PickParent(Dice& dice) const {
    if (!accepted_.empty() && dice.OneIn(2)) return accepted_[dice.Below(std::ssize(accepted_))];
    // A run of repairs gets further than any one, though most of its steps end in no new way.
    if (!recent_.empty() && !dice.OneIn(accepted_.empty() ? 30 : 2)) {
      return recent_[dice.Below(std::ssize(recent_))];
    }
    return refused_[dice.Below(std::ssize(refused_))];
  }

  std::vector<Entry> accepted_, refused_;
  std::deque<Entry> recent_;               // Refused.
  std::map<std::string, size_t> endings_;  // Each one's place in its pool.
  int successes_ = 0;
};

// Each unary RPC, but for those that would take away the fuzzer's own lease, memory or backends.
std::vector<const MethodDescriptor*> MethodsToFuzz() {
  const std::set<std::string> left_out = {"InjectFault",  "SetBackendEnabled", "RenewLease",
                                          "ReleaseLease", "ReleaseBuffer",     "ReleaseTensor",
                                          "HoldLease",    "EndLease"};
  std::vector<const MethodDescriptor*> methods = EveryRpc();
  std::erase_if(methods, [&](const MethodDescriptor* method) {
    return method->client_streaming() || left_out.contains(method->name());
  });
  return methods;
}

// A new server, with a lease for the fuzzer and a bystander's tensors on both sides of its memory.
class Target {
 public:
  Target() {
    v1::CreateLeaseResponse lease;
    Must(Call("CreateLease", v1::CreateLeaseRequest(), lease));
    lease_ = lease.lease_id();
    AddCanary();
    v1::CreateTensorRequest tensor_request;
    tensor_request.set_dtype(v1::DTYPE_INT8);
    tensor_request.add_shape(kLeasedBytes);
    Must(Call("CreateTensor", tensor_request, tensor_));
    AddCanary();
    v1::CreateBufferRequest buffer_request;
    buffer_request.set_size_bytes(kLeasedBytes);
    Must(Call("CreateBuffer", buffer_request, buffer_));
    PublishCanary();
  }

  MessageMutator::Vocabulary Vocabulary() const {
    const std::string& resident = tensor_.tensor().resident_id();
    return {buffer_.buffer_id(),
            resident,
            {"",
             "",
             "cpu",
             "cpu",
             "reference",
             "reference",
             "cpu:0",
             "cuda",
             "gemm",
             "%n\n\u202e",
             std::string(9000, 'x'),
             buffer_.buffer_id(),
             resident,
             canaries_[0].tensor().resident_id(),
             kPublishedName,
             published_.resident_id(),
             "n",
             "x",
             "n * n",
             "(n - 9) / 2",
             "n / (n - 3)",
             "-n * 4611686018427387904"}};
  }

  // A published canary, which the fuzzer's lease may read.
  const v1::Tensor& published() const { return published_; }

  v1::Tensor PackedWeight(const std::vector<int64_t>& shape) {
    v1::PackWeightRequest request;
    v1::PackWeightResponse response;
    *request.mutable_weight() = PackingOf(shape);
    Must(Call("PackWeight", request, response));
    return response.tensor();
  }

  absl::Status Call(const std::string& rpc, const Message& request, Message& response) {
    // Every other call that a ring can carry takes one.
    if (std::ranges::count(ring::kRpcs, rpc) > 0 && ++calls_for_either_ % 2 == 0)
      return ring_->Call(rpc, request, response, lease_);
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(2));
    if (!lease_.empty()) context.AddMetadata("kernelserve-lease", lease_);
    const auto reply = RawCall(channel_, context, rpc, request.SerializeAsString());
    if (reply.ok()) {
      EXPECT_TRUE(response.ParseFromString(*reply));
    }
    return reply.status();
  }

  // Damages a ring of the fuzzer's lease while the server reads `request` from it.
  void Scribble(Dice& dice, const std::string& rpc, const Message& request) {
    std::mt19937_64 random(dice.Bits());
    scribbled_on_ = Must(RawRing::Open(channel_));
    scribbled_on_->ring().Send(rpc, lease_, request,
                               std::chrono::system_clock::now() + std::chrono::minutes(2));
    do {
      scribbled_on_->Scribble(random);
    } while (!dice.OneIn(4));
  }

  void ExpectUnharmed() {
    EXPECT_EQ(Must(bystander_.GetInfo()).devices(0).worker_restarts(), 0);
    for (const v1::Breaker& breaker : Must(bystander_.GetBreakers())) {
      EXPECT_EQ(breaker.trips(), 0) << breaker.ShortDebugString();
    }
    for (const client::ResidentTensor& canary : canaries_) {
      EXPECT_TRUE(Must(canary.Read()).data() == canary_bytes_);
    }
  }

  void Stop() {
    EXPECT_EQ(server_->Stop(SIGTERM), 0);
    if (testing::Test::HasFailure()) std::cerr << "The server's log:\n" << server_->Log();
  }

 private:
  void AddCanary() {
    canaries_.push_back(Must(bystander_.Upload(client::InlineTensor(
        v1::DTYPE_INT8, {std::ssize(canary_bytes_)}, client::AsBytes(canary_bytes_)))));
  }

  void PublishCanary() {
    AddCanary();
    Must(bystander_.Publish(kPublishedName, {{"canary", canaries_.back().tensor()}}));
    v1::OpenRequest request;
    v1::OpenResponse opened;
    request.set_name(kPublishedName);
    Must(Call("Open", request, opened));
    published_ = opened.entries(0).tensor();
  }

  static std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  const std::unique_ptr<ServerProcess> server_ = Must(ServerProcess::Start(
      {"--max_op_flops=1e7", "--max_tensor_bytes=1000000", "--max_shared_bytes=100000000",
       "--max_resident_bytes=100000000", "--max_scratch_bytes=100000000", "--default_lease_ttl=1h",
       "--cpu_threads=2"}));
  const client::Client bystander_ = Must(client::Client::Connect(server_->address()));
  const std::string canary_bytes_ = std::string(4096, 'c');
  std::vector<client::ResidentTensor> canaries_;
  const std::shared_ptr<grpc::Channel> channel_ = OpenChannel(server_->address());
  const std::unique_ptr<RawRing> ring_ = Must(RawRing::Open(channel_));
  std::unique_ptr<RawRing> scribbled_on_;  // Kept open, so that the server goes on reading it.
  int calls_for_either_ = 0;
  std::string lease_;
  v1::CreateTensorResponse tensor_;
  v1::CreateBufferResponse buffer_;
  v1::Tensor published_;
};

void ExpectAFairEnding(const Message& request, const absl::Status& status) {
  const std::set refusals = {StatusCode::kInvalidArgument,    StatusCode::kNotFound,
                             StatusCode::kFailedPrecondition, StatusCode::kResourceExhausted,
                             StatusCode::kUnimplemented,      StatusCode::kAlreadyExists};
  EXPECT_TRUE(status.ok() || (refusals.contains(status.code()) && !status.message().empty() &&
                              status.message().size() < 1000))
      << status << "\nfor " << request.GetTypeName() << " "
      << request.ShortDebugString().substr(0, 4000);
}

class Fuzzer {
 public:
  explicit Fuzzer(Dice& dice) : dice_(dice), mutator_(dice, target_.Vocabulary()) {}

  void Run() {
    PlantStartingOps();
    PlantPublishing();
    PlantVaryingProgram();
    for (int i = 0; i < kGenerations && !testing::Test::HasFailure(); ++i) {
      for (int kind = 0; kind < v1::Op::descriptor()->field_count(); ++kind) {
        const FieldDescriptor& field = *v1::Op::descriptor()->field(kind);
        if ((i + kind) % kGenerationsInATurn == 0 || !IsOfALargeFamily(field)) SendOps(field);
      }
      for (const MethodDescriptor* method : MethodsToFuzz()) SendRequest(*method);
      target_.Scribble(dice_, "Execute",
                       *CorpusOf(v1::ExecuteRequest::descriptor()).Breed(dice_, mutator_));
      target_.ExpectUnharmed();
    }
    target_.Stop();
    for (int kind = 0; kind < v1::Op::descriptor()->field_count(); ++kind) {
      const auto& field = *v1::Op::descriptor()->field(kind);
      const Corpus& corpus = CorpusOf(field);
      std::cout << "  " << field.name() << ": " << corpus.successes() << " ran, "
                << corpus.endings() << " endings\n";
    }
  }

  Corpus& CorpusOf(const Descriptor* type) {
    return corpora_.try_emplace(type, type).first->second;
  }

  // A large family's ops have one each, since they take different fields of its message.
  Corpus& CorpusOf(const FieldDescriptor& kind) {
    if (!IsOfALargeFamily(kind)) return CorpusOf(kind.message_type());
    return corpora_of_ops_.try_emplace(&kind, kind.message_type()).first->second;
  }

 private:
  // Every kind of op gets a valid one, so none depends on luck to get past validation.
  void PlantStartingOps() {
    for (const v1::Op& op :
         StartingOps(target_.Vocabulary().resident_id, target_.PackedWeight(kWeightShape),
                     target_.PackedWeight(kExpertsShape))) {
      Plant(op);
    }
    for (const auto& shape : {kWeightShape, kExpertsShape})
      CorpusOf(v1::PackWeightOp::descriptor()).Plant(PackingOf(shape));
    for (int kind = 0; kind < v1::Op::descriptor()->field_count(); ++kind) {
      const FieldDescriptor& field = *v1::Op::descriptor()->field(kind);
      if (!CorpusOf(field).has_valid()) Plant(ExampleOp(field.name()));
    }
  }

  void Plant(const v1::Op& op) {
    v1::ExecuteRequest request;
    *request.add_ops() = op;
    const auto& kind = *v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
    EXPECT_EQ(EndingsOf(request).at(0), absl::OkStatus())
        << "give " << kind.name() << " a valid op in starting_ops.cc";
    CorpusOf(kind).Plant(v1::Op::GetReflection()->GetMessage(op, &kind));
  }

  void PlantPublishing() {
    v1::PublishRequest publish;
    publish.set_name(kPublishedName);
    *publish.add_entries()->mutable_tensor() = target_.published();
    v1::PublishRequest::Entry& packed = *publish.add_entries();
    packed.set_key("packed");
    *packed.mutable_tensor() = target_.PackedWeight(kWeightShape);
    CorpusOf(v1::PublishRequest::descriptor()).Plant(publish);
  }

  void PlantVaryingProgram() {
    v1::CreateProgramRequest create;
    v1::CreateProgramResponse created;
    v1::ArithmeticOp& add = *create.add_ops()->mutable_add();
    *add.mutable_a() = client::Named("x");
    *add.mutable_b() =
        client::Varying(client::Named("x", v1::DTYPE_INT8, {}), {"n"}, {"-1"}, "n - 1");
    *add.mutable_out() = client::Varying(client::Named("y"), {"n"});
    (*create.mutable_inputs())["x"] =
        client::Varying(client::TensorSpec(v1::DTYPE_INT8, {}), {"n"});
    (*create.mutable_sizes())["n"] = 1000;
    create.add_outputs("y");
    create.add_requirements("n - 2");
    Must(target_.Call("CreateProgram", create, created));
    CorpusOf(v1::CreateProgramRequest::descriptor()).Plant(create);

    v1::ExecuteRequest run;
    v1::Tensor& x = (*run.mutable_inputs())["x"] = client::TensorSpec(v1::DTYPE_INT8, {3});
    x.set_resident_id(target_.Vocabulary().resident_id);
    run.set_program_id(created.program_id());
    Must(target_.Call("Execute", run, *New(v1::ExecuteResponse::descriptor())));
    CorpusOf(v1::ExecuteRequest::descriptor()).Plant(run);
  }

  void SendOps(const FieldDescriptor& kind) {
    Corpus& corpus = CorpusOf(kind);
    std::vector<std::unique_ptr<Message>> ops;
    v1::ExecuteRequest request;
    for (int i = 0; i < kOpsOfEachKind; ++i) {
      ops.push_back(corpus.Breed(dice_, mutator_));
      v1::Op::GetReflection()->MutableMessage(request.add_ops(), &kind)->CopyFrom(*ops.back());
    }
    const std::vector<absl::Status> endings =
        request.ops(0).has_pack_weight() ? EndingsOfPacking(request) : EndingsOf(request);
    ASSERT_EQ(endings.size(), ops.size());
    for (int i = 0; i < kOpsOfEachKind; ++i) {
      ExpectAFairEnding(*ops[i], endings[i]);
      corpus.Learn(std::move(ops[i]), endings[i]);
    }
  }

  // A list in which a tensor has a name is refused whole, so its ops are then sent one by one.
  std::vector<absl::Status> EndingsOf(const v1::ExecuteRequest& request) {
    v1::ExecuteResponse response;
    const absl::Status whole = target_.Call("Execute", request, response);
    if (!whole.ok() && request.ops_size() == 1) return {whole};
    std::vector<absl::Status> endings;
    if (whole.ok()) {
      for (const v1::Result& result : response.results())
        endings.push_back(client::ToStatus(result));
      return endings;
    }
    ExpectAFairEnding(request, whole);
    for (const v1::Op& op : request.ops()) {
      v1::ExecuteRequest alone;
      *alone.add_ops() = op;
      endings.push_back(EndingsOf(alone).at(0));
    }
    return endings;
  }

  // Execute refuses this op unread, so it goes to its own RPC, and what that makes is read back.
  std::vector<absl::Status> EndingsOfPacking(const v1::ExecuteRequest& request) {
    std::vector<absl::Status> endings;
    for (const v1::Op& op : request.ops()) {
      v1::PackWeightRequest pack;
      v1::PackWeightResponse packed;
      *pack.mutable_weight() = op.pack_weight();
      endings.push_back(target_.Call("PackWeight", pack, packed));
      if (!endings.back().ok()) continue;
      v1::ExecuteRequest unpack;
      *unpack.add_ops()->mutable_unpack_weight()->mutable_weight() = packed.tensor();
      ExpectAFairEnding(pack, EndingsOf(unpack).at(0));
      v1::ReleaseTensorRequest release;
      v1::ReleaseTensorResponse released;
      release.set_resident_id(packed.tensor().resident_id());
      Must(target_.Call("ReleaseTensor", release, released));
    }
    return endings;
  }

  // Were the fuzzer's own tensor published, no op could write it any more.
  void KeepWritable(v1::PublishRequest& request) const {
    const std::string own = target_.Vocabulary().resident_id;
    for (v1::PublishRequest::Entry& entry : *request.mutable_entries()) {
      if (entry.tensor().resident_id() == own)
        entry.mutable_tensor()->set_resident_id(target_.published().resident_id());
    }
  }

  void SendRequest(const MethodDescriptor& method) {
    Corpus& corpus = CorpusOf(method.input_type());
    std::unique_ptr<Message> request = corpus.Breed(dice_, mutator_);
    if (method.name() == "Publish") KeepWritable(static_cast<v1::PublishRequest&>(*request));
    const absl::Status status = target_.Call(method.name(), *request, *New(method.output_type()));
    ExpectAFairEnding(*request, status);
    corpus.Learn(std::move(request), status);
  }

  Dice& dice_;
  Target target_;
  MessageMutator mutator_;
  std::map<const Descriptor*, Corpus> corpora_;
  std::map<const FieldDescriptor*, Corpus> corpora_of_ops_;
};

TEST(Fuzz, Requests) {
  std::map<const FieldDescriptor*, int> successes;
  for (int kind = 0; kind < v1::Op::descriptor()->field_count(); ++kind)
    successes[v1::Op::descriptor()->field(kind)] = 0;
  RunCampaign([&](Dice& dice) {
    Fuzzer fuzzer(dice);
    fuzzer.Run();
    for (auto& [kind, count] : successes) count += fuzzer.CorpusOf(*kind).successes();
  });
  for (const auto& [kind, count] : successes) {
    EXPECT_GT(count, 0) << "no " << kind->name() << " got past validation; give it a starting op";
  }
}

}  // namespace
}  // namespace kernelserve
