#pragma once

#include "absl/status/statusor.h"
#include "engine/chain/backend.h"

namespace kernelserve {

// The device "cuda:<index>" with its chains, for use on the calling thread. UNAVAILABLE, with the
// reason, where there is no driver or no such GPU.
absl::StatusOr<Platform> OpenCudaPlatform(int index = 0);

}  // namespace kernelserve
