#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/common/workspace_allocator.h"

namespace kernelserve::tensor_ops {

// A stable sort of pairs across the whole card, in a workspace.
class PairSorter {
 public:
  PairSorter(int count, WorkspaceAllocator& allocator);

  // Fill these, sort, and ask again: they move.
  uint32_t* keys() const { return keys_; }
  int* values() const { return values_; }

  // By the lowest `bits` of the keys.
  [[nodiscard]] cudaError_t Sort(int bits, cudaStream_t stream);

 private:
  int count_;
  uint32_t *keys_, *spare_keys_;
  int *values_, *spare_values_;
  size_t scratch_bytes_ = 0;
  void* scratch_;
};

}  // namespace kernelserve::tensor_ops
