#include <optional>
#include <utility>

#include "engine/core/status.h"
#include "kernelserve/v1/memory.grpc.pb.h"
#include "server/front/planner.h"
#include "server/front/rpc/handler.h"
#include "server/front/rpc/services.h"
#include "server/wire/tensor.h"

namespace kernelserve {
namespace {

using grpc::ServerContext;
using std::chrono::milliseconds;

template <typename Request>
std::optional<Duration> AskedTtl(const Request& request) {
  if (!request.has_ttl_ms()) return std::nullopt;
  return milliseconds(request.ttl_ms());
}

class MemoryService final : public v1::Memory::Service, private Handler {
 public:
  explicit MemoryService(const FrontParts& parts) : Handler(parts), parts_(parts) {}

  grpc::Status CreateLease(ServerContext* context, const v1::CreateLeaseRequest* request,
                           v1::CreateLeaseResponse* response) override {
    return Handle(*context, *request, [&](const Call& /*call*/) {
      KS_ASSIGN_OR_RETURN(const Leases::Grant grant, parts_.leases.Create(AskedTtl(*request)));
      response->set_lease_id(grant.id);
      context->AddInitialMetadata(std::string(kLeaseMetadataKey), grant.id);  // For proxies.
      response->set_ttl_ms(grant.ttl / milliseconds(1));
      return absl::OkStatus();
    });
  }

  grpc::Status RenewLease(ServerContext* context, const v1::RenewLeaseRequest* request,
                          v1::RenewLeaseResponse* response) override {
    return Handle(*context, *request, [&](const Call& call) {
      KS_ASSIGN_OR_RETURN(const Duration ttl, parts_.leases.Renew(call.lease, AskedTtl(*request)));
      response->set_ttl_ms(ttl / milliseconds(1));
      return absl::OkStatus();
    });
  }

  grpc::Status ReleaseLease(ServerContext* context, const v1::ReleaseLeaseRequest* request,
                            v1::ReleaseLeaseResponse* /*response*/) override {
    return Handle(*context, *request,
                  [&](const Call& call) { return parts_.leases.Release(call.lease); });
  }

  grpc::Status CreateBuffer(ServerContext* context, const v1::CreateBufferRequest* request,
                            v1::CreateBufferResponse* response) override {
    return Handle(*context, *request, [&](const Call& call) {
      KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
      KS_ASSIGN_OR_RETURN(const auto buffer, parts_.buffers.Create(request->size_bytes()));
      KS_ASSIGN_OR_RETURN(*response->mutable_buffer_id(),
                          parts_.leases.Add(call.lease, buffer.block));
      response->set_size_bytes(request->size_bytes());
      response->set_socket_address(parts_.buffers.socket_address());
      response->set_ticket(buffer.ticket);
      return absl::OkStatus();
    });
  }

  grpc::Status ReleaseBuffer(ServerContext* context, const v1::ReleaseBufferRequest* request,
                             v1::ReleaseBufferResponse* /*response*/) override {
    return Handle(*context, *request, [&](const Call& call) {
      return parts_.leases.Remove(call.lease, BlockKind::kBuffer, "buffer_id",
                                  request->buffer_id());
    });
  }

  grpc::Status CreateTensor(ServerContext* context, const v1::CreateTensorRequest* request,
                            v1::CreateTensorResponse* response) override {
    return Handle(*context, *request, [&](const Call& call) {
      KS_RETURN_IF_ERROR(parts_.leases.CheckAlive(call.lease));
      const Dims shape(request->shape().begin(), request->shape().end());
      KS_RETURN_IF_ERROR(CheckShape("tensor", shape));
      const Tensor tensor = Tensor::Dense(FromWire(request->dtype()), shape);
      if (!tensor.present()) return Invalid("dtype is not set");
      KS_RETURN_IF_ERROR(CheckTensorLimits("tensor", tensor, parts_.config.limits));
      KS_ASSIGN_OR_RETURN(const ServedDevice* device, parts_.fleet.Find(request->device()));
      KS_ASSIGN_OR_RETURN(BlockRef block,
                          parts_.dispatcher.Allocate(call, *device, tensor.bytes()));
      KS_ASSIGN_OR_RETURN(const std::string id, parts_.leases.Add(call.lease, std::move(block)));
      DescribeDense(tensor, *response->mutable_tensor());
      response->mutable_tensor()->set_resident_id(id);
      response->set_device(device->name());
      return absl::OkStatus();
    });
  }

  grpc::Status WriteTensor(ServerContext* context, const v1::WriteTensorRequest* request,
                           v1::WriteTensorResponse* /*response*/) override {
    return Handle(*context, *request, [&](const Call& call) {
      if (!request->destination().has_resident_id()) {
        return Invalid("destination.resident_id is required");
      }
      return Copy(call, Consumable(request)).status();
    });
  }

  grpc::Status ReadTensor(ServerContext* context, const v1::ReadTensorRequest* request,
                          v1::ReadTensorResponse* response) override {
    return Handle(*context, *request, [&](const Call& call) {
      if (!request->source().has_resident_id()) return Invalid("source.resident_id is required");
      KS_ASSIGN_OR_RETURN(v1::Result result, Copy(call, Consumable(request)));
      response->mutable_tensor()->Swap(&(*result.mutable_outputs())["destination"]);
      return absl::OkStatus();
    });
  }

  grpc::Status ReleaseTensor(ServerContext* context, const v1::ReleaseTensorRequest* request,
                             v1::ReleaseTensorResponse* /*response*/) override {
    return Handle(*context, *request, [&](const Call& call) {
      return parts_.leases.Remove(call.lease, BlockKind::kResident, "resident_id",
                                  request->resident_id());
    });
  }

 private:
  template <typename Request>
  absl::StatusOr<v1::Result> Copy(const Call& call, Request& request) {
    link::Step step;
    step.mutable_transfer()->set_allocated_source(request.release_source());
    step.mutable_transfer()->set_allocated_destination(request.release_destination());
    return parts_.dispatcher.RunOne(call, std::move(step));
  }

  FrontParts parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeMemoryService(const FrontParts& parts) {
  return std::make_unique<MemoryService>(parts);
}

}  // namespace kernelserve
