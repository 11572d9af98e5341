#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "engine/wire/known_fields.h"
#include "kernelserve/v1/kernels.grpc.pb.h"
#include "server/front/grpc/handler.h"
#include "server/front/grpc/services.h"
#include "server/front/planning/compiler.h"

namespace kernelserve {
namespace {

// The maps are set aside too, since reflection would copy their inline data.
absl::Status CheckKnownFieldsBesideOps(v1::ExecuteRequest& request) {
  v1::ExecuteRequest aside;
  const auto swap_parts = [&] {
    aside.mutable_ops()->Swap(request.mutable_ops());
    aside.mutable_inputs()->swap(*request.mutable_inputs());
    aside.mutable_destinations()->swap(*request.mutable_destinations());
  };
  swap_parts();
  KS_RETURN_IF_ERROR(CheckKnownFields(request));
  swap_parts();
  for (const auto& [field, tensors] :
       {std::pair("inputs", &request.inputs()), {"destinations", &request.destinations()}}) {
    for (const auto& [name, tensor] : *tensors) {
      if (const absl::Status status = CheckKnownFields(tensor); !status.ok())
        return WithContext(absl::StrCat(field, "[", Quoted(name), "]"), status);
    }
  }
  return absl::OkStatus();
}

class KernelsService final : public Handler {
 public:
  explicit KernelsService(const FrontParts& parts)
      : Handler(parts, std::make_unique<RawServiceOf<v1::Kernels>>()), parts_(parts) {
    // These check each op apart, so that an error names it.
    Route(&KernelsService::Attention, UnknownFields::kRefusedByRpc);
    Route(&KernelsService::Gemm, UnknownFields::kRefusedByRpc);
    Route(&KernelsService::Sample, UnknownFields::kRefusedByRpc);
    Route(&KernelsService::Execute, UnknownFields::kRefusedByRpc);
    RouteStream(&KernelsService::Execute, UnknownFields::kRefusedByRpc,
                std::bind_front(&KernelsService::StartRun, this));
    Route(&KernelsService::Explain);
    Route(&KernelsService::Describe);
    Route(&KernelsService::OpenRing);
  }

 private:
  // A stream's run of a stored program.
  class StartedRun final : public StartedCall {
   public:
    StartedRun(KernelsService& service, Exchange& exchange)
        : service_(service), exchange_(exchange) {}
    StartedRun(const StartedRun&) = delete;
    StartedRun& operator=(const StartedRun&) = delete;
    ~StartedRun() override {
      if (run_.ok() && !is_finished_) supervisor().Abandon(job());
    }

    absl::Status Start(Job* follows) {
      grpc::ByteBuffer bytes = exchange_.request;  // Shared, not copied.
      v1::ExecuteRequest request;
      KS_ASSIGN_OR_RETURN(call_, service_.Accept(exchange_.context, bytes, method_, request));
      if (request.program_id().empty()) return Invalid("it runs no stored program");
      KS_ASSIGN_OR_RETURN(const auto program, service_.ProgramFor(call_, request));
      if (follows != nullptr && follows->program->device != program->device)
        return Invalid("it is for another device");
      run_ = service_.parts_.dispatcher.StartProgram(call_, program, request, follows);
      call_.admission = nullptr;  // The job's alone, so a client that reads no reply holds none.
      return run_.status();
    }

    Job& job() override { return *run_->job(); }

    void AwaitUnless(absl::FunctionRef<bool()> has_other_work) override {
      supervisor().AwaitUnless(job(), has_other_work);
    }

    grpc::Status Finish() override {
      is_finished_ = true;
      v1::ExecuteResponse response;
      return service_.Respond(exchange_, method_, call_.arrival, response, [&] {
        return service_.parts_.dispatcher.FinishProgram(call_, *run_, response);
      });
    }

   private:
    Supervisor& supervisor() { return *job().program->device->supervisor; }

    KernelsService& service_;
    Exchange& exchange_;
    const Method& method_ = service_.stream_;
    Call call_;
    absl::StatusOr<ProgramRun> run_;
    bool is_finished_ = false;
  };

  std::unique_ptr<StartedCall> StartRun(Exchange& exchange, StartedCall* follows) {
    const auto bytes = static_cast<int64_t>(exchange.request.Length());
    if (follows != nullptr && !parts_.admission.HasRoomToSpare(follows->job().owner, bytes))
      return nullptr;
    auto run = std::make_unique<StartedRun>(*this, exchange);
    if (!run->Start(follows != nullptr ? &follows->job() : nullptr).ok()) return nullptr;
    exchange.request.Clear();
    return run;
  }

  absl::Status Attention(const Call& call, v1::AttentionRequest& request,
                         v1::AttentionResponse& response) {
    return RunItems(
        call, "Attention", request, *request.mutable_items(),
        [](v1::Op& op) { return op.mutable_attention(); }, *response.mutable_results());
  }

  absl::Status Gemm(const Call& call, v1::GemmRequest& request, v1::GemmResponse& response) {
    return RunItems(
        call, "Gemm", request, *request.mutable_items(),
        [](v1::Op& op) { return op.mutable_gemm(); }, *response.mutable_results());
  }

  absl::Status Sample(const Call& call, v1::SampleRequest& request, v1::SampleResponse& response) {
    return RunItems(
        call, "Sample", request, *request.mutable_items(),
        [](v1::Op& op) { return op.mutable_sample(); }, *response.mutable_results());
  }

  absl::Status Execute(const Call& call, v1::ExecuteRequest& request,
                       v1::ExecuteResponse& response) {
    KS_RETURN_IF_ERROR(CheckCount(request.ops_size()));
    if (request.program_id().empty() && !request.sizes().empty())
      return Invalid("sizes is set, but only a stored program has any");
    if (request.program_id().empty() && request.inputs().empty() && request.outputs().empty() &&
        request.destinations().empty() && !HasNames(request.ops())) {
      std::optional<OutputRoom> room;
      if (request.has_output_space()) room.emplace(request.output_space());
      KS_RETURN_IF_ERROR(RunItems(
          call, "Execute", request, *request.mutable_ops(), [](v1::Op& op) { return &op; },
          *response.mutable_results(), room ? &*room : nullptr));
      if (room && !room->is_enough()) response.set_output_bytes_needed(room->bytes_needed());
      return absl::OkStatus();
    }
    KS_ASSIGN_OR_RETURN(const auto program, ProgramFor(call, request));
    return parts_.dispatcher.RunProgram(call, program, request, response);
  }

  absl::StatusOr<std::shared_ptr<const StoredProgram>> ProgramFor(const Call& call,
                                                                  v1::ExecuteRequest& request) {
    if (request.has_output_space())
      return Invalid("output_space is set, but a program takes destinations");
    KS_RETURN_IF_ERROR(CheckKnownFieldsBesideOps(request));
    return parts_.programs.For(call.lease, request);
  }

  absl::Status Explain(const Call& call, v1::ExplainRequest& request,
                       v1::ExplainResponse& response) {
    link::Command command;
    command.set_mode(link::MODE_EXPLAIN);
    command.mutable_op()->Swap(request.mutable_op());
    KS_ASSIGN_OR_RETURN(v1::Result result, parts_.dispatcher.RunOne(call, std::move(command)));
    response.set_backend(result.backend());
    response.set_device(result.device());
    response.mutable_fallbacks()->Swap(result.mutable_fallbacks());
    return absl::OkStatus();
  }

  absl::Status Describe(const Call& call, v1::DescribeRequest& request,
                        v1::DescribeResponse& response) {
    link::Command command;
    command.set_mode(link::MODE_EXPLAIN);
    command.mutable_op()->Swap(request.mutable_op());
    KS_ASSIGN_OR_RETURN(
        const CommandPlan plan,
        Planner(parts_.config.limits, parts_.fleet, parts_.leases, call.lease).Plan(command));
    for (const OutputSpec& spec : plan.outputs) {
      v1::DescribeResponse::Output& output = *response.add_outputs();
      output.set_name(std::string(spec.name));
      DescribeDense(Tensor::Dense(spec.dtype, spec.shape), *output.mutable_tensor());
    }
    return absl::OkStatus();
  }

  absl::Status OpenRing(const Call& call, v1::OpenRingRequest& request,
                        v1::OpenRingResponse& response) {
    KS_ASSIGN_OR_RETURN(*response.mutable_ticket(),
                        parts_.rings.Open(*call.context, request.version(), request.address()));
    response.set_socket_address(parts_.tickets.socket_address());
    return absl::OkStatus();
  }

  absl::Status CheckCount(int ops) const {
    if (ops <= parts_.config.limits.max_items) return absl::OkStatus();
    return Invalid("the call has ", ops, " ops, but --max_items is ",
                   parts_.config.limits.max_items);
  }

  // `items` is the request's list, and `slot` says where in an Op an item goes.
  template <typename Item, typename Slot>
  absl::Status RunItems(const Call& call, absl::string_view rpc,
                        const google::protobuf::Message& request,
                        google::protobuf::RepeatedPtrField<Item>& items, Slot slot,
                        google::protobuf::RepeatedPtrField<v1::Result>& results,
                        OutputRoom* room = nullptr) {
    KS_RETURN_IF_ERROR(CheckCount(items.size()));
    std::vector<link::Command> commands(items.size());
    for (int i = 0; i < items.size(); ++i) slot(*commands[i].mutable_op())->Swap(&items[i]);
    // With the items gone, this checks the request's own fields. Each item is checked apart.
    KS_RETURN_IF_ERROR(CheckKnownFields(request));
    const DataFlow flow = std::is_same_v<Item, v1::Op> && items.size() > 1 ? DataFlow::kChained
                                                                           : DataFlow::kIndependent;
    auto done = parts_.dispatcher.Run(call, std::move(commands), flow, room);
    if (room == nullptr || room->is_enough()) parts_.metrics.RecordBatch(rpc, items.size());
    KS_RETURN_IF_ERROR(done.status());
    for (v1::Result& result : *done) results.Add(std::move(result));
    return absl::OkStatus();
  }

  FrontParts parts_;
  const Method& stream_ = MethodOf(v1::ExecuteRequest::descriptor(), /*streams=*/true);
};

}  // namespace

std::unique_ptr<Handler> MakeKernelsService(const FrontParts& parts) {
  return std::make_unique<KernelsService>(parts);
}

}  // namespace kernelserve
