#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/kernelctl/files/file.h"
#include "client/kernelctl/files/stored_array.h"

namespace kernelserve::ctl {

struct GgufTensor {
  // Outermost dimension first, as everywhere else; the file lists them the other way round.
  Dims shape;

  // The name of its packed format, such as "gguf_q4_k"; empty if it is not quantised.
  std::string format;

  // If it is quantised, uint8 with a row of blocks in place of the last dimension.
  StoredArray array;
};

// Finds the tensor called `name` in a GGUF file of version 2 or 3 or, given no name, its only one.
absl::StatusOr<GgufTensor> ReadGgufHeader(const InputFile& file,
                                          const std::optional<std::string>& name);

}  // namespace kernelserve::ctl
