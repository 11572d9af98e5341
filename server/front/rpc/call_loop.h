#pragma once

#include <grpcpp/completion_queue.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "engine/core/clock.h"
#include "server/front/lookout.h"

namespace kernelserve {

// The threads that take gRPC's events and run calls. A lone caller is served by one thread, whose
// caches stay warm. A crowd gets as many as it needs, and once it has gone each ends after its next
// call. gRPC's own pool would wake a second thread in every call, and keep a crowd's threads taking
// turns for good. Thread-safe.
class CallLoop {
 public:
  // One thread's time in one call.
  class Shift final : public Lookout {
   public:
    explicit Shift(CallLoop& loop);
    Shift(const Shift&) = delete;
    Shift& operator=(const Shift&) = delete;
    ~Shift() { EndWork(); }

    void Glance() override;
    void HandOver() override;

    // Before the reply goes, so that its caller's next call is not taken for a crowd.
    void EndWork();

    bool watching() const { return watching_; }

   private:
    void HandOverLocked();

    CallLoop& loop_;
    const Time start_ = Clock::now();
    bool watching_ = true, busy_ = false;
  };

  // With `spins`, the thread that has served a lone caller stays awake for a moment.
  explicit CallLoop(bool spins) : spins_(spins) {}
  CallLoop(const CallLoop&) = delete;
  CallLoop& operator=(const CallLoop&) = delete;
  ~CallLoop() { Stop(); }

  void Start(grpc::CompletionQueue& queue);

  // Waits for every tag, so whatever they are for must have been shut down. Then closes the queue.
  void Stop();

  // Each returns the tag for one operation on the queue. `then` is told whether that succeeded.
  void* ThenBriefly(std::function<void(bool ok)> then);  // It never waits.
  void* ThenServe(std::function<void(bool ok, Shift&)> then);

  // For a tag that will never come.
  void Forget(void* tag);

 private:
  struct Event {
    std::function<void(bool)> brief;
    std::function<void(bool, Shift&)> serve;
    bool ok = false;
  };

  void* Tag(Event event);
  Event* Claim(void* tag, bool ok);
  Event* Poll();
  Event* Await(Time spin_until);  // Null once the queue is closed.
  bool RunIfBrief(Event* event);

  void Work();
  bool WatchUntilRelieved(Event* first);  // False once the queue is closed.

  // These need the mutex held.
  bool Crowded() const { return Clock::now() < crowded_until_; }
  void AddWatcher();
  bool WaitToWatch(std::unique_lock<std::mutex>& lock);

  const bool spins_;
  grpc::CompletionQueue* queue_ = nullptr;
  std::atomic<int64_t> tags_ = 0;

  std::mutex mutex_;
  std::condition_variable summons_, thread_ended_;
  int threads_ = 0;
  int watchers_ = 0;  // Threads that answer for the queue, with those that are on their way to it.
  int busy_ = 0;      // Threads in a call that have handed over.
  bool has_spare_ = false, spare_is_summoned_ = false, stopping_ = false;
  Time crowded_until_;
  std::deque<Event*> unclaimed_;  // Taken from the queue by a thread that was in a call.
};

}  // namespace kernelserve
