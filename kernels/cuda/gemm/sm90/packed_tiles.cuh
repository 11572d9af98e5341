#pragma once

// GEMM by a packed weight on wgmma, for one matrix or for groups. It computes the transpose, since
// only the A operand can come from registers.
//
// Tile       128 or 256 rows of the weight, by up to 128 tokens. With a gate, half of the rows come
//            from each half of the weight, and every warp has 8 of each.
// Warps      One thread copies stages of codes, records and tokens, 128 columns deep, into a ring.
//            Two teams of 8 warps decode just ahead of their products. They share out a tile
//            of 256 rows by rows. With 128 they take the stages in turn, and add up their sums.
// Schedule   Blocks stay resident; see TilePlan. What they sum of a shared tile goes to a
// workspace,
//            and a second kernel finishes it.
// Start      Nothing ever writes a packed weight, so its first stages come while the last kernel
// ends. Epilogue   A warp turns 16 tokens at a time around in shared memory.
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/finish_run.cuh"
#include "kernels/cuda/gemm/packed.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/sm90/async.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"
#include "kernels/cuda/primitives/warm_parameters.cuh"

namespace kernelserve::hopper::packed {

inline constexpr int kTeamWarps = 8, kConsumerWarps = 2 * kTeamWarps, kMostStages = 12;
inline constexpr int kThreads = (kConsumerWarps + 4) * kWarpSize;
inline constexpr int kStagingPitch = 20, kStagingFloats = 16 * kStagingPitch;
inline constexpr int kFactorsPitch = 160;  // In bytes, so that a quad writes to different banks.
inline constexpr int kWidths = 4;          // Of 16, 32, 64 and 128 tokens.

// With more, the first tokens would wait too long behind their weights.
inline constexpr int kEarlyStages = 2;

// Tiles of tokens that run side by side, so that the L2 cache serves both operands.
inline constexpr int kTokenTilesAbreast = 12;

__host__ __device__ constexpr int WidthIndex(int tokens) {
  return tokens <= 16 ? 0 : tokens <= 32 ? 1 : tokens <= 64 ? 2 : 3;
}

// Then every tile has the greatest width.
__host__ __device__ constexpr bool IsWide(const RowTiles& tiles) { return tiles.height > 64; }

// What both kernels need.
struct Problem {
  FusedGemmParams fused;  // With an alpha of 1.
  float alpha;
  RowTiles tiles;
  TilePlan plan;
  int weight_tiles, steps;
  float* partials;  // [block + shared tile, token, weight row], with each warp's 16 rows together.
  bool has_epilogue, in_runs;
};

struct Job {
  CUtensorMap code_map, record_map, extra_map, token_maps[kWidths];
  codec::Reading reading;
  int teams;  // That take turns with the stages.
  int stages, stage_bytes, code_bytes, panel_bytes, record_bytes;
  int band_bytes, lower_rows;       // How far a lane's lower row is from its upper.
  int records_offset, tail_offset;  // In shared memory.
  Problem problem;
};

// After the ring and its records.
struct Tail {
  float table[16];
  uint64_t full[kMostStages], empty[kMostStages];
  float staging[kConsumerWarps][kStagingFloats];
};

struct Tile {
  RowTile tokens;
  int first_row;  // Of the weight, or with a gate of each half of it.
};

__device__ __forceinline__ Tile TileAt(const Problem& problem, unsigned index) {
  const RowTiles& tiles = problem.tiles;
  const unsigned abreast = tiles.table != nullptr ? 1 : kTokenTilesAbreast;
  const unsigned first = index / (abreast * problem.weight_tiles) * abreast;
  const unsigned inside = index - first * problem.weight_tiles,
                 count = min(abreast, tiles.most - first);
  return {tiles.At(first + inside % count, problem.fused.gemm.m),
          static_cast<int>(inside / count * problem.plan.weight_rows >> problem.fused.gates)};
}

// Of the warp's upper or lower 8 rows, as a column of the product.
__device__ __forceinline__ int FirstColumn(const Problem& problem, const Tile& tile, int warp,
                                           int band) {
  if (!problem.fused.gates) return tile.first_row + 16 * warp + 8 * band;
  return tile.first_row + 8 * warp + band * static_cast<int>(problem.fused.gemm.n / 2);
}

// For a whole warp, whose even lanes hold upper rows, and whose odd ones hold the lower rows.
__device__ __forceinline__ void Finish(const Problem& problem, const Tile& tile, int token,
                                       int warp, const fusion::Run& sums) {
  const GemmParams& p = problem.fused.gemm;
  const int row = tile.tokens.first + token,
            column = FirstColumn(problem, tile, warp, threadIdx.x % 2);
  const bool inside = token < tile.tokens.count && column < p.n &&
                      (!problem.fused.gates || FirstColumn(problem, tile, warp, 1) < p.n);
  if (problem.in_runs) {
    fusion::FinishRun(problem.fused, problem.has_epilogue, inside, row, column, tile.tokens.expert,
                      sums);
  } else if (inside) {
    fusion::FinishElements(p, row, column, tile.tokens.expert, sums);
  }
}

struct Item {
  int tile, first_step, end_step;  // There is no such item if it has no steps.
  int slot;                        // In the partials; -1 for a whole tile.
};

// A block's share lies in one or two tiles, which are its turns 0 and 1. Whole tiles follow.
__device__ __forceinline__ Item ItemAt(const Problem& problem, int turn) {
  const TilePlan& plan = problem.plan;
  const int steps = problem.steps;
  if (turn >= 2) {
    const int tile = blockIdx.x + (turn - 2) * gridDim.x;
    const int whole = problem.tiles.table != nullptr ? problem.tiles.size() * problem.weight_tiles
                                                     : plan.whole_tiles;
    return {tile, 0, tile < whole ? steps : 0, -1};
  }
  const int first = blockIdx.x * plan.shared_steps, shared = first / steps + turn;
  const int end = min(first + plan.shared_steps, plan.shared_tiles * steps);
  return {plan.whole_tiles + shared, max(first - shared * steps, 0),
          min(end - shared * steps, steps), static_cast<int>(blockIdx.x) + shared};
}

// Until `body(item, turn)` returns false.
template <typename Body>
__device__ __forceinline__ void ForEachItem(const Problem& problem, Body body) {
#pragma unroll 1
  for (int turn = problem.plan.shared_tiles > 0 ? 0 : 2;; ++turn) {
    const Item item = ItemAt(problem, turn);
    if (item.first_step < item.end_step ? !body(item, turn) : turn >= 2) return;
  }
}

// One role's place in the ring.
struct Ring {
  const Job& job;
  uint32_t base;
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ uint32_t Codes() const { return base + stage * job.stage_bytes; }
  __device__ __forceinline__ uint32_t Records() const {
    return base + job.records_offset + stage * job.record_bytes;
  }
  __device__ __forceinline__ uint32_t TailAddress() const { return base + job.tail_offset; }
  __device__ __forceinline__ Barrier Full(int index) const {
    return {TailAddress() + uint32_t{offsetof(Tail, full)} + 8 * index};
  }
  __device__ __forceinline__ Barrier Empty(int index) const {
    return {TailAddress() + uint32_t{offsetof(Tail, empty)} + 8 * index};
  }
  __device__ __forceinline__ void Advance(int count = 1) {
    if ((stage += count) < job.stages) return;
    stage -= job.stages;
    parity ^= 1;
  }
  __device__ __forceinline__ void StepBack() {
    if (--stage >= 0) return;
    stage += job.stages;
    parity ^= 1;
  }
};

// The first pass copies only the weights of the early stages. The second does the rest.
__device__ __forceinline__ void Produce(const Job& job, uint32_t base) {
  const Problem& problem = job.problem;
  const WeightLayout& layout = problem.fused.gemm.packed.layout;
  Ring ring{job, base};
  int begun = 0;  // Stages that lack only their tokens.
#pragma unroll 1
  for (int pass = problem.tiles.table != nullptr ? 1 : 0; pass < 2; ++pass) {
    if (pass == 1) GridDependencySync();
    ring.stage = ring.parity = 0;
    ForEachItem(problem, [&](const Item& item, int /*turn*/) {
      const Tile tile = TileAt(problem, item.tile);
      const int width = WidthIndex(IsWide(problem.tiles) ? kPackedTileRows : tile.tokens.count);
      const int expert = tile.tokens.expert;
#pragma unroll 1
      for (int step = item.first_step; step < item.end_step; ++step, ring.Advance()) {
        const int k = step * kWeightBlock;
        const Barrier full = ring.Full(ring.stage);
        if (pass == 0 || begun == 0) {
          ring.Empty(ring.stage).WaitOrTrap(ring.parity ^ 1);
          full.ArriveExpecting(job.code_bytes + (16 << width) * 2 * kWeightBlock +
                               job.record_bytes);
          const bool bytes = !layout.in_cells();
          CopyBox(ring.Codes(), job.code_map, bytes ? k : step * job.band_bytes / 4,
                  {bytes ? tile.first_row : tile.first_row / kBandRows, 0, expert}, full);
          CopyBox(ring.Records(), job.record_map, tile.first_row,
                  {0, k >> layout.span_shift, expert}, full);
          if (job.reading.extra_rows > 0) {
            CopyBox(ring.Records() + job.reading.record_rows * problem.plan.weight_rows * 4,
                    job.extra_map, tile.first_row, {0, k >> layout.extra_shift(), expert}, full);
          }
        }
        if (pass == 0) {
          if (++begun == kEarlyStages) return false;
          continue;
        }
        begun = max(begun - 1, 0);
        for (int panel = 0; panel < 2; ++panel) {
          CopyBox(ring.Codes() + job.code_bytes + panel * job.panel_bytes, job.token_maps[width],
                  k + 64 * panel, {tile.tokens.first, 0, 0}, full);
        }
      }
      return true;
    });
  }
  // The consumers wait without a limit, so this thread stays to trap if they are stuck.
  for (int left = job.stages; left > 0; --left, ring.Advance())
    ring.Empty(ring.stage).WaitOrTrap(ring.parity ^ 1);
}

template <typename T, typename Codec, bool kWide>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Job& job, Ring& ring, int warp)
      : job_(job), problem_(job.problem), ring_(ring), warp_(warp) {}

  __device__ __forceinline__ void Run(const Item& item, int turn) {
    const Tile tile = TileAt(problem_, item.tile);
    for (int band = 0; kHasFactors && band < 2; ++band) {
      const PackedView& weight = problem_.fused.gemm.packed;
      const int64_t row = FirstColumn(problem_, tile, WarpInTile(), band) + Quad();
      inverses_[band] = codec::Reciprocal(
          codec::RowFactor<T>(weight.factors[tile.tokens.expert * weight.layout.padded_n() +
                                             min(row, weight.layout.n - 1)]));
    }
    FindOffsets();
    const int steps = item.end_step - item.first_step;
    if constexpr (kWide) {
      MultiplyAll<kPackedTileRows>(steps);
    } else {
      const int width = __shfl_sync(kWholeWarp, WidthIndex(tile.tokens.count), 0);
      width == 0   ? MultiplyAll<16>(steps)
      : width == 1 ? MultiplyAll<32>(steps)
                   : MultiplyAll<64>(steps);
    }
    ReleaseLastStage();
    asm volatile("" : "+r"(turn));  // So that the item holds no registers until here.
    Store(ItemAt(problem_, turn));
  }

 private:
  static constexpr bool kHasFactors = codec::kHasRowFactors<T, Codec>;
  static constexpr bool kNibbles = codec::kLies<Codec, codec::InNibbles>;
  static constexpr bool kBytes = codec::kLies<Codec, codec::InBytes>;
  static constexpr int kMostTokens = kWide ? kPackedTileRows : 64;
  using Words = uint32_t[2][4];  // For each row, a share of each piece.

  static __device__ __forceinline__ int InQuad() { return Lane() % 4; }
  static __device__ __forceinline__ int Quad() { return Lane() / 4; }
  __device__ __forceinline__ int Team() const { return job_.teams > 1 ? warp_ / kTeamWarps : 0; }
  __device__ __forceinline__ int WarpInTile() const { return warp_ - Team() * kTeamWarps; }
  __device__ __forceinline__ uint32_t Staging(int warp) const {
    return ring_.TailAddress() + offsetof(Tail, staging) + warp * kStagingFloats * 4;
  }

  __device__ __forceinline__ void FindOffsets() {
    const WeightLayout& layout = problem_.fused.gemm.packed.layout;
    const int band = problem_.fused.gates ? WarpInTile() : 2 * WarpInTile(), lane = Lane();
    column_ = kPieceColumns * InQuad();
    const auto in_records = [&](int first, int shift) {
      return 4 *
             ((first + (column_ >> shift)) * problem_.plan.weight_rows + kBandRows * band + Quad());
    };
    record_ = in_records(0, layout.span_shift);
    extra_ = in_records(job_.reading.record_rows, layout.extra_shift());
    // The copy engine swizzles rows of bytes.
    codes_ = band * job_.band_bytes + (kNibbles ? 16 * Plane::SlotOf(lane % 8, lane / 8)
                                       : kBytes ? Quad() * (kWeightBlock + 16) + 2 * InQuad()
                                                : 0);
    quads_factors_ = Staging(warp_) + 16 * Quad();
    own_factors_ = quads_factors_ + kFactorsPitch * InQuad();
    // Or the compiler would work them out again for every stage.
    asm volatile(""
                 : "+r"(codes_), "+r"(record_), "+r"(extra_), "+r"(quads_factors_),
                   "+r"(own_factors_), "+r"(column_));
  }

  template <int kWidth>
  __device__ __forceinline__ void MultiplyAll(int steps) {
    if constexpr (kWidth <= 32 && std::is_same_v<Codec, codec::Int4<T>>) {
      if (job_.reading.one_scale_in_a_block) {
        Sums<kWidth> scaled = {};
        ForEachStage(steps, [&] { MultiplyThenScale(scaled); });
        return Keep(scaled);
      }
    }
    Sums<kWidth> sums = {};
    sums.Pin();
    ForEachStage(steps, [&] { ScaleThenMultiply(sums); });
    WaitForProducts<0>();
    sums.Pin();
    Keep(sums);
  }

  template <int kWidth>
  __device__ __forceinline__ void Keep(const Sums<kWidth>& sums) {
    // Results that were mere copies, or left unset, would tie down the registers of the sums.
    float factors[2];
    for (int r = 0; r < 2; ++r)
      factors[r] = problem_.alpha * (kHasFactors ? codec::Reciprocal(inverses_[r]) : 1);
#pragma unroll
    for (int i = 0; i < kMostTokens / 2; ++i)
      results_[i] = i < kWidth / 2 ? sums.values[i % (kWidth / 2)] * factors[i / 2 % 2] : 0;
  }

  template <typename Body>
  __device__ __forceinline__ void ForEachStage(int left, Body body) {
    if ((ring_.stage & (job_.teams - 1)) != Team()) {
      ring_.Advance();
      --left;
    }
#pragma unroll 1
    for (; left > 0; left -= job_.teams) {
      ring_.Full(ring_.stage).Wait(ring_.parity);
      body();
      last_stage_ = ring_.stage;
      ring_.Advance(job_.teams);
    }
    if (left < 0) ring_.StepBack();
  }

  // With no fence, so every value that was loaded from that stage must have been used by now.
  __device__ __forceinline__ void ReleaseLastStage() const {
    if (last_stage_ >= 0 && threadIdx.x % kWarpSize == 0) ring_.Empty(last_stage_).Arrive();
  }

  __device__ __forceinline__ uint32_t CodesOf(int r) const {
    return ring_.Codes() + codes_ + r * (job_.lower_rows / kBandRows * job_.band_bytes);
  }

  __device__ __forceinline__ void LoadNibbles(Words& words) const {
    if constexpr (kNibbles) {
      LoadMatrices(words[0], CodesOf(0));
      LoadMatrices(words[1], CodesOf(1));
    }
  }

  // Of the lane's upper or lower row.
  __device__ __forceinline__ typename Codec::Share ShareOf(const Words& words, int r,
                                                           int piece) const {
    if constexpr (kNibbles) {
      return words[r][piece];
    } else if constexpr (kBytes) {
      const auto pair = [&](int j) -> uint32_t {
        return SharedAt<uint16_t>((CodesOf(r) ^ (2 * piece + j / 2) * 16) + j % 2 * 8);
      };
      return {pair(0), pair(1), pair(2), pair(3)};
    } else {
      const codec::Reading& reading = job_.reading;
      const int lane = threadIdx.x % kWarpSize;
      const auto share_in = [&](Plane plane) {
        const int word = plane.WordOf(Plane::SlotOf(lane / 4, piece), lane % 4);
        return SharedAt<uint32_t>(CodesOf(r) + 4 * word) >> plane.ShiftOf(lane % 4);
      };
      // With no high plane, this reads the word after the cell, and Pair drops its bits.
      return Codec::Join(reading, share_in({reading.low_bits, 0}),
                         share_in({reading.high_bits, reading.low_bits}));
    }
  }

  __device__ __forceinline__ codec::Source SourceOf(int r) const {
    const uint32_t records = ring_.Records() + r * 4 * job_.lower_rows;
    return {SharedAt<uint32_t>(records + record_),
            job_.reading.extra_rows > 0 ? SharedAt<uint32_t>(records + extra_) : 0, column_,
            inverses_[r]};
  }

  // Starts the products of kCount times 16 columns, from `first` on. `pair(r, j)` decodes.
  template <bool kAdds, int kCount, int kWidth, typename Pair>
  __device__ __forceinline__ void Start(Sums<kWidth>& sums, int first, Pair pair) {
    Fragment fragments[kCount];
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      uint32_t& word = fragments[i / 4].words[i % 4];
      word = pair(i % 2, first % kPieceColumns / 8 + i / 2);
      asm volatile("" : "+r"(word)::"memory");
    }
    const Descriptor tokens =
        Descriptor::Of(ring_.Codes() + job_.code_bytes + first / 64 * job_.panel_bytes)
            .Plus(first % 64 * 2);
    BeginProducts();
    Multiply<T, kAdds, false>(sums, fragments[0], tokens);
    if constexpr (kCount > 1) Multiply<T, true, false>(sums, fragments[1], tokens.Plus(32));
    CommitProducts();
  }

  template <int kWidth>
  __device__ __forceinline__ void MultiplyThenScale(Sums<kWidth>& sums) {
    const codec::Reading& reading = job_.reading;
    ReleaseLastStage();
    Words words;
    LoadNibbles(words);
    const codec::Source sources[] = {SourceOf(0), SourceOf(1)};
    const uint32_t zeros[] = {Codec::Zero(reading, sources[0]), Codec::Zero(reading, sources[1])};
    Sums<kWidth> unscaled;
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      const auto pair = [&](int r, int j) { return Codec::Unscaled(words[r][piece], j, zeros[r]); };
      piece == 0 ? Start<false, 2>(unscaled, 0, pair)
                 : Start<true, 2>(unscaled, piece * kPieceColumns, pair);
    }
    WaitForProducts<0>();
    unscaled.Pin();
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i)
      sums.values[i] += unscaled.values[i] * Codec::Scale(reading, sources[i / 2 % 2]);
  }

  // Each lane prepares the factors of one piece, and shares them with its quad.
  template <int kWidth>
  __device__ __forceinline__ void ScaleThenMultiply(Sums<kWidth>& sums) {
    using Factors = typename Codec::Factors;
    constexpr int kWords = sizeof(Factors) / 4;
    Words words;
    LoadNibbles(words);
    const auto own = codec::PrepareRows<Codec>(job_.reading, SourceOf(0), SourceOf(1));
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWords; i += 2) {
      const int j = kWords > 1 ? i + 1 : i;
      asm volatile(
          "st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(own_factors_ + i * 2 * kFactorsPitch),
          "r"(own[0][i]), "r"(own[1][i]), "r"(own[0][j]), "r"(own[1][j])
          : "memory");
    }
    __syncwarp();
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      uint32_t shared[2][4];
#pragma unroll
      for (int i = 0; i < kWords; i += 2) {
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(shared[0][i]), "=r"(shared[1][i]), "=r"(shared[0][i + 1]),
                       "=r"(shared[1][i + 1])
                     : "r"(quads_factors_ + (i * 2 + piece) * kFactorsPitch)
                     : "memory");
      }
      Factors factors[2];
#pragma unroll
      for (int i = 0; i < 2 * kWords; ++i)
        factors[i / kWords][i % kWords] = shared[i / kWords][i % kWords];
      const typename Codec::Share shares[] = {ShareOf(words, 0, piece), ShareOf(words, 1, piece)};
      // The widest sums leave registers for only 16 columns at a time.
      constexpr int kCount = kWide ? 1 : 2;
#pragma unroll
      for (int first = 0; first < kPieceColumns; first += 16 * kCount) {
        Start<true, kCount>(sums, piece * kPieceColumns + first, [&](int r, int j) {
          return Codec::Pair(job_.reading, shares[r], j, factors[r], ring_.TailAddress());
        });
        WaitForProducts<1>();
        if (piece == 0 && first == 0) ReleaseLastStage();
      }
    }
  }

  // With the same warp of the other team, if that has summed other stages of the same rows.
  __device__ __forceinline__ void Meet() const {
    job_.teams > 1 ? SyncThreads(1 + WarpInTile(), 2 * kWarpSize) : __syncwarp();
  }

  // Turns 16 tokens around, and leaves the sums of both teams in `values` if they are `wanted`. A
  // lane gets the upper or lower 8 rows of one token.
  __device__ __forceinline__ void Transpose(int chunk, bool wanted, fusion::Run& values) const {
    using Io = EightElements;
    const int lane = threadIdx.x % kWarpSize;
    float* const staging =
        &SharedAt<float>(Staging(warp_)) + lane % 4 * 2 * kStagingPitch + lane / 4;
#pragma unroll
    for (int known = 0; known < kMostTokens / 16; ++known) {
      if (known != chunk) continue;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        staging[(i / 4 * 8 + i % 2) * kStagingPitch + i / 2 % 2 * 8] = results_[8 * known + i];
    }
    Meet();
    const auto load = [&](int warp) {
      const int first = lane / 2 * kStagingPitch + lane % 2 * 8;
      return Io::Widen(DType::kFloat32,
                       Io::Load(DType::kFloat32, &SharedAt<char>(Staging(warp)), first));
    };
    if (wanted) values = load(warp_);
    if (wanted && job_.teams > 1) {
      const Io::Values others = load(warp_ ^ kTeamWarps);
#pragma unroll
      for (int i = 0; i < Io::kWidth; ++i) values[i] += others[i];
    }
    Meet();
  }

  // Two teams finish 16 tokens each, side by side.
  __device__ __forceinline__ void Store(const Item& item) {
    const GemmParams& p = problem_.fused.gemm;
    const Tile tile = TileAt(problem_, item.tile);
    const int lane = Lane(), column = FirstColumn(problem_, tile, WarpInTile(), lane % 2);
    int token = 16 * Team() + lane / 2;

    // Sums that need no more work go straight to out, or to the partials.
    const bool is_part = item.slot >= 0;
    const bool straight =
        is_part || (problem_.in_runs && !problem_.has_epilogue && !problem_.fused.gates);
    const DType dtype = is_part ? DType::kFloat32 : p.out.dtype;
    void* const data = is_part ? problem_.partials : p.out.data;
    const int64_t stride = is_part ? problem_.plan.weight_rows : p.out.row_stride;
    const int tokens = is_part || column < p.n ? tile.tokens.count : 0;
    int64_t index =
        ((is_part ? item.slot * problem_.tiles.height : tile.tokens.first) + token) * stride +
        (is_part ? 16 * WarpInTile() + lane % 2 * 8 : column);
    fusion::AssumeFloat(dtype);

    __syncwarp();
    fusion::Run values = {};
#pragma unroll 1
    for (int chunk = 0; 16 * chunk < tile.tokens.count; ++chunk) {
      const int team = chunk & (job_.teams - 1);
      Transpose(chunk, team == Team(), values);
      if (team + 1 < job_.teams && 16 * (chunk + 1) < tile.tokens.count) continue;
      if (!straight) {
        Finish(problem_, tile, token, WarpInTile(), values);
      } else if (token < tokens) {
        EightElements::Store(dtype, data, index, values);
      }
      token += 16 * job_.teams;
      index += 16 * job_.teams * stride;
    }
  }

  const Job& job_;
  const Problem& problem_;
  Ring& ring_;
  int warp_, last_stage_ = -1;
  int codes_, record_, extra_, column_;
  uint32_t quads_factors_, own_factors_;
  float inverses_[2] = {1, 1};
  float results_[kMostTokens / 2];
};

// One kernel for all the widths would not fit in its registers.
template <typename T, typename Codec, bool kWide>
__global__ void __launch_bounds__(kThreads, 1) Gemm(const __grid_constant__ Job job) {
  extern __shared__ __align__(1024) char shared[];
  Ring ring{job, static_cast<uint32_t>(__cvta_generic_to_shared(shared))};
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  TriggerDependentLaunch();
  if (threadIdx.x < job.stages) {
    ring.Full(threadIdx.x).Initialize(1);
    ring.Empty(threadIdx.x).Initialize(kConsumerWarps / job.teams);
    FenceSharedAccesses();
  }
  if (threadIdx.x == kConsumerWarps * kWarpSize) {
    PrefetchMap(job.code_map);
    PrefetchMap(job.record_map);
    PrefetchMap(job.token_maps[WidthIndex(job.problem.tiles.height)]);
  }
  codec::StageTable<T, Codec>(job.problem.fused.gemm.packed, ring.TailAddress());
  __syncthreads();

  if (warp >= kConsumerWarps) {
    GiveUpRegistersTo<32>();
    if (warp == kConsumerWarps && IsElected()) Produce(job, ring.base);
  } else {
    TakeRegistersUpTo<112>();
    WarmParameters(job.problem);
    GridDependencySync();
    ForEachItem(job.problem, [&](const Item& item, int turn) {
      Consumer<T, Codec, kWide>(job, ring, warp).Run(item, turn);
      return true;
    });
  }
}

}  // namespace kernelserve::hopper::packed
