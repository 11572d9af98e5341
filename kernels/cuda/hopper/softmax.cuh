#pragma once

#include <numbers>

#include "kernels/cuda/flash/mma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/warp.cuh"

namespace kernelserve::hopper {

// Online softmax of a lane's two rows, in base 2. A row's reference point moves only when a score
// passes it by a factor of 2^kHeadroom, so most tiles need no maximum and no rescaling. What a row
// gets never depends on its neighbours, which may belong to another sequence.
class Softmax {
 public:
  // What a finished row needs: its weights are exp(score * scale - reference) and total `sum`.
  struct Row {
    float reference, sum;
  };

  // `scale` is from 1e-30 to 1e30.
  __device__ __forceinline__ void Begin(float scale) {
    to_log2_ = scale * std::numbers::log2e_v<float>;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      reference_[row] = -kInf;
      sum_[row] = 0;
    }
  }

  // Comes before Weigh. If it returns true, the output must then be passed to Rescale.
  template <typename Scores>
  __device__ __forceinline__ bool MakeRoom(Scores& scores, bool first) {
    const bool moves = first || __any_sync(kWholeWarp, MayOutgrow(scores));
    if (moves) MoveReferences(scores);
    return moves;
  }

  // Turns scores into weights.
  template <typename Scores>
  __device__ __forceinline__ void Weigh(Scores& scores) {
    scores.ForEach([&](float& score, int row, int) {
      score = FastExp2(fmaf(score, to_log2_, shift_[row]));
      sum_[row] += score;
    });
  }

  template <typename Out>
  __device__ __forceinline__ void Rescale(Out& out) const {
    out.ForEach([&](float& value, int row, int) { value *= decay_[row]; });
  }

  // With the sum over this lane's columns only.
  __device__ __forceinline__ Row Partial(int row) const { return {reference_[row], sum_[row]}; }

 private:
  static constexpr float kHeadroom = 8;  // Larger weights could overflow float16.

  // Past this, rounding in reference * to_log2_ would show, so the subtraction comes first.
  static constexpr float kLargestFusedShift = 1024;

  // Floats from 0 up compare as their bits do, and Hopper compares three integers at once.
  template <typename Scores>
  __device__ __forceinline__ bool MayOutgrow(Scores& scores) const {
    int bounds[2][2] = {};
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; i += 2) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        int& bound = bounds[row][i / 2 % 2];
        bound = __vimax3_s32(bound, __float_as_int(scores.At(row, i)),
                             __float_as_int(scores.At(row, i + 1)));
      }
    }
    const auto fits = [&](int row) {
      return __int_as_float(max(bounds[row][0], bounds[row][1])) <= limit_[row];
    };
    return !(fits(0) & fits(1));
  }

  template <typename Scores>
  __device__ __forceinline__ void MoveReferences(Scores& scores) {
    const float headroom = __fdividef(kHeadroom, to_log2_);
    float largest[2][2] = {{-kInf, -kInf}, {-kInf, -kInf}}, taken_first[2];
    scores.ForEach([&](float score, int row, int i) {
      largest[row][i % 2] = fmaxf(largest[row][i % 2], score);
    });
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float old = reference_[row],
                  top = MaxOverLanes<4>(fmaxf(largest[row][0], largest[row][1]));
      if (top > __fadd_rd(old, headroom)) reference_[row] = top;
      const float finite = reference_[row] == -kInf ? 0 : reference_[row];
      decay_[row] = FastExp2((old - finite) * to_log2_);
      sum_[row] *= decay_[row];
      const bool huge = fabsf(finite) * to_log2_ > kLargestFusedShift;
      taken_first[row] = huge ? finite : 0;
      shift_[row] = huge ? 0 : -finite * to_log2_;
      limit_[row] = huge ? -kInf : __fadd_rd(reference_[row], headroom);
    }
    if (__any_sync(kWholeWarp, taken_first[0] != 0 || taken_first[1] != 0))
      scores.ForEach([&](float& score, int row, int) { score -= taken_first[row]; });
  }

  float to_log2_;
  float reference_[2];  // The unscaled score whose weight is 1.
  float limit_[2];      // Scores up to this need no MoveReferences.
  float shift_[2], decay_[2];
  float sum_[2];
};

}  // namespace kernelserve::hopper
