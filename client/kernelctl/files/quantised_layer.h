#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/kernelctl/flag_values.h"

namespace kernelserve::ctl {

// A checkpoint's weight, as the fields of a PackWeightOp in the way that flags spell them.
struct QuantisedLayer {
  std::map<std::string, std::string> options;  // format, shape, and what else the file tells.
  std::map<std::string, std::string> tensors;  // TensorSource text.
};

// The formats of layers in .safetensors files. A .gguf file names its own.
std::vector<std::string> LayerFormats();

// Takes one of those.
Parser LayerFormatInto(std::string& format);

// `text` is FILE.gguf:NAME with an empty `format`, or FILE.safetensors:PREFIX with one of
// LayerFormats(). For any other tensor and no format, there is no layer.
absl::StatusOr<std::optional<QuantisedLayer>> FindQuantisedLayer(const std::string& text,
                                                                 const std::string& format);

}  // namespace kernelserve::ctl
