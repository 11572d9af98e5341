#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kernelserve {

// Those of Kernels, Memory and Admin.
std::vector<const google::protobuf::MethodDescriptor*> EveryRpc();

// Sends any bytes to an RPC such as "Gemm", and returns those of the reply. It serves for a stream
// too, since to a server a stream of one request looks the same as a unary call.
absl::StatusOr<std::string> RawCall(const std::shared_ptr<grpc::Channel>& channel,
                                    grpc::ClientContext& context, const std::string& rpc,
                                    const std::string& request);

}  // namespace kernelserve
