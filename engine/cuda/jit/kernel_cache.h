#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/lru_cache.h"
#include "engine/cuda/jit/kernel_spec.h"

namespace kernelserve::jit {

// A bounded cache of kernels, which threads of its own compile while calls go to other backends.
// For one calling thread.
class KernelCache {
 public:
  // What `Build` made, which is unloaded with its last owner; or why it could not.
  using Kernel = absl::StatusOr<std::shared_ptr<void>>;
  using Build = std::function<Kernel(const KernelSpec&)>;

  KernelCache(Build build, size_t capacity, size_t threads)
      : build_(std::move(build)), most_threads_(threads), recent_(capacity) {}

  // Null until it has been requested and built. It is found for as long as anybody keeps it.
  std::shared_ptr<const Kernel> Find(const KernelSpec& spec);

  // After Find gave null. True if that starts a build; it does not if too many wait already.
  bool Request(const KernelSpec& spec);

 private:
  void BuildRequested(const std::stop_token& stop);
  void TakeBuilt();

  const Build build_;
  const size_t most_threads_;
  std::map<KernelSpec, std::weak_ptr<const Kernel>> alive_;
  LruCache<KernelSpec, std::shared_ptr<const Kernel>> recent_;
  std::set<KernelSpec> requested_;

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<KernelSpec> waiting_;
  // Only the calling thread moves these into the cache, so no kernel is evicted while it runs.
  std::vector<std::pair<KernelSpec, Kernel>> built_;

  std::vector<std::jthread> builders_;
};

}  // namespace kernelserve::jit
