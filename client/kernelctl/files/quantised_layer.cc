// The Python client's _quantised_layer.py follows the same rules.
#include "client/kernelctl/files/quantised_layer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/kernelctl/files/model_config.h"
#include "client/kernelctl/files/model_files.h"
#include "engine/core/host_tensor.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

bool IsOneOf(absl::string_view name, std::initializer_list<absl::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool IsPartOfMatrix(absl::string_view name) {
  return !IsOneOf(name, {"bias", "shape", "row_offsets", "activation_scale", "input_scale",
                         "input_scale_ub", "input_global_scale", "input_zero_point", "output_scale",
                         "output_zero_point", "q_scale", "k_scale", "v_scale", "kv_scale"});
}

// The formats that we read of a quant_method; none, for one that we do not know.
std::set<std::string> FormatsOf(const std::string& method) {
  if (IsOneOf(method, {"gptq", "awq", "mxfp4"})) return {method};
  if (IsOneOf(method, {"fp8", "fbgemm-fp8"})) return {"fp8"};
  if (method == "modelopt") return {"fp8", "nvfp4"};
  if (method == "bitsandbytes") return {"nf4"};
  if (method == "compressed-tensors")
    return {"int4", "int8", "fp8", "mxfp4", "nvfp4", "sparse_2_4"};
  return {};
}

template <typename... Parts>
absl::Status Unread(const Parts&... parts) {
  return Invalid("the layer ", parts..., ", which kernelserve does not read");
}

int64_t DivideUp(int64_t size, int64_t divisor) { return (size + divisor - 1) / divisor; }

// Finds a layer's tensors, and works out its shape and options from theirs and from the model's
// config. Whether the tensors fit each other is for the op to say.
class LayerReader {
 public:
  LayerReader(ModelFiles& model, std::string prefix) : model_(model), prefix_(std::move(prefix)) {
    // transformers has down_proj_blocks where the original has mlp2_weight.blocks.
    for (const char* part : {"blocks", "scales", "scale", "scale_inv"}) {
      if (model.Has(prefix_ + "_" + part)) names_[part] = prefix_ + "_" + part;
    }
    for (const std::string& name : model.Names()) {
      absl::string_view part = name;
      if (!prefix_.empty() && !absl::ConsumePrefix(&part, prefix_ + ".")) continue;
      if (IsPartOfMatrix(part)) names_[std::string(absl::StripPrefix(part, "weight."))] = name;
    }
  }

  bool Has(const std::string& part) const { return names_.contains(part); }
  size_t size() const { return names_.size(); }

  absl::StatusOr<QuantisedLayer> Read(const LayerFlags& flags, Quantisation config) {
    config_ = std::move(config);
    if (Has("SCB")) return Unread("is bitsandbytes' LLM.int8");
    if (Has("scale_packed")) return Unread("is marlin-24");
    KS_RETURN_IF_ERROR(ChooseFormat(flags.format));
    layer_.options["format"] = format_;
    KS_ASSIGN_OR_RETURN(const Dims shape, ReadTensors());
    layer_.options["shape"] = absl::StrJoin(shape, ",");
    if (!flags.group_size.empty()) layer_.options["group_size"] = flags.group_size;
    if (groups_ > 0) KS_RETURN_IF_ERROR(ReadGroups(shape.back(), flags.group_size));
    // Passing over a tensor would give a wrong weight. With no prefix, it may be anything's.
    for (const auto& [part, name] : names_) {
      if (prefix_.empty() || used_.contains(part)) continue;
      return Invalid("the layer has ", Quoted(name), ", which ", format_, " cannot apply");
    }
    return layer_;
  }

 private:
  absl::Status ChooseFormat(const std::string& given) {
    const std::string &method = config_.method, &layout = config_.layout;
    if (!config_.unread.empty()) return Unread("has ", config_.unread, " in its config");
    if (!layout.empty() &&
        !(method == "gptq" ? IsOneOf(layout, {"gptq", "gptq_v2"}) : layout == "gemm")) {
      return Unread("is ", method, " in the format ", Quoted(layout));
    }
    // Other methods use GPTQ's names for other layouts.
    const std::set<std::string> formats = FormatsOf(method);
    if (!method.empty() && formats.empty() && (given.empty() || Has("qweight"))) {
      return Unread("has quant_method ", Quoted(method));
    }
    KS_ASSIGN_OR_RETURN(format_, given.empty() ? FormatOfTensors() : given);
    if (format_ == "gptq_v2" && layout == "gptq") {
      return Invalid("the format is gptq_v2, but the model's config has checkpoint_format gptq");
    }
    if (format_ == "gptq_v2" || layout == "gptq_v2")
      layer_.options["checkpoint_format"] = "gptq_v2";
    if (format_ == "gptq_v2") format_ = "gptq";
    if (!formats.empty() && !formats.contains(format_)) {
      return Invalid("the layer is taken as ", format_, ", but its config has quant_method ",
                     method);
    }
    if (given.empty() && format_ == "gptq" && method.empty()) {
      return Invalid(
          "the layer is GPTQ, but no config beside it says which checkpoint_format; "
          "give the format gptq or gptq_v2");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> FormatOfTensors() {
    if (Has("qweight")) {
      KS_ASSIGN_OR_RETURN(const FoundTensor weight, FindMatrix("qweight"));
      KS_ASSIGN_OR_RETURN(const FoundTensor scales, FindMatrix("scales"));
      if (weight.shape.back() == scales.shape.back()) return "gptq";
      if (weight.shape.back() * 8 == scales.shape.back()) return "awq";
    }
    if (Has(kNf4State) || Has(kFp4State)) return "nf4";
    if (Has("weight_global_scale") || Has("weight_scale_2")) return "nvfp4";
    if (Has("blocks")) return "mxfp4";
    if (Has("bitmask")) return "sparse_2_4";
    if (Has("weight_packed")) {
      KS_ASSIGN_OR_RETURN(const FoundTensor packed, Find("weight_packed"));
      return packed.array.type->dtype == DType::kUInt8 ? "mxfp4" : "int4";
    }
    if (Has("weight") && (Has("weight_scale") || Has("weight_scale_inv"))) {
      KS_ASSIGN_OR_RETURN(const FoundTensor weight, Find("weight"));
      const DType dtype = weight.array.type->dtype;
      if (IsQuantized(dtype)) return IsFloat8(dtype) ? "fp8" : "int8";
    }
    return Invalid(
        "the layer's tensors tell no quantised format; give one, or name a tensor such as ",
        Quoted(names_.rbegin()->second));
  }

  absl::StatusOr<Dims> ReadTensors() {
    if (format_ == "gptq" || format_ == "awq") return ReadWithZeros();
    if (format_ == "nf4") return ReadNf4();
    KS_RETURN_IF_ERROR(TakeZerosAndOrder());
    if (format_ == "mxfp4" && !Has("weight_packed")) {
      KS_RETURN_IF_ERROR(Take("blocks").status());
      return ReadRows("scales", 32);
    }
    if (format_ == "int4") return ReadInt4();
    if (format_ == "nvfp4") {
      KS_RETURN_IF_ERROR(
          TakeIfThere({"weight_packed", "weight", "weight_global_scale", "weight_scale_2"}));
      return ReadRows("weight_scale", 16);
    }
    KS_RETURN_IF_ERROR(TakeIfThere({"weight_scale", "weight_scale_inv"}));
    if (format_ == "int8" || format_ == "fp8") KS_RETURN_IF_ERROR(CountGroupsOfBytes());
    if (format_ == "mxfp4") return ReadRows("weight_packed", 2);
    if (format_ == "fp8") return ReadFp8();
    if (format_ != "sparse_2_4") return ReadRows("weight", format_ == "binary" ? 8 : 1);
    KS_RETURN_IF_ERROR(Take("bitmask").status());
    return ReadRows("compressed", 2);
  }

  absl::StatusOr<Dims> ReadWithZeros() {
    KS_ASSIGN_OR_RETURN(const Dims weight, Take("qweight"));
    KS_ASSIGN_OR_RETURN(const Dims zeros, Take("qzeros"));
    KS_ASSIGN_OR_RETURN(const Dims scales, Take("scales"));
    const int64_t n = scales.back();
    groups_ = scales[scales.size() - 2];
    using Widths = std::set<int64_t>;
    KS_ASSIGN_OR_RETURN(
        const int64_t bits,
        ReadBits(format_ == "awq" ? Widths{4} : Widths{2, 3, 4, 8}, n, zeros.back()));
    const int64_t rows = weight[weight.size() - 2];
    Dims shape(scales.begin(), scales.end() - 2);
    shape.insert(shape.end(), {n, format_ == "awq" ? rows : rows * 32 / bits});
    if (format_ == "awq" || !Has("g_idx")) return shape;
    KS_ASSIGN_OR_RETURN(const Dims order, Take("g_idx", /*least_rank=*/1));
    shape.back() = order.back();
    return shape;
  }

  // Bytes are in groups if each row has several scales.
  absl::Status CountGroupsOfBytes() {
    if (!Has("weight_scale") || !config_.blocks.empty()) return absl::OkStatus();
    KS_ASSIGN_OR_RETURN(const FoundTensor weight, FindMatrix("weight"));
    KS_ASSIGN_OR_RETURN(const FoundTensor scale, Find("weight_scale"));
    if (scale.array.type->dtype != DType::kUInt8 && scale.shape.size() == weight.shape.size() &&
        std::equal(scale.shape.begin(), scale.shape.end() - 1, weight.shape.begin()) &&
        scale.shape.back() > 1)
      groups_ = scale.shape.back();
    return absl::OkStatus();
  }

  absl::StatusOr<Dims> ReadInt4() {
    KS_ASSIGN_OR_RETURN(const Dims packed, Take("weight_packed"));
    KS_ASSIGN_OR_RETURN(const Dims scales, Take("weight_scale"));
    groups_ = scales.back();
    KS_ASSIGN_OR_RETURN(const Dims stated, ReadRows("weight_packed", 0));
    if (stated.back() == 0 && config_.bits.empty()) config_.bits = {4};
    KS_ASSIGN_OR_RETURN(const int64_t bits,
                        ReadBits({4, 8}, stated.back(), stated.back() == 0 ? 0 : packed.back()));
    return ReadRows("weight_packed", 32 / bits);
  }

  absl::StatusOr<Dims> ReadFp8() {
    KS_ASSIGN_OR_RETURN(Dims shape, ReadRows("weight", 1));
    const char* part = Has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    KS_ASSIGN_OR_RETURN(const FoundTensor scale, Find(part));
    if (scale.array.type->dtype == DType::kUInt8) {
      Dims blocks = shape;
      blocks.back() /= 32;
      if (!Has("weight_scale_inv") && scale.shape == blocks) return shape;
      return Unread("has exponents as scales, but not as MXFP8 has them");
    }
    if (scale.shape.size() < 2) {
      auto named = layer_.tensors.extract(part);
      named.key() = "weight_scale";
      layer_.tensors.insert(std::move(named));
      return shape;
    }
    const int64_t n = shape[shape.size() - 2], k = shape.back();
    const Dims grid(scale.shape.end() - 2, scale.shape.end());
    if (grid == Dims{1, 1} || grid == Dims{n, 1}) return shape;
    for (const std::vector<int64_t>& block : config_.blocks) {
      if (block.size() != 2 || (block[0] == 128 && block[1] == 128)) continue;
      if (grid == Dims{DivideUp(n, block[0]), DivideUp(k, block[1])}) {
        return Unread("has scales for blocks of [", absl::StrJoin(block, ", "), "]");
      }
    }
    return shape;
  }

  absl::StatusOr<Dims> ReadNf4() {
    const char* part = Has(kFp4State) ? kFp4State : kNf4State;  // They differ only in quant_map.
    KS_ASSIGN_OR_RETURN(const FoundTensor stored, Find(part));
    constexpr int64_t kMostBytes = 4096;
    KS_ASSIGN_OR_RETURN(
        const std::string text,
        stored.file->Read(part, stored.array.offset, std::min(stored.array.bytes(), kMostBytes)));
    const auto state = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    const auto shape = state.find("shape");
    const auto is_size = [](const nlohmann::json& size) { return size.is_number_unsigned(); };
    if (shape == state.end() || !shape->is_array() ||
        !std::all_of(shape->begin(), shape->end(), is_size)) {
      return Invalid(Quoted(names_.at(part)), " is not JSON with a shape");
    }
    for (const char* option : {"blocksize", "nested_blocksize", "nested_offset"}) {
      if (state.contains(option)) layer_.options[option] = state[option].dump();
    }
    if (Has(kFp4State)) KS_RETURN_IF_ERROR(Find("quant_map").status());
    KS_RETURN_IF_ERROR(TakeIfThere({"absmax", "quant_map", "nested_absmax", "nested_quant_map"}));
    // With quant_storage, the same bytes are saved as a wider type.
    KS_ASSIGN_OR_RETURN(FoundTensor weight, Find("weight"));
    weight.array.shape = {weight.array.bytes()};
    weight.array.type = FindStoredType(&StoredType::name, "uint8");
    KS_RETURN_IF_ERROR(Send("weight", weight));
    const auto sizes = shape->get<std::vector<int64_t>>();
    return Dims(sizes.begin(), sizes.end());
  }

  // For a tensor with a row for each of the weight's, whose last element may be part full.
  absl::StatusOr<Dims> ReadRows(const std::string& part, int64_t weights_in_element) {
    KS_ASSIGN_OR_RETURN(Dims shape, Take(part));
    shape.back() *= weights_in_element;
    if (!Has("weight_shape")) return shape;
    KS_ASSIGN_OR_RETURN(const FoundTensor stated, Find("weight_shape"));
    if (!stated.array.type->is_integer() || stated.shape != Dims{std::ssize(shape)}) {
      return Invalid(Quoted(names_.at("weight_shape")), " is not ", shape.size(), " integers");
    }
    return ReadIntegers(stated);
  }

  // The one width that the config allows, and at which `fields` take `words`.
  absl::StatusOr<int64_t> ReadBits(const std::set<int64_t>& readable, int64_t fields,
                                   int64_t words) {
    const std::set<int64_t>& widths = config_.bits.empty() ? readable : config_.bits;
    std::set<int64_t> fitting = widths;
    std::erase_if(fitting,
                  [&](int64_t bits) { return bits > 32 || DivideUp(fields * bits, 32) != words; });
    // A layer so narrow that several widths fit has the op's default, unless its config says more.
    if (config_.bits.empty() && fitting.contains(4)) fitting = {4};
    if (fitting.size() != 1) {
      return Invalid("the layer has ", fields, " codes in ", words,
                     " words, which does not settle bits among ", absl::StrJoin(widths, ", "));
    }
    const int64_t bits = *fitting.begin();
    if (!readable.contains(bits)) return Unread("has ", bits, " bits");
    layer_.options["bits"] = absl::StrCat(bits);
    return bits;
  }

  absl::Status ReadGroups(int64_t k, const std::string& given) {
    const bool has_order = layer_.tensors.contains("g_idx");
    if (format_ != "awq" && !has_order && groups_ > 1) {
      if (config_.act_order == true) {
        return Invalid("the layer is in act-order by its config, but has no g_idx");
      }
      if (!config_.act_order && !model_.lost_shard().empty()) {
        return Invalid("the layer may have a g_idx in ", model_.lost_shard().filename().string(),
                       ", which is missing");
      }
    }
    if (groups_ == 1 || config_.group_sizes.empty()) return absl::OkStatus();
    std::set<std::string> fitting;
    for (const int64_t size : config_.group_sizes) {
      if (size > 0 && DivideUp(k, size) == groups_) fitting.insert(absl::StrCat(size));
    }
    if (given.empty() && fitting.size() == 1) layer_.options["group_size"] = *fitting.begin();
    if (has_order || (given.empty() ? fitting.size() == 1 : fitting.contains(given))) {
      return absl::OkStatus();
    }
    const std::string stated = absl::StrJoin(config_.group_sizes, ", ");
    if (!given.empty()) {
      return Invalid("group_size is ", Quoted(given), ", but the model's config has ", stated);
    }
    return Invalid("the layer has ", groups_, " groups in ", k,
                   " inputs, which does not settle group_size among its config's ", stated);
  }

  // compressed-tensors saves these even where they say nothing.
  absl::Status TakeZerosAndOrder() {
    if (Has("weight_zero_point")) {
      KS_ASSIGN_OR_RETURN(const FoundTensor zeros, Find("weight_zero_point"));
      KS_ASSIGN_OR_RETURN(const std::string bytes,
                          zeros.file->Read("the zeros", zeros.array.offset, zeros.array.bytes()));
      if (format_ == "int4" && zeros.array.type->dtype == DType::kInt32) {
        KS_RETURN_IF_ERROR(Send("qzeros", zeros));
      } else if (bytes.find_first_not_of('\0') != std::string::npos) {
        if (format_ != "int8")
          return Invalid("the layer has ", Quoted(names_.at("weight_zero_point")), ", which ",
                         format_, " cannot apply");
        KS_RETURN_IF_ERROR(Send("weight_zero_point", zeros));
      }
    }
    if (!Has("weight_g_idx")) return absl::OkStatus();
    KS_ASSIGN_OR_RETURN(const FoundTensor order, Find("weight_g_idx"));
    KS_ASSIGN_OR_RETURN(const Dims groups, ReadIntegers(order));
    const bool varies = std::ranges::adjacent_find(groups, std::not_equal_to()) != groups.end();
    return varies ? Send("g_idx", order) : absl::OkStatus();
  }

  static absl::StatusOr<Dims> ReadIntegers(const FoundTensor& tensor) {
    const HostTensor values(DType::kInt32, tensor.shape);
    KS_RETURN_IF_ERROR(ReadArray(*tensor.file, tensor.array, values.view()));
    const auto* first = static_cast<const int32_t*>(values.view().data);
    return Dims(first, first + values.view().elements());
  }

  absl::StatusOr<FoundTensor> Find(const std::string& part) {
    used_.insert(part);
    if (Has(part)) return model_.Find(names_.at(part));
    return model_.Find(prefix_.empty() ? part : absl::StrCat(prefix_, ".", part));
  }

  absl::StatusOr<FoundTensor> FindMatrix(const std::string& part, size_t least_rank = 2) {
    KS_ASSIGN_OR_RETURN(FoundTensor tensor, Find(part));
    if (tensor.shape.size() >= least_rank && tensor.array.bytes() > 0) return tensor;
    return Invalid(Quoted(names_.at(part)), " is ", ToString(tensor.shape), ", which is no matrix");
  }

  absl::Status Send(const std::string& field, FoundTensor tensor) {
    const StoredType*& type = tensor.array.type;
    const bool is_scale = absl::StrContains(field, "scale");
    if (type->name == "uint32") type = FindStoredType(&StoredType::name, "int32");
    if (type->name == "float8_e8m0fnu" && format_ == "mxfp4") {
      type = FindStoredType(&StoredType::name, "uint8");
    }
    Content content = field == "g_idx" ? Content::kIndices : Content::kAsStored;
    if (IsOneOf(field, {"weight_global_scale", "weight_scale_2"}) ||
        (is_scale && (type->dtype == DType::kNone || type->dtype == DType::kFloat64)))
      content = Content::kFloat32;
    absl::StatusOr<TensorSource> source =
        TensorSource::Of(tensor.file, tensor.array, content, DType::kNone);
    KS_RETURN_IF_ERROR(WithContext(field, source.status()));
    layer_.tensors[field] = *std::move(source);
    return absl::OkStatus();
  }

  // Returns its shape.
  absl::StatusOr<Dims> Take(const std::string& part, size_t least_rank = 2) {
    KS_ASSIGN_OR_RETURN(const FoundTensor tensor, FindMatrix(part, least_rank));
    KS_RETURN_IF_ERROR(Send(part, tensor));
    return tensor.shape;
  }

  absl::Status TakeIfThere(std::initializer_list<const char*> parts) {
    for (const char* part : parts) {
      if (Has(part)) KS_RETURN_IF_ERROR(Take(part, /*least_rank=*/0).status());
    }
    return absl::OkStatus();
  }

  static constexpr const char* kNf4State = "quant_state.bitsandbytes__nf4";
  static constexpr const char* kFp4State = "quant_state.bitsandbytes__fp4";

  ModelFiles& model_;
  std::string prefix_;
  std::map<std::string, std::string> names_;  // Each tensor's full name, by its short one.
  std::set<std::string> used_;
  Quantisation config_;
  std::string format_;
  int64_t groups_ = 0;  // In a row, for the formats that take a group_size.
  QuantisedLayer layer_;
};

using MaybeLayer = absl::StatusOr<std::optional<QuantisedLayer>>;

MaybeLayer FindInGguf(ModelFiles& model, const FileName& name) {
  KS_ASSIGN_OR_RETURN(const FoundTensor tensor, model.Find(name.detail));
  if (tensor.format.empty()) return std::nullopt;
  KS_ASSIGN_OR_RETURN(TensorSource data, TensorSource::Of(tensor.file, tensor.array,
                                                          Content::kAsStored, DType::kNone));
  return QuantisedLayer{{{"format", tensor.format}, {"shape", absl::StrJoin(tensor.shape, ",")}},
                        {{"data", std::move(data)}}};
}

MaybeLayer FindInSafetensors(ModelFiles& model, const std::string& name, const LayerFlags& flags) {
  const bool told = !flags.format.empty();
  const size_t dot = name.rfind('.');
  const bool names_weight = dot != std::string::npos &&
                            IsOneOf(name.substr(dot + 1), {"weight", "qweight", "weight_packed"});
  if (!told && (name.empty() || (model.Has(name) && (!names_weight || flags.has_own_scale)))) {
    return std::nullopt;
  }
  KS_RETURN_IF_ERROR(model.AddOtherShards());
  const bool is_tensor = model.Has(name);
  LayerReader reader(model, names_weight ? name.substr(0, dot) : name);
  if (!told && reader.size() <= (is_tensor ? 1 : 0)) return std::nullopt;
  KS_ASSIGN_OR_RETURN(Quantisation config, ReadQuantisation(model.folder()));
  // In a quantised model, a layer's codes mean nothing without its scales.
  if (!told && is_tensor && (config.method.empty() || flags.has_own_scale)) return std::nullopt;
  return reader.Read(flags, std::move(config));
}

bool AreAlike(const QuantisedLayer& left, const QuantisedLayer& right) {
  return left.options == right.options &&
         std::ranges::equal(left.tensors, right.tensors, [](const auto& a, const auto& b) {
           return a.first == b.first && a.second.layout().dtype == b.second.layout().dtype &&
                  a.second.layout().shape == b.second.layout().shape;
         });
}

// The layers BEFORE.0.AFTER, BEFORE.1.AFTER and so on.
MaybeLayer FindExperts(ModelFiles& model, const std::string& before, const std::string& after,
                       const LayerFlags& flags) {
  KS_RETURN_IF_ERROR(model.AddOtherShards());
  std::set<int> numbers;
  for (const std::string& name : model.Names()) {
    absl::string_view rest = name;
    if (int number = 0; absl::ConsumePrefix(&rest, before + ".") &&
                        absl::SimpleAtoi(rest.substr(0, rest.find('.')), &number))
      numbers.insert(number);
  }
  std::optional<QuantisedLayer> first;
  std::map<std::string, std::vector<TensorSource>> parts;
  const size_t count = std::max<size_t>(numbers.size(), 1);
  for (size_t expert = 0; expert < count; ++expert) {
    const std::string name = absl::StrCat(before, ".", expert, ".", after);
    KS_ASSIGN_OR_RETURN(const auto layer, FindInSafetensors(model, name, flags));
    if (!layer) return Invalid("there is no quantised layer ", Quoted(name));
    if (!first) first = layer;
    if (!AreAlike(*layer, *first))
      return Invalid("expert ", expert, " is not quantised as expert 0 is");
    for (const auto& [field, source] : layer->tensors) parts[field].push_back(source);
  }
  QuantisedLayer stacked = first.value_or(QuantisedLayer());
  stacked.options["shape"] = absl::StrCat(count, ",", stacked.options["shape"]);
  for (const auto& [field, sources] : parts) stacked.tensors[field] = TensorSource::Stack(sources);
  return stacked;
}

MaybeLayer FindInModel(ModelFiles& model, const std::string& name, const LayerFlags& flags) {
  const size_t star = name.find(".*.");
  if (star == std::string::npos) return FindInSafetensors(model, name, flags);
  return FindExperts(model, name.substr(0, star), name.substr(star + 3), flags);
}

}  // namespace

std::vector<std::string> LayerFormats() {
  return {"gptq", "gptq_v2", "awq",  "nf4",    "mxfp4",     "nvfp4",
          "int8", "fp8",     "int4", "binary", "sparse_2_4"};
}

Parser LayerFormatInto(std::string& format) {
  return [&format](const std::string& text) {
    format = text;
    if (std::ranges::count(LayerFormats(), text) > 0) return absl::OkStatus();
    return Invalid("expected ", absl::StrJoin(LayerFormats(), "|"), " but got ", Quoted(text));
  };
}

MaybeLayer FindQuantisedLayer(const std::string& text, const LayerFlags& flags) {
  const FileName name = ParseFileName(text);
  if (name.kind == FileName::kModel) {
    KS_ASSIGN_OR_RETURN(ModelFiles model, ModelFiles::Open(name.path));
    if (!model.is_gguf()) return FindInModel(model, name.detail.value_or(""), flags);
    if (flags.format.empty() && flags.group_size.empty()) return FindInGguf(model, name);
    return Invalid("a .gguf file names its own format and group size");
  }
  if (flags.format.empty()) return std::nullopt;
  return Invalid("a format is for a layer of a checkpoint, as in FILE.safetensors:PREFIX");
}

}  // namespace kernelserve::ctl
