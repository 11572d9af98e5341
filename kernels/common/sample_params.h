#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/common/dtype.h"
#include "kernels/common/host_device.h"
#include "kernels/common/philox.h"
#include "kernels/common/value_error.h"

namespace kernelserve {

// One row's options, already validated.
struct SampleRow {
  uint64_t seed = 0;
  uint64_t offset = 0;
  float temperature = 1;
  float top_p = 1;
  float min_p = 0;
  int32_t top_k = 0;  // In [0, vocabulary); 0 keeps every token.

  KS_HOST_DEVICE bool greedy() const { return temperature == 0 || top_k == 1; }

  // The random words of tokens 4 * group to 4 * group + 3.
  KS_HOST_DEVICE PhiloxWords Words(uint32_t group) const {
    return Philox(seed,
                  {group, 0, static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32)});
  }
};

// -ln(-ln(1 - u)) for u = (word + 0.5) / 2^32. Each half of the range is measured from its own end,
// so u never rounds to 0 or 1.
KS_HOST_DEVICE float GumbelNoise(uint32_t word) {
  constexpr float kStep = 0x1p-32F;
  const float log_rest = word < 0x80000000U ? log1pf(-(static_cast<float>(word) + 0.5F) * kStep)
                                            : logf((static_cast<float>(~word) + 0.5F) * kStep);
  return -logf(-log_rest);
}

// Pointers are to the memory of the device that runs the kernel, and are not owned. Strides are in
// elements, and may be negative.
struct SampleParams {
  const void* logits = nullptr;  // [batch, vocabulary]
  DType dtype = DType::kNone;
  int64_t row_stride = 0, token_stride = 0;
  const SampleRow* rows = nullptr;  // [batch]
  int32_t* tokens = nullptr;        // [batch]
  int64_t tokens_stride = 0;
  int batch = 0, vocabulary = 0;  // Positive.
  ErrorRecord* errors = nullptr;  // Takes the index of a bad row, whose token is not written.
};

}  // namespace kernelserve
