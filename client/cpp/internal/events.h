#pragma once

#include <grpcpp/completion_queue.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

namespace kernelserve::client {

// The ends of one thread's operations on a call. Waking a thread can take as long as a small op, so
// it may watch for them for a while before it sleeps.
class Events {
 public:
  // At most two threads of the process spin at a time.
  explicit Events(std::chrono::milliseconds longest_spin) : longest_spin_(longest_spin) {}
  Events(const Events&) = delete;
  Events& operator=(const Events&) = delete;
  ~Events();

  grpc::CompletionQueue* queue() { return &queue_; }

  // Whether the next `count` operations all succeeded.
  bool Await(int count);

 private:
  std::chrono::milliseconds longest_spin_;
  grpc::CompletionQueue queue_;
};

// Lends them out, since making one takes some microseconds. Thread-safe.
class EventsPool {
 public:
  explicit EventsPool(std::chrono::milliseconds longest_spin) : longest_spin_(longest_spin) {}

  std::unique_ptr<Events> Borrow();
  void Return(std::unique_ptr<Events> events);  // With no operation under way.

 private:
  const std::chrono::milliseconds longest_spin_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Events>> free_;
};

}  // namespace kernelserve::client
