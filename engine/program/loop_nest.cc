#include "engine/program/loop_nest.h"

#include <algorithm>
#include <numeric>

namespace kernelserve {
namespace {

// Sets of axes are bits.
constexpr size_t kMostAxes = 24;

bool Has(const LoopNest::Mapping& mapping, int dim) {
  return std::ranges::count(mapping, dim, &LoopNest::Step::dim) > 0;
}

}  // namespace

LoopNest::LoopNest(const Dims& shape) {
  std::ranges::remove_copy(shape, std::back_inserter(shape_), 1);
  tracks_.push_back(DenseStrides(shape_));
}

template <typename Next>
bool LoopNest::Map(int dim, int64_t size, Mapping& mapping, Next next) {
  mapping.resize(shape_.size());
  for (int64_t done = 1; done < size;) {
    const std::optional<size_t> axis = next(done);
    if (!axis) return false;
    const int64_t taken = std::min(size / done, shape_[*axis]);
    if (size / done % taken != 0 || shape_[*axis] % taken != 0) return false;
    if (taken < shape_[*axis]) {
      if (shape_.size() == kMostAxes) return false;
      shape_.push_back(shape_[*axis] / taken);
      shape_[*axis] = taken;
      for (Dims& track : tracks_) track.push_back(track[*axis] * taken);
      mapping.emplace_back();
    }
    mapping[*axis] = {dim, done};
    done *= taken;
  }
  return true;
}

bool LoopNest::Align(const Tensor& view, Track track, Mapping& mapping) {
  // Each splits off the axis that the next one starts with.
  std::vector<int> dims(view.rank());
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, {}, [&](int dim) { return std::abs(view.strides[dim]); });
  for (const int dim : dims) {
    if (view.strides[dim] == 0 || Has(mapping, dim)) continue;
    const auto next = [&](int64_t done) -> std::optional<size_t> {
      for (size_t axis = 0; axis < shape_.size(); ++axis) {
        if (mapping[axis].dim < 0 && strides(track)[axis] == view.strides[dim] * done) return axis;
      }
      return std::nullopt;
    };
    if (!Map(dim, view.shape[dim], mapping, next)) return false;
  }
  return StridesOf(view.strides, mapping) == strides(track);
}

bool LoopNest::Complete(const Dims& shape, Mapping& mapping) {
  const auto innermost = [&](int64_t /*done*/) {
    std::optional<size_t> found;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (mapping[axis].dim < 0 && (!found || strides(0)[axis] < strides(0)[*found])) found = axis;
    }
    return found;
  };
  for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim) {
    if (!Has(mapping, dim) && !Map(dim, shape[dim], mapping, innermost)) return false;
  }
  return true;
}

Dims LoopNest::StridesOf(const Dims& op_strides, const Mapping& mapping) const {
  Dims strides(shape_.size());
  for (size_t axis = 0; axis < mapping.size(); ++axis) {
    if (mapping[axis].dim >= 0) strides[axis] = op_strides[mapping[axis].dim] * mapping[axis].size;
  }
  return strides;
}

LoopNest::Track LoopNest::Add(Dims strides) {
  tracks_.push_back(std::move(strides));
  return tracks_.size() - 1;
}

}  // namespace kernelserve
