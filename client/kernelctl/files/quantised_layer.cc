#include "client/kernelctl/files/quantised_layer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_join.h"
#include "client/kernelctl/files/gguf.h"
#include "client/kernelctl/files/safetensors.h"
#include "client/kernelctl/files/tensor_source.h"
#include "engine/core/host_tensor.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

// Finds a layer's tensors under their usual names, and works out the weight's shape from theirs.
// Whether they fit each other is for the op to say.
class LayerReader {
 public:
  LayerReader(const InputFile& file, const FileName& name)
      : file_(file), path_(name.path), prefix_(name.detail.value_or("")) {}

  absl::StatusOr<QuantisedLayer> Read(const std::string& format) {
    layer_.options["format"] = format == "gptq_v2" ? "gptq" : format;
    if (format == "gptq_v2") layer_.options["checkpoint_format"] = format;
    KS_ASSIGN_OR_RETURN(const Dims shape, ReadTensors(layer_.options["format"]));
    layer_.options["shape"] = absl::StrJoin(shape, ",");
    return layer_;
  }

 private:
  absl::StatusOr<Dims> ReadTensors(const std::string& format) {
    if (format == "gptq" || format == "awq") return ReadWithZeros(format == "gptq");
    if (format == "nf4") return ReadNf4();
    if (format == "mxfp4") return ReadMxfp4();
    KS_RETURN_IF_ERROR(RefuseUnlessZero("weight_zero_point"));
    KS_RETURN_IF_ERROR(RefuseUnlessZero("weight_g_idx"));
    KS_RETURN_IF_ERROR(TakeIfThere({"weight_scale", "weight_scale_inv"}));
    if (format == "int4") return ReadRows("weight_packed", 8);
    if (format == "binary") return ReadRows("weight", 8);
    if (format != "sparse_2_4") return ReadRows("weight", 1);
    KS_RETURN_IF_ERROR(Take("bitmask").status());
    return ReadRows("compressed", 2);
  }

  absl::StatusOr<Dims> ReadWithZeros(bool gptq) {
    KS_ASSIGN_OR_RETURN(const Dims weight, Take("qweight"));
    KS_ASSIGN_OR_RETURN(const Dims zeros, Take("qzeros"));
    KS_ASSIGN_OR_RETURN(const Dims scales, Take("scales"));
    const int64_t n = scales.back();
    if (!gptq) return Dims{n, weight[0]};
    const int64_t bits = std::max<int64_t>(zeros.back() * 32 / n, 1);
    layer_.options["bits"] = absl::StrCat(bits);
    KS_RETURN_IF_ERROR(TakeIfThere({"g_idx"}));
    return Dims{n, weight[0] * 32 / bits};
  }

  absl::StatusOr<Dims> ReadNf4() {
    KS_RETURN_IF_ERROR(Take("weight", /*least_rank=*/1).status());
    prefix_ = FullName("weight");
    KS_RETURN_IF_ERROR(TakeIfThere({"absmax", "quant_map", "nested_absmax", "nested_quant_map"}));
    const std::string name = "quant_state.bitsandbytes__nf4";
    KS_ASSIGN_OR_RETURN(const StoredArray array, Find(name));
    constexpr int64_t kMostBytes = 4096;
    KS_ASSIGN_OR_RETURN(const std::string text,
                        file_.Read(name, array.offset, std::min(array.bytes(), kMostBytes)));
    const auto state = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    const auto shape = state.find("shape");
    const auto is_size = [](const nlohmann::json& size) { return size.is_number_unsigned(); };
    if (shape == state.end() || !shape->is_array() ||
        !std::all_of(shape->begin(), shape->end(), is_size)) {
      return Invalid(Quoted(FullName(name)), " is not JSON with a shape");
    }
    for (const char* option : {"blocksize", "nested_blocksize", "nested_offset"}) {
      if (state.contains(option)) layer_.options[option] = state[option].dump();
    }
    const auto sizes = shape->get<std::vector<int64_t>>();
    return Dims(sizes.begin(), sizes.end());
  }

  absl::StatusOr<Dims> ReadMxfp4() {
    // transformers has down_proj_blocks where the original has mlp2_weight.blocks.
    if (!Find("blocks").ok()) separator_ = "_";
    KS_RETURN_IF_ERROR(Take("blocks").status());
    KS_ASSIGN_OR_RETURN(Dims shape, Take("scales"));
    shape.back() *= 32;
    return shape;
  }

  // For a tensor with a row for each of the weight's, whose last element may be part full.
  absl::StatusOr<Dims> ReadRows(const std::string& name, int64_t weights_in_element) {
    KS_ASSIGN_OR_RETURN(Dims shape, Take(name));
    shape.back() *= weights_in_element;
    const absl::StatusOr<StoredArray> stated = Find("weight_shape");
    if (absl::IsNotFound(stated.status())) return shape;
    KS_RETURN_IF_ERROR(stated.status());
    if (!stated->type->is_integer() || stated->shape != Dims{std::ssize(shape)}) {
      return Invalid(Quoted(FullName("weight_shape")), " is not ", shape.size(), " integers");
    }
    const HostTensor sizes(DType::kInt32, stated->shape);
    KS_RETURN_IF_ERROR(ReadArray(file_, *stated, sizes.view()));
    const auto* first = static_cast<const int32_t*>(sizes.view().data);
    return Dims(first, first + shape.size());
  }

  // No format takes these, and passing over them would give a wrong weight.
  absl::Status RefuseUnlessZero(const std::string& name) const {
    const absl::StatusOr<StoredArray> array = Find(name);
    if (!array.ok()) return absl::IsNotFound(array.status()) ? absl::OkStatus() : array.status();
    KS_ASSIGN_OR_RETURN(const std::string bytes, file_.Read(name, array->offset, array->bytes()));
    if (bytes.find_first_not_of('\0') == std::string::npos) return absl::OkStatus();
    return Invalid("the layer has ", Quoted(FullName(name)), ", which this format cannot apply");
  }

  std::string FullName(const std::string& name) const {
    return prefix_.empty() ? name : prefix_ + separator_ + name;
  }

  absl::StatusOr<StoredArray> Find(const std::string& name) const {
    return ReadSafetensorsHeader(file_, FullName(name));
  }

  // Returns its shape.
  absl::StatusOr<Dims> Take(const std::string& name, size_t least_rank = 2) {
    KS_ASSIGN_OR_RETURN(const StoredArray array, Find(name));
    if (array.shape.size() < least_rank || array.bytes() == 0) {
      return Invalid(Quoted(FullName(name)), " is ", ToString(array.shape), ", which is no matrix");
    }
    layer_.tensors[name] = path_ + ":" + FullName(name);
    return array.shape;
  }

  absl::Status TakeIfThere(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      const absl::Status status = Take(name, /*least_rank=*/0).status();
      if (!absl::IsNotFound(status)) KS_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  const InputFile& file_;
  std::string path_;
  std::string prefix_;
  std::string separator_ = ".";
  QuantisedLayer layer_;
};

}  // namespace

std::vector<std::string> LayerFormats() {
  return {"gptq", "gptq_v2", "awq", "nf4", "mxfp4", "int8", "fp8", "int4", "binary", "sparse_2_4"};
}

Parser LayerFormatInto(std::string& format) {
  return [&format](const std::string& text) {
    format = text;
    if (std::ranges::count(LayerFormats(), text) > 0) return absl::OkStatus();
    return Invalid("expected ", absl::StrJoin(LayerFormats(), "|"), " but got ", Quoted(text));
  };
}

absl::StatusOr<std::optional<QuantisedLayer>> FindQuantisedLayer(const std::string& text,
                                                                 const std::string& format) {
  const FileName name = ParseFileName(text);
  if (!format.empty() && name.suffix != ".safetensors") {
    return Invalid("a format is for a layer of a checkpoint, as in FILE.safetensors:PREFIX");
  }
  if (format.empty() && name.suffix != ".gguf") return std::nullopt;
  KS_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(name.path));
  if (!format.empty()) return LayerReader(file, name).Read(format);
  KS_ASSIGN_OR_RETURN(const GgufTensor tensor, ReadGgufHeader(file, name.detail));
  if (tensor.format.empty()) return std::nullopt;
  return QuantisedLayer{{{"format", tensor.format}, {"shape", absl::StrJoin(tensor.shape, ",")}},
                        {{"data", text}}};
}

}  // namespace kernelserve::ctl
