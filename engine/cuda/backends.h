#pragma once

#include <memory>

#include "engine/chain/backend.h"
#include "engine/cuda/device/cuda_device.h"
#include "engine/ops/attention/attention_backward.h"
#include "engine/ops/gemm/moe.h"

namespace kernelserve {

// A backend that works in GPU memory, on the device's stream. The device outlives it.
template <typename OpType>
class CudaBackend : public Backend<OpType> {
 public:
  explicit CudaBackend(const CudaDevice& device) : device_(device) {}
  Place place() const final { return Place::kDevice; }

 protected:
  const CudaDevice& device() const { return device_; }
  cudaStream_t stream() const { return device_.stream(); }
  LaunchContext launch_context() const { return device_.launch_context(); }

 private:
  const CudaDevice& device_;
};

std::unique_ptr<AnyBackend> MakeDecodeAttention(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeHopperAttention(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeTuringAttention(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeTf32x3Attention(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeCudnnAttention(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeFlashAttention(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeGenericAttention(const CudaDevice& device);

std::unique_ptr<AnyBackend> MakeHopperAttentionBackward(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeCudnnAttentionBackward(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeFlashAttentionBackward(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeTf32x3AttentionBackward(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeGenericAttentionBackward(const CudaDevice& device);

std::unique_ptr<AnyBackend> MakeTinyGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeQuantizedGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeSkinnyGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeCublasLtGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeGenericGemm(const CudaDevice& device);

std::unique_ptr<AnyBackend> MakeQuantizedFusedGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeSkinnyFusedGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeGroupedGemm(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeGenericGroupedGemm(const CudaDevice& device);

// The backends of all other ops, by the kernels that they run on.
void AddKernelBackends(const CudaDevice& device, BackendList& list);

std::unique_ptr<AnyBackend> MakeFusedSample(const CudaDevice& device);
std::unique_ptr<AnyBackend> MakeGenericSample(const CudaDevice& device);

}  // namespace kernelserve
