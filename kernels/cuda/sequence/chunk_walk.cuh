#pragma once

// A block's walk through one sequence's chunks, in either direction, for a slice of one head.
//
// Warps    Each of four keeps 16 lines of the state in registers, transposed, where the sums of one
//          product are already laid out as the left side of the next. So a warp's matrices all have
//          a row for each line, and warps exchange only Q K^T o L.
// Shared   Two stages of Q, K, V and the inverse, one of which is on its way.
#include "kernels/cuda/sequence/chunks.cuh"

namespace kernelserve::sequence {

inline constexpr int kWalkThreads = kLineBlocks * kWarpSize;

struct WalkShared {
  struct Stage {
    TileRoom<KeyTile> q, k;
    TileRoom<LineTile> values;
    Triangle inverse;
  };

  Stage stages[2];
  Triangle scores;
  Gates gates[kLineBlocks];
};
static_assert(sizeof(WalkShared) <= 99 * 1024,
              "sm_86 has no more, and Hopper holds two such blocks");

inline int64_t WalkBlocks(const ScanParams& p, const ChunkScratch& scratch) {
  return int64_t{p.sequences.count} * p.heads * scratch.slices;
}

// 16 lines by a chunk's tokens.
using TokenBlocks = Block[kTokenBlocks];
using TokenFragments = Fragment[kTokenBlocks];

template <typename T, bool kDelta>
class ChunkWalk {
 public:
  // `values` is what each stage holds beside Q and K.
  __device__ __forceinline__ ChunkWalk(const ScanParams& p, const ChunkScratch& scratch,
                                       const HeadsView& values)
      : p_(p),
        scratch_(scratch),
        values_(values),
        slice_(blockIdx.x % scratch.slices),
        head_(blockIdx.x / scratch.slices % p.heads),
        b_(blockIdx.x / scratch.slices / p.heads),
        start_(p.sequences.Start(b_)),
        length_(p.sequences.Length(b_)),
        first_slot_(p.sequences.FirstSlot(b_, kChunk)) {}

  __device__ __forceinline__ int sequence() const { return b_; }
  __device__ __forceinline__ int head() const { return head_; }
  __device__ __forceinline__ int chunks() const { return CeilDiv(length_, kChunk); }
  __device__ __forceinline__ const Gates& gates() const { return shared().gates[warp()]; }
  __device__ __forceinline__ const Triangle& scores() const { return shared().scores; }
  __device__ __forceinline__ const WalkShared::Stage& stage() const {
    return shared().stages[chunk_ % 2];
  }

  // Calls `body` for each chunk, once it is in shared memory.
  template <bool kBackwards, typename Body>
  __device__ __forceinline__ void ForEachChunk(bool needs_q, Body body) {
    constexpr int kStep = kBackwards ? -1 : 1;
    GateReader<kDelta> reader;
    const auto fetch = [&](int chunk) {
      if (chunk < 0 || chunk >= chunks()) return;
      const int first = start_ + chunk * kChunk, size = min(length_ - chunk * kChunk, kChunk);
      const int group = head_ / p_.heads_in_group();
      WalkShared::Stage& to = shared().stages[chunk % 2];
      if (needs_q) StartTile<kWalkThreads>(to.q.tile(), p_.q, b_, group, first, size, 0, p_.keys);
      StartTile<kWalkThreads>(to.k.tile(), p_.k, b_, group, first, size, 0, p_.keys);
      StartTile<kWalkThreads>(to.values.tile(), values_, b_, head_, first, size, slice_ * kLines,
                              p_.lines);
      if (kDelta) StartStruct<kWalkThreads>(to.inverse, scratch_.inverses[ChunkHead(chunk)]);
      reader.Fetch(p_, b_, head_, first, size);
    };
    chunk_ = kBackwards ? chunks() - 1 : 0;
    for (fetch(chunk_); chunk_ >= 0 && chunk_ < chunks(); chunk_ += kStep) {
      WaitForCopies();
      __syncthreads();
      reader.Publish(p_, shared().gates[warp()]);
      fetch(chunk_ + kStep);
      body();
    }
  }

  // This warp's share of scale * Q K^T o L. With kTimesStep, each column is multiplied by its step.
  template <bool kTimesStep>
  __device__ __forceinline__ void ComputeScores() const {
    const auto scale = static_cast<float>(p_.scale);
#pragma unroll 1
    for (int index = warp(); index < Triangle::kBlocks; index += kLineBlocks) {
      const int row = Triangle::RowOf(index), column = index - Triangle::FirstIn(row);
      Block block = ProductOfRows<T>(stage().q.tile(), row, stage().k.tile(), column);
      Block::ForEach([&](int pair, int side) {
        const int i = row * 16 + PairRow(pair), j = column * 16 + PairColumn(pair) + side;
        const float factor = gates().DecayBetween(i, j) * (kTimesStep ? gates().step[j] : scale);
        block.At(pair, side) = j <= i ? block.At(pair, side) * factor : 0;
      });
      shared().scores.blocks[index][WarpTeam::lane()] = block.Rounded<T>().Stored();
    }
  }

  __device__ __forceinline__ Fragment Values(int block) const {
    return LoadFragment<Side::kLeft, true>(stage().values.tile(), block, warp());
  }

  // The state times each token's row of `keys`.
  __device__ __forceinline__ void Recall(KeyTile keys, TokenBlocks& sums) const {
    Unrolled<kTokenBlocks>([&](int t) { sums[t] = {}; });
    Unrolled<kKeyBlocks>([&](int n) {
      const Fragment left = state_[n].template Rounded<T>();
      Unrolled<kTokenBlocks>(
          [&](int t) { sums[t].AddProduct<T>(left, LoadFragment<Side::kRight>(keys, t, n)); });
    });
  }

  // For each token i, adds the sum over j of triangle[i, j] * terms[j]; or of triangle[j, i].
  template <bool kTransposed>
  static __device__ __forceinline__ void AddThrough(const Triangle& triangle,
                                                    const TokenFragments& terms,
                                                    TokenBlocks& sums) {
    Unrolled<kTokenBlocks>([&](int column) {
      Unrolled<kTokenBlocks>([&](int row) {
        if (row < column) return;
        const Fragment block = triangle.At(row, column);
        kTransposed ? sums[column].AddProduct<T>(terms[row], block.Transposed())
                    : sums[row].AddProduct<T>(terms[column], block);
      });
    });
  }

  __device__ __forceinline__ void DecayState() {
    const float decay = gates().from_start[kChunk - 1];
    Unrolled<kKeyBlocks>([&](int n) {
      Block::ForEach([&](int pair, int side) { state_[n].At(pair, side) *= decay; });
    });
  }

  // Adds the outer products of one block of tokens.
  __device__ __forceinline__ void AddToState(const Block& terms, KeyTile keys, int block) {
    const Fragment left = terms.Rounded<T>();
    Unrolled<kKeyBlocks>([&](int n) {
      state_[n].template AddProduct<T>(left, LoadFragment<Side::kRight, true>(keys, block, n));
    });
  }

  __device__ __forceinline__ void SaveState(SavedState* all) const {
    SavedState& to = all[ChunkHead(chunk_) * scratch_.slices + slice_];
    Unrolled<kKeyBlocks>([&](int n) {
      to.blocks[warp()][n][WarpTeam::lane()] =
          state_[n].template Rounded<T>().Transposed().Stored();
    });
  }

  // Calls `visit` with each entry that the pool has, and its offset there.
  template <typename Visit>
  __device__ __forceinline__ void ForEachStateEntry(Visit visit) {
    const int64_t first =
        p_.state.Offset(p_.sequences.StateRow(b_), head_, FirstLine() + PairRow(0)) +
        PairColumn(0) * p_.state.channel_stride;
    Unrolled<kKeyBlocks>([&](int n) {
      Block::ForEach([&](int pair, int side) {
        const int line = pair % 2 * 8, key = n * 16 + pair / 2 * 8;
        if (FirstLine() + line < p_.lines && key < p_.keys)
          visit(state_[n].At(pair, side),
                first + line * p_.state.token_stride + (key + side) * p_.state.channel_stride);
      });
    });
  }

  // Writes by way of this warp's part of the stage's values, which it overwrites. If `z` is
  // present, its silu is a factor.
  __device__ __forceinline__ void Write(const TokenBlocks& blocks, const HeadsView& to,
                                        const HeadsView& z = {}) const {
    const LineTile tile = stage().values.tile();
    __syncwarp();
    Unrolled<kTokenBlocks>(
        [&](int t) { StoreFragment(tile, t, warp(), blocks[t].Rounded<T>().Transposed()); });
    __syncwarp();
    const int half = WarpTeam::lane() % 2, line = FirstLine() + half * 8;
    Unrolled<kTokenBlocks>([&](int t) {
      const int row = t * 16 + WarpTeam::lane() / 2, token = chunk_ * kChunk + row;
      if (token >= length_ || line >= p_.lines) return;
      const auto at = [&](const HeadsView& view) {
        return reinterpret_cast<uint4*>(static_cast<T*>(view.data) +
                                        view.Offset(b_, head_, start_ + token) + line);
      };
      uint4 run = SharedAt<uint4>(tile.Chunk(row, warp() * 2 + half));
      if (z.present()) {
        const uint4 gate = *at(z);
        run = {Gated(run.x, gate.x), Gated(run.y, gate.y), Gated(run.z, gate.z),
               Gated(run.w, gate.w)};
      }
      *at(to) = run;
    });
  }

 private:
  static __device__ __forceinline__ WalkShared& shared() { return DynamicShared<WalkShared>(); }
  static __device__ __forceinline__ int warp() { return threadIdx.x / kWarpSize; }
  __device__ __forceinline__ int FirstLine() const { return slice_ * kLines + warp() * 16; }
  __device__ __forceinline__ int64_t ChunkHead(int chunk) const {
    return (first_slot_ + chunk) * p_.heads + head_;
  }

  static __device__ __forceinline__ uint32_t Gated(uint32_t values, uint32_t gates) {
    const float2 y = Unpack<T>(values), z = Unpack<T>(gates);
    return Pack<T>(y.x * Silu(z.x), y.y * Silu(z.y));
  }

  const ScanParams& p_;
  const ChunkScratch& scratch_;
  const HeadsView& values_;
  int slice_, head_, b_, start_, length_, chunk_ = 0;
  int64_t first_slot_;
  Block state_[kKeyBlocks] = {};
};

}  // namespace kernelserve::sequence
