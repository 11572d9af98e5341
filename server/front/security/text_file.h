#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kernelserve {

// All of the small file that `flag` names, less any byte order mark.
absl::StatusOr<std::string> ReadTextFile(absl::string_view flag, const std::string& path);

}  // namespace kernelserve
