#include "engine/cuda/cuda_platform.h"

#include <utility>

#include "engine/chain/reference_backend.h"
#include "engine/core/status.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/fused_quantize.h"
#include "engine/cuda/gemm/hopper_gemm.h"
#include "engine/cuda/library/backends.h"
#include "engine/cuda/sequence_backends.h"
#include "engine/cuda/tensor/backends.h"

namespace kernelserve {

absl::StatusOr<Platform> OpenCudaPlatform(int index) {
  KS_ASSIGN_OR_RETURN(std::unique_ptr<CudaDevice> device, CudaDevice::Open(index));

  // Each chain is tried in this order, and then the reference. `generic` accepts every valid op.
  BackendList list;
  list.push_back(MakeDecodeAttention(*device));
  list.push_back(MakeHopperAttention(*device));
  list.push_back(MakeTuringAttention(*device));
  list.push_back(MakeCudnnAttention(*device));
  list.push_back(MakeFlashAttention(*device));
  list.push_back(MakeTf32x3Attention(*device));
  list.push_back(MakeGenericAttention(*device));

  list.push_back(MakeTinyGemm(*device));
  list.push_back(MakeQuantizedGemm(*device));
  list.push_back(MakeSkinnyGemm(*device));
  list.push_back(MakeHopperGemm(*device));
  list.push_back(MakeCublasLtGemm(*device));
  list.push_back(MakeGenericGemm(*device));

  list.push_back(MakeFusedSample(*device));
  list.push_back(MakeGenericSample(*device));

  list.push_back(MakeHopperAttentionBackward(*device));
  list.push_back(MakeCudnnAttentionBackward(*device));
  list.push_back(MakeFlashAttentionBackward(*device));
  list.push_back(MakeTf32x3AttentionBackward(*device));
  list.push_back(MakeGenericAttentionBackward(*device));

  list.push_back(MakeHopperGroupedGemm(*device));
  list.push_back(MakeGroupedGemm(*device));
  list.push_back(MakeGenericGroupedGemm(*device));

  AddCudnnConvolutions(*device, list);
  AddImageKernels(*device, list);
  AddFftBackends(*device, list);
  AddCusolverBackends(*device, list);

  // Their parts are what they fall back to.
  list.push_back(MakeSkinnyFusedGemm(*device));
  list.push_back(MakeQuantizedFusedGemm(*device));
  list.push_back(MakeHopperFusedGemm(*device));
  list.push_back(MakeHopperFusedGroupedGemm(*device));
  list.push_back(MakeFusedQuantize(*device));

  AddSequenceBackends(*device, list);
  AddKernelBackends(*device, list);
  tensor_ops::AddBackends(*device, list);
  return Platform{std::move(device), WithReferences(std::move(list))};
}

}  // namespace kernelserve
