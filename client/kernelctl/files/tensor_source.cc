#include "client/kernelctl/files/tensor_source.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/kernelctl/files/npy.h"
#include "client/kernelctl/files/safetensors.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

// A file's name has a dot or a slash; a shape has a colon and neither.
bool IsShape(const std::string& text) {
  return text.find(':') != std::string::npos && text.find_first_of("./") == std::string::npos;
}

absl::StatusOr<Tensor> ParseShape(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::optional<DType> dtype = DTypeNamed(parts.first);
  if (!dtype) return Invalid(Quoted(parts.first), " is not float16, bfloat16 or float32");
  Dims shape;
  for (const absl::string_view size : absl::StrSplit(parts.second, 'x')) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back())) {
      return Invalid(Quoted(parts.second), " is not a shape such as 2x1024x16x128");
    }
  }
  KS_RETURN_IF_ERROR(CheckShape("tensor", shape));
  return Tensor::Dense(*dtype, shape);
}

struct FileName {
  std::string path;
  bool safetensors = false;
  std::optional<std::string> tensor;
};

FileName ParseFileName(const std::string& text) {
  const std::string suffix = ".safetensors";
  const std::string lower = absl::AsciiStrToLower(text);
  const size_t found = lower.find(suffix + ":");
  if (found == std::string::npos) return {text, lower.ends_with(suffix)};
  const size_t colon = found + suffix.size();
  return {text.substr(0, colon), true, text.substr(colon + 1)};
}

}  // namespace

absl::Status TensorSource::CheckSyntax(const std::string& text) {
  if (text.empty()) return Invalid("give a file, or a shape such as float16:2x1024");
  return IsShape(text) ? ParseShape(text).status() : absl::OkStatus();
}

absl::StatusOr<TensorSource> TensorSource::Open(const std::string& text, DType cast) {
  TensorSource source;
  if (IsShape(text)) {
    KS_ASSIGN_OR_RETURN(source.layout_, ParseShape(text));
  } else {
    const FileName name = ParseFileName(text);
    KS_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(name.path));
    KS_ASSIGN_OR_RETURN(source.array_, name.safetensors ? ReadSafetensorsHeader(file, name.tensor)
                                                        : ReadNpyHeader(file));
    source.file_ = std::move(file);
    source.layout_ = Tensor::Dense(source.array_.type->dtype, source.array_.shape);
    if (cast == DType::kNone && !IsFloat(source.layout_.dtype)) {
      return Invalid("it holds ", source.array_.type->name,
                     "; add --dtype=float32, float16 or bfloat16 to cast it");
    }
  }
  if (cast != DType::kNone) source.layout_.dtype = cast;
  return source;
}

absl::StatusOr<HostTensor> TensorSource::Load(uint64_t seed) const {
  HostTensor tensor(layout_.dtype, layout_.shape);
  if (file_) {
    KS_RETURN_IF_ERROR(ReadArray(*file_, array_, tensor.view()));
  } else {
    FillRandom(tensor.view(), seed);
  }
  return tensor;
}

}  // namespace kernelserve::ctl
