#pragma once

#include <cstdint>

namespace kernelserve {

// The L2 hint for data that is read once. It is what createpolicy gives on sm_90, and only there.
inline constexpr uint64_t kEvictFirst = 0x12F0000000000000;

}  // namespace kernelserve
