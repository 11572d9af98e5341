#include "tests/bench/kernels/gemm_case.h"

#include <bit>
#include <map>

#include "kernels/common/quant/gguf_blocks.h"

namespace kernelserve {
namespace {

// As the packer lays each out, at its usual group size.
std::optional<WeightLayout> LayoutOf(const std::string& format, int64_t experts, int64_t n,
                                     int64_t k) {
  static const std::map<std::string, WeightLayout> layouts = {
      {"gptq", {.record = Record::kScaleAndZero, .span_shift = 7}},
      {"awq", {.record = Record::kScaleAndZero, .span_shift = 7}},
      {"mxfp4", {.code = Code::kFloat4, .record = Record::kExponents, .span_shift = 7}},
      {"nvfp4", {.code = Code::kFloat4, .record = Record::kFloat8Scales, .span_shift = 6}},
      {"nf4", {.code = Code::kTable4, .span_shift = 6}},
      {"int8", {.code = Code::kInt8}},
      {"fp8", {.code = Code::kFloat8E4M3, .span_shift = 7, .row_shift = 7}}};
  static const std::map<std::string, GgufType> gguf_types = {
      {"gguf_q4_0", GgufType::kQ40}, {"gguf_q8_0", GgufType::kQ80},
      {"gguf_q2_k", GgufType::kQ2K}, {"gguf_q3_k", GgufType::kQ3K},
      {"gguf_q4_k", GgufType::kQ4K}, {"gguf_q5_k", GgufType::kQ5K},
      {"gguf_q6_k", GgufType::kQ6K}, {"gguf_iq4_xs", GgufType::kIq4Xs}};
  WeightLayout layout;
  if (gguf_types.contains(format)) {
    const GgufTraits traits = TraitsOf(gguf_types.at(format));
    if (k % traits.weights != 0) return std::nullopt;
    layout = {
        .code = traits.code,
        .record = traits.record,
        .span_shift = static_cast<uint8_t>(std::countr_zero(static_cast<unsigned>(traits.span))),
        .zero = traits.zero};
  } else if (layouts.contains(format)) {
    layout = layouts.at(format);
  } else {
    return std::nullopt;
  }
  layout.experts = experts;
  layout.n = n;
  layout.k = k;
  layout.spans = CeilDiv(layout.padded_k(), int64_t{1} << layout.span_shift);
  return layout;
}

// In blocks, b has a scale for each 128 x 128, as DeepSeek's weights do.
void SpreadScales(Settings& settings, Gemm& gemm) {
  const std::string kind = settings.Take("scales").value_or("tensor");
  settings.Require(kind == "tensor" || kind == "row" || kind == "block",
                   "scales must be tensor, row or block");
  if (kind == "tensor") return;
  const int64_t m = gemm.a.shape[0], n = gemm.b.shape[0];
  const int64_t blocks = kind == "row" ? 1 : CeilDiv(gemm.a.shape[1], kScaleBlock);
  gemm.a_scale = settings.Dense(DType::kFloat32, {m, blocks});
  gemm.b_scale =
      settings.Dense(DType::kFloat32, {kind == "row" ? n : CeilDiv(n, kScaleBlock), blocks});
}

Gemm Product(Settings& settings, int64_t experts) {
  constexpr int64_t kLargest = 1 << 24;
  const DType dtype = settings.Type("dtype", DType::kBFloat16);
  const int64_t n = settings.Count("n", 4096, 0, kLargest);
  const int64_t k = settings.Count("k", 4096, 0, kLargest);
  Gemm gemm{.a = settings.Dense(dtype, {settings.Count("m", 4096), k}), .trans_b = true};
  if (IsFloat8(dtype)) gemm.a_scale = settings.Dense(DType::kFloat32, {});
  const std::optional<std::string> format = settings.Take("weight");
  if (!format) {
    gemm.b = settings.Dense(dtype, experts > 0 ? Dims{experts, n, k} : Dims{n, k});
    gemm.b_scale = gemm.a_scale;
    if (IsFloat8(dtype) && experts == 0) SpreadScales(settings, gemm);
    return gemm;
  }
  gemm.packed = LayoutOf(*format, experts, n, k);
  settings.Require(gemm.packed && n * k > 0,
                   "weight must be gptq, awq, mxfp4, nvfp4, nf4, int8, fp8 or gguf_q4_0, q8_0, "
                   "q2_k to q6_k or iq4_xs, in sizes that it allows");
  if (gemm.packed) gemm.b = settings.Dense(DType::kUInt8, {PackedBytes(*gemm.packed)});
  return gemm;
}

}  // namespace

BenchCase GemmCase(Settings& settings) {
  const Gemm gemm = Product(settings, 0);
  return {.op = gemm, .spread = gemm.a.dtype == DType::kInt8 ? 40.0F : 1.0F};
}

BenchCase GroupedGemmCase(Settings& settings) {
  const int64_t experts = settings.Count("experts", 32, 1, 4096);
  return {GroupedGemm{.gemm = Product(settings, experts),
                      .offsets = settings.Dense(DType::kInt32, {experts + 1})}};
}

}  // namespace kernelserve
