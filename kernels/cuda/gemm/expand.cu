// Rewrites an operand, or its scales, in the form that a faster kernel needs. A thread writes eight
// elements along k.
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/gemm/packed.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/team.cuh"

namespace kernelserve {
namespace {

using Io = EightElements;

__global__ void __launch_bounds__(kThreadLoopThreads)
    ExpandWeight(const __grid_constant__ PackedView weight, MatrixView to, bool normalized) {
  TriggerAndSync();
  const int64_t column = (int64_t{blockIdx.y} * kThreadLoopThreads + threadIdx.x) * Io::kWidth;
  if (column >= to.row_stride) return;
  Io::Values values = weight.EightAt(blockIdx.x, column);
  if (normalized) {
    const float inverse = 1 / weight.factors[blockIdx.x];
#pragma unroll
    for (int i = 0; i < Io::kWidth; ++i) values[i] *= inverse;
  }
  Io::Store(to.dtype, to.data, blockIdx.x * to.row_stride + column, values);
}

// The order in which the weight keeps its columns; null if that is a's own.
__device__ __forceinline__ const int32_t* ColumnsFor(const GemmParams& p, const Expansion& e,
                                                     int64_t row) {
  const WeightLayout& layout = p.packed.layout;
  if (layout.columns != Columns::kPermuted) return nullptr;
  int expert = 0;
  for (int end = static_cast<int>(layout.experts); end - expert > 1;) {
    const int middle = (expert + end) / 2;
    (e.offsets[middle] <= row ? expert : end) = middle;
  }
  return p.packed.columns + expert * layout.padded_k();
}

// `copies` says that the elements keep their bits, and `in_runs` that they also lie in aligned
// runs.
__global__ void __launch_bounds__(kThreadLoopThreads)
    Expand(const __grid_constant__ GemmParams p, const __grid_constant__ Expansion e, bool copies,
           bool in_runs) {
  TriggerAndSync();
  if (e.tile_count != nullptr && *e.tile_count == 0) return;
  const MatrixView& from = e.of_b ? p.b : p.a;
  const int64_t rows = e.of_b ? p.n : p.m, runs = e.to.row_stride / Io::kWidth;
  const bool rows_are_neighbours = (e.of_b ? from.column_stride : from.row_stride) == 1;
  ForEachThreadItem(rows * runs, [&](int64_t item) {
    const int64_t row = rows_are_neighbours ? item % rows : item / runs;
    const int64_t first = (rows_are_neighbours ? item / rows : item - row * runs) * Io::kWidth;
    const int64_t source = e.order.present() ? e.order[row] / e.top_k : row;
    const int64_t to = row * e.to.row_stride + first;
    const auto offset = [&](int64_t k) {
      return e.of_b ? from.Offset(k, source) : from.Offset(source, k);
    };
    if (in_runs)
      return Io::StoreRaw(from.dtype, e.to.data, to,
                          Io::Load(from.dtype, from.data, offset(first)));
    if (copies) {
      uint64_t bytes = 0;
#pragma unroll
      for (int i = 0; i < Io::kWidth; ++i) {
        if (first + i < p.k)
          bytes |= uint64_t{static_cast<const uint8_t*>(from.data)[offset(first + i)]} << 8 * i;
      }
      static_cast<uint64_t*>(e.to.data)[to / Io::kWidth] = bytes;
      return;
    }
    const float scale = e.whole_scale ? p.a_scale.OfSum(source) : 1;
    const int32_t* const columns = e.of_b ? nullptr : ColumnsFor(p, e, row);
    const auto of_a = [&](int64_t k) {
      const int64_t input = columns != nullptr ? columns[k] : k;
      return LoadFactor(p.a.dtype, p.a.data, offset(input)) * p.a_scale.OfElement(source, input) *
             scale;
    };
    Io::Values values;
#pragma unroll
    for (int i = 0; i < Io::kWidth; ++i)
      values[i] = first + i >= p.k ? 0 : e.of_b ? p.B(first + i, source) : of_a(first + i);
    Io::Store(e.to.dtype, e.to.data, to, values);
  });
}

__global__ void TabulateScales(const __grid_constant__ ScaleView scales, ScaleTable table) {
  TriggerAndSync();
  ForEachThreadItem(table.matrices * table.blocks * table.rows, [&](int64_t item) {
    const int64_t row = item % table.rows, block = item / table.rows % table.blocks;
    const int64_t matrix = item / table.rows / table.blocks;
    float scale = 1;
    if (scales.present() && row * table.step < table.real_rows) {
      scale = static_cast<const float*>(
          scales.data)[matrix * scales.batch_strides[0] +
                       scales.Offset(row * table.step >> scales.row_shift, block)];
    }
    table.data[(matrix * table.blocks + block) * table.block_stride + row * table.row_stride] =
        scale;
  });
}

}  // namespace

cudaError_t LaunchExpand(const GemmParams& p, const Expansion& e, cudaStream_t stream) {
  const int64_t runs = e.to.row_stride / Io::kWidth;
  if (e.of_b && p.packed.present() && !p.sums_integers) {
    if (IsDecoded(p) && HasCodec(p.packed.layout, e.to.dtype) && ElementBits(e.to.dtype) == 16 &&
        e.normalized == (e.to.dtype == DType::kFloat16))
      return LaunchDecodeWeight(p.packed, e.to, stream);
    return LaunchDependent(ExpandWeight, dim3(p.n, CeilDiv<int64_t>(runs, kThreadLoopThreads)),
                           kThreadLoopThreads, stream, p.packed, e.to, e.normalized);
  }
  const MatrixView& from = e.of_b ? p.b : p.a;
  const ScaleView& scale = e.of_b ? p.b_scale : p.a_scale;
  const bool same = from.dtype == e.to.dtype && p.packed.layout.columns != Columns::kPermuted &&
                    !(e.whole_scale ? scale.present() : scale.varies_with_k());
  const bool in_runs = same && (e.of_b ? from.row_stride : from.column_stride) == 1 &&
                       (e.of_b ? from.column_stride : from.row_stride) % 8 == 0 &&
                       p.k == e.to.row_stride && reinterpret_cast<uintptr_t>(from.data) % 16 == 0;
  return LaunchDependent(Expand, ThreadLoopGrid((e.of_b ? p.n : p.m) * runs), kThreadLoopThreads,
                         stream, p, e, same && IsQuantized(from.dtype), in_runs);
}

cudaError_t LaunchTabulateScales(const ScaleView& scales, const ScaleTable& table,
                                 cudaStream_t stream) {
  return LaunchDependent(TabulateScales, ThreadLoopGrid(table.matrices * table.blocks * table.rows),
                         kThreadLoopThreads, stream, scales, table);
}

}  // namespace kernelserve
