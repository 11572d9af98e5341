#pragma once

#include "client/kernelctl/commands/command.h"
#include "client/kernelctl/ops/op_flags.h"

namespace kernelserve::ctl {

struct LoadOptions {
  Placement placement = Placement::kAuto;
  int concurrency = 4;
  double duration_seconds = 10;
  int check_every = 50;  // Of each caller's answers, starting with its first.
};

// A closed loop: each caller sends its next call when its last one ends. Fails on any error or
// wrong answer.
absl::StatusOr<Verdict> RunLoad(const Common& common, const OpArguments& arguments,
                                const LoadOptions& options);

}  // namespace kernelserve::ctl
