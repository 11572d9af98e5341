#include <cudaTypedefs.h>

#include "kernels/cuda/primitives/sm90/map_of_boxes.h"
#include "kernels/cuda/primitives/sm90/tensor_map.h"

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

int ElementBytesOf(const HeadsView& view) {
  return IsQuantized(view.dtype) ? 1 : view.dtype == DType::kInt32 ? 4 : 2;
}

template <int kRank>
cudaError_t Encode(CUtensorMap& map, const HeadsView& view, const Dimension (&dimensions)[kRank]) {
  if (Encoder() == nullptr) return cudaErrorCallRequiresNewerDriver;
  const int bytes = ElementBytesOf(view);
  cuuint64_t sizes[kRank], strides[kRank];
  cuuint32_t box[kRank], steps[kRank];
  for (int i = 0; i < kRank; ++i) {
    sizes[i] = dimensions[i].size;
    strides[i] = dimensions[i].size == 1 ? 16 : dimensions[i].stride * bytes;
    box[i] = dimensions[i].box;
    steps[i] = 1;
  }
  const bool swizzled = box[0] * bytes == 128;
  const CUresult result =
      Encoder()(&map,
                bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                             : CU_TENSOR_MAP_DATA_TYPE_UINT32,
                kRank, view.data, sizes, strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                swizzled ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace

cudaError_t EncodeTensorMap(CUtensorMap& map, const HeadsView& view, Extents extents, int box_rows,
                            int box_bytes) {
  return Encode(map, view,
                {{extents.channels, 1, box_bytes / ElementBytesOf(view)},
                 {extents.tokens, view.token_stride, box_rows},
                 {extents.heads, view.head_stride},
                 {extents.batches, view.batch_stride}});
}

cudaError_t EncodeMapOfBoxes(CUtensorMap& map, void* data, DType dtype,
                             const Dimension (&dimensions)[4]) {
  return Encode(map, {.data = data, .dtype = dtype}, dimensions);
}

cudaError_t EncodeMapOfPages(CUtensorMap& map, const HeadsView& view, Extents extents,
                             int box_rows) {
  const int width = 128 / ElementBytesOf(view), panels = extents.channels / width;
  return Encode(
      map, view,
      {{(extents.heads - 1) * view.head_stride + width, 1, width},
       {kSwizzleRows, view.token_stride, kSwizzleRows},
       {panels, width, panels},
       {extents.tokens / kSwizzleRows, kSwizzleRows * view.token_stride, box_rows / kSwizzleRows},
       {extents.batches, view.batch_stride}});
}

cudaError_t EncodeMapOfBands(CUtensorMap& map, const HeadsView& view, int panels, Dimension rows,
                             Dimension inner, Dimension outer) {
  const int width = 128 / ElementBytesOf(view);
  rows.box = kSwizzleRows;
  return Encode(map, view, {{width, 1, width}, rows, {panels, width, panels}, inner, outer});
}

}  // namespace kernelserve::hopper
