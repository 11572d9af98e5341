#include <cudaTypedefs.h>

#include "kernels/cuda/hopper/tensor_map.h"

namespace kernelserve::hopper {
namespace {

// Looked up at run time, so that the library loads on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 Encoder() {
  static void* const function = [] {
    void* found = nullptr;
    const cudaError_t error = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found,
                                                               12000, cudaEnableDefault);
    return error == cudaSuccess ? found : nullptr;
  }();
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

}  // namespace

cudaError_t EncodeTensorMap(CUtensorMap& map, const HeadsView& view, Extents extents, int box_rows,
                            int box_bytes) {
  if (Encoder() == nullptr) return cudaErrorCallRequiresNewerDriver;
  const cuuint32_t bytes = IsQuantized(view.dtype) ? 1 : 2;
  const auto stride = [&](int64_t elements, int extent) -> cuuint64_t {
    return extent == 1 ? 16 : elements * bytes;
  };
  const cuuint64_t sizes[] = {cuuint64_t(extents.channels), cuuint64_t(extents.tokens),
                              cuuint64_t(extents.heads), cuuint64_t(extents.batches)};
  const cuuint64_t strides[] = {stride(view.token_stride, extents.tokens),
                                stride(view.head_stride, extents.heads),
                                stride(view.batch_stride, extents.batches)};
  const cuuint32_t box[] = {box_bytes / bytes, cuuint32_t(box_rows), 1, 1}, steps[] = {1, 1, 1, 1};
  const CUresult result = Encoder()(
      &map, bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
      view.data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
      box_bytes == 128 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace kernelserve::hopper
