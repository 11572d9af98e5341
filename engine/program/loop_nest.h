#pragma once

#include <optional>
#include <vector>

#include "engine/core/tensor.h"

namespace kernelserve {

// The axes that fused ops share. Each op sees its elements in a shape of its own, reshaped or
// permuted from the others', so axes are split until each of its dimensions is made of whole ones.
class LoopNest {
 public:
  // Names a stride for each axis, which stays right as axes are split.
  using Track = size_t;

  // For each axis, the dimension of an op that it moves along, if any, and by how much.
  struct Step {
    int dim = -1;
    int64_t size = 0;
  };
  using Mapping = std::vector<Step>;

  // Its last dimension is the innermost in memory.
  explicit LoopNest(const Dims& shape);

  const Dims& shape() const { return shape_; }
  const Dims& strides(Track track) const { return tracks_[track]; }

  // These map the dimensions that `mapping` lacks, and leave it of no use if they return false.
  // The first takes those along which `view` varies, so that it may have the strides of `track`.
  bool Align(const Tensor& view, Track track, Mapping& mapping);
  // The second takes all, in memory order.
  bool Complete(const Dims& shape, Mapping& mapping);

  Dims StridesOf(const Dims& op_strides, const Mapping& mapping) const;
  Track Add(Dims strides);

 private:
  // Maps `dim` to the free axes that `next(elements so far)` names, one after another.
  template <typename Next>
  bool Map(int dim, int64_t size, Mapping& mapping, Next next);

  Dims shape_;
  std::vector<Dims> tracks_;  // The first is dense.
};

}  // namespace kernelserve
