// Linked in place of the CUDA platform, so that its tests are still listed, as skipped.
#include "engine/cuda/cuda_platform.h"

namespace kernelserve {

absl::StatusOr<Platform> OpenCudaPlatform(int /*index*/) {
  return absl::UnavailableError("this build has no CUDA");
}

}  // namespace kernelserve
