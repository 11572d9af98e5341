#include "engine/cpu/host_ops.h"

#include <atomic>
#include <new>

#include "engine/ops/convolution/convolution.h"
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/for_each.h"

namespace kernelserve::host {

void RunOnCpu(const CallParams& params, ThreadPool& pool, ErrorRecord& errors) {
  const Call& call = *params.call;
  CheckValues(call, errors);
  if (!errors.clear()) return;
  const auto for_each = [&](int64_t count, int64_t elements,
                            absl::FunctionRef<void(int64_t)> body) {
    // Items allocate, and the pool's tasks must not throw.
    std::atomic<bool> out_of_memory = false;
    kernelserve::ForEach(pool, count, elements, [&](int64_t item) {
      try {
        if (!out_of_memory.load(std::memory_order_relaxed)) body(item);
      } catch (const std::bad_alloc&) {
        out_of_memory = true;
      }
    });
    if (out_of_memory) throw std::bad_alloc();
  };
  if (!IsConvolution(call) || ArithmeticOf(call.first().dtype) != Arithmetic::kFloat)
    return Compute(call, for_each, errors);
  for (const image::Convolution& pass : PassesOf(call)) kernelserve::RunOnCpu(pass, pool);
  SumBiasGradient(call, for_each);
}

}  // namespace kernelserve::host
