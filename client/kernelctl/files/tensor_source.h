#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/kernelctl/files/file.h"
#include "client/kernelctl/files/stored_array.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/row.h"

namespace kernelserve::ctl {

inline constexpr const char* kCastHint = "add --dtype=float32, float16 or bfloat16 to cast it";

// FILE or FILE:DETAIL.
struct FileName {
  enum Kind : uint8_t { kNpy, kNpz, kModel };  // A model is whatever ModelFiles opens.

  std::string path;
  Kind kind = kNpy;
  std::optional<std::string> detail;  // A tensor's name, or the narrow type of a .npy file.
};

FileName ParseFileName(const std::string& text);

// Where an input's values come from, as the command line spells it:
//
//   x.npy[:TYPE]   x.npz[:NAME[:TYPE]]   float16:2x1024 (random)
//   x.safetensors[:NAME]   x.gguf[:NAME]   index.json:NAME   folder:NAME
class TensorSource {
 public:
  // Refuses a malformed shape. It opens no file.
  static absl::Status CheckSyntax(const std::string& text);

  // `text`, with a relative path taken to start from `folder`.
  static std::string InFolder(const std::string& folder, const std::string& text);

  // Reads a file's header only. `cast` is a float dtype, or kNone.
  static absl::StatusOr<TensorSource> Open(const std::string& text, Content content, DType cast);

  // The same, for an array that has been found already.
  static absl::StatusOr<TensorSource> Of(std::shared_ptr<const InputFile> file,
                                         const StoredArray& array, Content content, DType cast);

  // Along a new first dimension. They have one layout, and come from files. Parts of shape [1] give
  // one dimension in all.
  static TensorSource Stack(const std::vector<TensorSource>& parts);

  // Dense, with no data.
  const Tensor& layout() const { return layout_; }

  // A shape's random values, which `seed` picks, or room for a file's.
  HostTensor Allocate(uint64_t seed) const;

  // Fills what Allocate gave from the file, if there is one.
  absl::Status ReadInto(const Tensor& tensor) const;

 private:
  struct Part {
    std::shared_ptr<const InputFile> file;
    StoredArray array;
  };

  Tensor layout_;
  std::vector<Part> parts_;  // One after another. A shape has none.
};

}  // namespace kernelserve::ctl
