#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/common/dtype.h"
#include "kernels/common/host_device.h"

namespace kernelserve {

enum class Activation : uint8_t { kNone, kRelu, kSilu, kGelu, kGeluTanh };

// NaN stays NaN under every activation.
KS_HOST_DEVICE float Activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kSilu:
      return x / (1 + expf(-x));
    // The next two avoid the usual 1 + erf and 1 + tanh, which cancel for negative x.
    case Activation::kGelu:
      return 0.5F * x * erfcf(-0.70710678F * x);
    case Activation::kGeluTanh:
      return x / (1 + expf(-1.59576912F * (x + 0.044715F * x * x * x)));
  }
  return x;
}

using BatchDims = std::array<int64_t, kMaxRank - 2>;

// A batch of matrices. Strides are in elements; 0 broadcasts, and they may be negative. Not owned.
struct MatrixView {
  void* data = nullptr;
  DType dtype = DType::kNone;
  BatchDims batch_strides = {};
  int64_t row_stride = 0, column_stride = 0;
};

// out = activation(alpha * (a @ b) + beta * c + bias). Transposes are already in the strides.
struct GemmParams {
  MatrixView a;     // [batch..., m, k]
  MatrixView b;     // [batch..., k, n], a's dtype
  MatrixView c;     // [batch..., m, n]; null data when beta is 0
  MatrixView bias;  // [n], along column_stride; or null data
  MatrixView out;   // [batch..., m, n]; overlaps no input

  // Dimensions of size 1 are dropped, and neighbours that every operand steps through evenly are
  // merged. One that b does not vary over may be merged into m.
  int batch_rank = 0;
  BatchDims batch_shape = {};
  int64_t batch = 1;     // The product of batch_shape.
  int64_t m = 0, n = 0;  // Positive.
  int64_t k = 0;         // May be 0.
  float alpha = 1, beta = 0;
  Activation activation = Activation::kNone;

  // The element at which matrix `index`, of `batch`, starts.
  KS_HOST_DEVICE int64_t BatchOffset(const MatrixView& view, int64_t index) const {
    int64_t offset = 0;
    for (int dim = batch_rank - 1; dim >= 0; --dim) {
      offset += index % batch_shape[dim] * view.batch_strides[dim];
      index /= batch_shape[dim];
    }
    return offset;
  }
};

}  // namespace kernelserve
