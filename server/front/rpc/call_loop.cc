#include "server/front/rpc/call_loop.h"

#include <system_error>
#include <thread>
#include <utility>

namespace kernelserve {
namespace {

// A client's next call often follows this soon after its last.
constexpr std::chrono::milliseconds kLongestSpin(1);

// Beside a call this long, waking a thread costs nothing.
constexpr std::chrono::milliseconds kLongestGlancing(2);

// For this long after two calls overlapped, threads outlive their calls, up to a limit.
constexpr std::chrono::milliseconds kCrowdLinger(100);
constexpr int kMostWatchers = 128;

}  // namespace

CallLoop::Shift::Shift(CallLoop& loop) : loop_(loop) {
  const std::lock_guard lock(loop_.mutex_);
  if (loop_.watchers_ > 1 || loop_.busy_ > 0 || loop_.Crowded()) HandOverLocked();
}

void CallLoop::Shift::Glance() {
  if (Clock::now() > start_ + kLongestGlancing) HandOver();
  Event* const event = watching_ ? loop_.Poll() : nullptr;
  if (event == nullptr || loop_.RunIfBrief(event)) return;
  const std::lock_guard lock(loop_.mutex_);
  loop_.unclaimed_.push_back(event);
  loop_.AddWatcher();
  HandOverLocked();
}

void CallLoop::Shift::HandOver() {
  if (!watching_) return;
  const std::lock_guard lock(loop_.mutex_);
  HandOverLocked();
}

void CallLoop::Shift::HandOverLocked() {
  watching_ = false;
  busy_ = true;
  if (++loop_.busy_ > 1) loop_.crowded_until_ = Clock::now() + kCrowdLinger;
  if (--loop_.watchers_ == 0) loop_.AddWatcher();
}

void CallLoop::Shift::EndWork() {
  if (!std::exchange(busy_, false)) return;
  const std::lock_guard lock(loop_.mutex_);
  --loop_.busy_;
}

void CallLoop::Start(grpc::CompletionQueue& queue) {
  const std::lock_guard lock(mutex_);
  queue_ = &queue;
  std::thread([this] { Work(); }).detach();
  threads_ = watchers_ = 1;
}

void CallLoop::Stop() {
  if (queue_ == nullptr) return;
  while (tags_.load() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  queue_->Shutdown();
  std::unique_lock lock(mutex_);
  stopping_ = true;
  summons_.notify_one();
  thread_ended_.wait(lock, [this] { return threads_ == 0; });
  queue_ = nullptr;
}

void* CallLoop::ThenBriefly(std::function<void(bool)> then) {
  return Tag({.brief = std::move(then)});
}

void* CallLoop::ThenServe(std::function<void(bool, Shift&)> then) {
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

void CallLoop::Work() {
  std::unique_lock lock(mutex_);
  do {
    Event* first = nullptr;
    if (!unclaimed_.empty()) {
      first = unclaimed_.front();
      unclaimed_.pop_front();
    }
    lock.unlock();
    const bool open = WatchUntilRelieved(first);
    lock.lock();
    if (!open) break;
  } while (WaitToWatch(lock));
  --threads_;
  thread_ended_.notify_one();
}

bool CallLoop::WatchUntilRelieved(Event* first) {
  Time spin_until;
  for (Event* event = first != nullptr ? first : Await(spin_until); event != nullptr;
       event = Await(spin_until)) {
    if (RunIfBrief(event)) continue;
    Shift shift(*this);
    event->serve(event->ok, shift);
    Forget(event);
    if (!shift.watching()) return true;
    if (spins_) spin_until = Clock::now() + kLongestSpin;
  }
  return false;
}

void CallLoop::AddWatcher() {
  if (std::exchange(has_spare_, false)) {
    spare_is_summoned_ = true;
    summons_.notify_one();
  } else {
    try {
      std::thread([this] { Work(); }).detach();
    } catch (const std::system_error&) {
      return;  // New calls then wait for one of those that are running.
    }
    ++threads_;
  }
  ++watchers_;
}

bool CallLoop::WaitToWatch(std::unique_lock<std::mutex>& lock) {
  if (watchers_ == 0 || !unclaimed_.empty() || (Crowded() && watchers_ < kMostWatchers)) {
    ++watchers_;
    return true;
  }
  if (has_spare_ || spare_is_summoned_) return false;
  has_spare_ = true;
  summons_.wait(lock, [this] { return spare_is_summoned_ || stopping_; });
  return std::exchange(spare_is_summoned_, false);
}

}  // namespace kernelserve
