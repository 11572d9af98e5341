#pragma once

// A warpgroup that computes 64 queries of each tile that the producer describes.
#include "kernels/cuda/hopper/epilogue.cuh"

namespace kernelserve::hopper {

template <typename L>
class Consumer {
 public:
  // `warp` counts from the first consumer's first.
  __device__ __forceinline__ Consumer(const AttentionParams& p, int warp) : p_(p), warp_(warp) {}

  __device__ __forceinline__ void Run() {
    if (Index() == L::kConsumers - 1) PassTurn();
    if (!AwaitQueries()) return;
    Advance<Place::kVeryFirst>();
    while (true) {
      while ((flags_ & Step::kLast) == 0) {
        // A wider output leaves no registers for a second loop, and its products hide the time.
        if constexpr (L::kTuning.value_dim <= 128) TakePlainSteps(flags_ >> Step::kPlainShift);
        Advance<Place::kWithinTile>();
      }
      ++works_;
      if (!AwaitQueries()) break;
      Advance<Place::kFirstOfTile>();
    }
    L::OfValues(Values().stage()).filled.Wait(Values().parity());
    ZeroStaleValues();
    StartValues(weights_);
    FinishValues();
    StorePreviousTile({softmax_.Partial(0), softmax_.Partial(1)});
  }

 private:
  using Scores = Sums<L::kKeys>;
  using Out = typename Epilogue<L>::Out;
  static constexpr bool kQueriesInRegisters = L::kTuning.queries_in_registers;
  static constexpr int kDotSlices = L::kDotPanels * 4, kKeySlices = L::kKeys / 16;

  using Weights = Fragment[kKeySlices];

  enum class Place { kVeryFirst, kFirstOfTile, kWithinTile };

  __device__ __forceinline__ int Index() const { return warp_ / kGroupWarps; }
  __device__ __forceinline__ Slot<L::kStages> Keys() const { return {steps_}; }
  __device__ __forceinline__ Slot<L::kStages> Values() const { return {steps_ - 1}; }
  static __device__ __forceinline__ void Free(typename L::Handover handover) {
    if (IsElected()) handover.freed.Arrive();
  }

  // Where the other lanes hold 0.
  static __device__ __forceinline__ int FromElected(int value) {
    return static_cast<int>(__reduce_or_sync(kWholeWarp, value));
  }

  // Scores one tile of keys while the weights of the one before, which may have been for the
  // previous queries, meet their values.
  template <Place kPlace>
  __device__ __forceinline__ void Advance() {
    constexpr bool kHasValues = kPlace != Place::kVeryFirst;
    const Barrier keys_landed = L::OfKeys(Keys().stage()).filled;
    if constexpr (kHasValues) {
      WaitForBoth(keys_landed, Keys().parity(), L::OfValues(Values().stage()).filled,
                  Values().parity());
      ZeroStaleValues();
    } else {
      keys_landed.Wait(Keys().parity());
    }
    // The lane that frees the stage is the one that reads it.
    Step step{};
    if (IsElected()) step = L::StepAt(Keys().stage());
    AwaitTurn();
    Scores scores;
    StartScores(scores);
    if constexpr (kHasValues) StartValues(weights_);
    PassTurn();
    step.flags = FromElected(step.flags);

    WaitForProducts<kHasValues ? 1 : 0>();
    FinishScores(scores, step);
    if constexpr (kHasValues) FinishValues();
    CountStep();
    if constexpr (kPlace == Place::kWithinTile) {
      softmax_.Continue(scores, weights_, [&](const float(&decay)[2]) { Rescale(decay); });
    } else {
      const RowSoFar finished[2] = {softmax_.Partial(0), softmax_.Partial(1)};
      softmax_.Begin(L::WorkAt(works_).scale, scores, weights_);
      if constexpr (kHasValues) StorePreviousTile(finished);
      out_.ForEach([](float& value, int, int) { value = 0; });
      if constexpr (kQueriesInRegisters) FreeQueriesAfterWrites();
    }
  }

  // A warp runs one instruction at a time and pays dearly for a branch, so the bookkeeping in
  // Advance takes half as long as the softmax. Most steps need none. This may leave one out.
  __device__ __forceinline__ void TakePlainSteps(int count) {
    bool landed = false;
    if constexpr (L::kTuning.spare_weights) {
#pragma unroll 1
      for (Weights spare; count >= 2; count -= 2) {
        AdvancePlainly(weights_, spare, landed);
        AdvancePlainly(spare, weights_, landed);
      }
    } else {
#pragma unroll 1
      for (; count > 0; --count) AdvancePlainly(weights_, weights_, landed);
    }
  }

  // `landed` says whether the step's tiles are known to be there, and then the same of the next's.
  __device__ __forceinline__ void AdvancePlainly(const Weights& earlier, Weights& weights,
                                                 bool& landed) {
    constexpr bool kOverlaps = L::kTuning.spare_weights;
    if (!landed) {
      WaitForBoth(L::OfKeys(Keys().stage()).filled, Keys().parity(),
                  L::OfValues(Values().stage()).filled, Values().parity());
    }
    AwaitTurn();
    Scores scores;
    StartScores(scores);
    StartValues(earlier);
    PassTurn();
    WaitForProducts<1>();
    scores.Pin();
    Free(L::OfKeys(Keys().stage()));
    if constexpr (!kOverlaps) FinishValues();
    const Slot<L::kStages> next{steps_ + 1};
    const bool keys_landed = L::OfKeys(next.stage()).filled.HasEndedAlready(next.parity());
    const bool values_landed = L::OfValues(Keys().stage()).filled.HasEndedAlready(Keys().parity());
    landed = __all_sync(kWholeWarp, keys_landed && values_landed);
    softmax_.Continue(scores, weights, [&](const float(&decay)[2]) {
      if constexpr (kOverlaps) {
        WaitForProducts<0>();
        out_.Pin();
      }
      Rescale(decay);
    });
    if constexpr (kOverlaps) FinishValues();
    CountStep();
  }

  __device__ __forceinline__ void Rescale(const float (&decay)[2]) {
    out_.ForEach([&](float& value, int row, int) { value *= decay[row]; });
  }

  __device__ __forceinline__ void FinishScores(Scores& scores, Step step) {
    scores.Pin();
    flags_ = step.flags;
    Free(L::OfKeys(Keys().stage()));
    if (!kQueriesInRegisters && (flags_ & Step::kLast) != 0) FreeQueries();
    if ((flags_ & (Step::kRescore | Step::kCrossesBegin | Step::kCrossesEnd)) != 0)
      Adjust(scores, FromElected(step.first_key));
  }

  // By every lane, since each has read the earlier tiles' Work.
  __device__ __forceinline__ void FreeQueries() const { L::OfQueries(Index()).freed.Arrive(); }

  __device__ __forceinline__ void FreeQueriesAfterWrites() const {
    FenceSharedAccesses();
    FreeQueries();
  }

  // The shuffle keeps the count in a uniform register.
  __device__ __forceinline__ void CountStep() { steps_ = __shfl_sync(kWholeWarp, steps_ + 1, 0); }

  // Three consumers start their products in turn, or they would drift into doing their softmax at
  // the same time. Two keep apart by themselves.
  __device__ __forceinline__ void AwaitTurn() const {
    if (L::kConsumers > 2) SyncThreads(L::kFirstTurnBarrier + Index(), 2 * kGroupThreads);
  }
  __device__ __forceinline__ void PassTurn() const {
    if (L::kConsumers > 2)
      ArriveAt(L::kFirstTurnBarrier + (Index() + 1) % L::kConsumers, 2 * kGroupThreads);
  }

  // False if there are no more.
  __device__ __forceinline__ bool AwaitQueries() {
    const auto handover = L::OfQueries(Index());
    handover.filled.Wait(works_ % 2);
    if (L::WorkAt(works_).exists == 0) return false;
    if constexpr (kQueriesInRegisters) {
      const int row = warp_ % kGroupWarps * kWarpRows + Lane() % 16;
#pragma unroll
      for (int slice = 0; slice < kDotSlices; ++slice) {
        const uint32_t panel = L::Queries(Index()) + slice / 4 * L::kQueryPanelBytes;
        LoadMatrices(queries_[slice].words, SwizzledChunk(panel, row, slice % 4 * 2 + Lane() / 16));
      }
    }
    return true;
  }

  __device__ __forceinline__ void StartScores(Scores& scores) {
    const Descriptor keys = Descriptor::Of(L::Keys(Keys().stage()));
    const auto multiply = [&]<bool kAdd>(int slice) {
      const Descriptor b = keys.Plus(slice / 4 * L::kKeyPanelBytes + slice % 4 * 32);
      if constexpr (kQueriesInRegisters) {
        Multiply<typename L::Dot, kAdd, false>(scores, queries_[slice], b);
      } else {
        const Descriptor a = Descriptor::Of(L::Queries(Index()));
        Multiply<typename L::Dot, kAdd, false>(
            scores, a.Plus(slice / 4 * L::kQueryPanelBytes + slice % 4 * 32), b);
      }
    };
    BeginProducts();
    multiply.template operator()<false>(0);
#pragma unroll
    for (int slice = 1; slice < kDotSlices; ++slice) multiply.template operator()<true>(slice);
    CommitProducts();
  }

  // A weight of 0 does not hide a NaN, so rows past the sequence's end are zeroed first.
  __device__ __forceinline__ void ZeroStaleValues() const {
    const int stale_bytes = (flags_ >> Step::kStaleShift & Step::kMostStale) * kRowBytes;
    if (stale_bytes == 0) return;
#pragma unroll 1
    for (int back = (warp_ % kGroupWarps * kWarpSize + Lane() + 1) * 16; back <= stale_bytes;
         back += kGroupThreads * 16) {
#pragma unroll
      for (int panel = 1; panel <= L::kValuePanels; ++panel)
        SharedAt<uint4>(L::Values(Values().stage()) + panel * L::kKeyPanelBytes - back) = {};
    }
    FenceSharedAccesses();
    SyncThreads(L::kFirstOwnBarrier + Index(), kGroupThreads);
  }

  __device__ __forceinline__ void StartValues(const Weights& weights) {
    const Descriptor values = Descriptor::Of(L::Values(Values().stage()), L::kKeyPanelBytes);
    out_.Pin();
    BeginProducts();
#pragma unroll
    for (int slice = 0; slice < kKeySlices; ++slice) {
      Multiply<typename L::Weight, true, true>(out_, weights[slice],
                                               values.Plus(slice * 16 * kRowBytes));
    }
    CommitProducts();
  }

  __device__ __forceinline__ void FinishValues() {
    WaitForProducts<0>();
    out_.Pin();
    Free(L::OfValues(Values().stage()));
  }

  // What only some tiles of scores need.
  __device__ __forceinline__ void Adjust(Scores& scores, int first_key) const {
    const Work& work = L::WorkAt(works_);
    if ((flags_ & Step::kRescore) != 0) Rescore(scores, work.raw_scale);
    const int row = warp_ * kWarpRows + Lane() / 4, key = first_key + Lane() % 4 * 2;
    if ((flags_ & Step::kCrossesBegin) != 0) {
      const int begin = row + work.band.first - key;
      scores.ForEach([&](float& score, int r, int i) {
        if (Scores::Column(i) - r * 8 < begin) score = -kInf;
      });
    }
    if ((flags_ & Step::kCrossesEnd) != 0) {
      const int ends[2] = {min(row + work.band.last + 1, work.kv_len) - key,
                           min(row + work.band.last + 9, work.kv_len) - key};
      scores.ForEach([&](float& score, int r, int i) {
        if (Scores::Column(i) >= ends[r]) score = -kInf;
      });
    }
  }

  __device__ __forceinline__ void Rescore(Scores& scores, float scale) const {
    const float cap = p_.softcap;
    if (cap == 0) {
      scores.ForEach([&](float& score, int, int) { score *= scale; });
      return;
    }
    // tanh(x) is 1 - 2 / (1 + e^2x). The tanh instruction is too coarse for float16.
    const float to_exponent = __fdividef(2 * std::numbers::log2e_v<float> * scale, cap);
    scores.ForEach([&](float& score, int, int) {
      score = fmaf(FastReciprocal(1 + FastExp2(score * to_exponent)), -2 * cap, cap);
    });
  }

  static __device__ __forceinline__ float FastReciprocal(float x) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
  }

  __device__ __forceinline__ void StorePreviousTile(const RowSoFar (&rows)[2]) {
    Epilogue<L>(p_, L::WorkAt(works_ - 1), warp_).Store(out_, rows);
  }

  const AttentionParams& p_;
  const int warp_;
  unsigned works_ = 0;  // Tiles of queries before this one.
  unsigned steps_ = 0;
  int flags_ = 0;  // Of the latest scores.
  Fragment queries_[kQueriesInRegisters ? kDotSlices : 1];
  Weights weights_;
  Softmax<typename L::Weight, L::kKeys, L::kIsFloat8> softmax_;
  Out out_;
};

}  // namespace kernelserve::hopper
