#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "kernels/common/numeric/dtype.h"
#include "kernels/common/params/value_error.h"

// What cuFFT and cuSOLVER need done before and after them.
namespace kernelserve {

// A copy that may change the layout, shape and dtype. `to` has from 1 to 2^31 - 1 elements.
struct Rearrangement {
  struct Side {
    void* data = nullptr;
    DType dtype = DType::kNone;
    std::array<int64_t, kMaxRank> shape = {}, strides = {};
  };

  // Of column-major matrices, in the last two dimensions. The rest becomes 0.
  enum Part : uint8_t { kWhole, kLower, kUpper };

  int rank = 0;
  Side from, to;  // They may be the same. What lies past the end of `from` is 0.
  double scale = 1;
  bool conjugates = false;
  Part part = kWhole;

  // If not 0, `from` is half of a spectrum over this many last dimensions, and the rest of that is
  // its conjugate at the negated frequencies.
  int mirrored_dimensions = 0;

  // If not 0, `to` is half of the spectrum of so many real numbers, and so the imaginary parts at
  // its two ends are dropped.
  int64_t real_length = 0;

  // If not null, an entry that is not finite becomes 0, and its matrix of the dense `to` is
  // reported.
  ErrorRecord* errors = nullptr;
};
[[nodiscard]] cudaError_t LaunchRearrangement(const Rearrangement& params, cudaStream_t stream);

// pointers[i] = first + i * stride, in bytes.
[[nodiscard]] cudaError_t LaunchFillPointers(void** pointers, int count, void* first,
                                             int64_t stride, cudaStream_t stream);

// Rows of 1, 2, ... `length`: the pivots that swap nothing.
[[nodiscard]] cudaError_t LaunchFillPivots(int* pivots, int count, int length, cudaStream_t stream);

// Reports each matrix whose LAPACK `info` is not 0.
[[nodiscard]] cudaError_t LaunchReportInfo(const int* info, int count, ErrorRecord* errors,
                                           cudaStream_t stream);

}  // namespace kernelserve
