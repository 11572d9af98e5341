#pragma once

#include <string>
#include <vector>

#include "engine/ops/elementwise/fused.h"
#include "kernels/cuda/jit/arguments.h"

namespace kernelserve::jit {

// All that a kernel's source is made from, and so the key of its class of shapes. It holds no text.
struct KernelSpec {
  struct Operand {
    int step;
    unsigned dims;  // Along which it varies.
    Access access;

    auto operator<=>(const Operand&) const = default;
  };

  Tiling tiling;
  std::vector<FusedStep> steps;
  std::vector<Operand> inputs, outputs;

  // These follow from the rest.
  std::vector<unsigned> dims;
  std::vector<int> pass;
  int passes = 1;

  bool operator<(const KernelSpec& other) const;
};

struct Launch {
  KernelSpec spec;
  Arguments arguments;  // But for `partial_totals` and `arrivals`.
  int64_t blocks = 0, parts = 1;
  int64_t workspace_bytes = 0;
};

// For a valid op, whose norms are over its last dimensions and no longer than it allows.
Launch PlanLaunch(const FusedElementwise& op, int multiprocessors);

inline constexpr char kKernelName[] = "FusedElementwise";
std::string SourceOf(const KernelSpec& spec);

}  // namespace kernelserve::jit
