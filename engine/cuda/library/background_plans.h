#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/lru_cache.h"

namespace kernelserve {

// A bounded cache of a library's plans, which a thread of its own builds while calls go to other
// backends. For one calling thread.
template <typename Problem, typename Plan>
class BackgroundPlans {
 public:
  using PlanOrRefusal = absl::StatusOr<std::shared_ptr<const Plan>>;

  BackgroundPlans(size_t most_plans, std::function<PlanOrRefusal(const Problem&)> build)
      : build_(std::move(build)), cache_(most_plans) {}

  // Empty until the problem has been requested and built.
  std::optional<PlanOrRefusal> Find(const Problem& problem) {
    if (const PlanOrRefusal* known = cache_.Find(problem)) return *known;
    std::unique_lock lock(mutex_);
    auto built = std::exchange(built_, {});
    lock.unlock();
    for (auto& [key, plan] : built) cache_.Insert(key, std::move(plan));
    if (const PlanOrRefusal* known = cache_.Find(problem)) return *known;
    return std::nullopt;
  }

  // True if that starts a build. It does not if the problem is known, or too many wait already.
  bool Request(const Problem& problem) {
    // A few seconds of building. A caller who never repeats a shape cannot queue more.
    constexpr size_t kMostWaiting = 32;
    const std::lock_guard lock(mutex_);
    const bool known =
        cache_.Find(problem) != nullptr || IsWaiting(problem) ||
        std::ranges::any_of(built_, [&](const auto& done) { return done.first == problem; });
    if (known || waiting_.size() >= kMostWaiting) return false;
    if (!builder_.joinable())
      builder_ = std::jthread([this](const std::stop_token& stop) { BuildRequested(stop); });
    waiting_.push_back(problem);
    changed_.notify_all();
    return true;
  }

  // Until a problem that was requested is built, or the time is up.
  void Await(const Problem& problem, std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience, [&] { return !IsWaiting(problem); });
  }

 private:
  bool IsWaiting(const Problem& problem) const {
    return std::ranges::find(waiting_, problem) != waiting_.end();
  }

  void BuildRequested(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !waiting_.empty(); }) &&
           !stop.stop_requested()) {
      const Problem problem = waiting_.front();
      lock.unlock();
      PlanOrRefusal plan = build_(problem);
      lock.lock();
      built_.emplace_back(problem, std::move(plan));
      waiting_.pop_front();
      changed_.notify_all();
    }
  }

  std::function<PlanOrRefusal(const Problem&)> build_;
  LruCache<Problem, PlanOrRefusal> cache_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Problem> waiting_;  // The first is being built.
  // Only the calling thread moves these into the cache, so no plan is evicted while it runs.
  std::vector<std::pair<Problem, PlanOrRefusal>> built_;

  std::jthread builder_;
};

}  // namespace kernelserve
