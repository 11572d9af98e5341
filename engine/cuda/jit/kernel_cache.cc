#include "engine/cuda/jit/kernel_cache.h"

namespace kernelserve::jit {
namespace {

// About a large model's worth. A caller who never repeats a class of shapes cannot queue more.
constexpr size_t kMostRequested = 128;

}  // namespace

std::shared_ptr<const KernelCache::Kernel> KernelCache::Find(const KernelSpec& spec) {
  if (const auto* known = recent_.Find(spec)) return *known;
  TakeBuilt();
  const auto found = alive_.find(spec);
  return found != alive_.end() ? found->second.lock() : nullptr;
}

void KernelCache::TakeBuilt() {
  std::unique_lock lock(mutex_);
  auto built = std::exchange(built_, {});
  lock.unlock();
  if (built.empty()) return;
  for (auto& [spec, kernel] : built) {
    alive_[spec] = recent_.Insert(spec, std::make_shared<const Kernel>(std::move(kernel)));
    requested_.erase(spec);
  }
  std::erase_if(alive_, [](const auto& entry) { return entry.second.expired(); });
}

bool KernelCache::Request(const KernelSpec& spec) {
  if (requested_.size() >= kMostRequested || !requested_.insert(spec).second) return false;
  if (builders_.size() < std::min(most_threads_, requested_.size()))
    builders_.emplace_back([this](const std::stop_token& stop) { BuildRequested(stop); });
  const std::lock_guard lock(mutex_);
  waiting_.push_back(spec);
  has_work_.notify_one();
  return true;
}

void KernelCache::BuildRequested(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [this] { return !waiting_.empty(); }) &&
         !stop.stop_requested()) {
    KernelSpec spec = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    Kernel kernel = build_(spec);
    lock.lock();
    built_.emplace_back(std::move(spec), std::move(kernel));
  }
}

}  // namespace kernelserve::jit
