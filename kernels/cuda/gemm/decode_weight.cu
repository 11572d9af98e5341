// Writes a packed weight out in 16-bit floats. A warp takes 16 rows of a block, and a lane one
// piece of two of them. The lanes trade places in shared memory, so that each store fills whole
// lines.
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/packed.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"

namespace kernelserve {
namespace {

constexpr int kWarps = 8, kTileRows = 2 * kBandRows, kRunsInRow = kWeightBlock / 8;

struct Job {
  PackedView weight;
  codec::Reading reading;
  void* to;
  int64_t row_stride;
};

template <typename Codec>
__device__ __forceinline__ auto LoadPiece(const Job& job, int64_t row, int64_t block, int piece) {
  if constexpr (codec::kLies<Codec, codec::InBytes>) {
    const auto* const runs =
        reinterpret_cast<const uint4*>(job.weight.codes + row * job.weight.row_bytes + block);
    return Codec::PieceOf(runs[2 * piece], runs[2 * piece + 1]);
  } else {
    return Codec::PieceAt(job.reading, job.weight.CellAt(row, block),
                          Plane::SlotOf(row % kBandRows, piece));
  }
}

template <typename T, typename Codec>
__global__ void __launch_bounds__(kWarps* kWarpSize) DecodeWeight(const __grid_constant__ Job job) {
  __shared__ __align__(codec::kTableAlignment) float values[16];
  __shared__ uint4 staging[kWarps][kTileRows][kRunsInRow];
  const PackedView& weight = job.weight;
  const WeightLayout& layout = weight.layout;
  const auto table = static_cast<uint32_t>(__cvta_generic_to_shared(values));
  TriggerAndSync();
  codec::StageTable<T, Codec>(weight, table);
  __syncthreads();

  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, piece = lane % 4;
  const int64_t block = (int64_t{blockIdx.y} * kWarps + warp) * kWeightBlock;
  const int64_t first_row = int64_t{blockIdx.x} * kTileRows, column = block + piece * kPieceColumns;
  if (block >= layout.k) return;
  const auto row_of = [&](int r) {
    return min(first_row + r * kBandRows + lane / 4, layout.n - 1);
  };
  const auto factor_of = [&](int r) {
    return codec::kHasRowFactors<T, Codec> ? codec::RowFactor<T>(weight.factors[row_of(r)]) : 1;
  };
  const auto source_of = [&](int r) {
    const auto at = [&](const uint32_t* words, int shift) {
      return words[(column >> shift) * layout.padded_n() + row_of(r)];
    };
    return codec::Source{at(weight.records, layout.span_shift),
                         job.reading.extra_rows > 0 ? at(weight.extras, layout.extra_shift()) : 0,
                         piece * kPieceColumns,
                         codec::kHasRowFactors<T, Codec> ? codec::Reciprocal(factor_of(r)) : 1};
  };
  const std::array pieces = {LoadPiece<Codec>(job, row_of(0), block, piece),
                             LoadPiece<Codec>(job, row_of(1), block, piece)};
  const auto factors = codec::PrepareRows<Codec>(job.reading, source_of(0), source_of(1));

  // In these places, neither the writes nor the reads meet in a bank.
  const auto place = [&](int row, int run) -> uint4& {
    return staging[warp][row][run ^ (run / 8 + row % 2 * 2)];
  };
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int r = i / 4, j = i % 4;
    const auto pair = [&](int share) {
      const uint32_t two = Codec::Pair(job.reading, pieces[r][share], j, factors[r], table);
      if (codec::kIsHalf<T> || !codec::kHasRowFactors<T, Codec>) return two;
      return Pack<T>(Unpack<T>(two).x * factor_of(r), Unpack<T>(two).y * factor_of(r));
    };
    place(r * kBandRows + lane / 4, 4 * piece + j) = {pair(0), pair(1), pair(2), pair(3)};
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kTileRows; i += 2) {
    const int row = i + lane / kRunsInRow, run = lane % kRunsInRow;
    if (first_row + row >= layout.n || block + 8 * run >= layout.k) return;
    T* const to = static_cast<T*>(job.to) + (first_row + row) * job.row_stride + block + 8 * run;
    *reinterpret_cast<uint4*>(to) = place(row, run);
  }
}

}  // namespace

cudaError_t LaunchDecodeWeight(const PackedView& weight, const MatrixView& to,
                               cudaStream_t stream) {
  const Job job{weight, codec::Reading::Of(weight.layout), to.data, to.row_stride};
  const dim3 grid(CeilDiv<int64_t>(weight.layout.n, kTileRows),
                  CeilDiv<int64_t>(weight.layout.k, kWarps * kWeightBlock));
  return codec::Dispatch(to.dtype, weight.layout, [&]<typename T, typename Codec>() {
    return LaunchDependent(DecodeWeight<T, Codec>, grid, kWarps * kWarpSize, stream, job);
  });
}

}  // namespace kernelserve
