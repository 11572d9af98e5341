#pragma once

// GEMM by a packed or plain weight on wgmma, for one matrix or for groups. It computes the
// transpose, since only the A operand can come from registers.
//
// Tile       128 rows of a packed weight, or 256 of a plain one, by as few tokens as will do.
// Warps      One thread copies stages of weights, records and tokens into a ring. Two warpgroups
//            decode their rows, 32 columns ahead of the products.
// Schedule   Blocks stay resident and take tiles in turn, with the weight's rows running fastest.
// Epilogue   A warp turns 16 tokens at a time around in shared memory.
#include "kernels/cuda/early_start.cuh"
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/hopper/async.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

namespace kernelserve::hopper::gemm {

inline constexpr int kConsumerWarps = 8, kMostStages = 12;
inline constexpr int kRecordRowBytes = kWeightBlock * sizeof(uint32_t);
inline constexpr int kStagingPitch = 20, kStagingFloats = 16 * kStagingPitch;

template <typename Element, typename CodecType, bool kNarrowValue, bool kAlongNValue = false>
struct Shape {
  using T = Element;
  using Codec = CodecType;
  static constexpr bool kPlain = Codec::kBits == 16, kNarrow = kNarrowValue && !kPlain;
  static constexpr bool kAlongN = kAlongNValue;  // How a plain weight's rows lie in memory.
  static constexpr int kRowTiles = kPlain ? 2 : 1, kRows = 128 * kRowTiles;
  static constexpr int kDepth = kPlain ? 64 : 128, kPanels = kDepth / 64;
  static constexpr int kWeightBytes = kRows * kDepth * Codec::kBits / 8;
  static constexpr int kThreads = (kConsumerWarps + (kPlain ? 4 : 1)) * kWarpSize;
  static constexpr int kWidths = kPlain ? 3 : 2;

  static __host__ __device__ constexpr int Width(int index) {
    if (kNarrow) return index == 0 ? 16 : kNarrowTileRows;
    return index == kWidths - 1 ? kWideTileRows : index == kWidths - 2 ? 128 : 32;
  }
  static __host__ __device__ constexpr int WidthIndex(int tokens) {
    return tokens <= Width(0) ? 0 : tokens <= Width(1) ? 1 : kWidths - 1;
  }
};

struct Job {
  CUtensorMap weight_map, token_maps[3];
  GemmParams p;
  PackedView weight;
  RowTiles tiles;
  int column_tiles, splits, steps, steps_per_split;
  int64_t split_stride;  // In out.
  int stages, stage_bytes, panel_bytes;
  int record_rows, extra_rows;  // In a stage.
  bool has_epilogue, stores_runs;
};

// After the ring and its records.
struct Tail {
  float staging[kConsumerWarps][kStagingFloats];
  float table[16];
  uint64_t full[kMostStages], empty[kMostStages];
};

struct Item {
  RowTile tile;
  int first_row, split, first_step, end_step;
};

template <typename S>
__device__ __forceinline__ Item ItemAt(const Job& job, int index) {
  const int split = index % job.splits, tile = index / job.splits;
  return {job.tiles.At(tile / job.column_tiles, job.p.m), tile % job.column_tiles * S::kRows, split,
          split * job.steps_per_split, min((split + 1) * job.steps_per_split, job.steps)};
}

// One role's place in the ring.
struct Ring {
  const Job& job;
  uint32_t base;
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ int RecordBytes() const {
    return (job.record_rows + job.extra_rows) * kRecordRowBytes;
  }
  __device__ __forceinline__ uint32_t Weights() const { return base + stage * job.stage_bytes; }
  __device__ __forceinline__ uint32_t Records() const {
    return base + job.stages * job.stage_bytes + stage * RecordBytes();
  }
  __device__ __forceinline__ uint32_t TailAddress() const {
    return base + job.stages * (job.stage_bytes + RecordBytes());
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
  const WeightLayout& layout = job.weight.layout;
  for (int index = blockIdx.x; index < items; index += gridDim.x) {
    const Item item = ItemAt<S>(job, index);
    const int width = S::WidthIndex(item.tile.count), expert = item.tile.expert;
    for (int step = item.first_step; step < item.end_step; ++step, ring.Advance()) {
      const int k = step * S::kDepth;
      const Barrier full = ring.Full(ring.stage);
      ring.Empty(ring.stage).WaitOrTrap(ring.parity ^ 1);
      full.ArriveExpecting(S::kWeightBytes + S::Width(width) * S::kDepth * 2 + ring.RecordBytes());
      if constexpr (S::kAlongN) {
        for (int panel = 0; panel < S::kRows / 64; ++panel)
          CopyBox(ring.Weights() + panel * 64 * 128, job.weight_map, item.first_row + 64 * panel,
                  {k, expert, 0}, full);
      } else {
        CopyBox(ring.Weights(), job.weight_map, S::Codec::kBits == 4 ? k / 2 : k,
                {item.first_row, expert, 0}, full);
      }
      for (int panel = 0; panel < S::kPanels; ++panel) {
        CopyBox(ring.Weights() + S::kWeightBytes + panel * job.panel_bytes, job.token_maps[width],
                k + 64 * panel, {item.tile.first, 0, 0}, full);
      }
      uint32_t to = ring.Records();
      const auto copy = [&](const uint32_t* words, int64_t count, int shift, int rows) {
        for (int row = 0; row < rows; ++row, to += kRecordRowBytes) {
          CopyBytes(
              to,
              words + (expert * count + (k >> shift) + row) * layout.padded_n() + item.first_row,
              kRecordRowBytes, full);
        }
      };
      if constexpr (!S::kPlain) {
        copy(job.weight.records, layout.spans, layout.span_shift, job.record_rows);
        copy(job.weight.extras, layout.extras(), layout.extra_shift(), job.extra_rows);
      }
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
    for (auto& sums : sums_) sums.ForEach([](float& sum, int, int) { sum = 0; });
    if constexpr (kHasFactors) {
      const float* factors = job_.weight.factors +
                             item_.tile.expert * job_.weight.layout.padded_n() + item_.first_row +
                             OwnRow();
      inverses_[0] = __frcp_rn(factors[0]);
      inverses_[1] = __frcp_rn(factors[8]);
    }
    for (int step = item_.first_step; step < item_.end_step; ++step) {
      ring_.Full(ring_.stage).Wait(ring_.parity);
      if constexpr (S::kPlain) {
        MultiplyPlain();
      } else {
        MultiplyPacked();
      }
      last_stage_ = ring_.stage;
      ring_.Advance();
    }
    WaitForProducts<0>();
    ReleaseLastStage();
#pragma unroll
    for (auto& sums : sums_) sums.Pin();
    Store();
  }

 private:
  using T = typename S::T;
  using Codec = typename S::Codec;
  static constexpr bool kHasFactors = !S::kPlain && codec::kIsHalf<T>;

  static __device__ __forceinline__ int InQuad() { return threadIdx.x % 4; }
  static __device__ __forceinline__ int Quad() { return threadIdx.x % kWarpSize / 4; }
  __device__ __forceinline__ int OwnRow() const { return 16 * warp_ + Quad(); }
  __device__ __forceinline__ Tail& tail() const { return SharedAt<Tail>(ring_.TailAddress()); }

  __device__ __forceinline__ void ReleaseLastStage() const {
    if (last_stage_ >= 0 && threadIdx.x % kWarpSize == 0) ring_.Empty(last_stage_).Arrive();
  }

  // The tokens' 16 columns from `k` of the stage.
  __device__ __forceinline__ Descriptor Tokens(int k) const {
    return Descriptor::Of(ring_.Weights() + S::kWeightBytes + k / 64 * job_.panel_bytes)
        .Plus(k % 64 * 2);
  }

  __device__ __forceinline__ void MultiplyPlain() {
    constexpr int kTileBytes = 64 * 128;
    const Descriptor weights =
        Descriptor::Of(ring_.Weights() + warp_ / 4 * S::kRowTiles * kTileBytes);
    BeginProducts();
#pragma unroll
    for (int k = 0; k < S::kDepth; k += 16) {
#pragma unroll
      for (int tile = 0; tile < S::kRowTiles; ++tile) {
        Multiply<T, true, false, S::kAlongN>(
            sums_[tile], weights.Plus(tile * kTileBytes + k * (S::kAlongN ? 128 : 2)), Tokens(k));
      }
    }
    CommitProducts();
    WaitForProducts<1>();
    ReleaseLastStage();
  }

  // The lane's pairs in 32 columns of a row of bytes, which the copy has swizzled.
  template <typename Factors>
  __device__ __forceinline__ codec::Pairs DecodeBytes(int row, int piece,
                                                      const Factors& factors) const {
    codec::Pairs pairs;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int chunk = (2 * piece + j / 2) ^ Quad();
      const uint32_t two =
          SharedAt<uint16_t>(ring_.Weights() + row * 128 + chunk * 16 + j % 2 * 8 + 2 * InQuad());
      pairs[j] = Codec::Apply(WidenBytes<0>(DTypeOf(job_.weight.layout.code), two), factors, j / 2);
    }
    return pairs;
  }

  __device__ __forceinline__ void MultiplyPacked() {
    const WeightLayout& layout = job_.weight.layout;
    codec::Pairs words[2];
    typename Codec::Factors factors[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = OwnRow() + 8 * r;
      if constexpr (Codec::kBits == 4)
        words[r] = std::bit_cast<codec::Pairs>(
            uint4(SharedAt<uint4>(ring_.Weights() + row * 64 + 16 * InQuad())));
      const auto word = [&](int first, int shift) {
        return SharedAt<uint32_t>(ring_.Records() +
                                  (first + (32 * InQuad() >> shift)) * kRecordRowBytes + 4 * row);
      };
      factors[r] =
          Codec::Prepare({layout, word(0, layout.span_shift),
                          job_.extra_rows > 0 ? word(job_.record_rows, layout.extra_shift()) : 0,
                          32 * InQuad(), inverses_[r]});
    }
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      codec::Pairs pairs[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const auto own = codec::FromQuad(factors[r], piece);
        if constexpr (Codec::kBits == 4) {
          pairs[r] = Codec::Decode(words[r][piece], own, tail().table);
        } else {
          pairs[r] = DecodeBytes(OwnRow() + 8 * r, piece, own);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) asm volatile("" : "+r"(pairs[r][j])::"memory");
      }
      BeginProducts();
#pragma unroll
      for (int j = 0; j < 4; j += 2) {
        const Fragment a{{pairs[0][j], pairs[1][j], pairs[0][j + 1], pairs[1][j + 1]}};
        Multiply<T, true, false>(sums_[0], a, Tokens(32 * piece + 8 * j));
      }
      CommitProducts();
      WaitForProducts<1>();
      if (piece == 0) ReleaseLastStage();
    }
  }

  __device__ __forceinline__ void Store() {
    constexpr int kChunks = kWidth / 16;
    const int chunks = CeilDiv(item_.tile.count, 16), lane = threadIdx.x % kWarpSize;
    float* const staging = tail().staging[warp_];
    const float factors[] = {1 / inverses_[0], 1 / inverses_[1]};
#pragma unroll 1
    for (int turn = 0; turn < S::kRowTiles * chunks; ++turn) {
      const int tile = turn % S::kRowTiles, chunk = turn / S::kRowTiles;
      __syncwarp();
#pragma unroll
      for (int known = 0; known < S::kRowTiles * kChunks; ++known) {
        if (known != turn) continue;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          staging[(i / 4 * 8 + 2 * InQuad() + i % 2) * kStagingPitch + i / 2 % 2 * 8 + Quad()] =
              sums_[known % S::kRowTiles].values[known / S::kRowTiles * 8 + i] * factors[i / 2 % 2];
        }
      }
      __syncwarp();
      const int token = 16 * chunk + lane / 2;
      const int column =
          item_.first_row + (warp_ / 4 * S::kRowTiles + tile) * 64 + warp_ % 4 * 16 + lane % 2 * 8;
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
  float inverses_[2] = {1, 1};
  Sums<kWidth> sums_[S::kRowTiles];
};

template <typename S>
__global__ void __launch_bounds__(S::kThreads, S::kNarrow ? 2 : 1)
    Gemm(const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char shared[];
  Ring ring{job, static_cast<uint32_t>(__cvta_generic_to_shared(shared))};
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  LetNextKernelStart();
  if (threadIdx.x < job.stages) {
    ring.Full(threadIdx.x).Initialize(1);
    ring.Empty(threadIdx.x).Initialize(kConsumerWarps);
    FenceSharedWrites();
  }
  if (threadIdx.x == kConsumerWarps * kWarpSize) {
    PrefetchMap(job.weight_map);
    PrefetchMap(job.token_maps[S::WidthIndex(job.tiles.height)]);
  }
  AwaitLastKernel();
  if constexpr (std::is_same_v<typename S::Codec, codec::Table4<typename S::T>>) {
    if (threadIdx.x < 16)
      SharedAt<Tail>(ring.TailAddress()).table[threadIdx.x] = job.weight.table[threadIdx.x];
  }
  __syncthreads();

  const int items = job.tiles.size() * job.column_tiles * job.splits;
  if (warp >= kConsumerWarps) {
    if constexpr (S::kPlain) GiveUpRegistersTo<40>();
    if (warp == kConsumerWarps && IsElected()) Produce<S>(job, ring, items);
  } else {
    if constexpr (S::kPlain) TakeRegistersUpTo<232>();
    for (int index = blockIdx.x; index < items; index += gridDim.x) {
      const Item item = ItemAt<S>(job, index);
      const int width = __shfl_sync(kWholeWarp, S::WidthIndex(item.tile.count), 0);
      if (width == 0) {
        Consumer<S, S::Width(0)>(job, ring, item, warp).Run();
      } else if (width == 1) {
        Consumer<S, S::Width(1)>(job, ring, item, warp).Run();
      } else if constexpr (S::kWidths > 2) {
        Consumer<S, S::Width(2)>(job, ring, item, warp).Run();
      }
    }
  }
}

}  // namespace kernelserve::hopper::gemm
