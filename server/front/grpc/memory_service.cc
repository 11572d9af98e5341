#include <algorithm>
#include <optional>
#include <utility>

#include "engine/core/status.h"
#include "engine/wire/tensor.h"
#include "kernelserve/v1/memory.grpc.pb.h"
#include "server/front/grpc/handler.h"
#include "server/front/grpc/services.h"
#include "server/front/planning/planner.h"

namespace kernelserve {
namespace {

using std::chrono::milliseconds;

template <typename Request>
std::optional<Duration> AskedTtl(const Request& request) {
  if (!request.has_ttl_ms()) return std::nullopt;
  return milliseconds(request.ttl_ms());
}

class MemoryService final : public Handler {
 public:
  explicit MemoryService(const FrontParts& parts)
      : Handler(parts, std::make_unique<RawServiceOf<v1::Memory>>()), parts_(parts) {
    Route(&MemoryService::CreateLease);
    Route(&MemoryService::RenewLease);
    Route(&MemoryService::HoldLease);
    Route(&MemoryService::ReleaseLease);
    Route(&MemoryService::CreateBuffer);
    Route(&MemoryService::ReleaseBuffer);
    Route(&MemoryService::CreateTensor);
    Route(&MemoryService::WriteTensor);
    Route(&MemoryService::ReadTensor);
    Route(&MemoryService::ReleaseTensor);
    Route(&MemoryService::PackWeight);
    Route(&MemoryService::CreateProgram);
    Route(&MemoryService::ReleaseProgram);
    Route(&MemoryService::Publish);
    Route(&MemoryService::Open);
    Route(&MemoryService::Unpublish);
  }

 private:
  absl::Status CreateLease(const Call& call, v1::CreateLeaseRequest& request,
                           v1::CreateLeaseResponse& response) {
    KS_ASSIGN_OR_RETURN(const Leases::Grant grant,
                        parts_.leases.Create(AskedTtl(request), IdentifyPeer(call.caller)));
    response.set_lease_id(grant.id);
    call.context->AddInitialMetadata(kLeaseMetadataKey, grant.id);
    response.set_ttl_ms(grant.ttl / milliseconds(1));
    response.set_socket_address(parts_.tickets.socket_address());
    response.set_ticket(parts_.tickets.Issue(grant.lock_file));
    return absl::OkStatus();
  }

  absl::Status RenewLease(const Call& call, v1::RenewLeaseRequest& request,
                          v1::RenewLeaseResponse& response) {
    KS_ASSIGN_OR_RETURN(const Duration ttl, parts_.leases.Renew(call.lease, AskedTtl(request)));
    response.set_ttl_ms(ttl / milliseconds(1));
    return absl::OkStatus();
  }

  absl::Status HoldLease(const Call& call, v1::HoldLeaseRequest& /*request*/,
                         v1::HoldLeaseResponse& /*response*/) {
    return parts_.leases.Hold(call.lease, call.open);
  }

  absl::Status ReleaseLease(const Call& call, v1::ReleaseLeaseRequest& /*request*/,
                            v1::ReleaseLeaseResponse& /*response*/) {
    return parts_.leases.Release(call.lease);
  }

  absl::Status CreateBuffer(const Call& call, v1::CreateBufferRequest& request,
                            v1::CreateBufferResponse& response) {
    KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
    KS_ASSIGN_OR_RETURN(const BlockRef buffer, parts_.buffers.Create(request.size_bytes()));
    KS_ASSIGN_OR_RETURN(*response.mutable_buffer_id(), Keep(call, buffer));
    response.set_size_bytes(request.size_bytes());
    response.set_socket_address(parts_.tickets.socket_address());
    response.set_ticket(parts_.tickets.Issue(buffer));
    return absl::OkStatus();
  }

  absl::Status ReleaseBuffer(const Call& call, v1::ReleaseBufferRequest& request,
                             v1::ReleaseBufferResponse& /*response*/) {
    return parts_.leases.Remove(call.lease, BlockKind::kBuffer, "buffer_id", request.buffer_id());
  }

  absl::Status CreateTensor(const Call& call, v1::CreateTensorRequest& request,
                            v1::CreateTensorResponse& response) {
    KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
    const Dims shape(request.shape().begin(), request.shape().end());
    KS_RETURN_IF_ERROR(CheckShape("tensor", shape));
    const Tensor tensor = Tensor::Dense(FromWire(request.dtype()), shape);
    if (!tensor.present()) return Invalid("dtype is not set");
    KS_RETURN_IF_ERROR(CheckTensorLimits("tensor", tensor, parts_.config.limits));
    KS_ASSIGN_OR_RETURN(const ServedDevice* device, parts_.fleet.Find(request.device()));
    const auto use =
        request.exported() ? ResidentPool::Use::kExported : ResidentPool::Use::kOrdinary;
    KS_ASSIGN_OR_RETURN(const BlockRef block,
                        parts_.dispatcher.Allocate(call, *device, tensor.bytes(), use));
    KS_ASSIGN_OR_RETURN(const std::string id, Keep(call, block));
    if (request.exported()) {
      response.set_socket_address(parts_.tickets.socket_address());
      response.set_ticket(parts_.tickets.Issue(block));
      response.set_mapped_bytes(block->size);
    }
    DescribeDense(tensor, *response.mutable_tensor());
    response.mutable_tensor()->set_resident_id(id);
    response.set_device(device->name());
    return absl::OkStatus();
  }

  absl::Status WriteTensor(const Call& call, v1::WriteTensorRequest& request,
                           v1::WriteTensorResponse& /*response*/) {
    if (!request.destination().has_resident_id()) {
      return Invalid("destination.resident_id is required");
    }
    if (!CrossesDevices(call, request)) return Copy(call, request).status();

    // Each worker sees only its own device, so the values pass through a buffer that both map.
    const Dims shape(request.source().shape().begin(), request.source().shape().end());
    KS_RETURN_IF_ERROR(CheckShape("source", shape));
    const Tensor dense = Tensor::Dense(FromWire(request.source().dtype()), shape);
    if (!dense.present()) return Invalid("source.dtype is not set, or is that of a packed weight");
    KS_RETURN_IF_ERROR(CheckTensorLimits("source", dense, parts_.config.limits));
    KS_ASSIGN_OR_RETURN(BlockRef buffer,
                        parts_.buffers.Create(std::max<int64_t>(dense.bytes(), 1)));
    KS_ASSIGN_OR_RETURN(const std::string id, parts_.leases.Add(call.lease, std::move(buffer)));
    v1::ReadTensorRequest read;
    read.mutable_source()->Swap(request.mutable_source());
    DescribeDense(dense, *read.mutable_destination());
    read.mutable_destination()->set_buffer_id(id);
    *request.mutable_source() = read.destination();
    absl::Status status = Copy(call, read).status();
    if (status.ok()) status = Copy(call, request).status();
    parts_.leases.Remove(call.lease, BlockKind::kBuffer, "buffer_id", id).IgnoreError();
    return status;
  }

  bool CrossesDevices(const Call& call, const v1::WriteTensorRequest& request) {
    if (!request.source().has_resident_id()) return false;
    const auto find = [&](const v1::Tensor& tensor) {
      return parts_.leases.Find(call.lease, BlockKind::kResident, "resident_id",
                                tensor.resident_id());
    };
    const absl::StatusOr<BlockRef> from = find(request.source());
    const absl::StatusOr<BlockRef> to = find(request.destination());
    return from.ok() && to.ok() && (*from)->device != (*to)->device;
  }

  absl::Status ReadTensor(const Call& call, v1::ReadTensorRequest& request,
                          v1::ReadTensorResponse& response) {
    if (!request.source().has_resident_id()) return Invalid("source.resident_id is required");
    KS_ASSIGN_OR_RETURN(v1::Result result, Copy(call, request));
    response.mutable_tensor()->Swap(&(*result.mutable_outputs())["destination"]);
    return absl::OkStatus();
  }

  absl::Status ReleaseTensor(const Call& call, v1::ReleaseTensorRequest& request,
                             v1::ReleaseTensorResponse& /*response*/) {
    return parts_.leases.Remove(call.lease, BlockKind::kResident, "resident_id",
                                request.resident_id());
  }

  absl::Status PackWeight(const Call& call, v1::PackWeightRequest& request,
                          v1::PackWeightResponse& response) {
    KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
    KS_ASSIGN_OR_RETURN(const BlockRef block,
                        parts_.dispatcher.Pack(call, *request.mutable_weight()));
    v1::Tensor& tensor = *response.mutable_tensor();
    KS_ASSIGN_OR_RETURN(*tensor.mutable_resident_id(), Keep(call, block));
    tensor.set_dtype(v1::DTYPE_PACKED);
    *tensor.mutable_shape() = request.weight().shape();
    response.set_device(block->device);
    response.set_size_bytes(block->size);
    return absl::OkStatus();
  }

  absl::Status CreateProgram(const Call& call, v1::CreateProgramRequest& request,
                             v1::CreateProgramResponse& response) {
    KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
    KS_ASSIGN_OR_RETURN(const BlockRef block, parts_.programs.Create(call.lease, request));
    KS_ASSIGN_OR_RETURN(*response.mutable_program_id(), Keep(call, block));
    response.set_device(block->program->device->name());
    response.mutable_outputs()->insert(block->program->outputs.begin(),
                                       block->program->outputs.end());
    return absl::OkStatus();
  }

  absl::Status ReleaseProgram(const Call& call, v1::ReleaseProgramRequest& request,
                              v1::ReleaseProgramResponse& /*response*/) {
    return parts_.leases.Remove(call.lease, BlockKind::kProgram, "program_id",
                                request.program_id());
  }

  absl::Status Publish(const Call& call, v1::PublishRequest& request,
                       v1::PublishResponse& /*response*/) {
    KS_ASSIGN_OR_RETURN(const Peer caller, Identify(call));
    // Or anyone could put weights of their own under a name that other users will open.
    if (request.all_users())
      KS_RETURN_IF_ERROR(WithContext("all_users is for operators", call.check_is_operator()));
    return parts_.publications.Publish(call.lease, caller, request);
  }

  absl::Status Open(const Call& call, v1::OpenRequest& request, v1::OpenResponse& response) {
    KS_ASSIGN_OR_RETURN(const Peer caller, Identify(call));
    KS_ASSIGN_OR_RETURN(response, parts_.publications.Open(call.lease, caller, request.name()));
    return absl::OkStatus();
  }

  absl::Status Unpublish(const Call& call, v1::UnpublishRequest& request,
                         v1::UnpublishResponse& /*response*/) {
    KS_ASSIGN_OR_RETURN(const Peer caller, Identify(call));
    return parts_.publications.Unpublish(caller, request.name());
  }

  // The caller of an RPC on publications.
  absl::StatusOr<Peer> Identify(const Call& call) {
    KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
    Peer caller = call.identify();
    KS_RETURN_IF_ERROR(CheckCallerWaits(call));
    if (caller.user != kUnknownUser) return caller;
    return absl::PermissionDeniedError(absl::StrCat("the server cannot tell which user calls from ",
                                                    caller.description,
                                                    "; have it listen on a Unix socket"));
  }

  static absl::Status CheckCallerWaits(const Call& call) {
    if (call.deadline != Time() && Clock::now() > call.deadline)
      return absl::DeadlineExceededError("the call's deadline has passed");
    return call.cancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
  }

  // Gives the block to the call's lease, unless the caller has left and would never learn its id.
  absl::StatusOr<std::string> Keep(const Call& call, BlockRef block) {
    KS_RETURN_IF_ERROR(CheckCallerWaits(call));
    return parts_.leases.Add(call.lease, std::move(block));
  }

  template <typename Request>
  absl::StatusOr<v1::Result> Copy(const Call& call, Request& request) {
    link::Command command;
    command.mutable_transfer()->set_allocated_source(request.release_source());
    command.mutable_transfer()->set_allocated_destination(request.release_destination());
    return parts_.dispatcher.RunOne(call, std::move(command));
  }

  FrontParts parts_;
};

}  // namespace

std::unique_ptr<Handler> MakeMemoryService(const FrontParts& parts) {
  return std::make_unique<MemoryService>(parts);
}

}  // namespace kernelserve
