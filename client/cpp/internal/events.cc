#include "client/cpp/internal/events.h"

#include <atomic>
#include <utility>

namespace kernelserve::client {

Events::~Events() {
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
  }
}

bool Events::Await(int count) {
  constexpr int kMostSpinners = 2;
  static std::atomic<int> spinners = 0;
  void* tag = nullptr;
  bool ok = false;
  bool all_ok = true;
  if (spinners.fetch_add(1) < kMostSpinners) {
    const auto end = std::chrono::steady_clock::now() + longest_spin_;
    while (count > 0 && std::chrono::steady_clock::now() < end) {
      if (queue_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) !=
          grpc::CompletionQueue::GOT_EVENT)
        continue;
      all_ok &= ok;
      --count;
    }
  }
  spinners.fetch_sub(1);
  for (; count > 0; --count) all_ok &= queue_.Next(&tag, &ok) && ok;
  return all_ok;
}

std::unique_ptr<Events> EventsPool::Borrow() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) return std::make_unique<Events>(longest_spin_);
  std::unique_ptr<Events> events = std::move(free_.back());
  free_.pop_back();
  return events;
}

void EventsPool::Return(std::unique_ptr<Events> events) {
  const std::scoped_lock lock(mutex_);
  free_.push_back(std::move(events));
}

}  // namespace kernelserve::client
