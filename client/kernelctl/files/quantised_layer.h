#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/kernelctl/files/tensor_source.h"
#include "client/kernelctl/flag_values.h"

namespace kernelserve::ctl {

// A checkpoint's weight, as the fields of a PackWeightOp. Options are as flags spell them.
struct QuantisedLayer {
  std::map<std::string, std::string> options;  // format, shape, and what else the model tells.
  std::map<std::string, TensorSource> tensors;
};

// What the user has said of a layer. Text is empty if it was not given.
struct LayerFlags {
  std::string format;  // One of LayerFormats().
  std::string group_size;
  bool has_own_scale = false;  // Then PREFIX.weight is wanted as it is stored.
};

// The formats of layers in .safetensors files. A .gguf file names its own.
std::vector<std::string> LayerFormats();

// Takes one of those.
Parser LayerFormatInto(std::string& format);

// `text` is FILE.gguf:NAME or MODEL:PREFIX. For a plain tensor and no format, there is no layer.
// A PREFIX with `*` in place of a number names all of those layers, as the experts of one weight.
absl::StatusOr<std::optional<QuantisedLayer>> FindQuantisedLayer(const std::string& text,
                                                                 const LayerFlags& flags);

}  // namespace kernelserve::ctl
