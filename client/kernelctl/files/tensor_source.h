#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/kernelctl/files/file.h"
#include "client/kernelctl/files/stored_array.h"
#include "engine/core/host_tensor.h"

namespace kernelserve::ctl {

// Where an input's values come from, as the command line spells it:
//
//   x.npy   x.safetensors   x.safetensors:NAME   float16:2x1024 (random values)
class TensorSource {
 public:
  // Refuses a malformed shape. It looks at no file.
  static absl::Status CheckSyntax(const std::string& text);

  // Reads a file's header only. Values are cast to `cast`, a float dtype, unless that is kNone.
  static absl::StatusOr<TensorSource> Open(const std::string& text, DType cast);

  // Dense, with no data.
  const Tensor& layout() const { return layout_; }

  // `seed` picks the values of a source that is only a shape.
  absl::StatusOr<HostTensor> Load(uint64_t seed) const;

 private:
  Tensor layout_;
  std::optional<InputFile> file_;
  StoredArray array_;
};

}  // namespace kernelserve::ctl
