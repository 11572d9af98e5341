#pragma once

#include <grpcpp/completion_queue.h>

#include <chrono>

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

}  // namespace kernelserve::client
