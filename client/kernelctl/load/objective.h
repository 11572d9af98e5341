#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace kernelserve::ctl {

// `percent` of the calls must take no longer than `seconds`.
struct Objective {
  double percent = 0;
  double seconds = 0;

  // "p99.9", or "max".
  std::string Name() const;
};

// "p99:20ms", or several: "p50:2ms,max:1s".
absl::StatusOr<std::vector<Objective>> ParseObjectives(absl::string_view text);

}  // namespace kernelserve::ctl
