// Linked into the kernels' library, this makes a Hopper card look like one of the generation
// KERNELSERVE_STAND_IN_SM, and refuses what that card would. The linker's --wrap sends the
// library's calls here, and leaves cuBLASLt's and cuDNN's alone.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>

#include "kernels/cuda/attention/sm90/backward/launch.h"
#include "kernels/cuda/attention/sm90/launch.h"
#include "kernels/cuda/attention/sm90/mla/launch.h"
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/gemm/packed.h"
#include "kernels/cuda/gemm/sm90/skinny.h"

namespace kernelserve {
namespace {

struct Generation {
  int sm, multiprocessors;
  int block_kib, multiprocessor_kib;  // Of shared memory.
};

constexpr std::array<Generation, 6> kGenerations = {{{75, 40, 64, 64},       // T4
                                                     {80, 108, 163, 164},    // A100
                                                     {86, 72, 99, 100},      // A10
                                                     {89, 58, 99, 100},      // L4
                                                     {100, 148, 227, 228},   // B200
                                                     {120, 170, 99, 100}}};  // RTX 5090
constexpr Generation kCard =
    *std::ranges::find(kGenerations, KERNELSERVE_STAND_IN_SM, &Generation::sm);

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

cudaError_t __real_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t __real_cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value);

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaError_t error = __real_cudaDeviceGetAttribute(value, attribute, device);
  if (attribute == cudaDevAttrComputeCapabilityMajor) *value = kCard.sm / 10;
  if (attribute == cudaDevAttrComputeCapabilityMinor) *value = kCard.sm % 10;
  if (attribute == cudaDevAttrMultiProcessorCount) *value = kCard.multiprocessors;
  if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin) *value = kCard.block_kib << 10;
  if (attribute == cudaDevAttrMaxSharedMemoryPerMultiprocessor)
    *value = kCard.multiprocessor_kib << 10;
  return error;
}

// No launch gets more than 48 KiB without asking here first.
cudaError_t __wrap_cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute,
                                        int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    cudaFuncAttributes built{};
    if (const cudaError_t error = cudaFuncGetAttributes(&built, kernel)) return error;
    if (static_cast<int>(built.sharedSizeBytes) + value > kCard.block_kib << 10)
      return cudaErrorInvalidValue;
  }
  return __real_cudaFuncSetAttribute(kernel, attribute, value);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

// Only Hopper has code for these.

cudaError_t LaunchHopperAttention(const AttentionParams& /*params*/, const hopper::Plan& /*plan*/,
                                  const hopper::Scratch& /*scratch*/, ErrorRecord* /*errors*/,
                                  const LaunchContext& /*context*/) {
  return cudaErrorNoKernelImageForDevice;
}

cudaError_t LaunchHopperAttentionBackward(const AttentionBackwardParams& /*params*/,
                                          BackwardScratch /*common*/,
                                          const hopper::backward::Scratch& /*own*/,
                                          const LaunchContext& /*context*/) {
  return cudaErrorNoKernelImageForDevice;
}

cudaError_t LaunchMlaAttention(const AttentionParams& /*params*/, void* /*workspace*/,
                               ErrorRecord* /*errors*/, const LaunchContext& /*context*/) {
  return cudaErrorNoKernelImageForDevice;
}

cudaError_t LaunchHopperSkinnyGemm(const FusedGemmParams& /*params*/,
                                   const LaunchContext& /*context*/) {
  return cudaErrorNoKernelImageForDevice;
}

cudaError_t LaunchHopperGemm(const GemmParams& /*params*/, const RowTiles& /*tiles*/,
                             int /*experts*/, int /*splits*/, float* /*partials*/,
                             const LaunchContext& /*context*/) {
  return cudaErrorNoKernelImageForDevice;
}

cudaError_t LaunchPackedTiles(const FusedGemmParams& /*params*/, const RowTiles& /*tiles*/,
                              const TilePlan& /*plan*/, float* /*partials*/,
                              cudaStream_t /*stream*/) {
  return cudaErrorNoKernelImageForDevice;
}

int HopperGemmBlockColumns(const GemmParams& /*params*/) { return 1; }

}  // namespace kernelserve
