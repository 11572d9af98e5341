// GEMM for any dtype, sizes and strides, in float32. One block computes one 64 x 64 tile of out.
//
// Tiles    a and b come 16 steps of k at a time, through shared memory.
// Threads  16 x 16; each holds 4 x 4 sums, 16 apart, so that stores coalesce.
// Edges    Loads past an edge give 0.
#include "kernels/cuda/launch.h"
#include "kernels/cuda/warp.cuh"

namespace kernelserve {
namespace {

constexpr int kSide = 16, kThreads = kSide * kSide, kPerThread = 4;
constexpr int kTile = kSide * kPerThread, kStep = 16;

// Where each matrix of one batch entry starts.
struct EpilogueOffsets {
  __device__ EpilogueOffsets(const GemmParams& p, int64_t batch)
      : c(p.BatchOffset(p.c, batch)), out(p.BatchOffset(p.out, batch)) {}
  int64_t c, out;
};

__device__ void FinishElement(const GemmParams& p, const EpilogueOffsets& offsets, int64_t row,
                              int64_t column, float product) {
  float x = p.alpha * product;
  if (p.c.data != nullptr) {
    x += p.beta * LoadFloat(p.c.dtype, p.c.data,
                            offsets.c + row * p.c.row_stride + column * p.c.column_stride);
  }
  if (p.bias.data != nullptr)
    x += LoadFloat(p.bias.dtype, p.bias.data, column * p.bias.column_stride);
  StoreFloat(p.out.dtype, p.out.data,
             offsets.out + row * p.out.row_stride + column * p.out.column_stride,
             Activate(p.activation, x));
}

// One operand's slice, indexed [k][row of a or column of b].
struct Slice {
  const MatrixView& view;
  int64_t offset;  // Of the tile's first row or column, at k = 0.
  int64_t outer_stride, k_stride, outer_left;

  __device__ void Load(float (&tile)[kStep][kTile + 1], int64_t first_k, int64_t k_end) const {
    const bool k_is_contiguous = k_stride == 1;  // Neighbouring threads read neighbouring elements.
#pragma unroll
    for (int pass = 0; pass < kStep * kTile / kThreads; ++pass) {
      const int i = pass * kThreads + threadIdx.x;
      const int k = k_is_contiguous ? i % kStep : i / kTile;
      const int outer = k_is_contiguous ? i / kStep : i % kTile;
      const bool inside = outer < outer_left && first_k + k < k_end;
      const int64_t index = offset + outer * outer_stride + (first_k + k) * k_stride;
      tile[k][outer] = inside ? LoadFloat(view.dtype, view.data, index) : 0.0F;
    }
  }
};

__global__ void __launch_bounds__(kThreads)
    GenericGemm(const __grid_constant__ GemmParams p, int64_t tiles) {
  __shared__ float a_tile[kStep][kTile + 1], b_tile[kStep][kTile + 1];
  const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;
  const int64_t column_tiles = CeilDiv<int64_t>(p.n, kTile),
                row_tiles = CeilDiv<int64_t>(p.m, kTile);
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t batch = tile / column_tiles / row_tiles;
    const int64_t row = tile / column_tiles % row_tiles * kTile,
                  column = tile % column_tiles * kTile;
    const Slice a{p.a, p.BatchOffset(p.a, batch) + row * p.a.row_stride, p.a.row_stride,
                  p.a.column_stride, p.m - row};
    const Slice b{p.b, p.BatchOffset(p.b, batch) + column * p.b.column_stride, p.b.column_stride,
                  p.b.row_stride, p.n - column};

    float sums[kPerThread][kPerThread] = {};
    for (int64_t first_k = 0; first_k < p.k; first_k += kStep) {
      __syncthreads();
      a.Load(a_tile, first_k, p.k);
      b.Load(b_tile, first_k, p.k);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kStep; ++k) {
        for (int i = 0; i < kPerThread; ++i) {
          for (int j = 0; j < kPerThread; ++j) {
            sums[i][j] += a_tile[k][i * kSide + y] * b_tile[k][j * kSide + x];
          }
        }
      }
    }

    const EpilogueOffsets offsets(p, batch);
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
#pragma unroll
      for (int j = 0; j < kPerThread; ++j) {
        const int64_t out_row = row + i * kSide + y, out_column = column + j * kSide + x;
        if (out_row < p.m && out_column < p.n)
          FinishElement(p, offsets, out_row, out_column, sums[i][j]);
      }
    }
  }
}

// A block takes kEpilogueRun columns of one row at a time.
constexpr int64_t kEpilogueRun = 8 * kThreads;

__global__ void __launch_bounds__(kThreads)
    GemmEpilogue(const __grid_constant__ GemmParams p, const float* product, int64_t runs) {
  const int64_t runs_per_row = CeilDiv(p.n, kEpilogueRun);
  for (int64_t run = blockIdx.x; run < runs; run += gridDim.x) {
    const int64_t flat_row = run / runs_per_row, row = flat_row % p.m;
    const EpilogueOffsets offsets(p, flat_row / p.m);
    const int64_t first = run % runs_per_row * kEpilogueRun,
                  end = std::min(first + kEpilogueRun, p.n);
    for (int64_t column = first + threadIdx.x; column < end; column += kThreads) {
      FinishElement(p, offsets, row, column, product[flat_row * p.n + column]);
    }
  }
}

}  // namespace

cudaError_t LaunchGenericGemm(const GemmParams& params, cudaStream_t stream) {
  const int64_t tiles =
      params.batch * CeilDiv<int64_t>(params.m, kTile) * CeilDiv<int64_t>(params.n, kTile);
  GenericGemm<<<LoopingGrid(tiles), kThreads, 0, stream>>>(params, tiles);
  return cudaGetLastError();
}

cudaError_t LaunchGemmEpilogue(const GemmParams& params, const float* product,
                               cudaStream_t stream) {
  const int64_t runs = params.batch * params.m * CeilDiv(params.n, kEpilogueRun);
  GemmEpilogue<<<LoopingGrid(runs), kThreads, 0, stream>>>(params, product, runs);
  return cudaGetLastError();
}

}  // namespace kernelserve
