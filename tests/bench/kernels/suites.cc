#include "tests/bench/kernels/suites.h"

#include <array>
#include <cmath>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

using Lines = std::vector<std::string>;

struct Target {
  bool gpu;
  uint64_t seed;
};

Lines Product(absl::string_view start, const Lines& shapes, const Lines& options = {""}) {
  Lines lines;
  for (const std::string& shape : shapes) {
    for (const std::string& option : options)
      lines.push_back(absl::StrCat(start, " ", shape, option));
  }
  return lines;
}

double LogUniform(std::mt19937_64& random, double least, double most) {
  return least * std::pow(most / least, std::ldexp(static_cast<double>(random() >> 11), -53));
}

Lines FullAndCausal(absl::string_view op, const Lines& shapes) {
  return Product(op, shapes, {"", " causal=1"});
}

Lines Prefill(Target target) {
  if (!target.gpu) return FullAndCausal("attention", {"b=1 h=12 s=1024 d=64 dtype=float32"});
  return FullAndCausal(
      "attention", {"b=16 h=16 s=1024 d=128", "b=4 h=16 s=4096 d=128", "b=1 h=16 s=16384 d=128",
                    "b=2 h=32 hkv=8 s=8192 d=128", "b=4 h=32 s=4096 d=64", "b=4 h=8 s=4096 d=256"});
}

Lines PrefillForms(Target target) {
  if (!target.gpu) {
    return {
        "attention b=2 h=4 s=1024 d=64 with ragged=64 with page=16 with causal=1 left=127 "
        "with blocks=0.25 with dtype=fp8 with batch_invariant=1 with d=96 dv=64"};
  }
  const std::string forms =
      " with b=8 s=8192 ragged=256 with page=16 with dtype=fp8 with batch_invariant=1";
  return Product("attention",
                 {"b=4 h=16 s=4096 d=128" + forms,
                  "b=4 h=16 s=4096 d=128 causal=1" + forms + " with d=192 dv=128",
                  "b=2 h=16 s=8192 d=128 with causal=1 left=1023 with blocks=0.25 with dtype=fp8"});
}

// Odd lengths from 1000 to 12000, evenly spread on a log scale, in batches that fill the device.
Lines RandomPrefill(Target target) {
  constexpr int kShapes = 10;
  std::mt19937_64 random(target.seed);
  const auto pick = [&](const auto& values) { return values[random() % values.size()]; };
  Lines lines;
  for (int i = 0; i < kShapes; ++i) {
    const int64_t tokens =
        std::llround(LogUniform(random, 1000, 12000) / (target.gpu ? 1 : 16)) | 1;
    const int64_t head_dim = pick(std::array{64, 128, 128, 256});
    const int64_t kv_heads = pick(std::array{2, 3, 4, 5, 6, 8, 10, 12});
    const int64_t heads = kv_heads * pick(std::array{1, 2, 3, 4});
    const double elements = LogUniform(random, 1e7, 5e7) / (target.gpu ? 1 : 200);  // Of q.
    const auto batch =
        std::llround(std::ceil(elements / static_cast<double>(tokens * heads * head_dim)));
    lines.push_back(absl::StrFormat("attention b=%d h=%d hkv=%d s=%d d=%d causal=%d", batch, heads,
                                    kv_heads, tokens, head_dim, random() % 2));
  }
  return lines;
}

Lines Decode(Target target) {
  if (!target.gpu) {
    return {
        "attention s=1 page=16 h=8 hkv=2 b=8 skv=256 with cache=fp8 with batch_invariant=1 "
        "with skew=100 with hkv=1 d=576 dv=512 v_in_k=1"};
  }
  const std::string forms = " with cache=fp8 with batch_invariant=1";
  return Product("attention s=1 page=16",
                 {"h=32 hkv=8 b=1 skv=32768" + forms,
                  "h=32 hkv=8 b=16 skv=4096" + forms +
                      " with page=0 with s=4 causal=1 with s=16 causal=1 with b=64 skv=512 skew=100"
                      " with b=64 skv=512 skew=100 batch_invariant=1",
                  "h=32 hkv=8 b=64 skv=4096" + forms, "h=32 hkv=8 b=256 skv=1024" + forms,
                  "h=16 hkv=1 b=32 skv=4096 d=576 dv=512 v_in_k=1 with h=128 with v_in_k=0"});
}

Lines Backward(Target target) {
  return FullAndCausal("attention_backward", {target.gpu ? "b=4 h=16 s=4096 d=128"
                                                         : "b=1 h=12 s=1024 d=64 dtype=float32"});
}

Lines Products(Target target) {
  if (!target.gpu)
    return Product("gemm", {"m=1024 n=1024 k=1024", "m=1 n=4096 k=4096"}, {" dtype=float32"});
  return Product("gemm", {"m=4096 n=4096 k=4096", "m=8192 n=8192 k=8192", "m=16 n=14336 k=4096"});
}

Lines Float8Products(Target target) {
  const std::string scales = " dtype=float8_e4m3fn with scales=row with scales=block";
  if (!target.gpu) return {"gemm m=1 n=256 k=256" + scales};
  return Product("gemm n=14336 k=4096", {"m=1", "m=64", "m=130", "m=256", "m=448", "m=4096"},
                 {scales});
}

Lines PackedProducts(Target target) {
  const std::string formats =
      " with weight=gptq with weight=mxfp4 with weight=nf4 with weight=gguf_q4_0 with "
      "weight=gguf_q4_k with weight=gguf_q6_k with weight=gguf_q8_0 with weight=int8 with "
      "weight=fp8";
  if (!target.gpu)
    return {"gemm m=1 n=1024 k=1024" + formats,
            "grouped_gemm m=64 n=256 k=256 experts=8 with weight=mxfp4"};
  Lines lines =
      Product("gemm n=14336 k=4096", {"m=1", "m=16", "m=64", "m=128", "m=4096"}, {formats});
  for (const std::string& line : Product("grouped_gemm n=5760 k=2880", {"m=64", "m=4096"},
                                         {" with weight=mxfp4 with weight=fp8"}))
    lines.push_back(line);
  return lines;
}

// The four products of a layer of Llama-3.1-8B.
Lines PackedLayer(Target target) {
  if (!target.gpu) return {"gemm m=1 n=1536 k=1024 with weight=gptq"};
  return Product("gemm", {"m=1", "m=32", "m=128", "m=512"},
                 {" n=6144 k=4096 with weight=gptq", " n=4096 k=4096 with weight=gptq",
                  " n=28672 k=4096 with weight=gptq", " n=4096 k=14336 with weight=gptq"});
}

// Any format by any number of rows, each beside bfloat16.
Lines RandomPackedProducts(Target target) {
  constexpr std::array kFormats = {"gptq",      "mxfp4",     "nvfp4",     "nf4",        "int8",
                                   "fp8",       "gguf_q4_0", "gguf_q8_0", "gguf_q2_k",  "gguf_q3_k",
                                   "gguf_q4_k", "gguf_q5_k", "gguf_q6_k", "gguf_iq4_xs"};
  std::mt19937_64 random(target.seed);
  const auto multiple = [&](int64_t unit, double least, double most) {
    return RoundUp<int64_t>(std::llround(LogUniform(random, least, most) / (target.gpu ? 1 : 16)),
                            unit);
  };
  Lines lines;
  for (int i = 0; i < (target.gpu ? 50 : 5); ++i) {
    const int64_t m = std::max<int64_t>(multiple(1, 1, 4096), 1);
    const int64_t n = multiple(64, 1024, 16384);
    const int64_t k = multiple(256, 1024, 16384);
    lines.push_back(absl::StrFormat("gemm m=%d n=%d k=%d with weight=%s", m, n, k,
                                    kFormats[random() % kFormats.size()]));
  }
  return lines;
}

// Peaked and nearly flat logits.
Lines Sampling(Target target) {
  const Lines batches = target.gpu ? Lines{"b=1", "b=32", "b=256"} : Lines{"b=1", "b=32"};
  Lines lines = Product("sample spread=4", batches,
                        {" top_k=50 top_p=0.9 with spread=0.01", " top_p=0.9 with spread=0.01"});
  lines.emplace_back(
      "sample spread=4 b=32 top_k=50 top_p=0.9 with top_k=1 with top_k=1000 with dtype=bfloat16 "
      "with v=50257 with top_logprobs=20 with history=2000 with mask=1 with drafts=3");
  return lines;
}

struct NamedSuite {
  absl::string_view name;
  Lines (*lines)(Target);
};

constexpr auto kSuites = std::to_array<NamedSuite>({{"attention", Prefill},
                                                    {"attention_forms", PrefillForms},
                                                    {"attention_random", RandomPrefill},
                                                    {"decode", Decode},
                                                    {"attention_backward", Backward},
                                                    {"gemm", Products},
                                                    {"float8", Float8Products},
                                                    {"quantized", PackedProducts},
                                                    {"quantized_layer", PackedLayer},
                                                    {"quantized_random", RandomPackedProducts},
                                                    {"sample", Sampling}});

}  // namespace

std::vector<std::string> SuiteNames() {
  std::vector<std::string> names;
  names.reserve(kSuites.size());
  for (const NamedSuite& suite : kSuites) names.emplace_back(suite.name);
  return names;
}

absl::StatusOr<std::vector<std::string>> Suite(absl::string_view name, Place device_place,
                                               uint64_t seed) {
  for (const NamedSuite& suite : kSuites) {
    if (suite.name == name) return suite.lines({device_place == Place::kDevice, seed});
  }
  return Invalid("there is no suite ", Quoted(name), "; choose from ",
                 absl::StrJoin(SuiteNames(), ", "));
}

}  // namespace kernelserve
