// GEMM for so few rows of a that reading a 16-bit weight is all that matters, on mma.sync.
//
// Block    16 rows of the weight, by all of k, by up to 16 tokens. Weights are the A operand, and
// go
//          from memory straight to registers.
// Warps    They take steps of 128 columns in turn, and add up their sums in a fixed order.
// Fusion   Every block works out a norm for itself.
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/fusion.cuh"
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"

namespace kernelserve {
namespace {

constexpr int kMostWarps = 16, kStep = kWeightBlock, kRows = 16;

struct Job {
  FusedGemmParams fused;
  PackedView weight;
  RowTiles tiles;
};

[[maybe_unused]] __device__ __forceinline__ uint4 LoadOnce(const uint8_t* from, bool wanted) {
  uint4 words = {};
  if (wanted) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(from));
  }
  return words;
}

template <typename T>
class Block {
 public:
  __device__ __forceinline__ Block(const Job& job, float* shared)
      : job_(job), p_(job.fused.gemm), shared_(shared) {}

  __device__ __forceinline__ void Run() {
    TriggerAndSync();
    if (blockIdx.y >= job_.tiles.size()) return;
    tile_ = job_.tiles.At(blockIdx.y, p_.m);
    const PackedView& weight = job_.weight;
#pragma unroll
    for (int r = 0; r < 2; ++r)
      rows_[r] = weight.codes + tile_.expert * weight.matrix_bytes +
                 Row(r * 8 + Quad()) * weight.row_bytes;
    x_stride_ = p_.a.row_stride;
    x_ = static_cast<const T*>(p_.a.data) + (tile_.first + Quad()) * x_stride_;
    if (job_.fused.normalizes) Normalize();
    const int stride = blockDim.x / kWarpSize * kStep;
    for (int k = threadIdx.x / kWarpSize * kStep; k < p_.k; k += stride) Multiply(k + 8 * InQuad());
    Finish();
  }

 private:
  static __device__ __forceinline__ int Quad() { return threadIdx.x % kWarpSize / 4; }
  static __device__ __forceinline__ int InQuad() { return threadIdx.x % 4; }

  // The weight's row for row `index` of the block. Past the edge, the last row stands in.
  __device__ __forceinline__ int Row(int index) const {
    const int n = static_cast<int>(p_.n);
    if (job_.fused.gates) return min(blockIdx.x * 8 + index % 8, n / 2 - 1) + index / 8 * (n / 2);
    return min(blockIdx.x * kRows + index, n - 1);
  }

  // Of token Quad(), or of the one 8 further on.
  __device__ __forceinline__ uint4 LoadX(int half, int column) const {
    if (8 * half + Quad() >= tile_.count || column >= p_.k) return {};
    return *reinterpret_cast<const uint4*>(x_ + 8 * half * x_stride_ + column);
  }

  // A lane has 8 of each 32 columns. It does not matter which, as long as x holds the same.
  __device__ __forceinline__ void Multiply(int first) {
    uint4 weights[4][2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = first + i / 2 * 32;
      weights[i / 2][i % 2] = LoadOnce(rows_[i % 2] + 2 * column, column < p_.k);
    }
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      const auto& [top, bottom] = weights[piece];
      const uint32_t low[] = {top.x, bottom.x, top.y, bottom.y};
      const uint32_t high[] = {top.z, bottom.z, top.w, bottom.w};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 x = LoadX(half, first + piece * 32);
        if (8 * half >= tile_.count) break;
        Mma<T, false>(sums_[half], low, x.x, x.y);
        Mma<T, false>(sums_[half], high, x.z, x.w);
      }
    }
  }

  __device__ __forceinline__ void Normalize() {
    fusion::StageTokens<T, BlockTeam>(job_.fused, tile_.count, shared_);
    x_stride_ = fusion::StagedPitch(p_.k);
    x_ = reinterpret_cast<const T*>(shared_) + Quad() * x_stride_;
  }

  // The sums meet in shared memory, as [warp][token][row].
  __device__ __forceinline__ void Finish() {
    const int warps = blockDim.x / kWarpSize, warp_floats = tile_.count * kRows;
    if (job_.fused.normalizes) __syncthreads();
    float* const own = shared_ + threadIdx.x / kWarpSize * warp_floats;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = i / 4 * 8 + 2 * InQuad() + i % 2;
      if (token < tile_.count) own[token * kRows + i / 2 % 2 * 8 + Quad()] = sums_[i / 4][i % 4];
    }
    __syncthreads();
    const bool gates = job_.fused.gates;
    const int width = gates ? 8 : kRows;
    for (int i = threadIdx.x; i < tile_.count * width; i += blockDim.x) {
      const int token = tile_.first + i / width, column = blockIdx.x * width + i % width;
      fusion::Store(job_.fused, gates, token, column, tile_.expert, [&](int half) {
        float sum = 0;
        for (int warp = 0; warp < warps; ++warp)
          sum += shared_[warp * warp_floats + i / width * kRows + half * 8 + i % width];
        return sum;
      });
    }
  }

  const Job& job_;
  const GemmParams& p_;
  float* shared_;
  RowTile tile_;
  const uint8_t* rows_[2];
  const T* x_;
  int64_t x_stride_;
  float sums_[2][4] = {};
};

template <typename T>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 2)
    StreamingGemm(const __grid_constant__ Job job) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(16) float shared[];
  Block<T>(job, shared).Run();
#else
  __trap();
#endif
}

}  // namespace

bool HasCodec(const WeightLayout& layout, DType dtype) {
  if (layout.bits() == 16) return (layout.code == Code::kFloat16) == (dtype == DType::kFloat16);
  return layout.code != Code::kSign && layout.span_shift >= 5 &&
         layout.columns != Columns::kGrouped;
}

// As many as fit on the card at once. It depends on the weight alone, so neither does a row's
// result.
int DefaultStreamingWarps(const GemmParams& p, int multiprocessors) {
  const int64_t blocks = CeilDiv<int64_t>(p.n, kRows), room = int64_t{multiprocessors} * 32;
  int warps = kMostWarps;
  while (warps > 4 && (blocks * warps > room || warps * kStep > p.k)) warps /= 2;
  return warps;
}

cudaError_t LaunchStreamingGemm(const FusedGemmParams& params, const RowTiles& tiles, int warps,
                                cudaStream_t stream) {
  const GemmParams& p = params.gemm;
  const int tokens = static_cast<int>(std::min<int64_t>(p.m, kStreamingRows));
  const int64_t normalized = params.normalizes ? tokens * fusion::StagedPitch(p.k) * 2 : 0;
  const int bytes = std::max(warps * tokens * kRows * 4, static_cast<int>(normalized));
  return LaunchDependent(
      p.a.dtype == DType::kFloat16 ? StreamingGemm<__half> : StreamingGemm<__nv_bfloat16>,
      dim3(CeilDiv<int64_t>(p.n, kRows), tiles.most), {warps * kWarpSize, bytes}, stream,
      Job{params, codec::WeightOf(p), tiles});
}

}  // namespace kernelserve
