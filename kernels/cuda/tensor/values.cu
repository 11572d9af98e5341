// A thread checks each element against the range, and against those before it in its row. A large
// dense tensor with no order is screened in its own dtype first, at the speed of memory.
#include <algorithm>
#include <array>

#include "kernels/common/numeric/typed_element.h"
#include "kernels/common/params/rule_report.h"
#include "kernels/cuda/primitives/team.cuh"
#include "kernels/cuda/tensor/values.h"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kThreads = 256, kBatch = 16;

__device__ int64_t OffsetOf(const CheckedTensor& tensor, int64_t index) {
  int64_t offset = 0;
  for (int dim = tensor.rank - 1; dim > 0; --dim) {
    offset += index % tensor.shape[dim] * tensor.strides[dim];
    index /= tensor.shape[dim];
  }
  return offset + index * tensor.strides[0];
}

__device__ __noinline__ int64_t IntegerAt(const CheckedTensor& tensor, int64_t index) {
  return LoadInteger(tensor.dtype, tensor.data, OffsetOf(tensor, index));
}

// The record is host memory, so only a report that would change it goes there.
__device__ __noinline__ void Report(const ValueCheck& p, bool is_of_order, int64_t element = 0,
                                    int32_t value = 0) {
  const int index = RuleReport{p.place, is_of_order}.Index(element);
  const auto gravity =
      ~(static_cast<unsigned long long>(index) << 32 | static_cast<uint32_t>(value));
  p.refusal->refused = 1;
  if (atomicMax(&p.refusal->gravest, gravity) < gravity)
    p.errors->Report(ValueError::kGatherIndex, index, value);
}

__device__ bool IsInOrder(const ValueCheck& p, int64_t element, int64_t value) {
  const int64_t column = element % p.length;
  if (p.starts_at_zero && column == 0 && value != 0) return false;
  if (p.ends_at_most && column + 1 == p.length && static_cast<double>(value) != p.most)
    return false;
  if (p.rises) return column == 0 || IntegerAt(p.values, element - 1) <= value;
  bool is_new = true;
  for (int64_t other = element - column; other < element; ++other)
    is_new &= IntegerAt(p.values, other) != value;
  return is_new;
}

__device__ void CheckElement(const ValueCheck& p, int64_t element) {
  if (p.lengths.data != nullptr && element % p.length >= IntegerAt(p.lengths, element / p.length))
    return;
  const DType dtype = p.values.dtype;
  const int64_t offset = p.is_dense ? element : OffsetOf(p.values, element);
  if (ArithmeticOf(dtype) != Arithmetic::kInt64) {
    const double value = dtype == DType::kFloat64
                             ? static_cast<const double*>(p.values.data)[offset]
                             : LoadFloat(dtype, p.values.data, offset);
    if (!(value >= p.least && value <= p.most))
      Report(p, false, element, __float_as_int(static_cast<float>(value)));
    return;
  }
  const int64_t value = LoadInteger(dtype, p.values.data, offset);
  if (p.has_exempt && value == p.exempt) return;
  if (static_cast<double>(value) < p.least || static_cast<double>(value) > p.most) {
    Report(p, false, element, static_cast<int32_t>(Saturated(DType::kInt32, value)));
  } else if ((p.rises || p.is_distinct) && !IsInOrder(p, element, value)) {
    Report(p, true);
  }
}

// Whether a thread's batch is surely in range.
template <typename Element, typename Passes>
__device__ __forceinline__ bool Screen(const ValueCheck& p, int64_t first, Passes passes) {
  const Element* const from = static_cast<const Element*>(p.values.data) + first;
  bool sound = true;
#pragma unroll
  for (int i = 0; i < kBatch; ++i) sound &= passes(from[i * kThreads]);
  return sound;
}

__device__ __forceinline__ bool PassesScreen(const ValueCheck& p, int64_t first) {
  const DType dtype = p.values.dtype;
  if (IsInteger(dtype)) {
    const int64_t least = __double2ll_ru(p.least), most = __double2ll_rd(p.most);
    const auto passes = [&](int64_t value) {
      return (value >= least & value <= most) | (p.has_exempt & value == p.exempt);
    };
    if (dtype == DType::kInt64) return Screen<int64_t>(p, first, passes);
    return dtype == DType::kInt32 && Screen<int32_t>(p, first, passes);
  }
  const float least = __double2float_ru(p.least), most = __double2float_rd(p.most);
  const auto passes = [&](float value) { return value >= least & value <= most; };
  if (dtype == DType::kFloat32) return Screen<float>(p, first, passes);
  if (dtype == DType::kFloat16) return Screen<__half>(p, first, passes);
  return dtype == DType::kBFloat16 && Screen<__nv_bfloat16>(p, first, passes);
}

// Each thread takes `batch` elements. With one block, it can clear the refusal itself.
__global__ void __launch_bounds__(kThreads)
    CheckElements(const __grid_constant__ ValueCheck p, int batch) {
  if (p.is_first && gridDim.x == 1) {
    if (threadIdx.x == 0) *p.refusal = {};
    __syncthreads();
  }
  const int64_t elements = p.rows * p.length, tile = batch * kThreads;
  if (p.ends_at_most && p.length == 0 && p.rows > 0) Report(p, true);
  for (int64_t start = blockIdx.x * tile; start < elements; start += gridDim.x * tile) {
    const int64_t end = std::min(start + tile, elements);
    if (batch == kBatch && end - start == tile && PassesScreen(p, start + threadIdx.x)) continue;
    for (int64_t element = start + threadIdx.x; element < end; element += kThreads)
      CheckElement(p, element);
  }
}

__global__ void __launch_bounds__(kThreads) CheckSums(const __grid_constant__ ValueCheck p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < p.length; i += kThreads)
      sum += static_cast<double>(IntegerAt(p.values, row * p.length + i));
    sum = BlockTeam::Reduce(sum, [](double a, double b) { return a + b; });
    if (threadIdx.x == 0 && (sum < p.least_sum || sum > p.most)) Report(p, true);
  }
}

}  // namespace

cudaError_t LaunchValueCheck(const ValueCheck& check, cudaStream_t stream) {
  const int64_t elements = check.rows * check.length;
  const bool screens = check.is_dense && !check.rises && !check.is_distinct &&
                       check.lengths.data == nullptr && elements > (1 << 18);
  const int batch = screens ? kBatch : check.is_distinct || elements > 4 * kThreads ? 1 : 4;
  const unsigned blocks =
      LoopingGrid(std::max<int64_t>(CeilDiv<int64_t>(elements, batch * kThreads), 1));
  if (check.is_first && blocks > 1) {
    const cudaError_t error = cudaMemsetAsync(check.refusal, 0, sizeof(Refusal), stream);
    if (error != cudaSuccess) return error;
  }
  CheckElements<<<blocks, kThreads, 0, stream>>>(check, batch);
  if (check.has_bounded_sum && check.rows > 0)
    CheckSums<<<LoopingGrid(check.rows), kThreads, 0, stream>>>(check);
  return cudaGetLastError();
}

}  // namespace kernelserve::tensor_ops
