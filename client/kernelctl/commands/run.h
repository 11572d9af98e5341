#pragma once

#include "client/kernelctl/commands/command.h"
#include "client/kernelctl/ops/op_flags.h"

// `run` and `explain`: the commands about one call.
namespace kernelserve::ctl {

struct RunOptions {
  Placement placement = Placement::kAuto;
  bool check = false;
};

// Writes no file unless the op succeeds, and passes the check if there is one.
absl::StatusOr<Verdict> RunOp(const Common& common, const OpArguments& arguments,
                              const RunOptions& options);

// Fails if no backend would run the op.
absl::StatusOr<Verdict> ExplainOp(const Common& common, const OpArguments& arguments);

}  // namespace kernelserve::ctl
