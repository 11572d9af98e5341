#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/server_context.h>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/front/dispatcher.h"

namespace kernelserve {

// The frame of every RPC: refuses unknown fields in `request`, runs `body`, and turns its status
// into gRPC's.
grpc::Status Handle(grpc::ServerContext& context, const google::protobuf::Message& request,
                    absl::FunctionRef<absl::Status(const Call&)> body);

// The same, for a body that checks the request's fields itself.
grpc::Status Handle(grpc::ServerContext& context,
                    absl::FunctionRef<absl::Status(const Call&)> body);

// gRPC parses a request for the handler alone, and drops it afterwards. So the handler may take its
// parts, which spares a copy of any inline tensors.
template <typename Request>
Request& Consumable(const Request* request) {
  return const_cast<Request&>(*request);
}

}  // namespace kernelserve
