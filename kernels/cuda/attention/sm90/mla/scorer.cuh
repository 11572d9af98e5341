#pragma once

// The warpgroup that holds the queries, and turns each tile of keys into weights.
#include "kernels/common/params/attention_head.h"
#include "kernels/cuda/attention/sm90/mla/layout.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"

namespace kernelserve::mla {

template <typename T>
class Scorer {
 public:
  __device__ __forceinline__ Scorer(const Job& job, int warp) : job_(job), warp_(warp) {}

  __device__ __forceinline__ void Run() {
    for (; slot_.Await(); ++slot_.count) {
      TakeQueries();
      int key = Uniform(piece().first_key());
      const int key_end = Uniform(piece().key_end);
      do {
        Scores scores;
        Score(scores);
        if (key < piece().clear_begin || key + kTileRows > piece().clear_end) Mask(scores, key);
        Weigh(scores);
        if (key + kTileRows > key_end) ZeroValuesFrom(key_end - key);
        hopper::FenceSharedAccesses();
        stage_.weighed().Arrive();
        waiting_ = stage_.cleared();
        stage_ = stage_.Next();
        key += kTileRows;
      } while (key < key_end);
      if (Lane() == 0) waiting_.Arrive();
      Finish();
    }
  }

 private:
  using Scores = hopper::Sums<kTileRows>;
  using Descriptor = hopper::Descriptor;
  static constexpr int kOwnBarrier = 1;
  static constexpr int kPanelSlices = 4, kSliceBytes = kRowBytes / kPanelSlices;
  static constexpr int kLastSlice = kValuePanels * kPanelSlices - 1;

  __device__ __forceinline__ const Piece& piece() const { return slot_.piece(); }

  // Where this lane's row of four 8 x 8 matrices lies, for 16 channels of the warp's rows.
  __device__ __forceinline__ uint32_t MatrixRow(int lane, int slice) const {
    return stage_.tile() + ChunkAt(warp_ * kWarpRows + lane % 16, slice * 2 + lane / 16);
  }

  // All but the rotary part go to registers, which leaves room for a third stage.
  __device__ __forceinline__ void TakeQueries() {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // Rows that are not used get weights of 0, which cost the least power.
      largest_[row] = piece().Place(job_.schedule, LaneRow(warp_, row)).used ? -kInf : kInf;
      sums_[row] = 0;
    }
    stage_.filled().Wait(stage_.parity);
    const int lane = Lane();
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const int band = warp_ * 2 + part / 2, byte = (part % 2 * kWarpSize + lane) * 16;
      SharedAt<uint4>(AddressOf(Memory().rotary_queries) + band * kPanelBytes + byte) =
          SharedAt<uint4>(stage_.tile() + band * kBandBytes + kRotaryAt + byte);
    }
    hopper::FenceSharedAccesses();
#pragma unroll
    for (int slice = 0; slice < kValuePanels * kPanelSlices; ++slice) {
      LoadMatrices(queries_[slice].words,
                   MatrixRow(lane, slice % kPanelSlices) + slice / kPanelSlices * kPanelBytes);
    }
    SyncThreads(kOwnBarrier, kGroupThreads);

    // The value groups skip this stage, but its barriers must keep in step.
    stage_.weighed().Arrive();
    for (int group = 0; group < kValueGroups; ++group) stage_.Free(job_.schedule.team_blocks);
    waiting_ = stage_.cleared();
    stage_ = stage_.Next();
  }

  // The last tile's values are held back until this product has been issued, so that they keep the
  // tensor cores busy during the softmax. They need not wait for keys that are late.
  __device__ __forceinline__ void Score(Scores& scores) {
    const bool landed = stage_.filled().HasEndedAlready(stage_.parity);
    if (!landed) {
      if (Lane() == 0) waiting_.Arrive();
      stage_.filled().Wait(stage_.parity);
    }
    const bool clears = landed && Lane() == 0;
    __syncwarp();
    const Descriptor keys = DescriptorAt(stage_.tile(), 16, kBandBytes);
    const Descriptor rotary = DescriptorAt(AddressOf(Memory().rotary_queries));
    ScoreLastSlice(scores);
    scores.Pin();
    hopper::BeginProducts();
#pragma unroll
    for (int byte = 0; byte < kRowBytes; byte += kSliceBytes)
      hopper::Multiply<T, true, false>(scores, rotary.Plus(byte), keys.Plus(kRotaryAt + byte));
#pragma unroll
    for (int slice = 0; slice < kLastSlice; ++slice) {
      hopper::Multiply<T, true, false>(
          scores, queries_[slice],
          keys.Plus(slice / kPanelSlices * kPanelBytes + slice % kPanelSlices * kSliceBytes));
    }
    hopper::CommitProducts();
    if (clears) waiting_.Arrive();
    hopper::WaitForProducts<0>();
    scores.Pin();
  }

  // By mma.sync: see kScorerRegisters.
  __device__ __forceinline__ void ScoreLastSlice(Scores& scores) const {
    const int lane = Lane();
    const uint32_t first = stage_.tile() + (kValuePanels - 1) * kPanelBytes +
                           ChunkAt(lane / 16 * 8 + lane % 8, 6 + lane / 8 % 2);
    auto& blocks = reinterpret_cast<float(&)[kTileBands][4]>(scores);
    scores = {};
#pragma unroll
    for (int band = 0; band < kTileBands; band += 2) {
      uint32_t keys[4];
      LoadMatrices(keys, first + band * kBandBytes);
      Mma<T, false>(blocks[band], queries_[kLastSlice].words, keys[0], keys[1]);
      Mma<T, false>(blocks[band + 1], queries_[kLastSlice].words, keys[2], keys[3]);
    }
  }

  __device__ __forceinline__ void Mask(Scores& scores, int key) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = piece().Place(job_.schedule, LaneRow(warp_, row)).query;
      const int first = key + Lane() % 4 * 2;
      const int begin = piece().sequence.KeyBegin<false>(query) - first;
      const int end = min(piece().sequence.KeyEnd<false>(query), piece().key_end) - first;
#pragma unroll
      for (int i = 0; i < Scores::kLaneColumns; ++i) {
        if (Scores::Column(i) < begin || Scores::Column(i) >= end) scores.At(row, i) = -kInf;
      }
    }
  }

  // The largest dot product is subtracted before the scale is applied, so huge scores lose nothing.
  __device__ __forceinline__ void Weigh(Scores& scores) {
    float tops[2] = {largest_[0], largest_[1]};
    scores.ForEach([&](float score, int row, int) { tops[row] = fmaxf(tops[row], score); });
    // Until then, another warp may be reading the rotary panel.
    SyncThreads(kOwnBarrier, kGroupThreads);
    const int lane = Lane();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float top = MaxOverLanes<4>(tops[row]);
      const float decay = top == largest_[row] ? 1 : FastExp2((largest_[row] - top) * job_.to_log2);
      if (lane % 4 == 0) stage_.decays()[warp_ * kWarpRows + row * 8 + lane / 4] = decay;
      sums_[row] *= decay;
      largest_[row] = top;
      tops[row] = top == -kInf ? 0 : top;
    }
#pragma unroll
    for (int slice = 0; slice < kPanelSlices; ++slice) {
      uint32_t words[4];
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float* const pair = &scores.values[slice * 8 + word * 2];
        const float low = FastExp2((pair[0] - tops[word % 2]) * job_.to_log2);
        const float high = FastExp2((pair[1] - tops[word % 2]) * job_.to_log2);
        sums_[word % 2] += low + high;
        words[word] = Pack<T>(low, high);
      }
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       MatrixRow(lane, slice) + kRotaryAt),
                   "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                   : "memory");
    }
  }

  // A weight of 0 does not hide a NaN. Bands wholly past the keys' end arrived as zeros.
  __device__ __forceinline__ void ZeroValuesFrom(unsigned row) const {
    constexpr int kChunks = kRowBytes / 16;
    const unsigned thread = warp_ * kWarpSize + Lane();
    const uint32_t chunk = stage_.tile() + thread / kChunks * kPanelBytes;
    if (thread >= kValuePanels * kChunks) return;
#pragma unroll 1
    for (; row % kBandRows != 0; ++row)
      SharedAt<uint4>(chunk + ChunkAt(row, thread % kChunks)) = {};
  }

  // Writes the rows' statistics, and tells the value groups what multiplies their output.
  __device__ __forceinline__ void Finish() const {
    const float sums[2] = {SumOverLanes<4>(sums_[0]), SumOverLanes<4>(sums_[1])};
    const int row = LaneRow(warp_, Lane() % 2);
    const float sum = Lane() % 2 == 0 ? sums[0] : sums[1];
    const float largest = Lane() % 2 == 0 ? largest_[0] : largest_[1];
    if (const RowPlace place = piece().Place(job_.schedule, row); place.used && Lane() % 4 < 2) {
      float factor = sum == 0 ? 0 : 1;
      if (piece().count == 1) {
        factor = AttentionHead(job_.p, piece().sequence, piece().batch, place.head)
                     .FinishRow(place.query, double{largest} * job_.p.scale, sum, /*store=*/true);
      } else {
        *reinterpret_cast<float2*>(job_.OwnRecord(piece(), row) + kValueDim) = {largest, sum};
      }
      slot_.factors()[row] = factor;
    }
    slot_.summed().Arrive();
  }

  const Job& job_;
  const int warp_;
  PieceSlot slot_;
  Stage stage_;
  Barrier waiting_;  // The last stage's `cleared`, at which this warp has yet to arrive.
  hopper::Fragment queries_[kValuePanels * kPanelSlices];
  float largest_[2], sums_[2];  // The sums are of this lane's columns.
};

}  // namespace kernelserve::mla
