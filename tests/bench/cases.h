#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ops/op.h"

namespace kernelserve {

// The op, without data, for a line such as "attention b=4 h=16 s=4096 d=128 causal=1".
absl::StatusOr<Op> ParseCase(absl::string_view line);

// The lines of a built-in suite: one of the ops' names.
absl::StatusOr<std::vector<std::string>> Suite(absl::string_view name, Place device_place);

}  // namespace kernelserve
