#pragma once

#include "kernels/cuda/sample/summarize.cuh"

namespace kernelserve::sample {

// TokenValues, with the edits that Summarize noted in place of writing every logit again.
class EditedValues {
 public:
  // `edits` has the position's groups, or is null. `replacements` has a place for every token.
  __device__ __forceinline__ explicit EditedValues(TokenValues values,
                                                   const GroupEdits* edits = nullptr,
                                                   const float* replacements = nullptr)
      : values_(values),
        edits_(reinterpret_cast<const uint8_t*>(edits)),
        replacements_(replacements) {}

  __device__ __forceinline__ int count() const { return values_.count(); }

  __device__ __forceinline__ float operator[](int token) const {
    const uint32_t edit = EditOf(token);
    const float value = values_[token];
    if ((edit >> token % 4 & 1) != 0) return -kInf;
    return (edit & kQuadIsReplaced) != 0 ? replacements_[token] : value;
  }

  template <int kCount>
  __device__ __forceinline__ void Load(Quad (&quads)[kCount]) const {
    values_.Load(quads);
    if (edits_ == nullptr) return;
    uint32_t edits[kCount];
#pragma unroll
    for (int n = 0; n < kCount; ++n) edits[n] = EditOf(quads[n].first);
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      if ((edits[n] & kQuadIsReplaced) == 0) continue;
      const auto four = *reinterpret_cast<const float4*>(replacements_ + quads[n].first);
      quads[n] = {quads[n].first, {four.x, four.y, four.z, four.w}};
    }
#pragma unroll
    for (int n = 0; n < 4 * kCount; ++n) {
      if ((edits[n / 4] >> n % 4 & 1) != 0) quads[n / 4].values[n % 4] = -kInf;
    }
  }

 private:
  __device__ __forceinline__ uint32_t EditOf(unsigned token) const {
    if (edits_ == nullptr || token >= count()) return 0;
    const unsigned group = token / kSpanTokens * kWarpSize + token / 4 % kWarpSize;
    return edits_[group * kGroupQuads + token / (4 * kWarpSize) % kGroupQuads];
  }

  TokenValues values_;
  const uint8_t* edits_;
  const float* replacements_;
};

}  // namespace kernelserve::sample
