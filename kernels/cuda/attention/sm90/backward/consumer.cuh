#pragma once

// A warpgroup that keeps 64 rows of each item that the producer describes, and sums their
// gradients.
#include "kernels/cuda/attention/sm90/backward/epilogue.cuh"
#include "kernels/cuda/attention/sm90/backward/patch.cuh"
#include "kernels/cuda/attention/sm90/backward/stats.cuh"

namespace kernelserve::hopper::backward {

template <typename L>
class Consumer {
 public:
  // `warp` counts from the first consumer's first.
  __device__ __forceinline__ Consumer(const Arguments& a, int warp)
      : a_(a), p_(a.b.forward), warp_(warp) {}

  __device__ __forceinline__ void Run() {
    for (;; ++works_) {
      const auto kept = L::OfKept(Kept().stage());
      kept.filled.Wait(Kept().parity());
      if (Uniform(work().heads) == 0) return;
      if constexpr (L::kKeepsInRegisters) {
        ReadKept();
        kept.freed.Arrive();
      }
      DoItem();
      if constexpr (!L::kKeepsInRegisters) kept.freed.Arrive();
    }
  }

 private:
  using T = typename L::T;
  using Gradient = typename Epilogue<L>::Gradient;
  using Packed = Fragment[kTileRows / 16];
  static constexpr bool kKeepsKeys = L::kKeepsKeys;
  static constexpr int kSlices = L::kChannels / 16;

  // What a step is about. Unless it is at an edge, the band leaves all its scores.
  struct Step {
    int first_column, head;
    bool is_first, at_edge;
  };

  // The shuffle tells the compiler that a warp agrees on this.
  static __device__ __forceinline__ int Uniform(int value) {
    return __shfl_sync(kWholeWarp, value, 0);
  }

  __device__ __forceinline__ int Index() const { return warp_ / kGroupWarps; }
  __device__ __forceinline__ const Work& work() const { return L::WorkAt(works_); }
  __device__ __forceinline__ Slot<L::kKeptBuffers> Kept() const { return {works_}; }
  __device__ __forceinline__ int stage() const { return Slot<L::kStages>{steps_}.stage(); }

  __device__ __forceinline__ void AwaitStage() const {
    L::OfStage(stage()).filled.Wait(Slot<L::kStages>{steps_}.parity());
  }
  __device__ __forceinline__ void FreePreviousStage() const {
    __syncwarp();
    if (IsElected()) L::OfStage(Slot<L::kStages>{steps_ - 1}.stage()).freed.Arrive();
  }

  __device__ __forceinline__ Fragment ReadSlice(int tile, int slice) const {
    const int row = warp_ % kGroupWarps * kWarpRows + Lane() % 16;
    const int chunk = slice % 4 * 2 + Lane() / 16;
    Fragment fragment;
    LoadMatrices(fragment.words, L::Kept(0, Index(), tile) + slice / 4 * kPanelBytes +
                                     row * kRowBytes + (chunk ^ row % 8) * 16);
    return fragment;
  }

  __device__ __forceinline__ void ReadKept() {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      kept_[0][slice] = ReadSlice(0, slice);
      kept_[1][slice] = ReadSlice(1, slice);
    }
    if constexpr (!kKeepsKeys) {
      stats_.Gather<L>(a_, work(), warp_, kept_[1], [&](int slice) { return ReadSlice(2, slice); });
    }
  }

  // It passes over the tiles at either end that only the other consumer's rows meet.
  __device__ __forceinline__ void DoItem() {
    const Band<L::kSide, L::kOptions> band{work().sequence};
    const int first_row = work().first_row + Index() * kTileRows;
    const Tiles tiles{Uniform(work().tiles.prefix), Uniform(work().tiles.begin),
                      Uniform(work().tiles.end)};
    const Tiles own = band.TilesOf(first_row, kTileRows);
    const int begin = Uniform(tiles.BeginOf(own)), end = Uniform(tiles.EndOf(own));
    const int first_head = Uniform(work().first_head);
    const int heads = kKeepsKeys ? Uniform(work().heads) : 1;
    // A mask or a bias may end where the used rows do. Otherwise, rows past those do no harm.
    const bool overhangs = L::kOptions && first_row + kTileRows > band.kept().length;
    const int all_begin = Uniform(band.Begin(first_row + kTileRows - 1));
    const int all_end = Uniform(overhangs ? 0 : band.End(first_row));

    of_dots_.ForEach([](float& value, int, int) { value = 0; });
    if constexpr (kKeepsKeys) of_values_.ForEach([](float& value, int, int) { value = 0; });
    PinGradients();
    Skip((tiles.count() - end) * heads);
    bool is_first = true;
#pragma unroll 1
    for (int index = end - 1, head = 0; index >= begin; is_first = false, ++steps_) {
      const int column = tiles.At(index) * kTileRows;
      Advance({column, first_head + head, is_first,
               column < all_begin || column + kTileRows > all_end});
      if (++head == heads) {
        head = 0;
        --index;
      }
    }
    WaitForProducts<0>();
    PinGradients();
    if (!is_first) FreePreviousStage();

    const Epilogue<L> epilogue(a_, work(), warp_);
    epilogue.StoreOfDots(of_dots_);
    if constexpr (kKeepsKeys) epilogue.StoreOfValues(of_values_);
    Skip(begin * heads);
  }

  __device__ __forceinline__ void PinGradients() {
    of_dots_.Pin();
    if constexpr (kKeepsKeys) of_values_.Pin();
  }

  __device__ __forceinline__ void Skip(int steps) {
#pragma unroll 1
    for (; steps > 0; --steps) {
      AwaitStage();
      ++steps_;
      FreePreviousStage();
    }
  }

  // The last product of a step is still running when the next step starts its own.
  __device__ __forceinline__ void Advance(Step step) {
    AwaitStage();
    if (step.at_edge) ZeroStaleRows(step.first_column);
    Scores scores;     // The dot products, and in the end the weights.
    Scores gradients;  // Of the weights, and in the end of the scores.
    BeginProducts();
    StartDots(scores, 0);
    StartDots(gradients, 1);
    if constexpr (L::kOptions) {
      WeighWithOptions(step, scores, gradients);
    } else {
      Weigh(step, scores, gradients);
    }
    if constexpr (L::kChannels == kTileRows) TouchKept();
    if constexpr (kKeepsKeys) WaitForProducts<1>();
  }

  // Where both kinds of product have one shape, ptxas 13.0 puts the weights in the registers of the
  // kept rows, unless it sees those change in each step. This changes no bit.
  __device__ __forceinline__ void TouchKept() {
    const uint32_t zero = static_cast<uint32_t>(p_.batch) >> 31;
#pragma unroll
    for (int n = 0; n < 2 * kSlices * 4; ++n)
      kept_[n / 4 / kSlices][n / 4 % kSlices].words[n % 4] ^= zero;
  }

  // The exponentials run beside the second product, and the scores' gradients beside dv's.
  __device__ __forceinline__ void Weigh(Step step, Scores& scores, Scores& gradients) {
    WaitForProducts<1>();
    scores.Pin();
    if (!step.is_first) FreePreviousStage();
    Exponentiate(scores, p_.scale * kLog2E);
    if (step.at_edge) ZeroAllBut(PatchOf(step).InBand(), scores);
    Packed weights, of_scores;
    if constexpr (kKeepsKeys) {
      Narrow(weights, [&](int n) { return scores.values[n]; });
      StartSum(of_values_, weights, 1);
    }
    WaitForProducts<kKeepsKeys ? 1 : 0>();
    gradients.Pin();
    ForEachStat</*kDeltas=*/true>([&](int n, float delta) { gradients.values[n] -= delta; });
    Narrow(of_scores, [&](int n) { return scores.values[n] * gradients.values[n]; });
    StartSum(of_dots_, of_scores, 0);
  }

  // The mask and the random words, which need no scores, come while the products run.
  __device__ __forceinline__ void WeighWithOptions(Step step, Scores& scores, Scores& gradients) {
    const uint32_t in_band = step.at_edge ? PatchOf(step).InBand() : kAllScores;
    const bool needs_mask = p_.mask.present() && !work().sequence.mask_is_applied;
    const uint32_t visible = needs_mask ? PatchOf(step).Unmasked(in_band) : in_band;
    const uint32_t kept = p_.dropout.present() ? PatchOf(step).NotDropped() : kAllScores;
    WaitForProducts<0>();
    scores.Pin();
    gradients.Pin();
    if (!step.is_first) FreePreviousStage();

    if (p_.dropout.present()) ZeroAllBut(kept, gradients);
    ForEachStat</*kDeltas=*/true>([&](int n, float delta) {
      gradients.values[n] = fmaf(gradients.values[n], p_.dropout.kept_scale, -delta);
    });
    const bool rescores = p_.softcap != 0 || p_.alibi_slopes.present() || p_.bias.present();
    if (rescores) PatchOf(step).Rescore(in_band, scores, gradients);
    Exponentiate(scores, rescores ? kLog2E : p_.scale * kLog2E);
    if (step.at_edge || needs_mask) ZeroAllBut(visible, scores);

    Packed weights, of_scores;
    Narrow(of_scores, [&](int n) { return scores.values[n] * gradients.values[n]; });
    if constexpr (kKeepsKeys) {
      if (p_.dropout.present()) ZeroAllBut(kept, scores);
      Narrow(weights, [&](int n) { return scores.values[n]; });
      StartSum(of_values_, weights, 1);
    }
    StartSum(of_dots_, of_scores, 0);
  }

  __device__ __forceinline__ Patch<L::kSide, L::kOptions> PatchOf(Step step) const {
    return {p_, work(), warp_, step.first_column, step.head};
  }

  __device__ __forceinline__ void Exponentiate(Scores& scores, float to_log2) const {
    ForEachStat</*kDeltas=*/false>([&](int n, float shift) {
      scores.values[n] = FastExp2(fmaf(scores.values[n], to_log2, shift));
    });
  }

  // Calls `use(n, stat)` with the delta or the shift of each score's query.
  template <bool kDeltas, typename Use>
  __device__ __forceinline__ void ForEachStat(Use use) const {
    if constexpr (kKeepsKeys) {
      const uint32_t first = L::Stats(stage()) + threadIdx.x % 4 * sizeof(float4) +
                             (kDeltas ? offsetof(TileStats, deltas) : 0);
#pragma unroll
      for (int slice = 0; slice < kTileRows / 16; ++slice) {
        const float4 four = SharedAt<float4>(first + slice * 16 * sizeof(float));
        const float stats[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int n = 0; n < 8; ++n) use(slice * 8 + n, stats[n / 4 * 2 + n % 2]);
      }
    } else {
#pragma unroll
      for (int n = 0; n < kLaneScores; ++n)
        use(n, kDeltas ? stats_.deltas[n / 2 % 2] : stats_.shifts[n / 2 % 2]);
    }
  }

  template <typename Value>
  static __device__ __forceinline__ void Narrow(Packed& packed, Value value) {
#pragma unroll
    for (int pair = 0; pair < kLaneScores / 2; ++pair) {
      uint32_t& word = packed[pair / 4].words[pair % 4];
      word = Pack<T>(value(2 * pair), value(2 * pair + 1));
      asm volatile("" : "+r"(word));  // Or it could be put among the products that read it.
    }
  }

  // Of the kept and the streamed rows of one tensor each.
  __device__ __forceinline__ void StartDots(Scores& dots, int tile) const {
    const auto offset = [](int slice) { return slice / 4 * kPanelBytes + slice % 4 * 32; };
    const auto kept = [&](int slice) {
      if constexpr (L::kKeepsInRegisters) {
        return kept_[tile][slice];
      } else {
        return Descriptor::Of(L::Kept(Kept().stage(), Index(), tile)).Plus(offset(slice));
      }
    };
    const Descriptor streamed = Descriptor::Of(L::Streamed(stage(), tile));
    Multiply<T, false, false>(dots, kept(0), streamed);
#pragma unroll
    for (int slice = 1; slice < kSlices; ++slice)
      Multiply<T, true, false>(dots, kept(slice), streamed.Plus(offset(slice)));
    CommitProducts();
  }

  // Adds a weighted sum of the streamed rows to each kept row's gradient.
  __device__ __forceinline__ void StartSum(Gradient& sum, const Packed& weights, int tile) const {
    const Descriptor streamed = Descriptor::Of(L::Streamed(stage(), tile), kPanelBytes);
    BeginProducts();
#pragma unroll
    for (int slice = 0; slice < kTileRows / 16; ++slice)
      Multiply<T, true, true>(sum, weights[slice], streamed.Plus(slice * 16 * kRowBytes));
    CommitProducts();
  }

  // A weight of 0 does not hide a NaN, so rows that are not used are zeroed first. Past the
  // tensor's end they arrive so.
  __device__ __forceinline__ void ZeroStaleRows(int first_column) const {
    const Rows& rows = Band<L::kSide>{work().sequence}.streamed();
    const bool ends_tensor = rows.start + rows.length == (kKeepsKeys ? p_.q_len : p_.kv_len);
    const int used = Uniform(ends_tensor ? kTileRows : rows.length - first_column);
    const int padding =
        L::kOptions && !kKeepsKeys ? Uniform(work().sequence.first_key - first_column) : 0;
    if (used >= kTileRows && padding <= 0) return;
    const int thread = warp_ % kGroupWarps * kWarpSize + Lane();
#pragma unroll 1
    for (int at = (padding > 0 ? 0 : used * kRowBytes) + thread * 16; at < kPanelBytes;
         at += kGroupThreads * 16) {
      if (padding > 0 && at >= padding * kRowBytes && at / kRowBytes < used) continue;
#pragma unroll
      for (int panel = 0; panel < 2 * L::kPanels; ++panel)
        SharedAt<uint4>(L::Streamed(stage(), 0) + panel * kPanelBytes + at) = {};
    }
    FenceSharedAccesses();
    SyncThreads(1 + Index(), kGroupThreads);
  }

  const Arguments& a_;
  const AttentionParams& p_;
  const int warp_;
  unsigned works_ = 0, steps_ = 0;  // Before this one.
  Fragment kept_[2][L::kKeepsInRegisters ? kSlices : 1];
  RowStats stats_;      // If it keeps queries.
  Gradient of_dots_;    // dq or dk, before the scale.
  Gradient of_values_;  // dv
};

}  // namespace kernelserve::hopper::backward
