#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/elementwise/loop.h"
#include "kernels/common/numeric/typed_element.h"
#include "kernels/common/params/value_error.h"
#include "kernels/common/quant/packed_weight.h"

namespace kernelserve {

// The bits of input 0, moved along one axis by the index in input 1.
struct GatherParams {
  StridedLoop loop;
  int64_t size = 0, stride = 0;  // Of that axis.

  // If present, input 0 has no data, and its offsets count through this as a dense tensor.
  PackedView packed;
  int64_t out_column_stride = 0;  // Between the weight's columns.

  // Moves `offset` to the gathered element. False if the index is bad.
  KS_HOST_DEVICE bool Follow(int64_t index_offset, int64_t& offset, ErrorRecord& errors) const {
    const StridedView& indices = loop.inputs[1];
    const int64_t index = indices.dtype == DType::kInt32
                              ? static_cast<const int32_t*>(indices.data)[index_offset]
                              : static_cast<const int64_t*>(indices.data)[index_offset];
    if (index < 0 || index >= size) {
      errors.Report(ValueError::kGatherIndex, 0,
                    static_cast<int32_t>(Saturated(DType::kInt32, index)));
      return false;
    }
    offset += index * stride;
    return true;
  }

  // For any dtype and strides.
  KS_HOST_DEVICE void Do(int64_t run, ErrorRecord& errors) const {
    const auto place = loop.Locate<2>(run);
    if (packed.present()) return Decode(place, errors);
    const int bytes = ElementBits(loop.out.dtype) / 8;
    for (int i = 0; i < loop.Length(place); ++i) {
      int64_t from = loop.Offset(place, 0, i);
      if (!Follow(loop.Offset(place, 1, i), from, errors)) continue;
      char* const to = static_cast<char*>(loop.out.data) + loop.OutOffset(place, i) * bytes;
      for (int byte = 0; byte < bytes; ++byte)
        to[byte] = static_cast<const char*>(loop.inputs[0].data)[from * bytes + byte];
    }
  }

 private:
  KS_HOST_DEVICE void Decode(const StridedLoop::Place<2>& place, ErrorRecord& errors) const {
    const int64_t n = packed.layout.n, k = packed.layout.k;
    const int length = loop.Length(place);
    const bool along_a_row = length == 8 && k % 8 == 0 && loop.Offset(place, 0) % 8 == 0 &&
                             loop.Offset(place, 0, 1) == loop.Offset(place, 0) + 1 &&
                             loop.Offset(place, 1, 1) == loop.Offset(place, 1);
    for (int i = 0; i < length; i += along_a_row ? 8 : 1) {
      int64_t from = loop.Offset(place, 0, i);
      if (!Follow(loop.Offset(place, 1, i), from, errors)) continue;
      const int64_t row = from / k, column = from % k, first = column & ~7;
      const PackedView matrix = packed.Expert(row / n);
      const std::array<float, 8> weights = matrix.EightAt(row % n, first);
      for (int j = 0; j < 8; ++j) {
        if (!along_a_row && first + j != column) continue;
        // With act-order, a stored column belongs elsewhere in the same row of out.
        StoreFloat(
            loop.out.dtype, loop.out.data,
            loop.OutOffset(place, i) + (matrix.InputOf(first + j) - column) * out_column_stride,
            weights[j]);
      }
    }
  }
};

}  // namespace kernelserve
