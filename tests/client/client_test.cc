#include "client/cpp/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "tests/client/scratch_folder.h"
#include "tests/client/tampering_proxy.h"
#include "tests/support/server_process.h"

namespace kernelserve::client {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr v1::Dtype kF32 = v1::DTYPE_FLOAT32;

v1::Tensor Floats(Shape shape, const std::vector<float>& values) {
  return InlineTensor(kF32, shape, AsBytes(values));
}

std::vector<float> Values(const v1::Tensor& tensor) {
  return ToVector<float>(AsBytes(tensor.data()));
}

std::vector<float> Out(const absl::StatusOr<v1::Result>& result) {
  return Values(result.value().outputs().at("out"));
}

v1::Op Product(const v1::Tensor& a, const v1::Tensor& b) {
  v1::Op op;
  *op.mutable_gemm()->mutable_a() = a;
  *op.mutable_gemm()->mutable_b() = b;
  return op;
}

// Gives 2 * x.
v1::Op Doubling(const v1::Tensor& x) { return Product(x, Floats({1, 1}, {2})); }

float DoubleThrough(const Client& client, Workspace& workspace, float x) {
  workspace.Reset();
  v1::Op op = Doubling(workspace.Input(kF32, {1, 1}, AsBytes(std::vector{x})).value());
  if (const auto out = workspace.Output(kF32, {1, 1}).value())
    *op.mutable_gemm()->mutable_out() = *out;
  const v1::Result result = client.Run(op).value();
  return ToVector<float>(workspace.Bytes(result.outputs().at("out")).value()).at(0);
}

// An abstract socket of this test's own, which takes connections only if `listening` and never
// answers.
class SilentSocket {
 public:
  explicit SilentSocket(bool listening, const std::string& prefix = "@kernelserve-test-")
      : name_(prefix + std::to_string(getpid())) {
    sockaddr_un address{.sun_family = AF_UNIX};
    std::copy(name_.begin() + 1, name_.end(), &address.sun_path[1]);
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name_.size());
    EXPECT_EQ(bind(fd_.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
    EXPECT_TRUE(!listening || listen(fd_.get(), 8) == 0);
  }

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  UniqueFd fd_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

class ClientTest : public testing::Test {
 protected:
  Client Start(const std::vector<std::string>& flags = {}, const Options& options = {}) {
    server_ = ServerProcess::Start(flags).value();
    return Client::Connect(server_->address(), options).value();
  }

  // V8: TCP works, but buffers cannot be mapped.
  void ExpectInlineOnly(const std::function<void(v1::CreateBufferResponse&)>& tamper,
                        const std::string& why) {
    Start();
    std::atomic<int> buffers = 0;
    const TamperingProxy proxy(server_->address(), {.buffer_response = [&](auto& response) {
                                 ++buffers;
                                 tamper(response);
                               }});
    Options options{.connect_timeout = milliseconds(2000)};
    const Client automatic = Client::Connect(proxy.address(), options).value();
    for (int round = 0; round < 2; ++round) {
      Workspace workspace = automatic.CreateWorkspace(1024).value();
      EXPECT_EQ(workspace.transport(), Transport::kInline);
      EXPECT_THAT(workspace.fallback_reason().ToString(), HasSubstr(why));
      EXPECT_EQ(DoubleThrough(automatic, workspace, 21), 42);
    }
    EXPECT_EQ(buffers, 1) << "a failure to map should be remembered";

    options.transport = Transport::kShm;
    const auto refused = Client::Connect(proxy.address(), options)->CreateWorkspace(1024);
    EXPECT_THAT(refused.status().ToString(),
                AllOf(HasSubstr("FAILED_PRECONDITION"), HasSubstr(why)));
  }

  std::unique_ptr<ServerProcess> server_;
};

TEST(DenseBytes, RefusesBadShapes) {
  EXPECT_EQ(DenseBytes(v1::DTYPE_BFLOAT16, {2, 3}).value(), 12);
  EXPECT_EQ(DenseBytes(kF32, {}).value(), 4);
  EXPECT_FALSE(DenseBytes(v1::DTYPE_UNSPECIFIED, {2}).ok());
  EXPECT_FALSE(DenseBytes(kF32, {-2, -3}).ok());
  EXPECT_FALSE(DenseBytes(kF32, {int64_t{1} << 31, int64_t{1} << 31}).ok());
}

TEST_F(ClientTest, ConnectNamesAnAddressWhereNothingListens) {
  const ScratchFolder folder;
  const std::string address = "unix:" + folder.Path("none.sock");
  EXPECT_THAT(Client::Connect(address).status().ToString(),
              AllOf(HasSubstr("UNAVAILABLE"), HasSubstr("answers at " + address)));
}

TEST_F(ClientTest, ABadItemFailsAlone) {
  std::vector<v1::GemmOp> items(8);
  for (int i = 0; i < 8; ++i) items[i] = Doubling(Floats({1, 1}, {static_cast<float>(i)})).gemm();
  items[3].clear_b();
  const Client client = Start();
  const std::vector<v1::Result> results = client.Gemm(items).value();
  ASSERT_EQ(results.size(), 8);
  for (const int i : {0, 1, 2, 4, 5, 6, 7}) EXPECT_THAT(Out(results[i]), ElementsAre(2 * i));
  EXPECT_EQ(ToStatus(results[3]), absl::InvalidArgumentError("b is required"));
  EXPECT_EQ(client.Run(items[3]).status(), ToStatus(results[3]));
}

TEST_F(ClientTest, RunsAttentionAndSampling) {
  const Client client = Start();
  v1::AttentionOp attention;
  *attention.mutable_q() = Floats({1, 1, 1, 1}, {0});
  *attention.mutable_k() = Floats({1, 2, 1, 1}, {0, 0});
  *attention.mutable_v() = Floats({1, 2, 1, 1}, {1, 3});
  EXPECT_THAT(Out(client.Run(attention)), ElementsAre(2));

  v1::SampleOp sample;
  *sample.mutable_logits() = Floats({2, 3}, {0, 9, 1, 5, 0, 1});
  sample.add_temperature(0);
  const v1::Tensor tokens = client.Run(sample).value().outputs().at("tokens");
  EXPECT_THAT(ToVector<int32_t>(AsBytes(tokens.data())), ElementsAre(1, 0));
}

TEST_F(ClientTest, SharedBufferAlignsAndBoundsItsTensors) {
  SharedBuffer buffer = Start().CreateBuffer(1024).value();
  EXPECT_EQ(buffer.Allocate(kF32, {1})->offset(), 0);
  v1::Tensor second = buffer.Put(kF32, {2}, AsBytes(std::vector<float>{1, 2})).value();
  EXPECT_EQ(second.offset(), 256);
  EXPECT_THAT(ToVector<float>(buffer.Bytes(second).value()), ElementsAre(1, 2));
  EXPECT_TRUE(absl::IsInvalidArgument(buffer.Put(kF32, {2}, {}).status()));
  EXPECT_TRUE(absl::IsResourceExhausted(buffer.Allocate(kF32, {129}).status()));
  EXPECT_EQ(buffer.Allocate(kF32, {128})->offset(), 512);

  second.set_offset(1020);
  EXPECT_FALSE(buffer.Bytes(second).ok());
  EXPECT_FALSE(buffer.Bytes(Floats({1}, {1})).ok());
  buffer.Reset();
  EXPECT_EQ(buffer.Allocate(kF32, {256})->offset(), 0);
}

TEST_F(ClientTest, WorkspaceFollowsTheTransport) {
  Start();
  for (const Transport transport : {Transport::kAuto, Transport::kShm, Transport::kInline}) {
    const Client client = Client::Connect(server_->address(), {.transport = transport}).value();
    Workspace workspace = client.CreateWorkspace(1024).value();
    EXPECT_EQ(workspace.transport(), transport == Transport::kAuto ? Transport::kShm : transport);
    EXPECT_EQ(DoubleThrough(client, workspace, 4), 8);
  }
}

TEST_F(ClientTest, ResidentTensorIsWrittenUsedAndRead) {
  const Client client = Start();
  const ResidentTensor x = client.Upload(Floats({2, 1}, {1, 2})).value();
  EXPECT_EQ(x.device(), "cpu:0");
  EXPECT_THAT(Out(client.Run(Doubling(x.tensor()))), ElementsAre(2, 4));

  EXPECT_EQ(x.Write(Floats({2, 1}, {5, 6})), absl::OkStatus());
  EXPECT_THAT(Values(x.Read().value()), ElementsAre(5, 6));
  SharedBuffer buffer = client.CreateBuffer(8).value();
  EXPECT_EQ(x.ReadInto(buffer.Allocate(kF32, {2, 1}).value()), absl::OkStatus());
  EXPECT_THAT(ToVector<float>(buffer.bytes()), ElementsAre(5, 6));
}

TEST_F(ClientTest, DestroyedMemoryIsReleased) {
  const Client client = Start();
  const v1::Tensor resident = client.CreateTensor(kF32, {1, 1})->tensor();
  const v1::Tensor shared = client.CreateBuffer(4)->Allocate(kF32, {1, 1}).value();
  EXPECT_TRUE(absl::IsNotFound(client.Run(Doubling(resident)).status()));
  EXPECT_TRUE(absl::IsNotFound(client.Run(Doubling(shared)).status()));
}

TEST_F(ClientTest, ALeaseIsOpenedLazilyAndEndsWithItsLastUser) {
  const Client other = Start({"--max_leases=1"});
  EXPECT_THAT(Out(other.Run(Doubling(Floats({1, 1}, {1})))), ElementsAre(2));
  {
    const ResidentTensor x = Client::Connect(server_->address())->Upload(Floats({1}, {3})).value();
    EXPECT_THAT(Values(x.Read().value()), ElementsAre(3));  // It has outlived its client.
    EXPECT_TRUE(absl::IsResourceExhausted(other.CreateBuffer(4).status()));
  }
  EXPECT_EQ(other.CreateBuffer(4).status(), absl::OkStatus());
}

TEST_F(ClientTest, RenewalOutlastsTheTtlAndALostRenewal) {
  Start();
  std::atomic<int> renewals = 0;
  std::binary_semaphore past_ttl(0);
  const TamperingProxy proxy(server_->address(), {.renewal = [&] {
                               const int count = ++renewals;
                               if (count == 5) past_ttl.release();  // Each takes a quarter of it.
                               return count == 1 ? absl::UnavailableError("") : absl::OkStatus();
                             }});
  const Client client = Client::Connect(proxy.address(), {.lease_ttl = milliseconds(4000)}).value();
  const ResidentTensor x = client.Upload(Floats({1}, {3})).value();
  ASSERT_TRUE(past_ttl.try_acquire_for(std::chrono::minutes(1)));
  EXPECT_THAT(Values(x.Read().value()), ElementsAre(3));
}

TEST_F(ClientTest, ARestartedServerLosesOldMemoryAndServesNew) {
  const ScratchFolder folder;
  const std::vector<std::string> flags = {"--listen=unix:" + folder.Path("server.sock")};
  const Client client = Start(flags);
  const ResidentTensor old = client.Upload(Floats({1, 1}, {1})).value();
  server_->Stop(SIGKILL);
  Start(flags);
  while (absl::IsUnavailable(client.GetInfo().status()))
    std::this_thread::sleep_for(milliseconds(20));

  EXPECT_TRUE(absl::IsNotFound(client.Run(Doubling(old.tensor())).status()));
  EXPECT_THAT(Out(client.Run(Doubling(Floats({1, 1}, {2})))), ElementsAre(4));
  const ResidentTensor fresh = client.Upload(Floats({1, 1}, {3})).value();
  EXPECT_THAT(Out(client.Run(Doubling(fresh.tensor()))), ElementsAre(6));
  EXPECT_TRUE(absl::IsNotFound(old.Read().status()));
}

TEST_F(ClientTest, ThreadsShareOneClientAndOneLease) {
  const Client client = Start({"--max_leases=1"}, {.transport = Transport::kShm});
  std::vector<std::future<void>> threads(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads[thread] = std::async(std::launch::async, [&client, thread] {
      Workspace workspace = client.CreateWorkspace(1024).value();
      for (int x = thread * 20; x < thread * 20 + 20; ++x) {
        EXPECT_EQ(DoubleThrough(client, workspace, static_cast<float>(x)), 2 * x);
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_F(ClientTest, TimeoutEndsAHungCall) {
  const Client admin = Start({"--shutdown_grace=1ms"});
  ASSERT_TRUE(admin.InjectFault({.backend = "reference"}, v1::FAULT_HANG).ok());
  v1::Op op = Doubling(Floats({1, 1}, {1}));
  op.mutable_gemm()->set_backend("reference");
  const auto result = Client::Connect(server_->address(), {.timeout = milliseconds(50)})->Run(op);
  EXPECT_TRUE(absl::IsDeadlineExceeded(result.status())) << result.status();
}

// V3: twice gRPC's default limit, in both directions.
TEST_F(ClientTest, EightMebibytesGoInlineAndComeBack) {
  std::vector<float> a(size_t{2048} * 1024);
  for (size_t i = 0; i < a.size(); ++i) a[i] = static_cast<float>(i);
  const v1::Op op = Product(Floats({std::ssize(a) / 2, 2}, a), Floats({2, 2}, {1, 0, 0, 1}));
  EXPECT_TRUE(Out(Start().Run(op)) == a);
}

TEST_F(ClientTest, ARequestPastTheServersLimitIsNotSent) {
  const Client client = Start({"--max_message_bytes=4096"});
  server_->Stop(SIGKILL);
  EXPECT_THAT(
      client.Run(Doubling(Floats({1024, 1}, std::vector<float>(1024)))).status().ToString(),
      AllOf(HasSubstr("RESOURCE_EXHAUSTED"), HasSubstr("4096"), HasSubstr("shared memory")));
}

TEST_F(ClientTest, ARequestPastProtobufsLimitIsNotSent) {
  Start();
  const TamperingProxy proxy(server_->address(),
                             {.info_response = [](auto& info) { info.clear_limits(); }});
  v1::GemmOp op;
  op.mutable_a()->mutable_data()->resize(size_t{1} << 31);
  EXPECT_THAT(Client::Connect(proxy.address())->Run(std::move(op)).status().ToString(),
              HasSubstr("shared memory"));
}

TEST_F(ClientTest, AnUnreachableSocketMeansInline) {
  const SilentSocket socket(/*listening=*/false);
  ExpectInlineOnly([&](auto& buffer) { buffer.set_socket_address(socket.name()); },
                   "Connection refused");
}

TEST_F(ClientTest, ASocketThatNeverAnswersMeansInline) {
  const SilentSocket socket(/*listening=*/true);
  ExpectInlineOnly([&](auto& buffer) { buffer.set_socket_address(socket.name()); }, "timed out");
}

TEST_F(ClientTest, AnotherProgramsSocketIsLeftAlone) {
  const SilentSocket socket(/*listening=*/true, "@not-kernelserve-");
  ExpectInlineOnly([&](auto& buffer) { buffer.set_socket_address(socket.name()); },
                   "not of the form");
}

TEST_F(ClientTest, ARefusedTicketMeansInline) {
  ExpectInlineOnly([](auto& buffer) { buffer.mutable_ticket()->front() = '!'; }, "refused");
}

TEST_F(ClientTest, ABufferShorterThanPromisedMeansInline) {
  ExpectInlineOnly([](auto& buffer) { buffer.set_size_bytes(1 << 30); }, "buffer's size");
}

TEST_F(ClientTest, AReplyThatCannotBeParsedIsAnError) {
  Start();
  const TamperingProxy proxy(server_->address(), {.execute_response = [](auto& response) {
                               response.add_results()->set_backend("not UTF-8: \xFF");
                             }});
  const auto reply = Client::Connect(proxy.address())->ExecuteProgram({});
  EXPECT_THAT(reply.status().ToString(), AllOf(HasSubstr("INTERNAL"), HasSubstr("parsed")));
}

TEST_F(ClientTest, MissingResultsAreAnError) {
  Start();
  const TamperingProxy proxy(server_->address(),
                             {.execute_response = [](auto& response) { response.Clear(); }});
  const auto result = Client::Connect(proxy.address())->Run(Doubling(Floats({1, 1}, {1})));
  EXPECT_THAT(result.status().ToString(), HasSubstr("0 results for 1"));
}

TEST_F(ClientTest, AProgramsMissingResultIsAnErrorHoweverItRuns) {
  Start();
  const TamperingProxy proxy(
      server_->address(), {.execute_response = [](auto& response) { response.clear_program(); }});
  const Client client = Client::Connect(proxy.address()).value();
  v1::Op square = Product(Named("x"), Named("x"));
  *square.mutable_gemm()->mutable_out() = Named("y");
  const TensorsByName inputs = {{"x", Floats({1, 1}, {3})}};
  const Program program = client.CreateProgram({square}, inputs, {"y"}).value();
  v1::ExecuteRequest stored;
  stored.mutable_inputs()->insert(inputs.begin(), inputs.end());
  v1::ExecuteRequest once = stored;
  stored.set_program_id(program.id());
  *once.add_ops() = square;
  once.add_outputs("y");

  const auto is_missing = AllOf(HasSubstr("INTERNAL"), HasSubstr("no result"));
  EXPECT_THAT(program.Run(inputs).status().ToString(), is_missing);
  EXPECT_THAT(program.OpenStream().Run(inputs).status().ToString(), is_missing);
  EXPECT_THAT(client.ExecuteProgram(stored).status().ToString(), is_missing);
  EXPECT_THAT(client.ExecuteProgram(once).status().ToString(), is_missing);
}

}  // namespace
}  // namespace kernelserve::client
