#pragma once

#include <numbers>

#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/primitives/sm90/async.cuh"
#include "kernels/cuda/primitives/sm90/wgmma.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::hopper {

// A row's weights are exp((score - reference) * scale), and those in a lane's columns total `sum`.
struct RowSoFar {
  float reference, sum;
};

// What must multiply the output of a lane's earlier tiles. A warp agrees on whether it applies.
struct Decay {
  bool applies;
  float of_row[2];
};

// Online softmax of a lane's two rows, in base 2. It first weighs a tile against the reference
// points that it has, and looks for a row's maximum only if those weights come out too large. What
// a row gets never depends on its neighbours, which may belong to another sequence.
//
// kSumsInHalves adds up a lane's share of a tile in float16, two weights at a time. That is off by
// 0.4% at the very worst, which only float8's tolerance has room for.
template <typename Weight, bool kSumsInHalves>
class Softmax {
 public:
  // For a row's first tile. `scale` is from 1e-30 to 1e30.
  template <int kKeys>
  __device__ __forceinline__ void Begin(float scale, Sums<kKeys>& scores,
                                        Fragment (&weights)[kKeys / 16]) {
    to_log2_ = scale * std::numbers::log2e_v<float>;
#pragma unroll
    for (int row = 0; row < 2; ++row) rows_[row] = {-kInf, 0};
    MoveAndWeigh({true, true}, scores, weights);
  }

  // For its others.
  template <int kKeys>
  __device__ __forceinline__ Decay Continue(Sums<kKeys>& scores, Fragment (&weights)[kKeys / 16]) {
    const float2 sums = Weigh(scores, shift_, weights);
    const bool outgrown[2] = {!(sums.x <= kLargestSum), !(sums.y <= kLargestSum)};
    if (!__any_sync(kWholeWarp, outgrown[0] || outgrown[1])) {
      Add(sums);
      return {false, {1, 1}};
    }
    scores.Pin();
    return MoveAndWeigh({InAnyLaneOfRow(outgrown[0]), InAnyLaneOfRow(outgrown[1])}, scores,
                        weights);
  }

  // In its place, this keeps each reference point at the row's maximum.
  template <int kKeys>
  __device__ __forceinline__ Decay Track(Sums<kKeys>& scores, Fragment (&weights)[kKeys / 16]) {
    return MoveAndWeigh({true, true}, scores, weights);
  }

  // Changes nothing, but Continue cannot begin until `truth`, which holds, is known.
  __device__ __forceinline__ void DependOn(bool truth) {
#pragma unroll
    for (float& shift : shift_) shift = truth ? shift : kInf;
  }

  __device__ __forceinline__ RowSoFar Partial(int row) const { return rows_[row]; }

 private:
  // Of a lane's weights in one row of a tile. It keeps each of them well within float16.
  static constexpr float kLargestSum = 1024;

  // Past this, rounding in reference * to_log2_ would show, so the subtraction comes first.
  static constexpr float kLargestFusedShift = 1024;

  static __device__ __forceinline__ bool InAnyLaneOfRow(bool value) {
    return (__ballot_sync(kWholeWarp, value) >> (Lane() & ~3) & 0xF) != 0;
  }

  // Returns each row's sum, and leaves the scores as they are.
  template <int kKeys>
  __device__ __forceinline__ float2 Weigh(const Sums<kKeys>& scores, const float (&shift)[2],
                                          Fragment (&weights)[kKeys / 16]) const {
    float sums[2];
    __half2 parts[4];  // Two for each row, which keeps the chains of roundings short.
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const int row = pair % 2, word = pair % 4;
      const float low = FastExp2(fmaf(scores.values[2 * pair], to_log2_, shift[row]));
      const float high = FastExp2(fmaf(scores.values[2 * pair + 1], to_log2_, shift[row]));
      weights[pair / 4].words[word] = Pack<Weight>(low, high);
      if constexpr (kSumsInHalves) {
        const auto& both = reinterpret_cast<const __half2&>(weights[pair / 4].words[word]);
        parts[word] = pair < 4 ? both : __hadd2(parts[word], both);
      } else {
        sums[row] = (pair < 2 ? low : sums[row] + low) + high;
      }
    }
    if constexpr (kSumsInHalves) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const __half2 both = __hadd2(parts[row], parts[row + 2]);
        sums[row] = __low2float(both) + __high2float(both);
      }
    }
    return {sums[0], sums[1]};
  }

  __device__ __forceinline__ void Add(float2 sums) {
    rows_[0].sum = __fadd_rn(rows_[0].sum, sums.x);
    rows_[1].sum = __fadd_rn(rows_[1].sum, sums.y);
  }

  // Takes the reference point of each row that `moves` up to its largest score.
  template <int kKeys>
  __device__ __forceinline__ Decay MoveAndWeigh(const bool (&moves)[2], Sums<kKeys>& scores,
                                                Fragment (&weights)[kKeys / 16]) {
    float largest[2][2] = {{-kInf, -kInf}, {-kInf, -kInf}}, taken_first[2], shift[2], decay[2];
    scores.ForEach([&](float score, int row, int i) {
      largest[row][i % 2] = fmaxf(largest[row][i % 2], score);
    });
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float& reference = rows_[row].reference;
      const float old = reference, top = MaxOverLanes<4>(fmaxf(largest[row][0], largest[row][1]));
      if (moves[row]) reference = fmaxf(old, top);
      const float finite = reference == -kInf ? 0 : reference;
      decay[row] = FastExp2((old - finite) * to_log2_);
      rows_[row].sum *= decay[row];
      const bool huge = fabsf(finite) * to_log2_ > kLargestFusedShift;
      taken_first[row] = huge ? finite : 0;
      shift[row] = huge ? 0 : -finite * to_log2_;
      // A row that has no usable shift comes back here with its next tile.
      shift_[row] = huge || reference == -kInf ? kInf : shift[row];
    }
    if (__any_sync(kWholeWarp, taken_first[0] != 0 || taken_first[1] != 0))
      scores.ForEach([&](float& score, int row, int) { score -= taken_first[row]; });
    Add(Weigh(scores, shift, weights));
    return {true, {decay[0], decay[1]}};
  }

  float to_log2_;
  float shift_[2];
  RowSoFar rows_[2];
};

}  // namespace kernelserve::hopper
