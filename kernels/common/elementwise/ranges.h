#pragma once

// Finds scales and zero points for a QuantizeParams with a range. Meanwhile each scale holds the
// bits of its elements' largest size; or, beside zero points, of their largest value, while the
// zero point holds those of the smallest, negated. Such bits order as integers, with NaN on top.
#include "kernels/common/elementwise/params.h"

namespace kernelserve {

KS_HOST_DEVICE bool FindsZeroPoints(const QuantizeParams& p) {
  return p.scales.inputs[0].dtype != DType::kNone;
}

// For a run of x. `raise(word, bits)` takes the larger, atomically.
template <typename Raise>
KS_HOST_DEVICE void WidenRanges(const QuantizeParams& p, int64_t run, Raise raise) {
  const StridedLoop& loop = p.divide.loop;
  const auto place = loop.Locate<3>(run);
  const bool has_groups = loop.HasGroups();
  for (int i = 0; i < loop.Length(place); ++i) {
    const float x = LoadFloat(loop.inputs[0].dtype, loop.inputs[0].data, loop.Offset(place, 0, i));
    const int input = FindsZeroPoints(p) && x < 0 ? 2 : 1;
    const int64_t offset =
        has_groups ? loop.GroupOffset(run, input, i) : loop.Offset(place, input, i);
    raise(static_cast<uint32_t*>(loop.inputs[input].data) + offset,
          std::bit_cast<uint32_t>(x) & 0x7FFFFFFF);
  }
}

struct Affine {
  float scale, zero_point;
};

// For elements from -below to above.
KS_HOST_DEVICE Affine Spanning(float below, float above, float least, float most) {
  const auto scale = static_cast<float>((double{below} + above) / (most - least));
  if (scale == 0) return {1, 0};
  return {scale, RoundAndClamp(least + rintf(below / scale), least, most)};
}

// Clears a run of scales, or turns them from ranges into scales and zero points.
KS_HOST_DEVICE void SetRanges(const QuantizeParams& p, int64_t run, bool clear) {
  const auto place = p.scales.Locate<1>(run);
  for (int i = 0; i < p.scales.Length(place); ++i) {
    float& scale = static_cast<float*>(p.scales.out.data)[p.scales.OutOffset(place, i)];
    if (!FindsZeroPoints(p)) {
      scale = clear ? 0 : Spanning(0, scale, 0, p.range.most).scale;
      continue;
    }
    int32_t& zero = static_cast<int32_t*>(p.scales.inputs[0].data)[p.scales.Offset(place, 0, i)];
    const Affine found =
        clear ? Affine{} : Spanning(std::bit_cast<float>(zero), scale, p.range.least, p.range.most);
    scale = found.scale;
    zero = static_cast<int32_t>(found.zero_point);
  }
}

}  // namespace kernelserve
