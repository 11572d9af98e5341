#include "server/front/ring/served_ring.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kernelserve {
namespace {

using Wake = ring::End::Wake;

// A client's next call often follows this soon after its last.
constexpr std::chrono::milliseconds kLongestSpin(1);

// A ring keeps its thread for this long after a call.
constexpr std::chrono::seconds kLongestIdle(1);

constexpr std::chrono::milliseconds kCancelCheckInterval(20);

template <size_t kSize>
absl::string_view Unpadded(const std::array<char, kSize>& text) {
  return {text.data(), strnlen(text.data(), kSize)};
}

Time DeadlineAfter(std::chrono::nanoseconds timeout) {
  return timeout > Duration() && timeout < std::chrono::years(1) ? Clock::now() + timeout : Time();
}

}  // namespace

class ServedRing::Context final : public CallContext {
 public:
  Context(ServedRing& ring, const ring::RequestHeader& header)
      : ring_(ring),
        lease_(Unpadded(header.lease)),
        deadline_(DeadlineAfter(std::chrono::nanoseconds(header.timeout_nanoseconds))) {}

  absl::string_view Metadata(absl::string_view key) const override {
    if (key == kLeaseMetadataKey) return lease_;
    if (key == kAuthorizationKey) return ring_.caller_.authorization;
    return key == kPriorityKey ? ring_.caller_.priority : absl::string_view();
  }
  std::string peer() const override { return ring_.caller_.peer; }
  Time deadline() const override { return deadline_; }

  bool Cancelled() override {
    ring_.memory_.heartbeat.fetch_add(1);
    return is_late() || ring_.end_.PeerHasClosed();
  }

  void SetRetryHint(std::chrono::milliseconds wait) override {
    retry_hint_ms_ = static_cast<int32_t>(wait.count());
  }

  bool is_late() const { return deadline_ != Time() && Clock::now() > deadline_; }
  int32_t retry_hint_ms() const { return retry_hint_ms_; }

 private:
  ServedRing& ring_;
  absl::string_view lease_;
  Time deadline_;
  int32_t retry_hint_ms_ = 0;
};

struct ServedRing::Request {
  ring::RequestHeader header;
  size_t bytes_read = 0;  // Of the header and then the body.
  grpc::Slice body;
  const RingService::Route* route = nullptr;
  grpc::Status refusal;

  // Once it is whole.
  std::optional<Context> context;
  grpc::ByteBuffer message;
  std::optional<Exchange> exchange;

  std::optional<Drain::Hold> reply_is_owed;
  std::unique_ptr<StartedCall> started;
};

ServedRing::ServedRing(const RingService& service, RingCaller caller, Memory memory,
                       UniqueFd socket)
    : service_(service),
      caller_(std::move(caller)),
      mapping_(std::move(memory)),
      socket_(std::move(socket)),
      memory_(*reinterpret_cast<ring::Memory*>(mapping_.get())),
      end_(memory_, socket_.get(), ring::Side::kServer) {}

ServedRing::~ServedRing() = default;

bool ServedRing::ServeUntilIdle() {
  for (bool spins = false;; spins = service_.spins) {
    // A request that has been waiting may be from a client that has left since. Sleep sees that.
    if (next_ != nullptr) {
      if (end_.PeerHasClosed()) return false;
    } else if (!spins || end_.Has(ring::kBytes) || !end_.Spin(ring::kBytes, kLongestSpin)) {
      const Wake wake = end_.Sleep(ring::kBytes, kLongestIdle);
      if (wake != Wake::kReady) return wake == Wake::kTimedOut;
    }
    if (!ServeOne()) return false;
  }
}

bool ServedRing::ReadNext() {
  if (next_ == nullptr) {
    if (!end_.Has(ring::kBytes)) return false;
    next_ = std::make_unique<Request>();
  }
  Request& next = *next_;
  constexpr size_t kHeaderBytes = sizeof(next.header);
  if (next.bytes_read < kHeaderBytes) {
    const std::span header(reinterpret_cast<char*>(&next.header), kHeaderBytes);
    next.bytes_read += end_.Read(header.subspan(next.bytes_read));
    if (next.bytes_read < kHeaderBytes) return false;
    CheckHeader(next);
  }
  if (!next.refusal.ok() || next.exchange) return true;
  const std::span body(reinterpret_cast<char*>(const_cast<uint8_t*>(next.body.begin())),
                       next.body.size());
  next.bytes_read += end_.Read(body.subspan(next.bytes_read - kHeaderBytes));
  if (next.bytes_read < kHeaderBytes + body.size()) return false;
  next.message = grpc::ByteBuffer(&next.body, 1);
  next.body = {};
  next.exchange.emplace(Exchange{next.context.emplace(*this, next.header), next.message});
  return true;
}

void ServedRing::CheckHeader(Request& request) {
  const ring::RequestHeader& header = request.header;
  const auto route = std::ranges::find_if(service_.routes, [&](const RingService::Route& one) {
    return one.method->name == Unpadded(header.rpc);
  });
  if (header.sequence != sequence_++ || route == service_.routes.end()) {
    request.refusal = {grpc::StatusCode::INVALID_ARGUMENT,
                       "the ring's memory holds no valid request"};
  } else if (header.size > service_.max_message_bytes) {
    request.refusal = {
        grpc::StatusCode::RESOURCE_EXHAUSTED,
        absl::StrCat("the request is ", header.size, " bytes, but --max_message_bytes is ",
                     service_.max_message_bytes)};
  } else {
    request.route = &*route;
    request.body = grpc::Slice(header.size);
  }
}

void ServedRing::Start(Request& request, StartedCall* follows) {
  // A call with a deadline can fail after its job has succeeded, so none may follow it.
  if (request.route->start == nullptr || request.context->deadline() != Time()) return;
  request.reply_is_owed.emplace(service_.drain);
  request.started = request.route->start(*request.exchange, follows);
  request.context->SetRetryHint({});  // A refusal here is not the call's.
}

void ServedRing::StartFollower(Request& request) {
  Time next_check = Clock::now() + kCancelCheckInterval;
  request.started->AwaitUnless([&] {
    if (ReadNext()) return true;
    if (Clock::now() < next_check) return false;
    next_check = Clock::now() + kCancelCheckInterval;
    return request.context->Cancelled();
  });
  if (!ReadNext() || end_.PeerHasClosed() || !next_->refusal.ok()) return;
  next_->refusal = AnswerCatching(
      [&](Exchange& /*exchange*/) {
        Start(*next_, request.started.get());
        return grpc::Status::OK;
      },
      *next_->exchange);
}

bool ServedRing::ServeOne() {
  while (!ReadNext()) {
    if (!Await(ring::kBytes)) return false;
  }
  const std::unique_ptr<Request> request = std::move(next_);
  if (!request->refusal.ok()) {
    Reply(request->refusal, {}, 0);
    return false;
  }

  const Drain::Hold reply_is_owed(service_.drain);
  service_.metrics.RecordRingCall();
  const Context& context = *request->context;
  grpc::Status status = AnswerCatching(
      [&](Exchange& exchange) {
        if (request->started == nullptr) Start(*request, /*follows=*/nullptr);
        if (request->started == nullptr) return request->route->answer(exchange);
        StartFollower(*request);
        return request->started->Finish();
      },
      *request->exchange);
  request->started = nullptr;
  // As over gRPC, where the client's own timer has ended the call by now.
  if (context.is_late()) status = {grpc::StatusCode::DEADLINE_EXCEEDED, "Deadline Exceeded"};
  const bool ends = !status.ok() && request->route->method->streams;
  if (ends) next_ = nullptr;  // First, since it claims tensors that the client may now want.
  return Reply(status, request->exchange->reply, context.retry_hint_ms()) && !ends;
}

bool ServedRing::Await(uint64_t wanted) {
  if (service_.spins && end_.Spin(wanted, kLongestSpin)) return true;
  Wake wake = Wake::kTimedOut;
  while (wake == Wake::kTimedOut) wake = end_.Sleep(wanted, std::chrono::hours(1));
  return wake == Wake::kReady;
}

bool ServedRing::WriteAll(std::span<const char> from) {
  while (!(from = from.subspan(end_.Write(from))).empty()) {
    if (!Await(ring::kRoom)) return false;
  }
  return true;
}

bool ServedRing::Reply(const grpc::Status& status, const grpc::ByteBuffer& message,
                       int32_t retry_hint_ms) {
  const std::string text = status.error_message();
  std::vector<grpc::Slice> slices;
  if (status.ok() && !message.Dump(&slices).ok()) return false;
  const ring::ReplyHeader header{
      static_cast<uint32_t>(status.ok() ? message.Length() : text.size()), status.error_code(),
      retry_hint_ms};
  // A small reply goes in one piece, so that the client is woken once.
  std::string piece(reinterpret_cast<const char*>(&header), sizeof(header));
  piece += text;
  for (const grpc::Slice& slice : slices) {
    if (piece.size() >= ring::Memory::Pipe::kCapacity && !WriteAll(std::exchange(piece, {})))
      return false;
    piece.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  return WriteAll(piece);
}

}  // namespace kernelserve
