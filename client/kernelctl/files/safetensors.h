#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/kernelctl/files/file.h"
#include "client/kernelctl/files/stored_array.h"

namespace kernelserve::ctl {

// Finds the tensor called `name` in a .safetensors file or, given no name, its only tensor.
absl::StatusOr<StoredArray> ReadSafetensorsHeader(const InputFile& file,
                                                  const std::optional<std::string>& name);

}  // namespace kernelserve::ctl
