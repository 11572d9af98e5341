#pragma once

// A warpgroup that computes 64 queries of each tile that the producer describes.
#include "kernels/cuda/attention/sm90/epilogue.cuh"
#include "kernels/cuda/attention/sm90/score_options.cuh"
#include "kernels/cuda/attention/sm90/step_tiles.cuh"

namespace kernelserve::hopper {

template <typename L>
class Consumer {
 public:
  // `warp` counts from the first consumer's first.
  __device__ __forceinline__ Consumer(const Arguments& a, int warp) : a_(a), p_(a.p), warp_(warp) {}

  __device__ __forceinline__ void Run() {
    if (Index() == L::kConsumers - 1) PassTurn();
    if (!AwaitQueries()) return;
    Advance<Place::kVeryFirst>();
    while (true) {
      while ((flags_ & Step::kLast) == 0) {
        const int plain = flags_ >> Step::kPlainShift;
        if constexpr (kOverlap == Overlap::kHalves) {
          AdvanceInHalves(plain);
        } else {
          if constexpr (kOverlap == Overlap::kSpareWeights) AdvanceInPairs(plain / 2);
          Advance<Place::kWithinTile>();
        }
      }
      ++works_;
      if (!AwaitQueries()) break;
      Advance<Place::kFirstOfTile>();
    }
    Tiles().AwaitValues();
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

  static constexpr Overlap kOverlap = L::kTuning.overlap;
  static_assert(kOverlap == Overlap::kNone || L::kConsumers == 2);
  using Weights = Fragment[kKeySlices];
  using Options = std::conditional_t<L::kGeneral, ScoreOptions<L>, NoScoreOptions>;

  enum class Place { kVeryFirst, kFirstOfTile, kWithinTile };

  __device__ __forceinline__ int Index() const { return warp_ / kGroupWarps; }
  __device__ __forceinline__ StepTiles<L> Tiles() const { return {steps_}; }
  __device__ __forceinline__ StepTiles<L> NextTiles() const { return {steps_ + 1}; }

  // Where the other lanes hold 0.
  static __device__ __forceinline__ int FromElected(int value) {
    return static_cast<int>(__reduce_or_sync(kWholeWarp, value));
  }

  // Scores one tile of keys while the weights of the one before, which may have been for the
  // previous queries, meet their values.
  template <Place kPlace>
  __device__ __forceinline__ void Advance() {
    constexpr bool kHasValues = kPlace != Place::kVeryFirst;
    if constexpr (kHasValues) {
      Tiles().Await();
      ZeroStaleValues();
    } else {
      Tiles().AwaitKeys();
    }
    Step step = Tiles().Read();
    AwaitTurn();
    Scores scores;
    StartScores(scores);
    if constexpr (kHasValues) StartValues(weights_);
    PassTurn();
    step.flags = FromElected(step.flags);
    if constexpr (L::kGeneral) step.first_key = FromElected(step.first_key);
    const Options options(a_, works_, warp_, step, fetched_bias_);

    WaitForProducts<kHasValues ? 1 : 0>();
    FinishScores(scores, step);
    if constexpr (L::kGeneral) options.Adjust(scores, fetched_bias_);
    if constexpr (kHasValues) FinishValues();
    CountStep();
    if constexpr (kPlace == Place::kWithinTile) {
      Rescale(L::kGeneral && a_.tracks_max ? softmax_.Track(scores, weights_)
                                           : softmax_.Continue(scores, weights_));
    } else {
      const RowSoFar finished[2] = {softmax_.Partial(0), softmax_.Partial(1)};
      softmax_.Begin(L::WorkAt(works_).scale, scores, weights_);
      if constexpr (kHasValues) StorePreviousTile(finished);
      out_.ForEach([](float& value, int, int) { value = 0; });
      if constexpr (kQueriesInRegisters) FreeQueriesAfterWrites();
    }
    if constexpr (L::kGeneral) options.Drop(weights_);
  }

  // A warp runs one instruction at a time and pays dearly for a branch, so the bookkeeping in
  // Advance takes a third as long as the softmax. Plain steps need none.
  __device__ __forceinline__ void AdvanceInPairs(int pairs) {
    bool landed = false;
    const auto advance = [&](const Weights& earlier, Weights& weights) {
      if (!landed) Tiles().Await();
      Scores scores;
      StartScores(scores);
      StartValues(earlier);
      WaitForProducts<1>();
      scores.Pin();
      Tiles().FreeKeys();
      landed = NextTiles().HaveLanded();
      const Decay decay = softmax_.Continue(scores, weights);
      FinishValues();
      Rescale(decay);
      CountStep();
    };
#pragma unroll 1
    for (Weights spare; pairs > 0; --pairs) {
      advance(weights_, spare);
      advance(spare, weights_);
    }
  }

  // Takes the plain steps and the step after them.
  __device__ __forceinline__ void AdvanceInHalves(int plain) {
    Scores scores;
    auto& halves = reinterpret_cast<Sums<L::kKeys / 2>(&)[2]>(scores);
    auto& weights = reinterpret_cast<Fragment(&)[2][kKeySlices / 2]>(weights_);
    const auto start = [&](int half, StepTiles<L> tiles) {
      out_.Pin();
      BeginProducts();
      tiles.MultiplyKeys(halves[half], Queries(), half * L::kKeys / 2);
      tiles.MultiplyValues(out_, weights[half], half * L::kKeys / 2);
      CommitProducts();
      // Or the compiler would spread those over the softmax, and leave the last no time to run. It
      // cannot move a look at a barrier ahead of them.
      softmax_.DependOn(Tiles().KeysHaveLanded());
    };
    const auto finish = [&](int half) {
      WaitForProducts<0>();
      halves[half].Pin();
      out_.Pin();
    };
    Tiles().Await();
    ZeroStaleValues();
    start(0, Tiles());
    finish(0);
#pragma unroll 1
    for (; plain > 0; --plain) {
      start(1, Tiles());
      const bool landed = NextTiles().HaveLanded();
      const Decay of_first = softmax_.Continue(halves[0], weights[0]);
      finish(1);
      if (of_first.applies || !landed) {
        Rescale(of_first);
        NextTiles().Await();
      }
      start(0, NextTiles());
      Tiles().FreeKeys();
      Tiles().FreeValues();
      const Decay of_second = softmax_.Continue(halves[1], weights[1]);
      CountStep();
      finish(0);
      Rescale(of_second);
    }
    start(1, Tiles());
    Step step = Tiles().Read();
    step.flags = FromElected(step.flags);
    FinishValues();
    FinishScores(scores, step);
    CountStep();
    Rescale(softmax_.Continue(scores, weights_));
  }

  __device__ __forceinline__ void Rescale(const Decay& decay) {
    if (decay.applies)
      out_.ForEach([&](float& value, int row, int) { value *= decay.of_row[row]; });
  }

  __device__ __forceinline__ void FinishScores(Scores& scores, Step step) {
    scores.Pin();
    flags_ = step.flags;
    Tiles().FreeKeys();
    if (!kQueriesInRegisters && (flags_ & Step::kLast) != 0) FreeQueries();
    if (!L::kGeneral && (flags_ & (Step::kRescore | Step::kCrossesBegin | Step::kCrossesEnd)) != 0)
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

  __device__ __forceinline__ auto Queries() const {
    return [this](int slice) {
      if constexpr (kQueriesInRegisters) {
        return queries_[slice];
      } else {
        return Descriptor::Of(L::Queries(Index()))
            .Plus(slice / 4 * L::kQueryPanelBytes + slice % 4 * 32);
      }
    };
  }

  __device__ __forceinline__ void StartScores(Scores& scores) {
    BeginProducts();
    Tiles().MultiplyKeys(scores, Queries());
    CommitProducts();
  }

  // A weight of 0 does not hide a NaN, so rows that the sequence does not use are zeroed first.
  __device__ __forceinline__ void ZeroStaleValues() const {
    const int stale = flags_ >> Step::kStaleShift & Step::kMostStale;
    const int padding = L::kGeneral ? flags_ >> Step::kPaddingShift : 0;
    if ((stale | padding) == 0) return;
    constexpr int kChunks = kRowBytes / 16;
    const int thread = warp_ % kGroupWarps * kWarpSize + Lane();
    const uint32_t chunk = L::Values(Tiles().values().stage()) + Lane() % kChunks * 16;
#pragma unroll 1
    for (int n = thread / kChunks - padding; n < stale; n += kGroupThreads / kChunks) {
      const int row = L::kGeneral && n < 0 ? padding + n : L::kKeys - stale + n;
#pragma unroll
      for (int panel = 0; panel < L::kValuePanels; ++panel)
        SharedAt<uint4>(chunk + L::ValueAt(row) + panel * L::kBandPanelBytes) = {};
    }
    FenceSharedAccesses();
    SyncThreads(L::kFirstOwnBarrier + Index(), kGroupThreads);
  }

  __device__ __forceinline__ void StartValues(const Weights& weights) {
    out_.Pin();
    BeginProducts();
    Tiles().MultiplyValues(out_, weights);
    CommitProducts();
  }

  __device__ __forceinline__ void FinishValues() {
    WaitForProducts<0>();
    out_.Pin();
    Tiles().FreeValues();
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
    if (p_.softcap != 0) return ApplySoftcap(scores, scale, p_.softcap);
    scores.ForEach([&](float& score, int, int) { score *= scale; });
  }

  __device__ __forceinline__ void StorePreviousTile(const RowSoFar (&rows)[2]) {
    Epilogue<L>(p_, works_ - 1, warp_).Store(out_, rows);
  }

  const Arguments& a_;
  const AttentionParams& p_;
  const int warp_;
  unsigned works_ = 0;  // Tiles of queries before this one.
  unsigned steps_ = 0;
  int flags_ = 0;              // Of the latest scores.
  int fetched_bias_ = kNoKey;  // The first key of the bias that is on its way.
  Fragment queries_[kQueriesInRegisters ? kDotSlices : 1];
  Weights weights_;
  Softmax<typename L::Weight, L::kIsFloat8> softmax_;
  Out out_;
};

}  // namespace kernelserve::hopper
