#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/kernelctl/files/file.h"
#include "client/kernelctl/files/stored_array.h"
#include "engine/core/tensor.h"

// NumPy's .npy format.
namespace kernelserve::ctl {

// Reads header versions 1 to 3, and checks that the file holds exactly the array described. The
// format has no code for float8 or anything narrower, so `narrow` names the type that a file of
// single bytes holds.
absl::StatusOr<StoredArray> ReadNpyHeader(const InputFile& file,
                                          const std::optional<std::string>& narrow);

// The dtype that WriteNpy stores: the format has no bfloat16, which float32 holds exactly.
// The narrow types go as uint8.
DType NpyDType(DType dtype);

// Appends a dense host tensor.
absl::Status WriteNpy(const Tensor& tensor, OutputFile& file);

}  // namespace kernelserve::ctl
