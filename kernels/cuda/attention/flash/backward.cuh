#pragma once

// The backward pass on mma.sync, for sm_80 and later. One launch keeps a tile of queries in each
// block and sums dq; another keeps a tile of keys and sums dk and dv. Both rebuild the weights from
// the LSE. That is seven products instead of five, but it needs no atomics and no float32 copy of
// dq, and it gives the same bits on every run.
//
// Tiles    The kept pair (q and dout, or k and v) stays in shared memory. The other pair streams
//          through two stages, with its stats if it is the queries.
// Warps    Each owns 16 or 32 kept rows. With keys kept, the scores are transposed, so that they
//          are A operands as they stand.
// Sync     One barrier for each streamed tile.
// Options  The kernels with options also serve rows whose LSE is coarse (query_stats.h). A launch
//          before them sums those rows' weights, from scores with the very same bits.
// Edges    Loads past a sequence's used rows give zeros, and their weights are masked.
#include <numbers>

#include "kernels/cuda/attention/backward_common.cuh"
#include "kernels/cuda/attention/flash/masking.cuh"
#include "kernels/cuda/attention/flash/softmax.cuh"
#include "kernels/cuda/attention/flash/tiles.cuh"
#include "kernels/cuda/attention/tile_grid.cuh"

namespace kernelserve::flash {

// At head size 256, dk and dv together would fill the registers, so each gets a launch.
enum class Sums { kCoarseWeights, kDq, kDkAndDv, kDkAndDvInPairs, kDk, kDv };

// A warp that sums both dk and dv has registers for few keys, and then waits on shared memory. In
// pairs, one warp finds the weights and sums dv, and hands the weights to another, which sums dk.
template <int kHeadDim, int kQueriesInTile>
struct PairShape : Shape<kHeadDim, 2, 32, kQueriesInTile> {
  static constexpr int kThreads = 4 * kWarpSize;
};

// Turns dot products into scores, and gives `on_slope` the softcap's derivative at each. No product
// may fuse with the sum after it, or the launches could round a score differently.
template <typename T, typename Scores, bool kTransposed, typename Bits, typename OnSlope>
__device__ __forceinline__ void ApplyOptions(const AttentionHead& head,
                                             const Fragment<Scores, kTransposed>& fragment,
                                             Bits hidden, Scores& scores, OnSlope on_slope) {
  const AttentionParams& p = head.p;
  fragment.ForEach(
      [&](int row, int i) { scores.At(row, i) = __fmul_rn(scores.At(row, i), p.scale); });
  if (p.softcap != 0) ApplySoftcap<sizeof(T) == 4>(scores, p.softcap, on_slope);
  fragment.AddAlibiAndBias(head, hidden, scores);
}

template <typename T, typename S, Sums kSums, bool kOptions>
class BackwardBlock {
 public:
  static constexpr bool kKeepsKeys = kSums != Sums::kDq && kSums != Sums::kCoarseWeights;

  // The start of a QueryStats, or with options all of it.
  using StagedStats = std::conditional_t<kOptions, float4, float2>;
  static constexpr int kStageBytes =
      2 * S::KeyTile::kBytes + RoundUp<int>(S::kKeys * sizeof(StagedStats), 128);
  static constexpr bool kInPairs = kSums == Sums::kDkAndDvInPairs;
  static constexpr int kWeightBytes = kInPairs ? S::kQueries * S::kKeys * sizeof(T) : 0;
  static constexpr int kSharedBytes = 2 * S::QueryTile::kBytes + 2 * kStageBytes + kWeightBytes;
  static_assert(!kInPairs || !kOptions);
  static_assert(kSharedBytes <= 99 << 10, "the least that a card from sm_80 on gives a block");

  // `head` is the first that reads the kept rows.
  __device__ __forceinline__ BackwardBlock(const AttentionBackwardParams& b, QueryStats* stats,
                                           const AttentionHead& head, int first_row)
      : b_(b), p_(b.forward), stats_(stats), head_(head), first_row_(first_row) {}

  __device__ __forceinline__ void Run() {
    if constexpr (kSums == Sums::kCoarseWeights) {
      static_assert(kOptions && S::kQueries <= S::kThreads);
      if (!__syncthreads_or(threadIdx.x < S::kQueries && IsCoarse(head_, first_row_ + threadIdx.x)))
        return;
    }
    Iteration step = Next({head_.head, 0});
    if (!Done(step)) {
      LoadPair<kKeepsKeys>(KeptTile(0), KeptTile(1), head_, first_row_);
      LoadStage(0, step);
      if constexpr (kSums == Sums::kDq) LoadOwnStats();
    }
    for (int stage = 0; !Done(step); stage ^= 1) {
      const Iteration next = Next({step.head, step.first + S::kKeys});
      WaitForCopies();
      __syncthreads();
      if (!Done(next)) LoadStage(stage ^ 1, next);
      if constexpr (kSums == Sums::kCoarseWeights) {
        AddWeights(stage, step);
      } else if constexpr (kInPairs) {
        AccumulateInPairs(stage, step);
      } else {
        Accumulate(stage, step);
      }
      step = next;
    }
    if constexpr (kSums == Sums::kCoarseWeights) {
      StoreStats();
    } else {
      Store();
    }
  }

 private:
  using Scores = Accumulator<S::kWarpRows, S::kKeys>;
  using Gradient = Accumulator<S::kWarpRows, S::kHeadDim>;
  using KeptTiles = typename S::QueryTile;
  using StreamedTiles = typename S::KeyTile;
  static constexpr float kLog2E = std::numbers::log2e_v<float>;

  struct Stats {
    float lse, delta, peak;
  };

  // A streamed tile: its query head, and its first row.
  struct Iteration {
    int head, first;
  };

  __device__ __forceinline__ int HeadEnd() const {
    return head_.head + (kKeepsKeys ? p_.q_heads / p_.kv_heads : 1);
  }
  __device__ __forceinline__ bool Done(Iteration step) const { return step.head >= HeadEnd(); }

  __device__ __forceinline__ AttentionHead HeadOf(Iteration step) const {
    AttentionHead head = head_;
    head.head = step.head;
    return head;
  }

  // The first tile from `step` on that the kept rows have anything to do with.
  __device__ __forceinline__ Iteration Next(Iteration step) const {
    const Sequence& s = head_.sequence;
    if constexpr (kKeepsKeys) {
      const bool in_prefix = kOptions && first_row_ < s.prefix;
      const int begin = in_prefix ? 0 : s.QueryBegin(first_row_);
      const int end = first_row_ >= s.kv.length ? 0
                      : in_prefix               ? s.q.length
                                  : s.QueryEnd(min(first_row_ + S::kQueries, s.kv.length) - 1);
      for (; !Done(step); step = {step.head + 1, 0}) {
        for (step.first = max(step.first, begin); step.first < end; step.first += S::kKeys) {
          const Patch patch{step.first, step.first + S::kKeys, first_row_,
                            first_row_ + S::kQueries};
          if (!kOptions || !p_.block_mask.present() || patch.HasBlock(HeadOf(step), true))
            return step;
        }
      }
      return step;
    } else {
      const KeyWalk<S::kQueries, S::kKeys> walk(s, first_row_);
      step.first = walk.template From<kOptions>(head_, step.first);
      return {step.first < walk.end() ? step.head : HeadEnd(), step.first};
    }
  }

  static __device__ __forceinline__ KeptTiles KeptTile(int index) {
    return {SharedMemoryAddress() + index * KeptTiles::kBytes};
  }
  static __device__ __forceinline__ StreamedTiles StreamedTile(int stage, int index) {
    return {KeptTile(2).address + stage * kStageBytes + index * StreamedTiles::kBytes};
  }
  static __device__ __forceinline__ uint32_t StreamedStats(int stage) {
    return StreamedTile(stage, 2).address;
  }

  // Starts k and v, or q and dout.
  template <bool kKeys, typename Tile>
  __device__ __forceinline__ void LoadPair(Tile first, Tile second, const AttentionHead& head,
                                           int row) const {
    const Rows& rows = kKeys ? head.sequence.kv : head.sequence.q;
    const auto start = [&](Tile tile, const HeadsView& view, int channels) {
      const int64_t offset = view.Offset(head.batch, kKeys ? head.kv_head : head.head, rows.start);
      const auto loader = LoaderOf<S::kThreads, sizeof(T)>(tile, view, offset, channels);
      if constexpr (kKeys && kOptions) {
        loader.Start(row, head.sequence.first_key, rows.length);
      } else {
        loader.Start(row, rows.length);
      }
    };
    start(first, kKeys ? p_.k : p_.q, p_.head_dim);
    start(second, kKeys ? p_.v : b_.dout, p_.value_dim);
  }

  __device__ __forceinline__ void LoadStage(int stage, Iteration step) const {
    const AttentionHead head = HeadOf(step);
    LoadPair<!kKeepsKeys>(StreamedTile(stage, 0), StreamedTile(stage, 1), head, step.first);
    if (kKeepsKeys && threadIdx.x < S::kKeys) {
      const int query = step.first + threadIdx.x;
      CopyAsync(StreamedStats(stage) + threadIdx.x * sizeof(StagedStats),
                reinterpret_cast<const StagedStats*>(StatsOf(head, stats_) + query),
                query < head.sequence.q.length);
    }
  }

  __device__ __forceinline__ void LoadOwnStats() {
#pragma unroll
    for (int row = 0; row < Scores::kLaneRows; ++row) {
      const int query = first_row_ + WarpRow() + row * 8 + Lane() / 4;
      if (query >= head_.sequence.q.length) continue;
      const QueryStats& stats = StatsOf(head_, stats_)[query];
      own_stats_[row] = {stats.lse, stats.delta, kOptions ? stats.float_peak : 0};
    }
  }

  __device__ __forceinline__ Stats StatsAt(int stage, int row, int i) const {
    if constexpr (!kKeepsKeys) {
      return own_stats_[row];
    } else if constexpr (kOptions) {
      const int column = Scores::Column(i) + Lane() % 4 * 2;
      const float4 stats = SharedAt<float4>(StreamedStats(stage) + column * sizeof(float4));
      return {stats.x, stats.y, stats.z};
    } else {
      const float4 pair =
          SharedAt<float4>(StreamedStats(stage) + (i / 2 * 4 + Lane() % 4) * sizeof(float4));
      return i % 2 == 0 ? Stats{pair.x, pair.y} : Stats{pair.z, pair.w};
    }
  }

  __device__ __forceinline__ void AddWeights(int stage, Iteration step) {
    const Fragment<Scores, kKeepsKeys> fragment(first_row_ + WarpRow(), step.first);
    Scores scores;
    MultiplyKeys<T, S>(scores, KeptTile(0).DownThenAcross(WarpRow(), Lane()),
                       StreamedTile(stage, 0).AcrossThenDown(0, Lane()));
    const auto hidden = fragment.template Hidden<true>(head_);
    ApplyOptions<T>(head_, fragment, hidden, scores, [](int, int, float) {});
    fragment.Set(scores, hidden, -kInf);
    Accumulator<S::kWarpRows, 8> no_output;
    softmax_.Weigh(scores, no_output);
  }

  __device__ __forceinline__ void StoreStats() const {
#pragma unroll
    for (int row = 0; row < Scores::kLaneRows; ++row) {
      WeightSum sum{softmax_.ReferenceOrMinusInfinity(row), softmax_.Total(row)};
      const int query = first_row_ + WarpRow() + row * 8 + Lane() / 4;
      if (Lane() % 4 != 0 || !IsCoarse(head_, query)) continue;
      sum.Add(head_.Sink());
      sum.Replace<float>(StatsOf(head_, stats_)[query]);
    }
  }

  __device__ __forceinline__ void Accumulate(int stage, Iteration step) {
    const AttentionHead head = HeadOf(step);
    const Fragment<Scores, kKeepsKeys> fragment(first_row_ + WarpRow(), step.first);
    const auto multiply = [&](Scores& product, int index) {
      MultiplyKeys<T, S>(product, KeptTile(index).DownThenAcross(WarpRow(), Lane()),
                         StreamedTile(stage, index).AcrossThenDown(0, Lane()));
    };
    Scores scores;     // The dot products, and in the end the weights.
    Scores gradients;  // Of the weights, and in the end of the scores.
    multiply(scores, 0);
    if constexpr (kSums != Sums::kDv) multiply(gradients, 1);

    const auto hidden = fragment.template Hidden<kOptions>(head);
    const float to_log2 = p_.scale * kLog2E;
    const auto dropped = kOptions ? fragment.Dropped(head) : 0;
    if constexpr (kOptions) {
      fragment.Set(gradients, dropped, 0);
      fragment.ForEach([&](int row, int i) {
        gradients.At(row, i) =
            gradients.At(row, i) * p_.dropout.kept_scale - StatsAt(stage, row, i).delta;
      });
      ApplyOptions<T>(head, fragment, hidden, scores,
                      [&](int row, int i, float slope) { gradients.At(row, i) *= slope; });
    }
    fragment.ForEach([&](int row, int i) {
      const Stats stats = StatsAt(stage, row, i);
      // With a bias the differences come first, since the lowest float times log2(e) overflows.
      scores.At(row, i) =
          FastExp2(kOptions ? (scores.At(row, i) - stats.peak - stats.lse) * kLog2E
                            : fmaf(scores.At(row, i), to_log2, -stats.lse * kLog2E));
      gradients.At(row, i) =
          scores.At(row, i) * (gradients.At(row, i) - (kOptions ? 0 : stats.delta));
    });
    if (__any_sync(kWholeWarp, (hidden | dropped) != 0)) {
      fragment.ForEach([&](int row, int i) {
        if (((hidden | dropped) & fragment.Bit(row, i)) != 0) scores.At(row, i) = 0;
        if ((hidden & fragment.Bit(row, i)) != 0) gradients.At(row, i) = 0;
      });
    }

    if constexpr (kSums == Sums::kDkAndDv || kSums == Sums::kDv) {
      MultiplyValues<T, S>(of_values_, scores, StreamedTile(stage, 1));
    }
    if constexpr (kSums != Sums::kDv) {
      MultiplyValues<T, S>(of_dots_, gradients, StreamedTile(stage, 0));
    }
  }

  __device__ __forceinline__ void AccumulateInPairs(int stage, Iteration step) {
    const int side = SumsValues() ? 0 : 1;
    Scores scores;
    MultiplyKeys<T, S>(scores, KeptTile(side).DownThenAcross(WarpRow(), Lane()),
                       StreamedTile(stage, side).AcrossThenDown(0, Lane()));
    if (SumsValues()) {
      GiveWeights(stage, step, scores);
    } else {
      TakeWeights(stage, scores);
    }
    MultiplyValues<T, S>(of_dots_, scores, StreamedTile(stage, 1 - side));
  }

  // The weights of a lane's columns i and i + 1, in each of its four rows.
  static __device__ __forceinline__ uint4& HandedWeights(int i) {
    return SharedAt<uint4>(StreamedTile(2, 0).address + WarpRow() * S::kKeys * sizeof(T) +
                           (i / 2 * kWarpSize + Lane()) * sizeof(uint4));
  }
  static __device__ __forceinline__ int PairBarrier() { return 1 + WarpRow() / S::kWarpRows; }

  __device__ __forceinline__ void GiveWeights(int stage, Iteration step, Scores& scores) const {
    const Fragment<Scores, /*kTransposed=*/true> fragment(first_row_ + WarpRow(), step.first);
    const float to_log2 = p_.scale * kLog2E;
    fragment.ForEach([&](int row, int i) {
      scores.At(row, i) =
          FastExp2(fmaf(scores.At(row, i), to_log2, -StatsAt(stage, row, i).lse * kLog2E));
    });
    fragment.Set(scores, fragment.template Hidden<false>(head_), 0);
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; i += 2) {
      const auto pack = [&](int row) { return Pack<T>(scores.At(row, i), scores.At(row, i + 1)); };
      HandedWeights(i) = {pack(0), pack(1), pack(2), pack(3)};
    }
    SyncThreads(PairBarrier(), 2 * kWarpSize);
  }

  __device__ __forceinline__ void TakeWeights(int stage, Scores& gradients) const {
    Fragment<Scores, /*kTransposed=*/true>::ForEach(
        [&](int row, int i) { gradients.At(row, i) -= StatsAt(stage, row, i).delta; });
    SyncThreads(PairBarrier(), 2 * kWarpSize);
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; i += 2) {
      const uint4 handed = HandedWeights(i);
      const uint32_t pairs[] = {handed.x, handed.y, handed.z, handed.w};
#pragma unroll
      for (int row = 0; row < Scores::kLaneRows; ++row) {
        const float2 weights = Unpack<T>(pairs[row]);
        gradients.At(row, i) *= weights.x;
        gradients.At(row, i + 1) *= weights.y;
      }
    }
  }

  __device__ __forceinline__ void Store() {
    const Rows& rows = kKeepsKeys ? head_.sequence.kv : head_.sequence.q;
    const int row = first_row_ + WarpRow();
    const auto store = [&](Gradient& gradient, float scale, int tile, const HeadsView& view,
                           int channels) {
#pragma unroll
      for (int r = 0; r < gradient.kLaneRows; ++r) {
        const bool used = row + r * 8 + Lane() / 4 < rows.length;
#pragma unroll
        for (int i = 0; i < gradient.kLaneColumns; ++i)
          gradient.At(r, i) = used ? gradient.At(r, i) * scale : 0;
      }
      const int64_t offset =
          view.Offset(head_.batch, kKeepsKeys ? head_.kv_head : head_.head, rows.start + row);
      StoreRows<T, S>(gradient, KeptTile(tile), {view, offset, rows.owned - row, channels});
    };
    if constexpr (kInPairs) {
      store(of_dots_, SumsValues() ? 1 : p_.scale, 0, SumsValues() ? b_.dv : b_.dk,
            SumsValues() ? p_.value_dim : p_.head_dim);
    } else if constexpr (kSums != Sums::kDv)
      store(of_dots_, p_.scale, 0, kKeepsKeys ? b_.dk : b_.dq, p_.head_dim);
    if constexpr (kSums == Sums::kDkAndDv || kSums == Sums::kDv) {
      store(of_values_, p_.dropout.kept_scale, 1, b_.dv, p_.value_dim);
    }
  }

  static __device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
  static __device__ __forceinline__ int WarpRow() {
    const int row = threadIdx.x / kWarpSize * S::kWarpRows;
    return kInPairs ? row % S::kQueries : row;
  }
  static __device__ __forceinline__ bool SumsValues() { return threadIdx.x < S::kThreads / 2; }

  const AttentionBackwardParams& b_;
  const AttentionParams& p_;
  QueryStats* stats_;
  const AttentionHead head_;
  const int first_row_;
  Stats own_stats_[Scores::kLaneRows] = {};
  Gradient of_dots_;    // dq or dk, before the scale. In pairs, whichever the warp sums.
  Gradient of_values_;  // dv
  OnlineSoftmax<Scores::kLaneRows, sizeof(T) == 4> softmax_{1,
                                                            /*headroom=*/0};  // For kCoarseWeights.
};

template <typename T, typename S, Sums kSums, bool kOptions>
__device__ __forceinline__ void DoTile(const AttentionBackwardParams& b,
                                       const BackwardScratch& scratch, const TileGrid& grid,
                                       unsigned block) {
  using Block = BackwardBlock<T, S, kSums, kOptions>;
  const AttentionParams& p = b.forward;
  constexpr Rows Sequence::* kSide = Block::kKeepsKeys ? &Sequence::kv : &Sequence::q;
  const TileGrid::Tile tile = grid.Locate(block, p, scratch.sequences, kSide,
                                          Block::kKeepsKeys ? p.kv_heads : p.q_heads, S::kQueries);
  AttentionHead head(p, scratch.sequences[tile.batch], tile.batch,
                     tile.head * (Block::kKeepsKeys ? p.q_heads / p.kv_heads : 1));
  // They are, and now the compiler knows.
  if (!kOptions) head.sequence.prefix = head.sequence.first_key = head.sequence.chunk = 0;
  if (tile.first_row < (head.sequence.*kSide).owned)
    Block(b, scratch.stats, head, tile.first_row).Run();
}

template <typename T, typename S, Sums kSums, bool kOptions>
__global__ void __launch_bounds__(S::kThreads, 2)
    Backward(const __grid_constant__ AttentionBackwardParams b, BackwardScratch scratch,
             TileGrid grid) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kOptions) {
    if (!IsNeeded(scratch)) return;
#pragma unroll 1
    for (unsigned block = blockIdx.x; block < grid.lanes * grid.tiles; block += gridDim.x) {
      DoTile<T, S, kSums, kOptions>(b, scratch, grid, block);
      __syncthreads();
    }
  } else {
    DoTile<T, S, kSums, kOptions>(b, scratch, grid, blockIdx.x);
  }
#else
  __trap();
#endif
}

template <typename T, typename S, Sums kSums, bool kOptions>
cudaError_t LaunchBackward(const AttentionBackwardParams& b, BackwardScratch scratch,
                           cudaStream_t stream) {
  using Block = BackwardBlock<T, S, kSums, kOptions>;
  const TileGrid grid =
      (Block::kKeepsKeys ? TileGrid::OverKeys : TileGrid::OverQueries)(b.forward, S::kQueries);
  const int64_t blocks = kOptions ? BackwardGrid(grid.blocks(), scratch) : grid.blocks();
  return LaunchWithSharedMemory(Backward<T, S, kSums, kOptions>, blocks, S::kThreads,
                                Block::kSharedBytes, stream, b, scratch, grid);
}

template <typename T, typename OfQueries, typename OfKeys, bool kOptions>
cudaError_t LaunchBothSides(const AttentionBackwardParams& b, BackwardScratch scratch,
                            cudaStream_t stream) {
  if constexpr (kOptions) {
    if (const cudaError_t error =
            LaunchBackward<T, OfQueries, Sums::kCoarseWeights, true>(b, scratch, stream))
      return error;
  }
  if (const cudaError_t error =
          LaunchBackward<T, OfQueries, Sums::kDq, kOptions>(b, scratch, stream))
    return error;
  if constexpr (std::is_same_v<OfKeys, PairShape<OfKeys::kHeadDim, OfKeys::kKeys>>) {
    return LaunchBackward<T, OfKeys, Sums::kDkAndDvInPairs, kOptions>(b, scratch, stream);
  } else if constexpr (OfKeys::kHeadDim < kFlashMaxHeadDim) {
    return LaunchBackward<T, OfKeys, Sums::kDkAndDv, kOptions>(b, scratch, stream);
  } else {
    if (const cudaError_t error =
            LaunchBackward<T, OfKeys, Sums::kDk, kOptions>(b, scratch, stream))
      return error;
    return LaunchBackward<T, OfKeys, Sums::kDv, kOptions>(b, scratch, stream);
  }
}

}  // namespace kernelserve::flash
