#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/front/config.h"
#include "server/front/drain.h"
#include "server/front/metrics/http_pages.h"

// The server's two sockets. Each fails, naming its address, rather than share it with another
// server. `address` is what was bound, with the real port in place of 0.
namespace kernelserve {

// Where and how to serve gRPC.
struct GrpcEndpoint {
  std::string host;    // As --listen gives it; empty for a Unix socket.
  std::string target;  // Numeric.
  std::shared_ptr<grpc::ServerCredentials> credentials;
};

// Binds nothing. Refuses to go beyond loopback unprotected, unless --allow_insecure says to.
absl::StatusOr<GrpcEndpoint> PlanGrpcEndpoint(const std::string& listen, const Security& security);

struct GrpcListener {
  std::unique_ptr<grpc::Server> server;
  std::string address;
};

// Serves `services`, health and reflection.
absl::StatusOr<GrpcListener> ListenForGrpc(const Config& config, const GrpcEndpoint& endpoint,
                                           std::span<const std::unique_ptr<grpc::Service>> services,
                                           Drain& drain);

struct HttpListener {
  std::unique_ptr<HttpPages> pages;
  std::string address;
};

absl::StatusOr<HttpListener> ListenForHttp(const Config& config, HttpPages::Sources sources);

}  // namespace kernelserve
