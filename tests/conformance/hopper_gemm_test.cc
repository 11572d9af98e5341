// Each tiling of `hopper`'s products, and the ops that programs fuse around products.
#include <algorithm>
#include <numeric>
#include <random>

#include "engine/ops/elementwise/fused_quantize.h"
#include "engine/ops/gemm/fused_grouped.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/draw.h"

namespace kernelserve {
namespace {

using enum DType;

// Random scales for a float8 operand: one, or one for each row, block or tile.
Tensor AddScales(Case& test, Draw& draw, Dims shape) {
  const int64_t kind = draw.Between(0, 3);
  if (kind == 0) return test.AddInput(kFloat32, {}, {}, 0.1F);
  shape.back() = kind == 1 ? 1 : CeilDiv(shape.back(), kScaleBlock);
  if (kind == 3) shape[shape.size() - 2] = CeilDiv(shape[shape.size() - 2], kScaleBlock);
  return test.AddInput(kFloat32, shape, {.innermost = draw.OneIn(2) ? -2 : -1}, 0.1F);
}

// `weight` is [n, k], or [experts, n, k].
Gemm AddProduct(Case& test, Draw& draw, DType dtype, int64_t m, const Dims& weight) {
  Gemm gemm{.a = test.AddInput(dtype, {m, weight.back()}),
            .b = test.AddInput(dtype, weight, {}, IsFloat8(dtype) ? 1 : 0.1F),
            .trans_b = true,
            .out_dtype = draw.OneIn(4) ? draw.FloatDType() : kNone};
  if (IsFloat8(dtype)) {
    gemm.a_scale = AddScales(test, draw, gemm.a.shape);
    gemm.b_scale = AddScales(test, draw, weight);
  }
  if (draw.OneIn(2))
    gemm.bias = test.AddInput(draw.FloatDType(), {weight.begin(), weight.end() - 1});
  return gemm;
}

Activation AnyActivation(Draw& draw) {
  return draw.Pick({Activation::kSilu, Activation::kGeluTanh});
}

Case Product(absl::string_view op, uint64_t seed, DType dtype, int64_t m, int64_t n, int64_t k) {
  Draw draw(seed);
  Case test{absl::StrCat("draw ", seed)};
  if (op == FusedGemm::kName) {
    test.op = FusedGemm{.gemm = AddProduct(test, draw, dtype, m, {2 * n, k}),
                        .gate = AnyActivation(draw)};
  } else {
    Gemm gemm = AddProduct(test, draw, dtype, m, {n, k});
    if (draw.OneIn(2)) gemm.c = test.AddInput(draw.FloatDType(), {m, n});
    if (draw.OneIn(3)) gemm.alpha = 0.5F;
    if (draw.OneIn(3)) gemm.activation = AnyActivation(draw);
    test.op = gemm;
  }
  test.AddOutputs({});
  return test;
}

// Most rows go to the last experts, and the first has none.
Case Groups(absl::string_view op, uint64_t seed, DType dtype, int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kExperts = 5, kTopK = 2;
  Draw draw(seed);
  Case test{absl::StrCat("draw ", seed)};
  const bool gates = op == FusedGroupedGemm::kName, gathers = !draw.OneIn(3);
  const int64_t rows = m * kTopK;
  GroupedGemm grouped{
      .gemm = AddProduct(test, draw, dtype, gathers ? m : rows, {kExperts, gates ? 2 * n : n, k}),
      .offsets = test.AddInput(kInt32, {kExperts + 1}),
      .gather = gathers};
  Assign(grouped.offsets, [&](const Dims& i) {
    const int64_t offset = rows * i[0] * (i[0] - 1) / (int64_t{kExperts} * (kExperts - 1));
    return static_cast<double>(offset);
  });
  if (!gates && n % 8 == 0 && draw.OneIn(2)) grouped.weights = test.AddInput(kFloat32, {m, kTopK});
  if (gathers || grouped.weights.present()) {
    std::vector<double> slots(rows);
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::shuffle(slots, std::mt19937(seed));
    grouped.order = test.AddInput(kInt32, {rows});
    Assign(grouped.order, [&](const Dims& i) { return slots[i[0]]; });
  }
  test.op = gates ? Op(FusedGroupedGemm{grouped, AnyActivation(draw)}) : grouped;
  test.AddOutputs({});
  return test;
}

class TilingTest : public Conformance {
 protected:
  static Case Make(uint64_t seed, DType dtype, int64_t m, int64_t n, int64_t k) {
    const absl::string_view op = GetParam().op;
    return (op == Gemm::kName || op == FusedGemm::kName ? Product : Groups)(op, seed, dtype, m, n,
                                                                            k);
  }
};

TEST_P(TilingTest, RandomOptions) {
  ExpectOfRandomCases([](uint64_t seed) {
    Draw draw(~seed);
    return Make(seed, draw.Pick({kFloat16, kBFloat16, kFloat8E4M3, kFloat8E4M3}), draw.Length(300),
                draw.OneIn(3) ? 8 + draw.Length(600) : 8 * draw.Between(2, 80),
                16 * draw.Between(1, 80));
  });
}

// Few tiles with a long k, so that clusters split it; then more tiles than blocks.
TEST_P(TilingTest, EveryCandidate) {
  Cases cases;
  for (const DType dtype : {kBFloat16, kFloat8E4M3}) {
    for (const auto& [m, n, k] :
         {std::tuple{1, 264, 4112}, {130, 1031, 2064}, {70, 20000, 144}, {701, 2048, 512}})
      cases.push_back(Make(cases.size(), dtype, m, n, k));
  }
  ExpectWithEachCandidate(cases);
}

TEST_P(TilingTest, EachRepeatGivesTheSameBits) {
  Cases cases;
  for (const DType dtype : {kBFloat16, kFloat8E4M3}) {
    for (const int64_t m : {9, 200}) cases.push_back(Make(cases.size(), dtype, m, 1024, 4096));
  }
  ExpectRepeatsToAgree(cases);
}

TEST_P(TilingTest, SelfTest) {
  Cases cases;
  for (const DType dtype : {kBFloat16, kFloat8E4M3}) cases.push_back(Make(1, dtype, 40, 136, 256));
  ExpectSelfTestsToPass(cases);
}

INSTANTIATE_TEST_SUITE_P(, TilingTest,
                         testing::Values(Subject{"cuda", Gemm::kName, "hopper"},
                                         Subject{"cuda", FusedGemm::kName, "hopper"},
                                         Subject{"cuda", GroupedGemm::kName, "hopper"},
                                         Subject{"cuda", FusedGroupedGemm::kName, "hopper"}),
                         [](const auto& test) {
                           return absl::StrCat(test.param.op, "_cuda_hopper");
                         });

// Sums of positive float8 products are where the tensor cores' short accumulator would show.
using Float8SumTest = Conformance;
TEST_P(Float8SumTest, ALongSumLosesNothing) {
  constexpr int64_t kDepth = 1 << 15;
  Cases cases;
  Case& test = cases.emplace_back(Case{"a long sum"});
  const Gemm gemm{.a = test.AddInput(kFloat8E4M3, {200, kDepth}),
                  .b = test.AddInput(kFloat8E4M3, {128, kDepth}),
                  .trans_b = true,
                  .out_dtype = kFloat32};
  Fill(gemm.a, 1.125);
  Fill(gemm.b, 1.125);
  test.op = gemm;
  test.AddOutputs({});
  test.check = [](const Op& result) {
    return Holds(Get<Gemm>(result).out, [](const Dims&) { return 1.125 * 1.125 * kDepth; });
  };
  ExpectWithEachCandidate(cases);
}
INSTANTIATE_TEST_SUITE_P(, Float8SumTest, testing::ValuesIn(SubjectsOnly(Gemm::kName, {"hopper"})),
                         testing::PrintToStringParamName());

Case DrawFusedQuantize(uint64_t seed) {
  Draw draw(seed);
  Case test{absl::StrCat("draw ", seed)};
  const DType dtype = draw.Pick({kFloat16, kBFloat16});
  const bool is_wide = draw.OneIn(4);
  const Dims shape = {draw.Length(is_wide ? 32 : 200), 8 * draw.Length(is_wide ? 4096 : 128)};
  FusedQuantize op{.norm_eps = draw.Pick({0.0F, 1e-5F}),
                   .in_blocks = draw.OneIn(2),
                   .out_dtype = draw.Pick({kFloat8E4M3, kFloat8E5M2, kInt8})};
  if (draw.OneIn(2)) {
    op.x = test.AddInput(dtype, shape, draw.Aligned(), 3);
    op.up = test.AddInput(dtype, shape, draw.Aligned());
  } else {
    op.x =
        test.AddInput(dtype, shape, {}, dtype == kBFloat16 ? draw.Pick({1.0F, 1e25F, 1e-25F}) : 1);
    if (draw.OneIn(2)) op.norm_weight = test.AddInput(dtype, {shape[1]});
  }
  test.op = op;
  test.AddOutputs({});
  return test;
}

using FusedQuantizeTest = Conformance;
TEST_P(FusedQuantizeTest, RandomOptions) { ExpectOfRandomCases(DrawFusedQuantize); }
TEST_P(FusedQuantizeTest, SelfTest) {
  Cases cases;
  for (uint64_t seed = 0; seed < 4; ++seed) cases.push_back(DrawFusedQuantize(seed));
  ExpectSelfTestsToPass(cases);
}
INSTANTIATE_TEST_SUITE_P(, FusedQuantizeTest,
                         testing::Values(Subject{"cuda", FusedQuantize::kName, "fused"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kernelserve
