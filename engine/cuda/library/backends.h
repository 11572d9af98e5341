#pragma once

#include "engine/cuda/host/call_backend.h"

// The GPU backends of convolution, pooling, images, FFT and linear algebra.
namespace kernelserve {

void AddCudnnConvolutions(const CudaDevice& device, BackendList& list);
void AddImageKernels(const CudaDevice& device, BackendList& list);
void AddFftBackends(const CudaDevice& device, BackendList& list);
void AddCusolverBackends(const CudaDevice& device, BackendList& list);

// Their kernels and libraries count elements in 32 bits.
inline Verdict CheckElementCounts(const host::Call& call) {
  for (const Operand& operand : Operands(call)) {
    if (operand.tensor->elements() > INT32_MAX)
      return Decline("needs under 2^31 elements, got ", ToString(operand.tensor->shape));
  }
  return Accept();
}

// For the ops of kernels/cuda/image.
inline Verdict CheckImages(const host::Call& call, const CheckContext& /*context*/) {
  for (const Operand& operand : Operands(call)) {
    const DType dtype = operand.tensor->dtype;
    if (operand.role == Role::kInput && !operand.is_index &&
        ArithmeticOf(dtype) != Arithmetic::kFloat)
      return Unsuited("is for float32, float16 and bfloat16, got ", Name(dtype));
  }
  return CheckElementCounts(call);
}

}  // namespace kernelserve
