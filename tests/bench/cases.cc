#include "tests/bench/cases.h"

#include <map>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

// A line's key=value words. It remembers the first mistake, and any key that nobody asked for.
class Settings {
 public:
  void Add(absl::string_view word) {
    values_.insert(absl::StrSplit(word, absl::MaxSplits('=', 1)));
  }

  int64_t Count(const std::string& key, int64_t fallback) {
    int64_t value = fallback;
    const std::optional<std::string> text = Take(key);
    if (text && !absl::SimpleAtoi(*text, &value)) Refuse(key, *text);
    return value;
  }

  float Real(const std::string& key, float fallback) {
    float value = fallback;
    const std::optional<std::string> text = Take(key);
    if (text && !absl::SimpleAtof(*text, &value)) Refuse(key, *text);
    return value;
  }

  DType Type(absl::string_view fallback) {
    const std::string name = Take("dtype").value_or(std::string(fallback));
    if (!DTypeNamed(name)) Refuse("dtype", name);
    return DTypeNamed(name).value_or(DType::kFloat32);
  }

  // A dense tensor, once its shape is known to be sane.
  Tensor Dense(DType dtype, const Dims& shape) {
    status_.Update(CheckShape("the tensor", shape));
    return status_.ok() ? Tensor::Dense(dtype, shape) : Tensor();
  }

  absl::Status Finish() {
    if (!values_.empty())
      status_.Update(Invalid(Quoted(values_.begin()->first), " is no setting of this op"));
    return status_;
  }

 private:
  std::optional<std::string> Take(const std::string& key) {
    auto entry = values_.extract(key);
    return entry.empty() ? std::nullopt : std::optional(std::move(entry.mapped()));
  }
  void Refuse(const std::string& key, const std::string& text) {
    status_.Update(Invalid(key, " cannot be ", Quoted(text)));
  }

  std::map<std::string, std::string> values_;
  absl::Status status_;
};

Op AttentionCase(Settings& settings) {
  const DType dtype = settings.Type("bfloat16");
  const int64_t batch = settings.Count("b", 1);
  const int64_t heads = settings.Count("h", 16);
  const int64_t tokens = settings.Count("s", 1024);
  const int64_t channels = settings.Count("d", 128);
  const Tensor kv = settings.Dense(
      dtype, {batch, settings.Count("skv", tokens), settings.Count("hkv", heads), channels});
  Attention op{.q = settings.Dense(dtype, {batch, tokens, heads, channels}),
               .k = kv,
               .v = kv,
               .causal = settings.Count("causal", 0) != 0,
               .window = {.left = settings.Count("left", Window::kUnbounded)},
               .softcap = settings.Real("softcap", 0),
               .dropout = settings.Real("dropout", 0),
               .seed = 1};
  if (const int64_t page = settings.Count("page", 0); page > 0 && kv.present()) {
    const int64_t pages = CeilDiv(kv.shape[1], page);
    op.k = op.v = settings.Dense(dtype, {batch * pages, page, kv.shape[2], channels});
    op.block_table = settings.Dense(DType::kInt32, {batch, pages});
    op.seqused_kv = settings.Dense(DType::kInt32, {batch});
  }
  return op;
}

Op BackwardCase(Settings& settings) {
  Attention forward = std::get<Attention>(AttentionCase(settings));
  if (!forward.q.present()) return forward;
  forward.out = forward.q;
  forward.lse = Tensor::Dense(DType::kFloat32, StatsShape(forward.q, forward.layout));
  return AttentionBackward{.forward = forward, .dout = forward.out};
}

// As a linear layer has it: b is [n, k].
Op GemmCase(Settings& settings) {
  const DType dtype = settings.Type("bfloat16");
  const int64_t k = settings.Count("k", 4096);
  Op op(std::in_place_type<Gemm>);
  auto& gemm = std::get<Gemm>(op);
  gemm.a = settings.Dense(dtype, {settings.Count("m", 4096), k});
  gemm.b = settings.Dense(dtype, {settings.Count("n", 4096), k});
  gemm.trans_b = true;
  return op;
}

Op SampleCase(Settings& settings) {
  return Sample{.logits = settings.Dense(settings.Type("float32"),
                                         {settings.Count("b", 1), settings.Count("v", 128256)}),
                .temperature = {settings.Real("temperature", 1)},
                .top_k = {settings.Count("top_k", 0)},
                .top_p = {settings.Real("top_p", 1)},
                .min_p = {settings.Real("min_p", 0)}};
}

std::vector<std::string> Product(absl::string_view op, const std::vector<const char*>& shapes,
                                 const std::vector<const char*>& options) {
  std::vector<std::string> lines;
  for (const char* shape : shapes) {
    for (const char* option : options) lines.push_back(absl::StrCat(op, " ", shape, option));
  }
  return lines;
}

}  // namespace

absl::StatusOr<Op> ParseCase(absl::string_view line) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  Settings settings;
  for (size_t i = 1; i < words.size(); ++i) settings.Add(words[i]);
  const std::map<absl::string_view, Op (*)(Settings&)> makers = {
      {Attention::kName, AttentionCase},
      {AttentionBackward::kName, BackwardCase},
      {Gemm::kName, GemmCase},
      {Sample::kName, SampleCase}};
  const auto maker = makers.find(words.empty() ? "" : words[0]);
  if (maker == makers.end())
    return Invalid("a case begins with attention, attention_backward, gemm or sample");
  Op op = maker->second(settings);
  KS_RETURN_IF_ERROR(settings.Finish());
  return op;
}

absl::StatusOr<std::vector<std::string>> Suite(absl::string_view name, Place device_place) {
  const bool on_gpu = device_place == Place::kDevice;
  if (name == Attention::kName) {
    if (!on_gpu) return Product(name, {"b=1 h=12 s=1024 d=64 dtype=float32"}, {"", " causal=1"});
    return Product(name,
                   {"b=16 h=16 s=1024 d=128", "b=4 h=16 s=4096 d=128", "b=1 h=16 s=16384 d=128",
                    "b=2 h=32 hkv=8 s=8192 d=128", "b=4 h=32 s=4096 d=64", "b=4 h=8 s=4096 d=256"},
                   {"", " causal=1"});
  }
  if (name == AttentionBackward::kName) {
    return Product(name, {on_gpu ? "b=4 h=16 s=4096 d=128" : "b=1 h=12 s=1024 d=64 dtype=float32"},
                   {"", " causal=1"});
  }
  if (name == Gemm::kName) {
    if (!on_gpu)
      return Product(name, {"m=1024 n=1024 k=1024", "m=1 n=4096 k=4096"}, {" dtype=float32"});
    return Product(name, {"m=4096 n=4096 k=4096", "m=8192 n=8192 k=8192", "m=16 n=14336 k=4096"},
                   {""});
  }
  if (name == Sample::kName) {
    return Product(name, {"b=1", "b=32", "b=256"}, {" top_k=50 top_p=0.9", " top_p=0.9"});
  }
  return Invalid("there is no suite ", Quoted(name),
                 "; choose attention, attention_backward, gemm or sample");
}

}  // namespace kernelserve
