#pragma once

#include <algorithm>

#include "engine/core/tensor.h"
#include "kernels/cuda/library/launch.h"

namespace kernelserve {

// Between tensors of one rank, with the options that `options` has.
inline Rearrangement Between(const Tensor& from, const Tensor& to, Rearrangement options = {}) {
  const auto side_of = [](const Tensor& tensor) {
    Rearrangement::Side side{tensor.data, tensor.dtype};
    std::ranges::copy(tensor.shape, side.shape.begin());
    std::ranges::copy(tensor.strides, side.strides.begin());
    return side;
  };
  options.rank = to.rank();
  options.from = side_of(from);
  options.to = side_of(to);
  return options;
}

}  // namespace kernelserve
