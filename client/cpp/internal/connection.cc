#include "client/cpp/internal/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace kernelserve::client {
namespace {

bool IsLoopback(const std::string& address) {
  return absl::StartsWith(address, "127.") || absl::StartsWith(address, "localhost:") ||
         absl::StartsWith(address, "[::1]");
}

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The default is 4 MiB.
  // Otherwise a new client shares an old one's socket, or its wait after a failed attempt.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The default grows to two minutes, long after a restarted server is back.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  // gRPC would send even these to $http_proxy.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

Connection::Connection(const std::shared_ptr<grpc::Channel>& channel, const Options& options)
    : options_(options),
      stubs_(v1::Admin::NewStub(channel), v1::Kernels::NewStub(channel),
             v1::Memory::NewStub(channel)) {}

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(const std::string& address,
                                                                   const Options& options) {
  if (address.empty()) {
    return absl::InvalidArgumentError("the server's address is empty; give HOST:PORT or unix:PATH");
  }
  std::shared_ptr<Connection> connection(new Connection(MakeChannel(address), options));
  const auto info = connection->Call(&v1::Admin::Stub::GetInfo, v1::GetInfoRequest(),
                                     {.timeout = options.connect_timeout});
  if (!info.ok()) {
    return absl::Status(info.status().code(), absl::StrCat("no kernelserve server answers at ",
                                                           address, ": ", info.status().message()));
  }
  if (const size_t limit = info->limits().max_message_bytes(); limit > 0) {
    connection->max_message_bytes_ = std::min(connection->max_message_bytes_, limit);
  }
  return connection;
}

absl::Status Connection::CheckSize(size_t request_bytes) const {
  if (request_bytes <= max_message_bytes_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request is ", request_bytes, " bytes but the server's max_message_bytes is ",
      max_message_bytes_, "; send large tensors through shared memory"));
}

void Connection::Prepare(const CallOptions& call, grpc::ClientContext& context) const {
  if (!call.lease_id.empty()) context.AddMetadata("kernelserve-lease", call.lease_id);
  if (const auto timeout = call.timeout ? call.timeout : options_.timeout) {
    // Longer ones would overflow the clock's nanoseconds.
    constexpr std::chrono::milliseconds kLongest = std::chrono::years(10);
    context.set_deadline(std::chrono::system_clock::now() + std::min(*timeout, kLongest));
  }
}

}  // namespace kernelserve::client
