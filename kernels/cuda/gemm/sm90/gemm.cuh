#pragma once

// GEMM by a 16-bit weight on wgmma, for one matrix or for groups. It computes the transpose, so
// that a tile can have few tokens.
//
// Tile       256 rows of the weight, by as few tokens as will do.
// Warps      One thread copies stages of weights and tokens into a ring. Two warpgroups multiply.
// Schedule   Blocks stay resident and take tiles in turn, with the weight's rows running fastest.
// Epilogue   A warp turns 16 tokens at a time around in shared memory.
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/sm90/async.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"
#include "kernels/cuda/primitives/warm_parameters.cuh"

namespace kernelserve::hopper::gemm {

inline constexpr int kConsumerWarps = 8, kThreads = (kConsumerWarps + 4) * kWarpSize,
                     kMostStages = 12;
inline constexpr int kStagingPitch = 20, kStagingFloats = 16 * kStagingPitch;
inline constexpr int kRowTiles = 2, kRows = 128 * kRowTiles, kDepth = 64;
inline constexpr int kWeightBytes = kRows * kDepth * 2;

__host__ __device__ constexpr int Width(int index) {
  return index == 0 ? 32 : index == 1 ? 128 : kWideTileRows;
}
__host__ __device__ constexpr int WidthIndex(int tokens) {
  return tokens <= Width(0) ? 0 : tokens <= Width(1) ? 1 : 2;
}

template <typename Element, bool kAlongNValue>
struct Shape {
  using T = Element;
  static constexpr bool kAlongN = kAlongNValue;  // How the weight's rows lie in memory.
};

struct Job {
  CUtensorMap weight_map, token_maps[3];
  GemmParams p;
  PackedView weight;
  RowTiles tiles;
  int column_tiles, splits, steps, steps_per_split;
  int64_t split_stride;  // In out.
  int stages, stage_bytes;
  bool has_epilogue, stores_runs;
};

// After the ring.
struct Tail {
  uint64_t full[kMostStages], empty[kMostStages];
  float staging[kConsumerWarps][kStagingFloats];
};

struct Item {
  RowTile tile;
  int first_row, split, first_step, end_step;
};

__device__ __forceinline__ Item ItemAt(const Job& job, int index) {
  const int split = index % job.splits, tile = index / job.splits;
  return {job.tiles.At(tile / job.column_tiles, job.p.m), tile % job.column_tiles * kRows, split,
          split * job.steps_per_split, min((split + 1) * job.steps_per_split, job.steps)};
}

// One role's place in the ring.
struct Ring {
  const Job& job;
  uint32_t base;
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ uint32_t Weights() const { return base + stage * job.stage_bytes; }
  __device__ __forceinline__ uint32_t TailAddress() const {
    return base + job.stages * job.stage_bytes;
  }
  __device__ __forceinline__ Barrier Full(int index) const {
    return {TailAddress() + uint32_t{offsetof(Tail, full)} + 8 * index};
  }
  __device__ __forceinline__ Barrier Empty(int index) const {
    return {TailAddress() + uint32_t{offsetof(Tail, empty)} + 8 * index};
  }
  __device__ __forceinline__ void Advance() {
    if (++stage < job.stages) return;
    stage = 0;
    parity ^= 1;
  }
};

template <typename S>
__device__ __forceinline__ void Produce(const Job& job, Ring ring, int items) {
  for (int index = blockIdx.x; index < items; index += gridDim.x) {
    const Item item = ItemAt(job, index);
    const int width = WidthIndex(item.tile.count), expert = item.tile.expert;
    for (int step = item.first_step; step < item.end_step; ++step, ring.Advance()) {
      const int k = step * kDepth;
      const Barrier full = ring.Full(ring.stage);
      ring.Empty(ring.stage).WaitOrTrap(ring.parity ^ 1);
      full.ArriveExpecting(kWeightBytes + Width(width) * kDepth * 2);
      if constexpr (S::kAlongN) {
        for (int panel = 0; panel < kRows / 64; ++panel)
          CopyBox(ring.Weights() + panel * 64 * 128, job.weight_map, item.first_row + 64 * panel,
                  {k, expert, 0}, full);
      } else {
        CopyBox(ring.Weights(), job.weight_map, k, {item.first_row, expert, 0}, full);
      }
      CopyBox(ring.Weights() + kWeightBytes, job.token_maps[width], k, {item.tile.first, 0, 0},
              full);
    }
  }
  // The consumers wait without a limit, so this thread stays to trap if they are stuck.
  for (int left = job.stages; left > 0; --left, ring.Advance())
    ring.Empty(ring.stage).WaitOrTrap(ring.parity ^ 1);
}

template <typename S, int kWidth>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Job& job, Ring& ring, const Item& item, int warp)
      : job_(job), ring_(ring), item_(item), warp_(warp) {}

  __device__ __forceinline__ void Run() {
#pragma unroll
    for (auto& sums : sums_) {
      sums.ForEach([](float& sum, int, int) { sum = 0; });
      sums.Pin();
    }
#pragma unroll 1
    for (int step = item_.first_step; step < item_.end_step; ++step, ring_.Advance()) {
      ring_.Full(ring_.stage).Wait(ring_.parity);
      MultiplyStage();
      last_stage_ = ring_.stage;
    }
    WaitForProducts<0>();
#pragma unroll
    for (auto& sums : sums_) sums.Pin();
    ReleaseLastStage();
    Store();
  }

 private:
  using T = typename S::T;

  static __device__ __forceinline__ int InQuad() { return threadIdx.x % 4; }
  static __device__ __forceinline__ int Quad() { return threadIdx.x % kWarpSize / 4; }
  __device__ __forceinline__ Tail& tail() const { return SharedAt<Tail>(ring_.TailAddress()); }

  __device__ __forceinline__ void ReleaseLastStage() const {
    if (last_stage_ >= 0 && threadIdx.x % kWarpSize == 0) ring_.Empty(last_stage_).Arrive();
  }

  __device__ __forceinline__ void MultiplyStage() {
    const Descriptor tokens = Descriptor::Of(ring_.Weights() + kWeightBytes);
    constexpr int kTileBytes = 64 * 128;
    const Descriptor weights = Descriptor::Of(ring_.Weights() + warp_ / 4 * kRowTiles * kTileBytes);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        Multiply<T, true, false, S::kAlongN>(
            sums_[tile], weights.Plus(tile * kTileBytes + k * (S::kAlongN ? 128 : 2)),
            tokens.Plus(2 * k));
      }
    }
    CommitProducts();
    WaitForProducts<1>();
    ReleaseLastStage();
  }

  __device__ __forceinline__ void Store() {
    constexpr int kChunks = kWidth / 16;
    const int chunks = CeilDiv(item_.tile.count, 16), lane = threadIdx.x % kWarpSize;
    float* const staging = tail().staging[warp_];
#pragma unroll 1
    for (int turn = 0; turn < kRowTiles * chunks; ++turn) {
      const int tile = turn % kRowTiles, chunk = turn / kRowTiles;
      __syncwarp();
#pragma unroll
      for (int known = 0; known < kRowTiles * kChunks; ++known) {
        if (known != turn) continue;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          staging[(i / 4 * 8 + 2 * InQuad() + i % 2) * kStagingPitch + i / 2 % 2 * 8 + Quad()] =
              sums_[known % kRowTiles].values[known / kRowTiles * 8 + i];
        }
      }
      __syncwarp();
      const int token = 16 * chunk + lane / 2;
      const int column =
          item_.first_row + (warp_ / 4 * kRowTiles + tile) * 64 + warp_ % 4 * 16 + lane % 2 * 8;
      if (token < item_.tile.count && column < job_.p.n)
        StoreRun(staging + lane / 2 * kStagingPitch + lane % 2 * 8, item_.tile.first + token,
                 column);
    }
  }

  __device__ __forceinline__ void StoreRun(float* values, int token, int column) const {
    const GemmParams& p = job_.p;
    const int64_t offset = item_.split * job_.split_stride + p.out.Offset(token, column);
    if (job_.has_epilogue || !job_.stores_runs) {
#pragma unroll 1
      for (int i = 0; i < min(8, static_cast<int>(p.n) - column); ++i) {
        values[i] = p.Epilogue(token, column + i, values[i], item_.tile.expert);
        if (!job_.stores_runs)
          StoreFloat(p.out.dtype, p.out.data, offset + i * p.out.column_stride, values[i]);
      }
    }
    if (!job_.stores_runs) return;
    using Io = EightElements;
    __builtin_assume(p.out.dtype == DType::kFloat32 || p.out.dtype == DType::kFloat16 ||
                     p.out.dtype == DType::kBFloat16);
    Io::Store(p.out.dtype, p.out.data, offset,
              Io::Widen(DType::kFloat32, Io::Load(DType::kFloat32, values, 0)));
  }

  const Job& job_;
  Ring& ring_;
  const Item& item_;
  int warp_;
  int last_stage_ = -1;
  Sums<kWidth> sums_[kRowTiles];
};

template <typename S>
__global__ void __launch_bounds__(kThreads, 1) Gemm(const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char shared[];
  Ring ring{job, static_cast<uint32_t>(__cvta_generic_to_shared(shared))};
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  TriggerDependentLaunch();
  if (threadIdx.x < job.stages) {
    ring.Full(threadIdx.x).Initialize(1);
    ring.Empty(threadIdx.x).Initialize(kConsumerWarps);
    FenceSharedAccesses();
  }
  if (threadIdx.x == kConsumerWarps * kWarpSize) {
    PrefetchMap(job.weight_map);
    PrefetchMap(job.token_maps[WidthIndex(job.tiles.height)]);
  }
  WarmParameters(job);
  GridDependencySync();
  __syncthreads();

  const int items = job.tiles.size() * job.column_tiles * job.splits;
  if (warp >= kConsumerWarps) {
    GiveUpRegistersTo<40>();
    if (warp == kConsumerWarps && IsElected()) Produce<S>(job, ring, items);
  } else {
    TakeRegistersUpTo<232>();
    for (int index = blockIdx.x; index < items; index += gridDim.x) {
      const Item item = ItemAt(job, index);
      const int width = __shfl_sync(kWholeWarp, WidthIndex(item.tile.count), 0);
      if (width == 0) {
        Consumer<S, Width(0)>(job, ring, item, warp).Run();
      } else if (width == 1) {
        Consumer<S, Width(1)>(job, ring, item, warp).Run();
      } else {
        Consumer<S, Width(2)>(job, ring, item, warp).Run();
      }
    }
  }
}

}  // namespace kernelserve::hopper::gemm
