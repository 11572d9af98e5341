#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/internal/ring_pool.h"
#include "client/cpp/internal/settings.h"
#include "client/cpp/options.h"
#include "kernelserve/v1/admin.grpc.pb.h"
#include "kernelserve/v1/kernels.grpc.pb.h"
#include "kernelserve/v1/memory.grpc.pb.h"

namespace kernelserve::client {

template <typename Stub, typename Request, typename Response>
using Rpc = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// The channel to one address.
class Server {
 public:
  explicit Server(const std::shared_ptr<grpc::Channel>& channel)
      : channel_(channel),
        stubs_(v1::Admin::NewStub(channel), v1::Kernels::NewStub(channel),
               v1::Memory::NewStub(channel)) {}

  template <typename Stub>
  Stub& stub() const {
    return *std::get<std::unique_ptr<Stub>>(stubs_);
  }

  // After a failure, the others get its share of calls for a while.
  void Rest() const { rests_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(1); }
  bool has_failed() const { return rests_until_.load() != std::chrono::steady_clock::time_point(); }
  bool resting() const { return std::chrono::steady_clock::now() < rests_until_.load(); }

  // For a call that cannot be repeated, which gRPC would fail at once though the server is back.
  static constexpr std::chrono::milliseconds kLongestWaitToReconnect{1000};

  // gRPC fails a broken connection's calls before it stops giving it new ones.
  void AwaitDisconnection() const {
    channel_->WaitForStateChange(GRPC_CHANNEL_READY,
                                 std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  }

  void StartConnecting() const { channel_->GetState(/*try_to_connect=*/true); }

  // gRPC reconnects only while some thread waits on it, or else in steps five seconds apart.
  void HelpReconnect(std::chrono::system_clock::time_point until) const {
    if (channel_->GetState(/*try_to_connect=*/true) != GRPC_CHANNEL_READY)
      channel_->WaitForConnected(until);
  }

 private:
  std::shared_ptr<grpc::Channel> channel_;
  std::tuple<std::unique_ptr<v1::Admin::Stub>, std::unique_ptr<v1::Kernels::Stub>,
             std::unique_ptr<v1::Memory::Stub>>
      stubs_;
  mutable std::atomic<std::chrono::steady_clock::time_point> rests_until_;
};

struct CallOptions {
  std::string lease_id;                              // Empty for none.
  std::optional<std::chrono::milliseconds> timeout;  // Options::timeout if unset.

  // The one that must answer. With none the call is stateless: any may, and it is safe to repeat.
  const Server* server = nullptr;

  // Whether it waits a while for a server that has failed to be connected again.
  bool patient = true;
};

// The channels to a list of servers, and the one path that every RPC takes. Thread-safe.
class Connection {
 public:
  // Asks for the limits of the first server that answers.
  static absl::StatusOr<std::shared_ptr<const Connection>> Open(const std::string& addresses,
                                                                const Options& options);

  const Options& options() const { return options_; }
  size_t max_message_bytes() const { return max_message_bytes_; }
  bool has_several_servers() const { return servers_.size() > 1; }

  // Admin calls go to the server that answered Open.
  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(Rpc<Stub, Request, Response> rpc, const Request& request,
                                CallOptions call = {}, const Server** answerer = nullptr) const {
    if (std::is_same_v<Stub, v1::Admin::Stub>) call.server = home_;
    Response response;
    absl::Status status =
        Persist(request, response, call, [&](const Server& server, grpc::ClientContext& context) {
          if (answerer != nullptr) *answerer = &server;
          return (server.stub<Stub>().*rpc)(&context, request, &response);
        });
    if (!status.ok()) return status;
    return response;
  }

  // Adds the lease, the token and the priority.
  void AddMetadata(const CallOptions& call, grpc::ClientContext& context) const;

  // Null if every call goes over gRPC.
  RingPool* rings() const { return rings_.get(); }

 private:
  using Attempt = absl::FunctionRef<grpc::Status(const Server&, grpc::ClientContext&)>;

  Connection(Options options, Settings settings);

  absl::Status CheckSize(size_t request_bytes) const;
  size_t NextServer() const;

  absl::StatusOr<std::unique_ptr<Ring>> OpenRing(const std::string& address,
                                                 Deadline deadline) const;

  // Unset if the call is to go over gRPC, and has not run.
  std::optional<Outcome> AttemptByRing(const google::protobuf::Message& request,
                                       google::protobuf::Message& response, const CallOptions& call,
                                       Deadline deadline) const;
  Outcome AttemptByGrpc(const Server& server, const CallOptions& call, Deadline deadline,
                        Attempt attempt) const;

  // Makes attempts until one ends for good, or the retries or the time run out.
  absl::Status Persist(const google::protobuf::Message& request,
                       google::protobuf::Message& response, const CallOptions& call,
                       Attempt attempt) const;

  Options options_;
  Settings settings_;
  std::deque<Server> servers_;
  const Server* home_ = nullptr;
  std::unique_ptr<RingPool> rings_;
  mutable std::atomic<size_t> turn_;
  size_t max_message_bytes_ = std::numeric_limits<int>::max();  // Protobuf's own limit.
};

}  // namespace kernelserve::client
