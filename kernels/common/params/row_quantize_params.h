#pragma once

#include <cstdint>

#include "kernels/common/params/views.h"

namespace kernelserve {

// Quantises each row with scales of its own: x as it is, its RMS norm, or silu(x) * up. The last
// two are first rounded to x's dtype. Every column stride is 1, but for that of the scales.
struct RowQuantizeParams {
  enum class Source : uint8_t { kPlain, kNorm, kGate };

  Source source = Source::kPlain;
  MatrixView x, up, out;   // [rows, width]
  MatrixView norm_weight;  // [width]; optional
  MatrixView scales;       // float32 [rows, 1], or in blocks [rows, width / 128]
  int64_t rows = 0, width = 0;
  float limit = 0;  // The largest value of out's dtype.
  float eps = 0;
  bool in_blocks = false;
};

}  // namespace kernelserve
