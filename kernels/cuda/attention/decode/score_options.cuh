#pragma once

// A mask, a bias, ALiBi and dropout, on a lane's scores. What a step reads of them is loaded during
// the step before, since a warp has nothing else to do while it waits.
#include <cstdint>

#include "kernels/common/params/attention_head.h"
#include "kernels/cuda/attention/decode/records.cuh"

namespace kernelserve::decode {

// For a warp with 8 rows. Score n is of the lane's row n % 2, and of its key n / 2.
class ScoreOptions {
 public:
  static constexpr int kLaneRows = 2, kScores = 4;

  __device__ __forceinline__ ScoreOptions(const AttentionParams& p, const Piece& piece)
      : p_(p), piece_(piece), needs_mask_(p.mask.present() && !piece.sequence.mask_is_applied) {}

  __device__ __forceinline__ void SetRow(int i, RowPlace place) {
    places_[i] = place;
    mask_rows_[i] = p_.mask.Offset(piece_.batch, place.head, place.query, 0);
    bias_rows_[i] = p_.bias.Offset(piece_.batch, place.head, place.query, 0);
    slopes_[i] = p_.alibi_slopes.present() ? p_.alibi_slopes.At(piece_.batch, place.head) : 0;
  }

  // For the next call of Adjust.
  __device__ __forceinline__ void Load(int first_key) {
    if (!(needs_mask_ || p_.bias.present()) || first_key >= piece_.key_end) return;
#pragma unroll
    for (int n = 0; n < kScores; ++n) {
      const int64_t key = min(Key(first_key, n), piece_.key_end - 1);
      const int64_t in_mask = mask_rows_[n % 2] + key * p_.mask.key_stride;
      const int64_t in_bias = bias_rows_[n % 2] + key * p_.bias.key_stride;
      if (needs_mask_) shown_[n] = static_cast<const uint8_t*>(p_.mask.data)[in_mask];
      if (p_.bias.dtype == DType::kFloat32) {
        bias_[n] = static_cast<const uint32_t*>(p_.bias.data)[in_bias];
      } else if (p_.bias.present()) {
        bias_[n] = static_cast<const uint16_t*>(p_.bias.data)[in_bias];
      }
    }
  }

  __device__ __forceinline__ void Adjust(int first_key, float (&scores)[kScores]) const {
#pragma unroll
    for (int n = 0; n < kScores; ++n) {
      float& score = scores[n];
      if (p_.alibi_slopes.present()) {
        const int distance = places_[n % 2].query + piece_.sequence.position - Key(first_key, n);
        score = fmaf(-slopes_[n % 2], fabsf(static_cast<float>(distance)), score);
      }
      if (p_.bias.present()) score += Widened(bias_[n]);
      if (needs_mask_ && shown_[n] == 0) score = -kInf;
    }
  }

  // It leaves the factor of the weights that are kept to the caller.
  __device__ __forceinline__ void Drop(int first_key, float (&weights)[kScores]) const {
    if (!p_.dropout.present()) return;
    unsigned dropped = 0;
#pragma unroll 1
    for (int n = 0; n < kScores; ++n) {
      const RowPlace place = n % 2 == 0 ? places_[0] : places_[1];
      const AttentionHead head(p_, {}, piece_.batch, place.head);
      if (head.DropoutFactor(place.query, Key(first_key, n)) == 0) dropped |= 1U << n;
    }
#pragma unroll
    for (int n = 0; n < kScores; ++n) {
      if ((dropped >> n & 1) != 0) weights[n] = 0;
    }
  }

 private:
  static __device__ __forceinline__ int Key(int first_key, int n) {
    return first_key + threadIdx.x % kWarpSize / 4 + n / 2 * 8;
  }

  __device__ __forceinline__ float Widened(uint32_t bits) const {
    if (p_.bias.dtype == DType::kFloat16) return Unpack<__half>(bits).x;
    return __uint_as_float(p_.bias.dtype == DType::kFloat32 ? bits : bits << 16);
  }

  const AttentionParams& p_;
  const Piece& piece_;
  const bool needs_mask_;
  RowPlace places_[kLaneRows];
  int64_t mask_rows_[kLaneRows], bias_rows_[kLaneRows];
  float slopes_[kLaneRows];
  uint32_t shown_[kScores] = {}, bias_[kScores] = {};
};

}  // namespace kernelserve::decode
