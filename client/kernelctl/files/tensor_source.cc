#include "client/kernelctl/files/tensor_source.h"

#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/kernelctl/files/gguf.h"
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
  if (!dtype)
    return Invalid(Quoted(parts.first),
                   " is not a dtype such as float16, float8_e4m3fn, int32 or bool");
  Dims shape;
  for (const absl::string_view size : absl::StrSplit(parts.second, 'x')) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back())) {
      return Invalid(Quoted(parts.second), " is not a shape such as 2x1024x16x128");
    }
  }
  KS_RETURN_IF_ERROR(CheckShape("tensor", shape));
  return Tensor::Dense(*dtype, shape);
}

absl::StatusOr<StoredArray> ReadHeader(const InputFile& file, const FileName& name,
                                       Content content) {
  if (name.suffix == ".safetensors") return ReadSafetensorsHeader(file, name.detail);
  if (name.suffix != ".gguf") return ReadNpyHeader(file, name.detail);
  KS_ASSIGN_OR_RETURN(const GgufTensor tensor, ReadGgufHeader(file, name.detail));
  if (tensor.format.empty() || content == Content::kAsStored) return tensor.array;
  return Invalid("it is quantised as ", tensor.format,
                 ", which only a weight can be; `run unpack_weight` gives its values");
}

bool TakesCast(Content content, DType dtype) {
  if (content == Content::kAny) return IsFloat(dtype) || dtype == DType::kNone;
  return content == Content::kFloats ||
         (content == Content::kFloatsOrQuantized && !IsQuantized(dtype) && !IsSubByte(dtype));
}

absl::StatusOr<DType> DTypeToSend(const StoredType& type, Content content, DType cast) {
  const auto only_if = [&](bool fits, DType dtype, const char* fix) -> absl::StatusOr<DType> {
    if (fits) return dtype;
    return Invalid("it holds ", type.name, "; ", fix);
  };
  switch (content) {
    case Content::kIndices:
      return only_if(type.is_integer(), DType::kInt32, "save it as an integer type");
    case Content::kMask:
      return only_if(type.dtype == DType::kBool, DType::kBool, "save it as bool");
    case Content::kMaskOrBits:
      return only_if(type.dtype == DType::kBool || type.dtype == DType::kInt32, type.dtype,
                     "save it as bool, or as int32 with a bit for each token");
    case Content::kFloat32:
      return only_if(type.is_float(), DType::kFloat32, "save it as float32");
    case Content::kAsStored:
      return only_if(type.dtype != DType::kNone, type.dtype, "the server has no such dtype");
    case Content::kAny:
    case Content::kFloats:
    case Content::kFloatsOrQuantized:
      break;
  }
  if (!TakesCast(content, type.dtype)) return type.dtype;
  // A mask given as a bias would add 0 and 1 to the scores, and hide nothing.
  if (type.dtype == DType::kBool) return Invalid("it holds bool, but this input takes numbers");
  if (cast != DType::kNone) return cast;
  return only_if(IsFloat(type.dtype), type.dtype,
                 "add --dtype=float32, float16 or bfloat16 to cast it");
}

}  // namespace

FileName ParseFileName(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  FileName whole{text};
  for (const std::string suffix : {".safetensors", ".gguf", ".npy"}) {
    if (lower.ends_with(suffix)) whole.suffix = suffix;
    const size_t found = lower.find(suffix + ":");
    if (found == std::string::npos) continue;
    const size_t colon = found + suffix.size();
    return {text.substr(0, colon), suffix, text.substr(colon + 1)};
  }
  return whole;
}

std::string TensorSource::InFolder(const std::string& folder, const std::string& text) {
  return IsShape(text) ? text : (std::filesystem::path(folder) / text).string();
}

absl::Status TensorSource::CheckSyntax(const std::string& text) {
  if (text.empty()) return Invalid("give a file, or a shape such as float16:2x1024");
  return IsShape(text) ? ParseShape(text).status() : absl::OkStatus();
}

absl::StatusOr<TensorSource> TensorSource::Open(const std::string& text, Content content,
                                                DType cast) {
  TensorSource source;
  if (IsShape(text)) {
    KS_ASSIGN_OR_RETURN(source.layout_, ParseShape(text));
    if (cast != DType::kNone && TakesCast(content, source.layout_.dtype)) {
      source.layout_.dtype = cast;
    }
    return source;
  }
  const FileName name = ParseFileName(text);
  KS_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(name.path));
  KS_ASSIGN_OR_RETURN(source.array_, ReadHeader(file, name, content));
  source.file_ = std::move(file);
  KS_ASSIGN_OR_RETURN(const DType dtype, DTypeToSend(*source.array_.type, content, cast));
  source.layout_ = Tensor::Dense(dtype, source.array_.shape);
  return source;
}

HostTensor TensorSource::Allocate(uint64_t seed) const {
  HostTensor tensor(layout_.dtype, layout_.shape);
  if (!file_) FillRandom(tensor.view(), seed);
  return tensor;
}

absl::Status TensorSource::ReadInto(const Tensor& tensor) const {
  return file_ ? ReadArray(*file_, array_, tensor) : absl::OkStatus();
}

}  // namespace kernelserve::ctl
