#include "server/front/rpc/call_loop.h"

#include <thread>
#include <utility>

namespace kernelserve {
namespace {

// A client's next call often follows this soon after its last.
constexpr std::chrono::milliseconds kLongestSpin(1);

// A glance is a system call, which a result would have to wait for.
constexpr std::chrono::microseconds kBetweenGlances(30);

// Beside a call this long, waking a thread costs nothing.
constexpr std::chrono::milliseconds kLongestGlancing(2);

constexpr std::chrono::milliseconds kBulkLinger(200);
constexpr int kMostWatchers = 16;

}  // namespace

// One thread's time in one call.
class CallLoop::Shift final : public Lookout {
 public:
  Shift(CallLoop& loop, bool watching) : loop_(loop), watching_(watching) {}

  bool watching() const { return watching_; }

  void Glance() override {
    const Time now = Clock::now();
    if (now > start_ + kLongestGlancing) HandOver();
    if (!watching_ || now < next_glance_) return;
    Event* const event = loop_.Poll();
    if (event == nullptr) {
      next_glance_ = now + kBetweenGlances;
    } else if (!loop_.RunIfBrief(event)) {
      loop_.PassOn(event);
    }
  }

  void HandOver() override {
    if (!std::exchange(watching_, false)) return;
    ++loop_.calls_off_watch_;
    const std::lock_guard lock(loop_.mutex_);
    if (loop_.watchers_ > 1) {
      --loop_.watchers_;
    } else {
      loop_.crew_.Run([&loop = loop_] { loop.Watch(); });
    }
  }

 private:
  CallLoop& loop_;
  const Time start_ = Clock::now();
  Time next_glance_;
  bool watching_;
};

CallLoop::~CallLoop() {
  if (queue_ == nullptr) return;
  while (tags_.load() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  queue_->Shutdown();
  crew_.Join();
}

void CallLoop::Start(grpc::CompletionQueue& queue) {
  queue_ = &queue;
  crew_.Run([this] { Watch(); });
}

void* CallLoop::ThenBriefly(std::function<void(bool)> then) {
  return Tag({.brief = std::move(then)});
}

void* CallLoop::ThenServe(std::function<void(bool, Lookout&)> then) {
  return Tag({.serve = std::move(then)});
}

void* CallLoop::Tag(Event event) {
  auto* const tag = new Event(std::move(event));
  ++tags_;
  return tag;
}

void CallLoop::Forget(void* tag) {
  delete static_cast<Event*>(tag);
  --tags_;
}

void CallLoop::ExpectBulk() {
  const std::lock_guard lock(mutex_);
  bulk_until_ = Clock::now() + kBulkLinger;
}

CallLoop::Event* CallLoop::Claim(void* tag, bool ok) {
  (void)tags_.load();  // The queue orders the tag's making before this, but unseen by sanitizers.
  auto* const event = static_cast<Event*>(tag);
  event->ok = ok;
  return event;
}

CallLoop::Event* CallLoop::Poll() {
  void* tag = nullptr;
  bool ok = false;
  const auto found = queue_->AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
  return found == grpc::CompletionQueue::GOT_EVENT ? Claim(tag, ok) : nullptr;
}

CallLoop::Event* CallLoop::Await(Time spin_until) {
  while (Clock::now() < spin_until) {
    if (Event* const event = Poll()) return event;
  }
  void* tag = nullptr;
  bool ok = false;
  return queue_->Next(&tag, &ok) ? Claim(tag, ok) : nullptr;
}

bool CallLoop::RunIfBrief(Event* event) {
  if (!event->brief) return false;
  event->brief(event->ok);
  Forget(event);
  return true;
}

void CallLoop::Watch() {
  Time spin_until;
  while (Event* const event = Await(spin_until)) {
    if (RunIfBrief(event)) continue;
    std::unique_lock lock(mutex_);
    const bool leaves = watchers_ > 1;
    if (leaves) --watchers_;
    lock.unlock();
    if (leaves) ++calls_off_watch_;
    if (!leaves && calls_off_watch_.load() > 0) {
      PassOn(event);
    } else if (!Serve(event, /*as_watcher=*/!leaves)) {
      return;
    }
    if (spins_ && !leaves) spin_until = Clock::now() + kLongestSpin;
  }
}

void CallLoop::PassOn(Event* event) {
  ++calls_off_watch_;
  crew_.Run([this, event] {
    if (Serve(event, /*as_watcher=*/false)) Watch();
  });
}

bool CallLoop::Serve(Event* event, bool as_watcher) {
  Shift shift(*this, as_watcher);
  event->serve(event->ok, shift);
  Forget(event);
  if (shift.watching()) return true;
  --calls_off_watch_;
  const std::lock_guard lock(mutex_);
  if (Clock::now() >= bulk_until_ || watchers_ == kMostWatchers) return false;
  ++watchers_;
  return true;
}

}  // namespace kernelserve
