#pragma once

#include <vector>

#include "engine/core/device.h"
#include "engine/ops/host/call.h"

// What kernels need of the Fourier transforms.
namespace kernelserve::host {

struct Transform {
  Dims axes;   // Rising.
  Dims shape;  // The input's, but with the whole signal's length along each of those.
  bool is_inverse = false;

  // For rfft and irfft, whose spectra hold only the first length / 2 + 1 frequencies.
  bool has_half_spectrum = false;

  double scale = 1;  // Of the result.
};

// For any of them but the two shifts.
Transform TransformOf(const Call& call);

// All that fftshift or ifftshift does.
std::vector<TensorCopy> ShiftCopiesOf(const Call& call);

}  // namespace kernelserve::host
