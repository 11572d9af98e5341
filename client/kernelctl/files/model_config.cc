#include "client/kernelctl/files/model_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/kernelctl/files/json_file.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

using nlohmann::json;

// The functions down to AddFile throw, as the JSON library does at a value of the wrong type.

// Null if it is not there.
const json& At(const json& object, const char* key) {
  static const json null;
  return object.is_null() || (object.is_object() && !object.contains(key)) ? null : object.at(key);
}

bool IsSet(const json& value) {
  return !value.empty() && value != false && value != 0 && value != json("");
}

std::string Text(const json& object, const char* key) {
  const json& value = At(object, key);
  return value.is_null() ? "" : absl::AsciiStrToLower(value.get<std::string>());
}

int64_t Whole(const char* key, const json& value) {
  const double number = value.is_number() ? value.get<double>() : 0;
  if (number != std::floor(number) || (number < 1 && number != -1) || number > 0x1p53) {
    throw std::invalid_argument(
        absl::StrCat(key, " is ", Quoted(value.is_primitive() ? value.dump() : value.type_name())));
  }
  return static_cast<int64_t>(number);
}

void Agree(const char* what, std::string& known, const std::string& given) {
  if (known.empty()) known = given;
  if (given.empty() || given == known) return;
  throw std::invalid_argument(
      absl::StrCat(what, " is given as both ", Quoted(known), " and ", Quoted(given)));
}

void AddSizes(const json& scheme, Quantisation& found) {
  for (const char* key : {"bits", "w_bit", "num_bits"}) {
    if (!At(scheme, key).is_null()) found.bits.insert(Whole(key, scheme[key]));
  }
  for (const char* key : {"group_size", "q_group_size"}) {
    if (!At(scheme, key).is_null()) found.group_sizes.insert(Whole(key, scheme[key]));
  }
  for (const char* key : {"weight_block_size", "block_structure"}) {
    const json& block = At(scheme, key);
    std::vector<int64_t> sides;
    if (block.is_string()) {
      for (const absl::string_view side : absl::StrSplit(block.get<std::string>(), 'x')) {
        sides.push_back(Whole(key, json::parse(side.begin(), side.end(), nullptr, false)));
      }
    } else {
      for (const json& side : block) sides.push_back(Whole(key, side));
    }
    if (!sides.empty()) found.blocks.insert(sides);
  }
}

// `method` is what the file's name implies.
void AddMethod(const json& section, std::string method, Quantisation& found) {
  if (section.contains("w_bit")) method = "awq";
  for (const char* key : {"method", "quant_method"}) {
    if (IsSet(At(section, key))) method = Text(section, key);
  }
  std::ranges::replace(method, '_', '-');
  const auto layout_is = [&](const std::string& layout) {
    Agree("the format", found.layout, layout);
  };
  // AutoRound writes other libraries' layouts.
  const std::string packing = method == "auto-round" ? Text(section, "packing_format") : "";
  if (packing == "auto_round:auto_gptq" || packing == "auto_round:auto_awq") {
    method = packing.ends_with("gptq") ? "gptq" : "awq";
    layout_is(method == "gptq" ? "gptq" : "gemm");
  } else if (method == "gptq" || method == "awq") {
    layout_is(Text(section, "checkpoint_format"));
    layout_is(Text(section, "format"));
    if (method == "awq") layout_is(Text(section, "version"));
    if (IsSet(At(section, "is_marlin_format"))) layout_is("marlin");
    if (At(section, "backend") == "llm-awq") layout_is("llm-awq");
  }
  Agree("quant_method", found.method, method);
}

void AddSection(const json& section, const std::string& method, Quantisation& found) {
  if (!IsSet(section)) return;
  AddMethod(section, method, found);
  if (const json& act_order = At(section, "desc_act"); !act_order.is_null()) {
    found.act_order = found.act_order.value_or(false) || IsSet(act_order);
  }
  // With the first, which is GPTQModel's, FP8 scales divide.
  for (const char* key : {"weight_scale_semantics", "rotation"}) {
    if (IsSet(At(section, key))) found.unread = key;
  }
  const json& algorithm = At(section, "quant_algo");
  if (!algorithm.is_null() && algorithm != "FP8" && algorithm != "FP8_PER_CHANNEL_PER_TOKEN" &&
      algorithm != "NVFP4" && algorithm != "MIXED_PRECISION") {
    found.unread = "quant_algo " + Quoted(algorithm.get<std::string>());
  }

  // compressed-tensors has a scheme for each group of layers. The others have exceptions.
  std::optional<bool> all_in_act_order;
  for (const json& group : At(section, "config_groups")) {
    const json& scheme = At(group, "weights");
    if (!IsSet(scheme)) continue;
    const json& order = At(scheme, "actorder");
    all_in_act_order = all_in_act_order.value_or(true) &&
                       (order == "group" || order == "dynamic" || order == true);
    found.act_order = all_in_act_order;
    if (At(scheme, "group_size").is_null()) found.group_sizes.insert(-1);
    AddSizes(scheme, found);
  }
  AddSizes(section, found);
  for (const char* key : {"dynamic", "extra_config"}) {
    for (const json& scheme : At(section, key)) {
      if (IsSet(scheme)) AddSizes(scheme, found);
    }
  }
}

void AddFile(const std::string& name, const json& content, Quantisation& found) {
  if (name == "hf_quant_config.json") {
    AddSection(content.contains("quantization") ? content["quantization"] : content, "modelopt",
               found);
  } else if (name != "config.json") {
    AddSection(content, name == "quantize_config.json" ? "gptq" : "", found);
  } else {
    for (const json* holder : {&content, &At(content, "text_config")}) {
      if (!holder->is_object()) continue;
      AddSection(At(*holder, "quantization_config"), "", found);
      AddSection(At(*holder, "compression_config"), "", found);
    }
  }
}

}  // namespace

absl::StatusOr<Quantisation> ReadQuantisation(const std::filesystem::path& folder) {
  Quantisation found;
  // From transformers; AutoGPTQ and GPTQModel; early AutoAWQ; and ModelOpt.
  for (const char* name :
       {"config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json"}) {
    std::error_code error;
    if (!std::filesystem::exists(std::filesystem::symlink_status(folder / name, error))) continue;
    KS_ASSIGN_OR_RETURN(const json content, ReadJsonObject(folder / name));
    try {
      AddFile(name, content, found);
    } catch (const std::exception& fault) {
      return Invalid(name, " has unclear quantisation settings: ", fault.what());
    }
  }
  return found;
}

}  // namespace kernelserve::ctl
