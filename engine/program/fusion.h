#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/chain/engine.h"

// The patterns of neighbouring ops that a program may run as one. Each falls back to its parts.
namespace kernelserve {

struct ProgramOp {
  static constexpr size_t kOutlastsProgram = size_t{1} << 30;

  Op op;
  RunOptions options;

  // Its one output is an intermediate that only the next op reads.
  bool feeds_only_next = false;

  // How many ops later the last use of its outputs is, if they are all new intermediates.
  size_t lifetime = kOutlastsProgram;
};

// One op that stands for the first `count` of some ops. It writes whatever later ops read of them.
struct Fusion {
  Op op;
  size_t count = 0;

  // Those among them that it leaves out, and that may as well run after the rest.
  std::vector<size_t> deferred;
};

struct FusionPattern {
  absl::string_view op_name;  // Of the op that it makes, whose row has is_fusion.

  // The ways to fuse two or more of the leading ops, the best first. No op is pinned.
  std::vector<Fusion> (*find)(std::span<const ProgramOp> ops);
};

// A program takes the first fusion, of the first pattern, that a backend accepts.
std::span<const FusionPattern> FusionPatterns();

// An intermediate's memory is not reused for this many ops after its last use, so a fusion of that
// many writes over nothing that it reads.
inline constexpr size_t kMostFusedOps = 3;

// A pattern's `find`, from a function that fuses exactly the ops that it is given, or none.
template <std::optional<Op> (*kFuse)(std::span<const ProgramOp>)>
std::vector<Fusion> LongestFirst(std::span<const ProgramOp> ops) {
  std::vector<Fusion> fusions;
  for (size_t count = std::min(kMostFusedOps, ops.size()); count > 1; --count) {
    if (std::optional<Op> op = kFuse(ops.first(count))) fusions.push_back({*std::move(op), count});
  }
  return fusions;
}

}  // namespace kernelserve
