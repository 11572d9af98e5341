#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "absl/status/statusor.h"
#include "server/front/config.h"

namespace kernelserve {

// Plain text, TLS or mutual TLS, as the flags say. An error names the file at fault.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadCredentials(const Security& security);

}  // namespace kernelserve
