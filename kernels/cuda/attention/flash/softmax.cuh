#pragma once

#include <numbers>

#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/attention/softcap.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::flash {

// Gives `on_slope(row, i, slope)` the derivative at each score. No product may fuse with a sum
// after it, or two kernels could round a score differently.
template <bool kIsFloat32 = false, typename Scores, typename OnSlope>
__device__ __forceinline__ void ApplySoftcap(Scores& scores, float cap, OnSlope on_slope) {
  const auto apply = [&](auto tanh_of) {
#pragma unroll
    for (int n = 0; n < Scores::kLaneRows * Scores::kLaneColumns; ++n) {
      const int row = n % Scores::kLaneRows, i = n / Scores::kLaneRows;
      const float tanh = tanh_of(scores.At(row, i));
      scores.At(row, i) = __fmul_rn(cap, tanh);
      on_slope(row, i, 1 - tanh * tanh);
    }
  };
  if (!kIsFloat32 && cap >= kFastTanhMinSoftcap && cap <= kFastTanhMaxSoftcap) {
    const float to_exponent = __fdividef(2 * std::numbers::log2e_v<float>, cap);
    apply([&](float score) { return TanhOfExponent(score * to_exponent); });
  } else {
    apply([&](float score) { return tanhf(__fdividef(score, cap)); });
  }
}

inline constexpr float kMostHeadroom = 8;  // Larger weights could overflow float16.

// Online softmax in base 2. A row's reference point moves only when a score passes it by a factor
// of 2^headroom, so most tiles skip the shuffles and the rescaling. With no headroom it is the
// maximum.
template <int kLaneRows, bool kIsFloat32 = false>
class OnlineSoftmax {
 public:
  __device__ __forceinline__ OnlineSoftmax(float scale, float headroom)
      : to_log2_(scale * std::numbers::log2e_v<float>), headroom_(headroom) {
    for (float& value : reference_) value = -kInf;
  }

  // Turns scores into weights, rescaling `out` if a reference point moves.
  template <typename Scores, typename Out>
  __device__ __forceinline__ void Weigh(Scores& scores, Out& out) {
    float largest[kLaneRows];
    bool outgrown = false;
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      largest[row] = scores.At(row, 0);
#pragma unroll
      for (int i = 1; i < Scores::kLaneColumns; ++i)
        largest[row] = fmaxf(largest[row], scores.At(row, i));
      outgrown |= (largest[row] - reference_[row]) * to_log2_ > headroom_;
    }
    if (__any_sync(kWholeWarp, outgrown)) MoveReferences(largest, out);

    float shift[kLaneRows];
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) shift[row] = -Reference(row) * to_log2_;
    if (huge_) {
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
#pragma unroll
        for (int i = 0; i < Scores::kLaneColumns; ++i) scores.At(row, i) -= Reference(row);
        shift[row] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < Scores::kLaneColumns; ++i) {
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        scores.At(row, i) = FastExp2(fmaf(scores.At(row, i), to_log2_, shift[row]));
        sum_[row] += scores.At(row, i);
      }
    }
  }

  // The row's total weight; 0 if it saw no key.
  __device__ __forceinline__ float Total(int row) const { return SumOverLanes<4>(sum_[row]); }

  __device__ __forceinline__ float ReferenceOrMinusInfinity(int row) const {
    return reference_[row];
  }

  // The unscaled score whose weight is 1.
  __device__ __forceinline__ float Reference(int row) const {
    return reference_[row] == -kInf ? 0 : reference_[row];
  }

 private:
  // Past this, rounding in reference * to_log2_ would show, so the subtraction comes first.
  static constexpr float kLargestFusedShift = kIsFloat32 ? 1 : 1024;

  template <typename Out>
  __device__ __forceinline__ void MoveReferences(const float (&largest)[kLaneRows], Out& out) {
    bool huge = false;
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      const float old = reference_[row];
      reference_[row] = fmaxf(old, MaxOverLanes<4>(largest[row]));
      const float decay = FastExp2((old - Reference(row)) * to_log2_);
      sum_[row] *= decay;
#pragma unroll
      for (int i = 0; i < Out::kLaneColumns; ++i) out.At(row, i) *= decay;
      huge |= fabsf(Reference(row)) * to_log2_ > kLargestFusedShift;
    }
    huge_ = __any_sync(kWholeWarp, huge);
  }

  float to_log2_, headroom_;
  float reference_[kLaneRows];
  float sum_[kLaneRows] = {};  // Over this lane's columns.
  bool huge_ = false;
};

}  // namespace kernelserve::flash
