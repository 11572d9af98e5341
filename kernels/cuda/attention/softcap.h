#pragma once

namespace kernelserve {

// The softcaps for which TanhOfExponent is accurate enough, since a softcap multiplies its error.
inline constexpr float kFastTanhMinSoftcap = 1e-3F, kFastTanhMaxSoftcap = 256;

}  // namespace kernelserve
