#include "client/kernelctl/files/tensor_source.h"

#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/kernelctl/files/model_files.h"
#include "client/kernelctl/files/npy.h"
#include "client/kernelctl/files/npz.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

bool IsFolder(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

// A file's name has a dot or a slash. A shape has a colon and neither, as FOLDER:NAME may too.
bool IsShape(const std::string& text, const std::filesystem::path& folder = {}) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos || text.find_first_of("./") != std::string::npos) return false;
  return colon == 0 || DTypeNamed(text.substr(0, colon)) ||
         !IsFolder(folder / text.substr(0, colon));
}

std::optional<FileName::Kind> KindBySuffix(const std::string& path) {
  const std::string lower = absl::AsciiStrToLower(path);
  if (lower.ends_with(".npy")) return FileName::kNpy;
  if (lower.ends_with(".npz")) return FileName::kNpz;
  if (lower.ends_with(".safetensors") || lower.ends_with(".gguf") || lower.ends_with(".json")) {
    return FileName::kModel;
  }
  return std::nullopt;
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

absl::StatusOr<FoundTensor> FindArray(FileName name) {
  KS_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(name.path));
  if (name.kind == FileName::kNpz) {
    std::optional<std::string> member = std::exchange(name.detail, std::nullopt);
    const size_t colon = member ? member->rfind(':') : std::string::npos;
    if (colon != std::string::npos && DTypeNamed(member->substr(colon + 1))) {
      name.detail = member->substr(colon + 1);
      member->resize(colon);
    }
    KS_ASSIGN_OR_RETURN(file, ExtractFromNpz(file, member));
  }
  FoundTensor found;
  KS_ASSIGN_OR_RETURN(found.array, ReadNpyHeader(file, name.detail));
  found.file = std::make_shared<InputFile>(std::move(file));
  return found;
}

absl::StatusOr<FoundTensor> FindTensor(const FileName& name) {
  if (name.kind != FileName::kModel) return FindArray(name);
  KS_ASSIGN_OR_RETURN(ModelFiles model, ModelFiles::Open(name.path));
  return model.Find(name.detail);
}

bool TakesCast(Content content, DType dtype) {
  if (content == Content::kAny) {
    return IsFloat(dtype) || dtype == DType::kFloat64 || dtype == DType::kInt16 ||
           dtype == DType::kInt64 || dtype == DType::kNone;
  }
  return content == Content::kFloats ||
         (content == Content::kFloatsOrQuantized && !IsQuantized(dtype) && !IsSubByte(dtype));
}

// The type's own dtype or, if the server lacks it, one that holds all its values.
DType ExactDType(const StoredType& type) {
  if (type.dtype != DType::kNone) return type.dtype;
  if (type.is_float()) return DType::kFloat32;
  return type.bytes < 4 ? DType::kInt32 : DType::kInt64;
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
      return cast != DType::kNone && TakesCast(content, type.dtype) ? cast : ExactDType(type);
    case Content::kFloats:
    case Content::kFloatsOrQuantized:
      break;
  }
  if (!TakesCast(content, type.dtype)) return type.dtype;
  // A mask given as a bias would add 0 and 1 to the scores, and hide nothing.
  if (type.dtype == DType::kBool) return Invalid("it holds bool, but this input takes numbers");
  if (IsComplex(type.dtype)) return Invalid("it holds ", type.name, ", but this input is real");
  if (cast != DType::kNone) return cast;
  // Whether the op takes float64 is for the op to say.
  return only_if(IsFloat(type.dtype) || type.dtype == DType::kFloat64, type.dtype, kCastHint);
}

}  // namespace

FileName ParseFileName(const std::string& text) {
  const auto split_at = [&](size_t colon) {
    FileName name{text.substr(0, colon)};
    name.kind =
        IsFolder(name.path) ? FileName::kModel : KindBySuffix(name.path).value_or(FileName::kNpy);
    if (colon < text.size()) name.detail = text.substr(colon + 1);
    return name;
  };
  // Paths and tensors' names may both have colons. The path is the longest that exists.
  size_t first_with_suffix = text.size();
  for (size_t colon = text.size(); colon != std::string::npos && colon > 0;
       colon = text.rfind(':', colon - 1)) {
    std::error_code error;
    if (std::filesystem::exists(text.substr(0, colon), error)) return split_at(colon);
    if (KindBySuffix(text.substr(0, colon))) first_with_suffix = colon;
  }
  return split_at(first_with_suffix);
}

std::string TensorSource::InFolder(const std::string& folder, const std::string& text) {
  return IsShape(text, folder) ? text : (std::filesystem::path(folder) / text).string();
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
  KS_ASSIGN_OR_RETURN(const FoundTensor found, FindTensor(ParseFileName(text)));
  if (found.format.empty()) return Of(found.file, found.array, content, cast);
  return Invalid("it is quantised as ", found.format,
                 ", which only a weight can be; `run unpack_weight` gives its values");
}

absl::StatusOr<TensorSource> TensorSource::Of(std::shared_ptr<const InputFile> file,
                                              const StoredArray& array, Content content,
                                              DType cast) {
  KS_ASSIGN_OR_RETURN(const DType dtype, DTypeToSend(*array.type, content, cast));
  TensorSource source;
  source.layout_ = Tensor::Dense(dtype, array.shape);
  source.parts_ = {{std::move(file), array}};
  return source;
}

TensorSource TensorSource::Stack(const std::vector<TensorSource>& parts) {
  const Tensor& each = parts.front().layout_;
  Dims shape = each.shape == Dims{1} ? Dims() : each.shape;
  shape.insert(shape.begin(), std::ssize(parts));
  TensorSource source;
  source.layout_ = Tensor::Dense(each.dtype, shape);
  for (const TensorSource& part : parts) source.parts_.push_back(part.parts_.front());
  return source;
}

HostTensor TensorSource::Allocate(uint64_t seed) const {
  HostTensor tensor(layout_.dtype, layout_.shape);
  if (parts_.empty()) FillRandom(tensor.view(), seed);
  return tensor;
}

absl::Status TensorSource::ReadInto(const Tensor& tensor) const {
  if (parts_.size() == 1 && tensor.shape == parts_[0].array.shape)
    return ReadArray(*parts_[0].file, parts_[0].array, tensor);
  auto* next = static_cast<char*>(tensor.data);
  for (const Part& part : parts_) {
    const Tensor slice = Tensor::Dense(tensor.dtype, part.array.shape, next);
    KS_RETURN_IF_ERROR(ReadArray(*part.file, part.array, slice));
    next += slice.bytes();
  }
  return absl::OkStatus();
}

}  // namespace kernelserve::ctl
