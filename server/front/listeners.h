#pragma once

#include <grpcpp/server.h>
#include <prometheus/exposer.h>

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/front/config.h"
#include "server/front/drain.h"

// The server's two sockets. Each fails, naming its address, rather than share it with another
// server. `address` is what was bound, with the real port in place of 0.
namespace kernelserve {

struct GrpcListener {
  std::unique_ptr<grpc::Server> server;
  std::string address;
};

// Serves `services`, health and reflection.
absl::StatusOr<GrpcListener> ListenForGrpc(const Config& config,
                                           std::span<const std::unique_ptr<grpc::Service>> services,
                                           Drain& drain);

struct MetricsListener {
  std::unique_ptr<prometheus::Exposer> exposer;
  std::string address;
};

absl::StatusOr<MetricsListener> ListenForScrapes(const Config& config);

}  // namespace kernelserve
