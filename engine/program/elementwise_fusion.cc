// Ops are joined by address: an input that is exactly what an earlier op wrote stays in registers.
// Any other read of such memory would need another thread's result, and so ends the run.
#include "engine/program/elementwise_fusion.h"

#include <algorithm>
#include <bit>

#include "engine/ops/elementwise/fused.h"
#include "engine/program/loop_nest.h"

namespace kernelserve {
namespace {

using Kind = FusedStep::Kind;
using Mapping = LoopNest::Mapping;
using Track = LoopNest::Track;

// Whether one kernel for it would keep a GPU busy, and read memory in order.
bool IsWorthRunning(const FusedElementwise& op) {
  if (op.reduced == 0) return true;
  const FusedElementwise::Analysis analysis = op.Analyze();
  const size_t rank = op.shape().size();
  const int64_t length = op.reduced_elements();
  const bool is_short = length <= FusedElementwise::kLongestNormalizedRow;
  const bool reduces_the_last = op.reduced + (op.reduced & -op.reduced) == 1U << rank;
  if (analysis.normalizes && !(is_short && reduces_the_last)) return false;
  if (op.elements() <= 1 << 16) return true;
  for (const Tensor& input : op.inputs) {
    if (std::popcount(VaryingDims(input)) == static_cast<int>(rank) &&
        std::abs(input.strides.back()) > 4)
      return false;
  }
  // Blocks can share a reduction only if no later pass needs its result.
  const int64_t results = op.elements() / length;
  const bool by_rows = (op.reduced >> (rank - 1) & 1) != 0;
  return analysis.passes == 1 || (by_rows ? is_short || results >= 128 : results >= 1 << 15);
}

// Whether either writes what the other reads or writes.
bool Conflict(const Op& first, const Op& second) {
  for (const Operand& left : Operands(first)) {
    for (const Operand& right : Operands(second)) {
      if ((left.role != Role::kInput || right.role != Role::kInput) &&
          MayOverlap(*left.tensor, *right.tensor))
        return true;
    }
  }
  return false;
}

bool WritesApart(const FusedElementwise& op) {
  for (size_t i = 0; i < op.results.size(); ++i) {
    const auto overlaps = [&](const Tensor& other) { return MayOverlap(op.outs[i], other); };
    if (std::ranges::any_of(op.inputs, overlaps) ||
        std::ranges::any_of(std::span(op.outs).first(i), overlaps))
      return false;
  }
  return true;
}

class Fuser {
 public:
  // The nest has the shape of `largest`.
  Fuser(std::span<const ProgramOp> ops, const FusedElementwise& largest)
      : ops_(ops), nest_(largest.shape()), elements_(largest.elements()) {}

  std::optional<Fusion> Fuse() {
    size_t end = 0;
    bool stopped_by_a_reduction = false;
    for (; end < ops_.size(); ++end) {
      std::optional<FusedElementwise> op = FusedElementwise::Of(ops_[end].op);
      if (!op) break;
      const bool reduces = op->reduced != 0;
      if (Add(*std::move(op))) continue;
      stopped_by_a_reduction = reduces;
      break;
    }
    if (stopped_by_a_reduction) end = CheapestCut(end);
    for (; end > 1; --end) {
      std::vector<size_t> deferred;
      for (size_t i = 0; i < end; ++i) {
        if (!IsPlaced(i, end)) deferred.push_back(i);
      }
      const auto may_wait = [&](size_t part) { return MayRunLast(part, end); };
      if (!IsPlaced(end - 1, end) || end - deferred.size() < 2 ||
          !std::ranges::all_of(deferred, may_wait))
        continue;
      if (std::optional<FusedElementwise> op = Finish(end))
        return Fusion{*std::move(op), end, std::move(deferred)};
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kNever = SIZE_MAX;

  struct Source {
    size_t part, result;
  };

  struct Part {
    FusedElementwise op;
    std::vector<std::optional<Source>> sources;  // For each input that an earlier part writes.

    // A small op with no tie to the nest waits for one that reads it to show where it lies.
    size_t placed_by = kNever;
    std::vector<int> steps;     // For each result, in the whole.
    std::vector<Track> tracks;  // Likewise.
  };

  struct Load {
    void* data;
    DType dtype;
    Track track;
    int step;
  };

  bool Add(FusedElementwise op) {
    if (op.elements() > elements_ || (op.reduced != 0 && op.elements() != elements_) ||
        (!parts_.empty() && op.inputs[0].place != parts_[0].op.inputs[0].place))
      return false;
    Part part{std::move(op)};
    for (const Tensor& input : part.op.inputs) {
      const std::optional<Source> source = part.sources.emplace_back(LastWriter(input));
      if (source && (OutOf(*source).data != input.data || OutOf(*source).dtype != input.dtype))
        return false;
    }
    const auto ties = [&](const std::optional<Source>& source) {
      return source && parts_[source->part].placed_by != kNever && OutOf(*source).elements() > 1;
    };
    const bool waits = part.op.elements() < elements_ && std::ranges::none_of(part.sources, ties);
    parts_.push_back(std::move(part));
    return waits || Place(parts_.back(), {});
  }

  const Tensor& OutOf(Source source) const { return parts_[source.part].op.outs[source.result]; }

  std::optional<Source> LastWriter(const Tensor& input) const {
    for (size_t part = parts_.size(); part-- > 0;) {
      for (size_t result = 0; result < parts_[part].op.results.size(); ++result) {
        if (MayOverlap(input, OutOf({part, result}))) return Source{part, result};
      }
    }
    return std::nullopt;
  }

  // Any mapping is right under which the part reads each earlier result where that was made.
  bool MapToNest(const Part& part, Mapping& mapping) {
    const FusedElementwise& op = part.op;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const std::optional<Source>& source = part.sources[i];
      if (source && parts_[source->part].placed_by != kNever &&
          !nest_.Align(op.inputs[i], parts_[source->part].tracks[source->result], mapping))
        return false;
    }
    for (const Tensor& input : op.inputs) {
      for (const Load& load : loads_) {
        if (load.data != input.data || !mapping.empty()) continue;
        if (!nest_.Align(input, load.track, mapping)) mapping.clear();
      }
    }
    return nest_.Complete(op.shape(), mapping);
  }

  bool Place(Part& part, Mapping mapping) {
    const FusedElementwise& op = part.op;
    if (!MapToNest(part, mapping) || !HasTheSameReduction(op, mapping)) return false;
    const auto track = [&](const Tensor& tensor) {
      return nest_.Add(nest_.StridesOf(BroadcastTo(tensor, op.shape()).strides, mapping));
    };
    std::vector<Track> reads;
    std::ranges::transform(op.inputs, std::back_inserter(reads), track);
    std::ranges::transform(std::span(op.outs).first(op.results.size()),
                           std::back_inserter(part.tracks), track);

    std::vector<int> steps;  // In the whole, for each of the part's.
    for (FusedStep step : op.steps) {
      if (step.kind == Kind::kLoad) {
        const std::optional<int> read = Read(part, step.index, reads[step.index]);
        if (!read) return false;
        steps.push_back(*read);
        continue;
      }
      if (step.kind == Kind::kNumber) {
        numbers_.push_back(op.numbers[step.index]);
        step.index = static_cast<int>(numbers_.size()) - 1;
      }
      for (int& operand : step.operands) operand = steps[operand];
      steps.push_back(Append(std::move(step)));
    }
    for (const FusedElementwise::Result& result : op.results)
      part.steps.push_back(steps[result.step]);
    part.placed_by = parts_.size() - 1;
    return true;
  }

  bool HasTheSameReduction(const FusedElementwise& op, const Mapping& mapping) {
    if (op.reduced == 0) return true;
    Dims marks(op.shape().size());
    for (size_t dim = 0; dim < marks.size(); ++dim) marks[dim] = op.reduced >> dim & 1;
    const Track track = nest_.Add(nest_.StridesOf(marks, mapping));
    if (!reduced_) reduced_ = track;
    return VaryingDims(Along(track)) == VaryingDims(Along(*reduced_));
  }

  std::optional<int> Read(const Part& part, int index, Track track) {
    const Tensor& input = part.op.inputs[index];
    if (const std::optional<Source>& source = part.sources[index]) {
      Part& writer = parts_[source->part];
      Mapping mapping;
      if (writer.placed_by == kNever &&
          !(nest_.Align(OutOf(*source), track, mapping) && Place(writer, mapping)))
        return std::nullopt;
      if (nest_.strides(writer.tracks[source->result]) != nest_.strides(track)) return std::nullopt;
      return writer.steps[source->result];
    }
    for (const Load& load : loads_) {
      if (load.data == input.data && load.dtype == input.dtype &&
          nest_.strides(load.track) == nest_.strides(track))
        return load.step;
    }
    const int step = Append({Kind::kLoad, input.dtype, static_cast<int>(loads_.size())});
    loads_.push_back({input.data, input.dtype, track, step});
    return step;
  }

  // Equal steps are made once, as when two ops widen the same input.
  int Append(FusedStep step) {
    const auto index = static_cast<int>(std::ranges::find(steps_, step) - steps_.begin());
    if (index == std::ssize(steps_)) steps_.push_back(std::move(step));
    return index;
  }

  Tensor Along(Track track, DType dtype = DType::kNone, void* data = nullptr) const {
    return {dtype, nest_.shape(), nest_.strides(track), data, parts_[0].op.inputs[0].place};
  }

  bool IsReadLater(size_t part, size_t end) const { return part + ops_[part].lifetime >= end; }

  bool IsPlaced(size_t part, size_t end) const { return parts_[part].placed_by < end; }

  // Whether a part that found no place, such as the cast of the next product's bias, can run after
  // the others, be they fused or not.
  bool MayRunLast(size_t part, size_t end) const {
    for (const std::optional<Source>& source : parts_[part].sources) {
      if (source && IsPlaced(source->part, end)) return false;
    }
    for (size_t other = part + 1; other < end; ++other) {
      if (IsPlaced(other, end) && Conflict(ops_[part].op, ops_[other].op)) return false;
    }
    return true;
  }

  // What lies between two reductions that cannot be joined may go with either.
  size_t CheapestCut(size_t end) const {
    const auto bytes_written = [&](size_t cut) {
      int64_t bytes = 0;
      for (size_t i = 0; i < cut; ++i) {
        if (IsReadLater(i, cut) && ops_[i].lifetime < kMostElementwiseOps)
          bytes += parts_[i].op.outs[0].bytes();
      }
      return bytes;
    };
    size_t best = end;
    for (size_t cut = end; cut > 0; --cut) {
      if (bytes_written(cut) < bytes_written(best)) best = cut;
      if (parts_[cut - 1].op.reduced != 0) return best;
    }
    return end;
  }

  // Of the first `end` parts.
  std::optional<FusedElementwise> Finish(size_t end) const {
    std::vector<bool> needed(steps_.size());
    std::vector<Source> results;
    for (size_t i = 0; i < end; ++i) {
      if (!IsPlaced(i, end)) continue;
      for (size_t result = 0; IsReadLater(i, end) && result < parts_[i].steps.size(); ++result) {
        results.push_back({i, result});
        needed[parts_[i].steps[result]] = true;
      }
    }
    for (size_t step = steps_.size(); step-- > 0;) {
      for (const int operand : steps_[step].operands)
        needed[operand] = needed[operand] || needed[step];
    }
    if (results.empty() || results.size() > FusedElementwise::kMostOutputs) return std::nullopt;

    FusedElementwise op;
    std::vector<int> places(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      places[i] = static_cast<int>(op.steps.size());
      if (needed[i]) Keep(steps_[i], places, op);
    }
    for (const Source& source : results) {
      const Part& part = parts_[source.part];
      op.AddResult(places[part.steps[source.result]],
                   Along(part.tracks[source.result], OutOf(source).dtype, OutOf(source).data));
    }
    op.Simplify();
    if (op.shape().size() > kMaxRank || !op.Describe().ok() || !WritesApart(op) ||
        !IsWorthRunning(op))
      return std::nullopt;
    return op;
  }

  void Keep(FusedStep step, const std::vector<int>& places, FusedElementwise& op) const {
    for (int& operand : step.operands) operand = places[operand];
    if (step.kind == Kind::kLoad) {
      const Load& load = loads_[std::exchange(step.index, static_cast<int>(op.inputs.size()))];
      op.inputs.push_back(Along(load.track, load.dtype, load.data));
    } else if (step.kind == Kind::kNumber) {
      op.numbers.push_back(numbers_[step.index]);
      step.index = static_cast<int>(op.numbers.size()) - 1;
    } else if (step.kind != Kind::kFormula) {
      op.reduced = VaryingDims(Along(*reduced_));
    }
    op.steps.push_back(std::move(step));
  }

  std::span<const ProgramOp> ops_;
  LoopNest nest_;
  int64_t elements_;
  std::vector<Part> parts_;
  std::vector<FusedStep> steps_;
  std::vector<Load> loads_;
  std::vector<Number> numbers_;
  std::optional<Track> reduced_;  // Its strides are 0 along the axes that are kept.
};

}  // namespace

std::vector<Fusion> FuseElementwise(std::span<const ProgramOp> ops) {
  // So few smaller ops cost less in a large kernel's every thread than a launch of their own.
  constexpr size_t kMostLeadingSmallOps = 2;
  ops = ops.first(std::min(ops.size(), kMostElementwiseOps));
  std::vector<FusedElementwise> rising;
  for (const ProgramOp& part : ops.first(std::min(ops.size(), kMostLeadingSmallOps + 1))) {
    std::optional<FusedElementwise> op = FusedElementwise::Of(part.op);
    if (!op) break;
    if (rising.empty() || op->elements() > rising.back().elements())
      rising.push_back(*std::move(op));
  }
  for (; !rising.empty(); rising.pop_back()) {
    if (std::optional<Fusion> fusion = Fuser(ops, rising.back()).Fuse())
      return {*std::move(fusion)};
  }
  return {};
}

}  // namespace kernelserve
