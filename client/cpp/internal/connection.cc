#include "client/cpp/internal/connection.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace kernelserve::client {
namespace {

using std::chrono::milliseconds;
using std::chrono::system_clock;

constexpr milliseconds kFirstPause(100);
constexpr milliseconds kLongestPause(2000);
constexpr milliseconds kTimeToReconnect(20);

std::minstd_rand& Random() {
  thread_local std::minstd_rand generator(std::random_device{}());
  return generator;
}

// Up to half as long again, so that refused callers do not all come back at once.
milliseconds Jittered(milliseconds pause) {
  return pause + milliseconds(Random()() % (pause.count() / 2 + 1));
}

std::optional<milliseconds> RetryHint(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto hint = trailers.find("grpc-retry-pushback-ms");
  int32_t wait = 0;
  if (hint == trailers.end() ||
      !absl::SimpleAtoi({hint->second.data(), hint->second.size()}, &wait)) {
    return std::nullopt;
  }
  return milliseconds(wait);
}

// This library cancels none of these calls, so CANCELLED is from a server that was just closing.
bool IsOutOfReach(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

system_clock::time_point DeadlineAfter(std::optional<milliseconds> timeout) {
  // Longer ones would overflow the clock's nanoseconds.
  constexpr milliseconds kLongest = std::chrono::years(10);
  if (!timeout) return system_clock::time_point::max();
  return system_clock::now() + std::min(*timeout, kLongest);
}

std::vector<std::string> SplitAddresses(const std::string& list) {
  if (list.starts_with("ipv4:") || list.starts_with("ipv6:")) return {list};  // gRPC's own lists.
  std::vector<std::string> addresses = absl::StrSplit(list, ',');
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  return addresses;
}

void AwaitReconnection(const Server& server, const CallOptions& call,
                       system_clock::time_point deadline) {
  if (!server.has_failed()) return;
  const system_clock::time_point now = system_clock::now();
  const bool waits = call.patient && !call.lease_id.empty();
  server.HelpReconnect(
      now + std::min<system_clock::duration>(
                waits ? Server::kLongestWaitToReconnect : kTimeToReconnect, (deadline - now) / 2));
}

// Empty if rings do not carry the RPC that takes `request`.
std::string_view RingRpcOf(const google::protobuf::Message& request) {
  const absl::string_view name = absl::StripSuffix(request.GetDescriptor()->name(), "Request");
  const auto* const found =
      std::ranges::find(ring::kRpcs, std::string_view(name.data(), name.size()));
  return found == ring::kRpcs.end() ? std::string_view() : *found;
}

}  // namespace

Connection::Connection(Options options, Settings settings)
    : options_(std::move(options)), settings_(std::move(settings)), turn_(Random()()) {}

absl::StatusOr<std::shared_ptr<const Connection>> Connection::Open(const std::string& addresses,
                                                                   const Options& options) {
  absl::StatusOr<Settings> settings = Settings::From(options);
  if (!settings.ok()) return settings.status();
  std::shared_ptr<Connection> connection(new Connection(options, *settings));
  for (const std::string& address : SplitAddresses(addresses)) {
    if (address.empty()) {
      return absl::InvalidArgumentError("a server's address is empty; give HOST:PORT or unix:PATH");
    }
    connection->servers_.emplace_back(settings->OpenChannel(address));
  }
  absl::Status failure;
  for (const Server& server : connection->servers_) {
    connection->home_ = &server;
    const auto info = connection->Call(&v1::Admin::Stub::GetInfo, v1::GetInfoRequest(),
                                       {.timeout = options.connect_timeout});
    if (info.ok()) {
      if (const size_t limit = info->limits().max_message_bytes(); limit > 0) {
        connection->max_message_bytes_ = std::min(connection->max_message_bytes_, limit);
      }
      // With several servers, a ring would tie every call to one.
      if (options.transport != Transport::kInline && !connection->has_several_servers()) {
        connection->rings_ = std::make_unique<RingPool>(
            std::bind_front(&Connection::OpenRing, connection.get(), addresses));
      }
      return connection;
    }
    server.Rest();
    failure = info.status();
    if (absl::IsUnauthenticated(failure)) {
      return absl::UnauthenticatedError(absl::StrCat(addresses, ": ", failure.message(),
                                                     "; set token_file or KERNELSERVE_TOKEN_FILE"));
    }
  }
  return absl::Status(failure.code(), absl::StrCat("no kernelserve server answers at ", addresses,
                                                   ": ", failure.message()));
}

absl::Status Connection::CheckSize(size_t request_bytes) const {
  if (request_bytes <= max_message_bytes_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request is ", request_bytes, " bytes but the server's max_message_bytes is ",
      max_message_bytes_, "; send large tensors through shared memory"));
}

void Connection::AddMetadata(const CallOptions& call, grpc::ClientContext& context) const {
  if (!call.lease_id.empty()) context.AddMetadata("kernelserve-lease", call.lease_id);
  for (const auto& [key, value] : settings_.metadata) context.AddMetadata(key, value);
}

size_t Connection::NextServer() const {
  size_t index = turn_++ % servers_.size();
  for (size_t left = servers_.size() - 1; left > 0 && servers_[index].resting(); --left) {
    index = turn_++ % servers_.size();
  }
  return index;
}

absl::StatusOr<std::unique_ptr<Ring>> Connection::OpenRing(const std::string& address,
                                                           Deadline deadline) const {
  v1::OpenRingRequest request;
  v1::OpenRingResponse response;
  request.set_version(ring::kVersion);
  request.set_address(address);
  const Outcome outcome = AttemptByGrpc(
      *home_, {}, std::min(deadline, DeadlineAfter(options_.connect_timeout)),
      [&](const Server& server, grpc::ClientContext& context) {
        return server.stub<v1::Kernels::Stub>().OpenRing(&context, request, &response);
      });
  if (IsOutOfReach(outcome.status)) home_->Rest();
  if (!outcome.status.ok()) return outcome.status;
  const auto mapped = MapRing(response, sizeof(ring::Memory), options_.connect_timeout);
  if (!mapped.ok()) return mapped.status();
  return std::make_unique<Ring>(*mapped, settings_.longest_spin);
}

std::optional<Outcome> Connection::AttemptByRing(const google::protobuf::Message& request,
                                                 google::protobuf::Message& response,
                                                 const CallOptions& call, Deadline deadline) const {
  const std::string_view rpc = rings_ != nullptr ? RingRpcOf(request) : "";
  std::unique_ptr<Ring> ring = rpc.empty() ? nullptr : rings_->Borrow(deadline);
  if (ring == nullptr) return std::nullopt;
  std::optional<Outcome> outcome;
  if (deadline > system_clock::now()) {
    ring->Send(rpc, call.lease_id, request, deadline);
    outcome = ring->Receive(response, deadline);
  }
  if (ring->LastRequestIsLost()) {  // As after the server's restart.
    outcome.reset();
    home_->Rest();
  }
  rings_->Return(std::move(ring));
  return outcome;
}

Outcome Connection::AttemptByGrpc(const Server& server, const CallOptions& call, Deadline deadline,
                                  Attempt attempt) const {
  if (call.server != nullptr || !has_several_servers()) AwaitReconnection(server, call, deadline);
  grpc::ClientContext context;
  AddMetadata(call, context);
  context.set_deadline(deadline);
  const absl::Status status = FromGrpc(attempt(server, context));
  // A refusal from the server has trailers.
  if (absl::IsUnavailable(status) && context.GetServerTrailingMetadata().empty())
    server.AwaitDisconnection();
  // gRPC's words for it would suggest that the server is too old.
  if (status == absl::UnimplementedError("No message returned for unary request"))
    return {absl::InternalError("the server's reply cannot be parsed")};
  return {status, status.ok() ? std::nullopt : RetryHint(context)};
}

absl::Status Connection::Persist(const google::protobuf::Message& request,
                                 google::protobuf::Message& response, const CallOptions& call,
                                 Attempt attempt) const {
  if (absl::Status size = CheckSize(request.ByteSizeLong()); !size.ok()) return size;
  const system_clock::time_point deadline =
      DeadlineAfter(call.timeout ? call.timeout : options_.timeout);
  const bool stateless = call.server == nullptr;
  const size_t first = stateless ? NextServer() : 0;
  const size_t choices = stateless ? servers_.size() : 1;
  milliseconds pause = kFirstPause;
  for (size_t tries = 0;; ++tries) {
    const Server& server = stateless ? servers_[(first + tries) % choices] : *call.server;
    std::optional<Outcome> outcome = AttemptByRing(request, response, call, deadline);
    if (!outcome) outcome = AttemptByGrpc(server, call, deadline, attempt);
    const auto& [status, hint] = *outcome;
    if (status.ok()) return status;
    if (hint && hint->count() < 0) return status;
    if (IsOutOfReach(status)) server.Rest();
    if (settings_.retries == 0 || !(hint || (stateless && IsOutOfReach(status)))) return status;
    // If all have gone silent, their attempts to connect time out together and not in turn.
    if (tries == 0 && IsOutOfReach(status))
      std::ranges::for_each(servers_, &Server::StartConnecting);
    if ((tries + 1) % choices != 0) continue;  // Each server gets a try before any pause.

    const milliseconds wait = Jittered(hint.value_or(pause));
    const bool retries_left = std::cmp_less(tries / choices, settings_.retries);
    if (!retries_left || wait >= deadline - system_clock::now()) return status;
    const system_clock::time_point next_try = system_clock::now() + wait;
    server.HelpReconnect(next_try);
    std::this_thread::sleep_until(next_try);
    pause = std::min(pause * 2, kLongestPause);
  }
}

}  // namespace kernelserve::client
