#include "client/kernelctl/files/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

using nlohmann::json;

constexpr int kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

absl::StatusOr<json> ParseHeader(const std::string& text) {
  // Nothing valid is nested deeper, and building what is would take far more memory than the text.
  struct TooDeep {};
  const auto limit_depth = [](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    return depth <= 3 ? true : throw TooDeep();
  };
  try {
    json header = json::parse(text, limit_depth, /*allow_exceptions=*/false);
    if (!header.is_object()) return Invalid("damaged .safetensors header: not a JSON object");
    header.erase("__metadata__");
    return header;
  } catch (const TooDeep&) {
    return Invalid("damaged .safetensors header: nested too deeply");
  }
}

absl::StatusOr<Dims> ReadSizes(const json& entry, const char* key) {
  const auto is_size = [](const json& value) {
    return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return Invalid("damaged .safetensors header: ", key, " is not a list of sizes");
  }
  Dims sizes;
  for (const json& value : *list) sizes.push_back(value.get<int64_t>());
  return sizes;
}

absl::StatusOr<StoredArray> ReadEntry(const json& entry, const InputFile& file,
                                      int64_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) {
    return Invalid("damaged .safetensors header: the tensor has no dtype");
  }
  const auto& code = dtype->get_ref<const std::string&>();
  StoredArray array{.type = FindStoredType(&StoredType::safetensors_code, code)};
  if (array.type == nullptr) {
    return Invalid("its dtype is ", Quoted(code), ", which is not a type that kernelctl reads");
  }
  KS_ASSIGN_OR_RETURN(array.shape, ReadSizes(entry, "shape"));
  KS_RETURN_IF_ERROR(CheckShape("tensor", array.shape));
  KS_ASSIGN_OR_RETURN(const Dims range, ReadSizes(entry, "data_offsets"));
  const std::string what = absl::StrCat(array.type->name, " ", ToString(array.shape));
  if (range.size() != 2 || range[1] - range[0] != array.bytes()) {
    return Invalid("damaged .safetensors header: data_offsets do not span the ", array.bytes(),
                   " bytes of ", what);
  }
  KS_RETURN_IF_ERROR(
      file.Require(what, static_cast<uint64_t>(data_start) + range[0], array.bytes()));
  array.offset = data_start + range[0];
  return array;
}

}  // namespace

absl::StatusOr<StoredArray> ReadSafetensorsHeader(const InputFile& file,
                                                  const std::optional<std::string>& name) {
  KS_ASSIGN_OR_RETURN(const uint64_t length,
                      file.ReadNumber("the .safetensors header", 0, kLengthBytes));
  if (length > kMaxHeaderBytes) {
    KS_ASSIGN_OR_RETURN(const std::string start, file.Read("the header", 0, kLengthBytes));
    if (start == "version ") return Invalid("it is a Git LFS pointer; run git lfs pull");
    return Invalid("damaged, or not a .safetensors file: its header's length is ", length);
  }
  KS_ASSIGN_OR_RETURN(const std::string text,
                      file.Read("the .safetensors header", kLengthBytes, length));
  KS_ASSIGN_OR_RETURN(const json header, ParseHeader(text));
  std::vector<std::string> names;
  for (const auto& entry : header.items()) names.push_back(entry.key());
  KS_ASSIGN_OR_RETURN(const size_t picked, PickTensor(names, name, ".safetensors"));
  return ReadEntry(header[names[picked]], file, kLengthBytes + std::ssize(text));
}

}  // namespace kernelserve::ctl
