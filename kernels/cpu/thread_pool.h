#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kernelserve {

// Threads that share out one list of tasks at a time. One thread makes all calls, and works too.
class ThreadPool {
 public:
  // `thread` is below the number of threads asked for, and no two running tasks share it.
  using Task = std::function<void(int64_t index, int thread)>;

  // `threads` counts the caller, and is at least 1.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // How many threads are worth waking for `tasks` tasks that take `flops` in all.
  int ThreadsFor(int64_t tasks, double flops) const;

  // Runs tasks 0 to count - 1, started in that order, and waits for them. They must not throw.
  void Run(int64_t count, int threads, const Task& task);

 private:
  void Serve();
  void Drain(int thread);

  std::mutex mutex_;
  std::condition_variable seat_opened_;
  std::condition_variable worker_left_;
  int open_seats_ = 0;
  int working_ = 0;
  bool stopping_ = false;

  // The current list. Only next_ changes while a worker is at it.
  const Task* task_ = nullptr;
  int64_t count_ = 0;
  int64_t grain_ = 1;
  std::atomic<int64_t> next_ = 0;

  std::vector<std::thread> workers_;
};

}  // namespace kernelserve
