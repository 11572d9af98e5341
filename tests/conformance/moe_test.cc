// Routing and grouped products, on every backend.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/core/status.h"
#include "tests/conformance/checkpoints.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/draw.h"

namespace kernelserve {
namespace {

using enum DType;

Case Routing(DType dtype, int64_t tokens, int64_t experts, int64_t top_k, bool renormalize = true,
             const Storage& storage = {}) {
  Case test{"routing"};
  test.op = MoeRoute{.logits = test.AddInput(dtype, {tokens, experts}, storage, 2),
                     .top_k = top_k,
                     .renormalize = renormalize};
  test.AddOutputs({});
  return test;
}

Cases RouteCases(DType dtype) {
  Cases cases;
  cases.push_back(Routing(dtype, 1, 1, 1));
  cases.push_back(Routing(dtype, 0, 8, 2));
  cases.push_back(Routing(dtype, 16, 32, 4));
  cases.push_back(Routing(dtype, 700, 13, 3, false, {.step = 2, .padding = 1}));
  cases.push_back(Routing(dtype, 9, 300, 300));
  cases.push_back(Routing(dtype, 3, 4096, 2));
  const auto logits = [&](Case test) {
    return Get<MoeRoute>(cases.emplace_back(std::move(test)).op).logits;
  };
  Assign(logits(Routing(dtype, 40, 70, 5)), [](const Dims& i) {
    return (i[0] + i[1]) % 9 == 0 ? -0.0 : i[1] % 2 == 0 ? 0.0 : -kInf;
  });

  constexpr std::array<std::array<double, 4>, 3> kLogits = {
      {{1, 0, 2, 0}, {2, 1, 0, 0}, {1, 0, 2, 0}}};
  Assign(logits(Routing(dtype, 3, 4, 2)), [&](const Dims& i) { return kLogits[i[0]][i[1]]; });
  cases.back().check = [](const Op& result) {
    const auto& op = Get<MoeRoute>(result);
    KS_RETURN_IF_ERROR(
        Holds(op.offsets, [](const Dims& i) { return std::array{0, 3, 4, 6, 6}[i[0]]; }));
    return Holds(op.order, [](const Dims& i) { return std::array{1, 2, 5, 3, 0, 4}[i[0]]; });
  };
  for (const double bad : {double{NAN}, double{kInf}, double{-kInf}}) {
    Assign(logits(Routing(dtype, 5, 8, 2)), [&](const Dims& i) { return i[0] == 3 ? bad : 0; });
    cases.back().error = "logits row 3";
  }
  return cases;
}

Case DrawRouting(uint64_t seed) {
  Draw draw(seed);
  const int64_t groups = draw.Pick({1, 1, 2, 8, 64}), size = draw.Length(groups > 8 ? 32 : 80);
  const int64_t top_groups = draw.Between(1, groups);
  Case test = Routing(draw.FloatDType(), draw.Length(draw.OneIn(2) ? 32 : 200), groups * size,
                      draw.Between(1, std::min<int64_t>(top_groups * size, 9)), draw.OneIn(2));
  auto& op = Get<MoeRoute>(test.op);
  op.scoring = draw.Pick({Scoring::kSoftmax, Scoring::kSigmoid});
  op.groups = groups;
  op.top_groups = top_groups;
  op.scale = draw.Pick({1.0F, 2.5F});
  if (draw.OneIn(2)) op.bias = test.AddInput(draw.FloatDType(), {groups * size}, {.step = 2}, 0.1F);
  if (op.bias.present() && draw.OneIn(10)) {
    op.bias.Store(0, draw.Pick({double{NAN}, double{-kInf}}));
    test.error = "bias[0] is not finite";
  }
  return test;
}

using RouteTest = Conformance;
TEST_P(RouteTest, RandomOptions) { ExpectOfRandomCases(DrawRouting); }
TEST_P(RouteTest, Choices) { ExpectInEachDType(RouteCases); }
INSTANTIATE_TEST_SUITE_P(, RouteTest, testing::ValuesIn(SubjectsFor(MoeRoute::kName)),
                         testing::PrintToStringParamName());

struct Spec {
  std::string why;
  std::vector<int64_t> rows = {5, 0, 70, 1, 0, 20};  // Of each expert.
  int64_t n = 136, k = 160, top_k = 4;
  bool trans_b = true, gather = false, scatter = false, bias = false;
  DType a = kNone, b = kNone;  // The table's if unset.
  Dims b_scale;
  std::optional<WeightSpec> weight;
  Storage storage;
};

Case Build(const Spec& spec, DType dtype) {
  Case test{spec.why};
  const int64_t experts = std::ssize(spec.rows);
  const int64_t m = std::reduce(spec.rows.begin(), spec.rows.end());
  GroupedGemm op{.gemm = {.trans_b = spec.trans_b},
                 .offsets = test.AddInput(kInt32, {experts + 1}),
                 .gather = spec.gather};
  Assign(op.offsets, [&](const Dims& i) {
    return static_cast<double>(std::reduce(spec.rows.begin(), spec.rows.begin() + i[0]));
  });
  Gemm& gemm = op.gemm;
  gemm.a = test.AddInput(spec.a == kNone ? dtype : spec.a,
                         {spec.gather ? m / spec.top_k : m, spec.k}, spec.storage);
  if (spec.a != kNone) gemm.a_scale = test.AddInput(kFloat32, {gemm.a.shape[0]});
  gemm.b = spec.weight ? AddPacked(test, *spec.weight, {experts, spec.n, spec.k}, gemm.packed)
                       : test.AddInput(spec.b == kNone ? dtype : spec.b,
                                       spec.trans_b ? Dims{experts, spec.n, spec.k}
                                                    : Dims{experts, spec.k, spec.n});
  if (!spec.b_scale.empty()) gemm.b_scale = test.AddInput(kFloat32, spec.b_scale);
  if (spec.bias) {
    gemm.bias = test.AddInput(dtype, {experts, spec.n}, spec.storage, 4);
    gemm.activation = Activation::kSilu;
  }
  if (spec.scatter)
    op.weights = test.AddInput(kFloat32, {m / spec.top_k, spec.top_k}, spec.storage);
  if (spec.gather || spec.scatter) {
    std::vector<double> slots(m);
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::shuffle(slots, std::mt19937(m));
    op.order = test.AddInput(kInt32, {m});
    Assign(op.order, [&](const Dims& i) { return slots[i[0]]; });
  }
  test.op = op;
  test.AddOutputs(spec.storage);
  return test;
}

Cases GroupedCases(DType dtype) {
  const WeightSpec mxfp4{.format = WeightFormat::kMxfp4};
  const WeightSpec fp8{.format = WeightFormat::kFp8, .scales = kFloat32, .values = kFloat8E4M3};
  const std::vector<int64_t> large = {200, 0, 33, 129, 450, 0};
  const std::vector<Spec> specs = {
      {.why = "ragged groups"},
      {.why = "experts along n", .trans_b = false, .bias = true},
      {.why = "one expert", .rows = {40}},
      {.why = "one row", .rows = {0, 0, 1}},
      {.why = "large groups", .rows = large, .n = 264, .gather = true},
      {.why = "large groups along n", .rows = large, .n = 264, .trans_b = false, .scatter = true},
      {.why = "gather and scatter", .gather = true, .scatter = true, .bias = true},
      {.why = "odd sizes and views",
       .n = 37,
       .k = 51,
       .gather = true,
       .scatter = true,
       .storage = {.offset = 1, .step = 2}},
      {.why = "unaligned rows", .bias = true, .storage = {.offset = 1, .padding = 1}},
      {.why = "MXFP4", .gather = true, .bias = true, .weight = mxfp4},
      {.why = "large groups of MXFP4", .rows = large, .scatter = true, .weight = mxfp4},
      {.why = "packed FP8", .a = kFloat8E4M3, .weight = fp8},
      {.why = "FP8 with a scale for each expert",
       .gather = true,
       .a = kFloat8E4M3,
       .b = kFloat8E4M3,
       .b_scale = {6}},
      {.why = "FP8 by rows", .b = kFloat8E5M2, .b_scale = {6, 136}},
      {.why = "FP8 in tiles",
       .rows = large,
       .scatter = true,
       .b = kFloat8E4M3,
       .b_scale = {6, 2, 2}},
      {.why = "FP8 along n", .trans_b = false, .b = kFloat8E4M3, .b_scale = {6, 2, 2}},
      {.why = "no depth", .k = 0, .bias = true},
  };
  Cases cases;
  for (const Spec& spec : specs) cases.push_back(Build(spec, dtype));
  return cases;
}

using GroupedTest = Conformance;
TEST_P(GroupedTest, Groups) {
  for (const DType dtype : kFloatDTypes) {
    if (dtype != kFloat32 || GetParam().backend != "grouped")
      ExpectWithEachCandidate(GroupedCases(dtype));
  }
}
TEST_P(GroupedTest, EachFormat) {
  Cases cases;
  for (const WeightSpec& weight : EveryWeightSpec()) {
    if (!weight.takes_experts()) continue;
    cases.push_back(Build({.why = weight.why,
                           .rows = {3, 0, 20, 1},
                           .n = 24,
                           .k = 256,
                           .gather = cases.size() % 3 != 0,
                           .weight = weight},
                          cases.size() % 2 == 0 ? kBFloat16 : kFloat16));
  }
  ExpectWithEachCandidate(cases);
}
TEST_P(GroupedTest, SelfTest) { ExpectSelfTestsToPass(GroupedCases(kBFloat16)); }

TEST_P(GroupedTest, BadIndices) {
  Cases cases;
  const auto spoil = [&](Tensor GroupedGemm::* indices, int64_t entry, std::optional<double> value,
                         std::string error) {
    Case& test = cases.emplace_back(Build({.gather = true, .scatter = true}, kBFloat16));
    const Tensor& tensor = Get<GroupedGemm>(test.op).*indices;
    tensor.Store(entry, value.value_or(tensor.Load(0)));
    test.error = std::move(error);
  };
  spoil(&GroupedGemm::offsets, 0, 1, "offsets[0] is 1");
  spoil(&GroupedGemm::offsets, 3, 2, "offsets[3] is 2");
  spoil(&GroupedGemm::offsets, 3, 1e9, "offsets[3] is 1000000000");
  spoil(&GroupedGemm::offsets, 6, 95, "offsets[6] is 95");
  spoil(&GroupedGemm::order, 9, -1, "order[9] is -1");
  spoil(&GroupedGemm::order, 9, 96, "order[9] is 96");
  spoil(&GroupedGemm::order, 9, std::nullopt, "order[9] is");
  Expect(cases);
}

TEST_P(GroupedTest, RandomOptions) {
  ExpectOfRandomCases([](uint64_t seed) {
    Draw draw(seed);
    Spec spec{.why = absl::StrCat("draw ", seed),
              .rows = std::vector<int64_t>(draw.Between(1, 9)),
              .n = 8 * draw.Between(1, 40),
              .k = 32 * draw.Between(1, 9),
              .top_k = draw.Between(1, 3),
              .trans_b = !draw.OneIn(3),
              .gather = draw.OneIn(2),
              .scatter = draw.OneIn(2),
              .bias = draw.OneIn(2),
              .storage = draw.Aligned()};
    for (int64_t& rows : spec.rows)
      rows = draw.OneIn(4) ? 0 : spec.top_k * draw.Length(draw.OneIn(4) ? 128 : 32);
    if (spec.trans_b && draw.OneIn(2))
      spec.weight = {
          .format = draw.Pick({WeightFormat::kMxfp4, WeightFormat::kInt4, WeightFormat::kGguf})};
    return Build(spec, draw.FloatDType());
  });
}

INSTANTIATE_TEST_SUITE_P(, GroupedTest, testing::ValuesIn(SubjectsFor(GroupedGemm::kName)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kernelserve
