#include "server/front/rpc/handler.h"

#include <string>

#include "engine/core/status.h"
#include "server/wire/known_fields.h"
#include "server/wire/status.h"

namespace kernelserve {

grpc::Status Handle(grpc::ServerContext& context,
                    absl::FunctionRef<absl::Status(const Call&)> body) {
  Call call{.arrival = Clock::now(), .cancelled = [&context] { return context.IsCancelled(); }};
  const auto& metadata = context.client_metadata();
  const auto lease = metadata.find({kLeaseMetadataKey.data(), kLeaseMetadataKey.size()});
  if (lease != metadata.end()) call.lease = {lease->second.data(), lease->second.size()};
  const absl::Status status = body(call);
  return {static_cast<grpc::StatusCode>(status.code()), CappedMessage(status)};
}

grpc::Status Handle(grpc::ServerContext& context, const google::protobuf::Message& request,
                    absl::FunctionRef<absl::Status(const Call&)> body) {
  return Handle(context, [&](const Call& call) {
    KS_RETURN_IF_ERROR(CheckKnownFields(request));
    return body(call);
  });
}

}  // namespace kernelserve
