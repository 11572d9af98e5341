#include "kernels/cpu/thread_pool.h"

#include <algorithm>

namespace kernelserve {
namespace {

// Some tens of microseconds of arithmetic, which is what waking a thread can take.
constexpr double kFlopsPerThread = 2e6;

// Tiny tasks are claimed in runs, few enough to be cheap and short enough to finish together.
constexpr int64_t kClaimsPerThread = 128;

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { Serve(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  seat_opened_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::ThreadsFor(int64_t tasks, double flops) const {
  const auto most = static_cast<double>(std::clamp<int64_t>(tasks, 1, size()));
  return static_cast<int>(std::clamp(flops / kFlopsPerThread, 1.0, most));
}

void ThreadPool::Run(int64_t count, int threads, const Task& task) {
  if (threads == 1) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    task_ = &task;
    count_ = count;
    grain_ = std::max<int64_t>(count / (threads * kClaimsPerThread), 1);
    next_.store(0);
    open_seats_ = threads - 1;
  }
  for (int i = 1; i < threads; ++i) seat_opened_.notify_one();
  Drain(0);
  std::unique_lock lock(mutex_);
  open_seats_ = 0;  // A worker that has not woken yet is not waited for.
  worker_left_.wait(lock, [this] { return working_ == 0; });
}

void ThreadPool::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    seat_opened_.wait(lock, [this] { return stopping_ || open_seats_ > 0; });
    if (stopping_) return;
    const int thread = open_seats_--;
    ++working_;
    lock.unlock();
    Drain(thread);
    lock.lock();
    if (--working_ == 0) worker_left_.notify_one();
  }
}

void ThreadPool::Drain(int thread) {
  for (int64_t first = next_.fetch_add(grain_); first < count_; first = next_.fetch_add(grain_)) {
    const int64_t end = std::min(first + grain_, count_);
    for (int64_t index = first; index < end; ++index) (*task_)(index, thread);
  }
}

}  // namespace kernelserve
