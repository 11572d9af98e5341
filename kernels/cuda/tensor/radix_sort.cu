// CUB's sort is slow to compile, so this is its one instance.
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/tensor/radix_sort.h"

namespace kernelserve::tensor_ops {

PairSorter::PairSorter(int count, WorkspaceAllocator& allocator)
    : count_(count),
      keys_(allocator.Take<uint32_t>(count)),
      spare_keys_(allocator.Take<uint32_t>(count)),
      values_(allocator.Take<int>(count)),
      spare_values_(allocator.Take<int>(count)) {
  cub::DoubleBuffer<uint32_t> keys;
  cub::DoubleBuffer<int> values;
  // If this fails, so does the sort.
  (void)cub::DeviceRadixSort::SortPairs(nullptr, scratch_bytes_, keys, values, count);
  scratch_bytes_ += 1;
  scratch_ = allocator.Take<char>(static_cast<int64_t>(scratch_bytes_));
}

cudaError_t PairSorter::Sort(int bits, cudaStream_t stream) {
  cub::DoubleBuffer<uint32_t> keys(keys_, spare_keys_);
  cub::DoubleBuffer<int> values(values_, spare_values_);
  const cudaError_t error = cub::DeviceRadixSort::SortPairs(scratch_, scratch_bytes_, keys, values,
                                                            count_, 0, bits, stream);
  keys_ = keys.Current();
  spare_keys_ = keys.Alternate();
  values_ = values.Current();
  spare_values_ = values.Alternate();
  return error;
}

}  // namespace kernelserve::tensor_ops
