#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "kernelserve/v1/admin.grpc.pb.h"
#include "kernelserve/v1/kernels.grpc.pb.h"
#include "kernelserve/v1/memory.grpc.pb.h"

namespace kernelserve::client {

template <typename Stub, typename Request, typename Response>
using Rpc = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

struct CallOptions {
  std::string lease_id;                              // Empty for none.
  std::optional<std::chrono::milliseconds> timeout;  // Options::timeout if unset.
};

// The channel to one server, and the one path that every RPC takes. Thread-safe.
class Connection {
 public:
  // Asks for the server's limits, which also shows that it is there.
  static absl::StatusOr<std::shared_ptr<const Connection>> Open(const std::string& address,
                                                                const Options& options);

  const Options& options() const { return options_; }

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(Rpc<Stub, Request, Response> rpc, const Request& request,
                                const CallOptions& call = {}) const {
    if (absl::Status size = CheckSize(request.ByteSizeLong()); !size.ok()) return size;
    grpc::ClientContext context;
    Prepare(call, context);
    Response response;
    Stub& stub = *std::get<std::unique_ptr<Stub>>(stubs_);
    const grpc::Status status = (stub.*rpc)(&context, request, &response);
    if (status.ok()) return response;
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }

 private:
  Connection(const std::shared_ptr<grpc::Channel>& channel, const Options& options);

  absl::Status CheckSize(size_t request_bytes) const;
  void Prepare(const CallOptions& call, grpc::ClientContext& context) const;

  Options options_;
  std::tuple<std::unique_ptr<v1::Admin::Stub>, std::unique_ptr<v1::Kernels::Stub>,
             std::unique_ptr<v1::Memory::Stub>>
      stubs_;
  size_t max_message_bytes_ = std::numeric_limits<int>::max();  // Protobuf's own limit.
};

}  // namespace kernelserve::client
