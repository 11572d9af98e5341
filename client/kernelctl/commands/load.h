#pragma once

#include "client/kernelctl/commands/command.h"
#include "client/kernelctl/load/options.h"
#include "client/kernelctl/load/workload.h"

namespace kernelserve::ctl {

// Runs the steps that `options` asks for, and reports them. The first SIGINT or SIGTERM ends the
// test early, with a report.
absl::StatusOr<Verdict> RunLoad(const Common& common, absl::StatusOr<Workload> workload,
                                const LoadOptions& options);

}  // namespace kernelserve::ctl
