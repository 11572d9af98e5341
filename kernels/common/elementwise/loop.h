#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/numeric/dtype.h"

namespace kernelserve {

// Kernels loop over as many inputs as a formula has. This only sizes their parameters.
inline constexpr int kMostElementwiseInputs = 4;

struct StridedView {
  void* data = nullptr;
  DType dtype = DType::kNone;  // kNone if it is absent.
  std::array<int64_t, kMaxRank> strides = {};
};

// Walks an output and its inputs together, in runs along the innermost dimension. An input that is
// broadcast has strides of 0.
struct StridedLoop {
  static constexpr int kRun = 8;

  // The input that may hold one scale for each block of elements.
  static constexpr int kScales = 1;

  // The offsets of a row in each tensor, and a run's first column.
  template <int kInputs>
  struct Place {
    std::array<int64_t, kInputs> inputs = {};
    int64_t out = 0, column = 0;
  };

  StridedView out;
  std::array<StridedView, kMostElementwiseInputs> inputs;

  // Dimensions run from the innermost, and neighbours are merged where they can be.
  int rank = 1;
  std::array<int64_t, kMaxRank> shape = {};
  std::array<uint8_t, kMaxRank> scale_shifts = {};  // 7 where 128 elements share a scale.

  // If not 0, so many elements share an entry of each input but the first. Only the formulas that
  // are not in every kernel may have it.
  std::array<int32_t, kMaxRank> group_sizes = {};

  KS_HOST_DEVICE int64_t Runs() const {
    int64_t runs = CeilDiv<int64_t>(shape[0], kRun);
    for (int dim = 1; dim < rank; ++dim) runs *= shape[dim];
    return runs;
  }

  // `Index` holds Runs(). A narrow one divides faster.
  template <int kInputs, typename Index>
  KS_HOST_DEVICE Place<kInputs> Locate(Index run) const {
    Place<kInputs> place;
    for (int dim = 0; dim < rank; ++dim) {
      Index index = run;
      if (dim + 1 < rank) {
        const auto size =
            static_cast<Index>(dim == 0 ? CeilDiv<int64_t>(shape[0], kRun) : shape[dim]);
        run /= size;
        index -= run * size;
      }
      if (dim == 0) {
        place.column = int64_t{index} * kRun;
        continue;
      }
      KS_UNROLL
      for (int i = 0; i < kInputs; ++i)
        place.inputs[i] +=
            (i == kScales ? index >> scale_shifts[dim] : index) * inputs[i].strides[dim];
      place.out += index * out.strides[dim];
    }
    return place;
  }

  // What Offset gives for an input that `group_sizes` applies to.
  KS_HOST_DEVICE int64_t GroupOffset(int64_t run, int input, int element) const {
    const int64_t row_runs = CeilDiv<int64_t>(shape[0], kRun);
    int64_t index = run % row_runs * kRun + element, rest = run / row_runs, offset = 0;
    for (int dim = 0; dim < rank; ++dim) {
      if (dim > 0) {
        index = rest % shape[dim];
        rest /= shape[dim];
      }
      offset += index / (group_sizes[dim] != 0 ? group_sizes[dim] : 1) * inputs[input].strides[dim];
    }
    return offset;
  }

  KS_HOST_DEVICE bool HasGroups() const {
    int32_t any = 0;
    for (const int32_t size : group_sizes) any |= size;
    return any != 0;
  }

  // Of the run's element `element` in an input.
  template <int kInputs>
  KS_HOST_DEVICE int64_t Offset(const Place<kInputs>& place, int input, int element = 0) const {
    const int64_t column = place.column + element;
    return place.inputs[input] +
           (input == kScales ? column >> scale_shifts[0] : column) * inputs[input].strides[0];
  }

  template <int kInputs>
  KS_HOST_DEVICE int64_t OutOffset(const Place<kInputs>& place, int element = 0) const {
    return place.out + (place.column + element) * out.strides[0];
  }

  template <int kInputs>
  KS_HOST_DEVICE int Length(const Place<kInputs>& place) const {
    const int64_t left = shape[0] - place.column;
    return left < kRun ? static_cast<int>(left) : int{kRun};
  }

  // Whether all of a run's elements read the same element of an input.
  KS_HOST_DEVICE bool IsOnePerRun(int input) const {
    return inputs[input].strides[0] == 0 || (input == kScales && scale_shifts[0] != 0);
  }
};

}  // namespace kernelserve
