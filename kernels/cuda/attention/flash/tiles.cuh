#pragma once

// What the mma.sync attention kernels share: tile shapes, the two products, and the way out.
#include <algorithm>
#include <cstddef>

#include "kernels/cuda/attention/flash/shared_tile.cuh"
#include "kernels/cuda/attention/flash/tf32.cuh"

namespace kernelserve::flash {

// A block keeps one tile of rows in shared memory, named here for the queries that it holds in the
// forward pass, and streams the other side's tiles past it.
template <int kHeadDimValue, int kWarpsValue, int kWarpRowsValue, int kKeysValue,
          bool kTuringValue = false, int kElementBytes = 2>
struct Shape {
  static constexpr int kHeadDim = kHeadDimValue;  // Smaller heads are padded with zeros.
  static constexpr int kWarpRows = kWarpRowsValue;
  static constexpr int kQueries = kWarpsValue * kWarpRows;
  static constexpr int kKeys = kKeysValue;
  static constexpr int kThreads = kWarpsValue * kWarpSize;
  static constexpr bool kTuring = kTuringValue;  // Use only the instructions of sm_75.

  // The swizzle needs rows of 128 bytes at least.
  static constexpr int kRowHalves = std::max(kHeadDim * kElementBytes / 2, 64);
  using QueryTile = SharedTile<kQueries, kRowHalves>;
  using KeyTile = SharedTile<kKeys, kRowHalves>;
  static constexpr int kSharedBytes = QueryTile::kBytes + 2 * KeyTile::kBytes;
};

// A warp's [kRows, kColumns] of float32, as mma.sync lays them out. A lane has a share of
// kLaneRows rows, 8 apart.
template <int kRows, int kColumns>
struct Accumulator {
  static constexpr int kLaneRows = kRows / 8, kLaneColumns = kColumns / 4;
  float blocks[kRows / 16][kColumns / 8][4] = {};

  __device__ __forceinline__ float& At(int row, int i) {
    return blocks[row / 2][i / 2][row % 2 * 2 + i % 2];
  }

  // The column of At(row, i), less that of the lane's first.
  static constexpr __device__ int Column(int i) { return i / 2 * 8 + i % 2; }
};

// scores += q k^T. `q` and `k` are the lane's first chunks.
template <typename T, typename S>
  requires(sizeof(T) == 2)
__device__ __forceinline__ void MultiplyKeys(Accumulator<S::kWarpRows, S::kKeys>& scores,
                                             uint32_t q, uint32_t k) {
#pragma unroll
  for (int d = 0; d < S::kHeadDim / 16; ++d) {
    uint32_t a[S::kWarpRows / 16][4];
#pragma unroll
    for (int m = 0; m < S::kWarpRows / 16; ++m) LoadMatrices(a[m], S::QueryTile::Step(q, m, d));
#pragma unroll
    for (int n = 0; n < S::kKeys / 16; ++n) {
      uint32_t b[4];
      LoadMatrices(b, S::KeyTile::Step(k, n, d));
#pragma unroll
      for (int m = 0; m < S::kWarpRows / 16; ++m) {
        Mma<T, S::kTuring>(scores.blocks[m][2 * n], a[m], b[0], b[1]);
        Mma<T, S::kTuring>(scores.blocks[m][2 * n + 1], a[m], b[2], b[3]);
      }
    }
  }
}

// Tensor cores round towards zero, so the small terms are summed apart. Each has its own sum, which
// gives a score the same bits when q and k change places.
template <typename T, typename S>
  requires(sizeof(T) == 4)
__device__ __forceinline__ void MultiplyKeys(Accumulator<16, S::kKeys>& scores, uint32_t q,
                                             uint32_t k) {
  Accumulator<16, S::kKeys> large, small[2];
#pragma unroll
  for (int d = 0; d < S::kHeadDim / 8; ++d) {
    uint32_t words[4];
    LoadMatrices(words, S::QueryTile::Step(q, 0, d));
    Split a[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = SplitOf(__uint_as_float(words[i]));
#pragma unroll
    for (int n = 0; n < S::kKeys / 8; ++n) {
      if (n % 2 == 0) LoadMatrices(words, S::KeyTile::Step(k, n / 2, d));
      MultiplySplit(large.blocks[0][n], small[0].blocks[0][n], small[1].blocks[0][n], a,
                    __uint_as_float(words[n % 2 * 2]), __uint_as_float(words[n % 2 * 2 + 1]));
    }
  }
#pragma unroll
  for (int n = 0; n < S::kKeys / 2; ++n) {
    const auto at = [n](const auto& sums) { return sums.blocks[0][n / 4][n % 4]; };
    scores.blocks[0][n / 4][n % 4] += at(large) + (at(small[0]) + at(small[1]));
  }
}

// out += weights v. Keys are taken in the order in which a lane holds their weights, and no long
// sum stays in the tensor cores.
template <typename T, typename S>
  requires(sizeof(T) == 4)
__device__ __forceinline__ void MultiplyValues(Accumulator<16, S::kHeadDim>& out,
                                               const Accumulator<16, S::kKeys>& weights,
                                               typename S::KeyTile v) {
  const int lane = threadIdx.x % kWarpSize;
  Split a[S::kKeys / 8][4];
#pragma unroll
  for (int n = 0; n < S::kKeys / 2; ++n)
    a[n / 4][n % 4] = SplitOf(weights.blocks[0][n / 4][n % 2 * 2 + n / 2 % 2]);
  const auto first_of = [&](int key) { return v.Chunk(key, lane / 16) + lane / 4 % 4 * 4; };
  const uint32_t even = first_of(lane % 4 * 2), odd = first_of(lane % 4 * 2 + 1);
#pragma unroll
  for (int d = 0; d < S::kHeadDim / 8; ++d) {
    float sum[4] = {};
#pragma unroll
    for (int n = 0; n < S::kKeys / 8; ++n) {
      const auto value = [&](uint32_t first) {
        return SharedAt<float>(v.Step(first, 0, d) + n * 8 * v.kPitch);
      };
      MultiplySplit(sum, sum, sum, a[n], value(even), value(odd));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) out.blocks[0][d][i] += sum[i];
  }
}

// Two neighbouring blocks of 16-bit weights are already an A operand.
template <typename T, typename S>
  requires(sizeof(T) == 2)
__device__ __forceinline__ void MultiplyValues(Accumulator<S::kWarpRows, S::kHeadDim>& out,
                                               const Accumulator<S::kWarpRows, S::kKeys>& weights,
                                               typename S::KeyTile tile) {
  const uint32_t v = tile.DownThenAcross(0, threadIdx.x % kWarpSize);
#pragma unroll
  for (int n = 0; n < S::kKeys / 16; ++n) {
    uint32_t a[S::kWarpRows / 16][4];
#pragma unroll
    for (int m = 0; m < S::kWarpRows / 16; ++m) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float(&block)[4] = weights.blocks[m][2 * n + i / 2];
        a[m][i] = Pack<T>(block[i % 2 * 2], block[i % 2 * 2 + 1]);
      }
    }
#pragma unroll
    for (int d = 0; d < S::kHeadDim / 16; ++d) {
      uint32_t b[4];
      LoadMatricesTransposed(b, S::KeyTile::Step(v, n, d));
#pragma unroll
      for (int m = 0; m < S::kWarpRows / 16; ++m) {
        Mma<T, S::kTuring>(out.blocks[m][2 * d], a[m], b[0], b[1]);
        Mma<T, S::kTuring>(out.blocks[m][2 * d + 1], a[m], b[2], b[3]);
      }
    }
  }
}

// Where a warp's rows of a result go.
struct Destination {
  const HeadsView& view;
  int64_t offset;  // Of the warp's first row.
  int rows, channels;
};

// A 16-bit result goes through the warp's own rows of `tile`, to leave in whole chunks.
template <typename Out, typename S>
__device__ __forceinline__ void StoreRows(Accumulator<S::kWarpRows, S::kHeadDim>& result,
                                          typename S::QueryTile tile, const Destination& to) {
  const int lane = threadIdx.x % kWarpSize, warp_row = threadIdx.x / kWarpSize * S::kWarpRows;
  constexpr int kChunks = S::kHeadDim / 8;
  Out* const rows = static_cast<Out*>(to.view.data) + to.offset;
  __syncwarp();  // Every lane has read the rows for the last time.
#pragma unroll
  for (int row = 0; row < result.kLaneRows; ++row) {
    const int own_row = row * 8 + lane / 4;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const float2 pair = {result.At(row, 2 * chunk), result.At(row, 2 * chunk + 1)};
      if constexpr (std::is_same_v<Out, float>) {
        if (own_row >= to.rows || chunk * 8 + lane % 4 * 2 >= to.channels) continue;
        *reinterpret_cast<float2*>(rows + own_row * to.view.token_stride + chunk * 8 +
                                   lane % 4 * 2) = pair;
      } else {
        SharedAt<uint32_t>(tile.Chunk(warp_row + own_row, chunk) + lane % 4 * 4) =
            Pack<Out>(pair.x, pair.y);
      }
    }
  }
  if constexpr (!std::is_same_v<Out, float>) {
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < S::kWarpRows * kChunks / kWarpSize; ++pass) {
      const int row = pass * (kWarpSize / kChunks) + lane / kChunks, chunk = lane % kChunks;
      if (row >= to.rows || chunk * 8 >= to.channels) continue;
      *reinterpret_cast<uint4*>(rows + row * to.view.token_stride + chunk * 8) =
          SharedAt<uint4>(tile.Chunk(warp_row + row, chunk));
    }
  }
}

template <typename S>
__device__ __forceinline__ void StoreRowsAsAnyFloat(Accumulator<S::kWarpRows, S::kHeadDim>& result,
                                                    typename S::QueryTile tile,
                                                    const Destination& to) {
  if (to.view.dtype == DType::kFloat32) {
    StoreRows<float, S>(result, tile, to);
  } else if (to.view.dtype == DType::kFloat16) {
    StoreRows<__half, S>(result, tile, to);
  } else {
    StoreRows<__nv_bfloat16, S>(result, tile, to);
  }
}

__device__ __forceinline__ uint32_t SharedMemoryAddress() {
  extern __shared__ __align__(128) std::byte shared[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

template <typename... Parameters>
cudaError_t LaunchWithSharedMemory(void (*kernel)(Parameters...), int64_t blocks, int threads,
                                   int shared_bytes, cudaStream_t stream,
                                   std::type_identity_t<Parameters>... arguments) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (error != cudaSuccess) return error;
  kernel<<<blocks, threads, shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}

}  // namespace kernelserve::flash
