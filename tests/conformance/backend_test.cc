// Every table, on every backend.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "kernels/common/numeric/philox.h"
#include "kernels/cpu/simd/target.h"
#include "tests/conformance/append_cases.h"
#include "tests/conformance/attention_cases.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/gemm_cases.h"
#include "tests/conformance/merge_cases.h"
#include "tests/conformance/sample_cases.h"
#include "tests/conformance/sample_spec.h"
#include "tests/conformance/xla_subjects.h"

namespace kernelserve {
namespace {

// One spec for each way of using index tensors.
AttentionSpecs SelfTestSpecs() {
  const std::vector<Lengths> lengths = {{20, 40}, {0, 7}, {9, 33}};
  return {{.why = "dense", .q_len = 64, .kv_len = 64, .causal = true},
          {.why = "packed", .layout = Layout::kThd, .causal = true, .sequences = lengths},
          {.why = "padded", .causal = true, .sequences = lengths, .prefix_lens = {1, 2, 3}},
          {.why = "packed, with every option",
           .kv_heads = 1,
           .layout = Layout::kThd,
           .sequences = lengths,
           .padding = {1, 1},
           .softcap = 5,
           .sinks = true,
           .alibi = "bh",
           .bias = "hqk",
           .mask = "b1qk",
           .block_mask = "qk",
           .block_size = {8},
           .dropout = 0.25}};
}

template <Cases (*Build)(const AttentionSpecs&, DType)>
class SpecTest : public Conformance {
 protected:
  void ExpectOf(const AttentionSpecs& specs) {
    if (GetParam().backend == "reference") {  // It is slow, and its arithmetic is always float64.
      Expect(Build(specs, DType::kBFloat16));
    } else {
      ExpectInEachDType([&](DType dtype) { return Build(specs, dtype); });
    }
  }
};

using AttentionTest = SpecTest<BuildForward>;
TEST_P(AttentionTest, Shapes) { ExpectInEachDType(AttentionShapeCases); }
TEST_P(AttentionTest, Masks) { ExpectInEachDType(AttentionMaskCases); }
TEST_P(AttentionTest, Values) { ExpectInEachDType(AttentionValueCases); }
TEST_P(AttentionTest, Storage) { ExpectInEachDType(AttentionStorageCases); }
TEST_P(AttentionTest, Ragged) { ExpectOf(RaggedSpecs()); }
TEST_P(AttentionTest, Paged) { ExpectOf(PagedSpecs()); }
TEST_P(AttentionTest, Quantized) { ExpectOf(QuantizedSpecs()); }
TEST_P(AttentionTest, ScoreOptions) { ExpectOf(ScoreSpecs()); }
TEST_P(AttentionTest, MaskTensors) { ExpectOf(MaskTensorSpecs()); }
TEST_P(AttentionTest, Dropout) { ExpectOf(DropoutSpecs()); }
TEST_P(AttentionTest, Chunks) { ExpectOf(ChunkSpecs()); }
TEST_P(AttentionTest, LeftPadding) { ExpectOf(LeftPaddingSpecs()); }
TEST_P(AttentionTest, BadIndices) { ExpectInEachDType(AttentionBadIndexCases); }
TEST_P(AttentionTest, KnownAnswers) { ExpectInEachDType(AttentionKnownAnswers); }
TEST_P(AttentionTest, RandomOptions) { ExpectOfRandomCases(RandomAttentionCase); }
TEST_P(AttentionTest, RandomDenseOptions) { ExpectOfRandomCases(RandomDenseAttentionCase); }

TEST_P(AttentionTest, SelfTest) {
  AttentionSpecs specs = SelfTestSpecs();
  specs.push_back({.why = "paged",
                   .q_len = 3,
                   .batch = 2,
                   .page_size = 16,
                   .cache_dtype = DType::kFloat8E4M3,
                   .scales = CacheScales::kPerHead});
  ExpectSelfTestsToPass(BuildForward(specs, DType::kFloat16));
}
INSTANTIATE_TEST_SUITE_P(, AttentionTest, testing::ValuesIn(SubjectsFor(Attention::kName)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Pjrt, AttentionTest, testing::Values(XlaSubject(Attention::kName)),
                         testing::PrintToStringParamName());

using Float32AttentionTest = Conformance;
TEST_P(Float32AttentionTest, RandomOptions) { ExpectOfRandomCases(RandomFloat32AttentionCase); }
TEST_P(Float32AttentionTest, LongRowsLoseNoAccuracy) {
  Cases cases =
      BuildForward({{.why = "long rows", .q_len = 20, .kv_len = 30000, .magnitude = 0.1F},
                    {.why = "large scores", .kv_len = 2000, .head_dim = 128, .magnitude = 5}},
                   DType::kFloat32);
  Fill(ForwardOf(cases[0]).v, 1.2345678);  // So that no error cancels.
  Expect(cases);
}
INSTANTIATE_TEST_SUITE_P(, Float32AttentionTest,
                         testing::ValuesIn(SubjectsOnly(Attention::kName, {"tf32x3"})),
                         testing::PrintToStringParamName());

using Float8WeightsTest = Conformance;
TEST_P(Float8WeightsTest, Options) { Expect(BuildForward(Float8WeightSpecs(), DType::kBFloat16)); }
INSTANTIATE_TEST_SUITE_P(, Float8WeightsTest,
                         testing::ValuesIn(SubjectsOnly(Attention::kName, {"hopper", "cpu"})),
                         testing::PrintToStringParamName());

using BiasGradientTest = Conformance;
TEST_P(BiasGradientTest, EachRepeatGivesTheSameBits) {
  ExpectRepeatsToAgree(BuildBackward(
      AttentionSpecs{{.why = "a bias that sequences and heads share", .batch = 3, .bias = "qk"}},
      GetParam().backend == "tf32x3" ? DType::kFloat32 : DType::kBFloat16));
}
INSTANTIATE_TEST_SUITE_P(, BiasGradientTest,
                         testing::ValuesIn(SubjectsOnly(AttentionBackward::kName,
                                                        {"hopper", "tf32x3", "cpu"})),
                         testing::PrintToStringParamName());

using BackwardTest = SpecTest<BuildBackward>;
TEST_P(BackwardTest, Shapes) { ExpectOf(BackwardShapeSpecs()); }
TEST_P(BackwardTest, Masks) { ExpectOf(BackwardMaskSpecs()); }
TEST_P(BackwardTest, Storage) { ExpectOf(BackwardStorageSpecs()); }
TEST_P(BackwardTest, Ragged) { ExpectOf(RaggedSpecs()); }
TEST_P(BackwardTest, ScoreOptions) { ExpectOf(ScoreSpecs()); }
TEST_P(BackwardTest, MaskTensors) { ExpectOf(MaskTensorSpecs()); }
TEST_P(BackwardTest, Dropout) { ExpectOf(DropoutSpecs()); }
TEST_P(BackwardTest, Chunks) { ExpectOf(ChunkSpecs()); }
TEST_P(BackwardTest, LeftPadding) { ExpectOf(LeftPaddingSpecs()); }
TEST_P(BackwardTest, BadIndices) { ExpectInEachDType(BackwardBadIndexCases); }
TEST_P(BackwardTest, RandomOptions) { ExpectOfRandomCases(RandomBackwardCase); }
TEST_P(BackwardTest, RandomDenseOptions) { ExpectOfRandomCases(RandomDenseBackwardCase); }
TEST_P(BackwardTest, SelfTest) {
  ExpectSelfTestsToPass(BuildBackward(SelfTestSpecs(), DType::kFloat16));
}
INSTANTIATE_TEST_SUITE_P(, BackwardTest, testing::ValuesIn(SubjectsFor(AttentionBackward::kName)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Pjrt, BackwardTest, testing::Values(XlaSubject(AttentionBackward::kName)),
                         testing::PrintToStringParamName());

using AppendTest = Conformance;
TEST_P(AppendTest, Caches) { ExpectInEachDType(AppendCases); }
TEST_P(AppendTest, KnownAnswers) { ExpectInEachDType(AppendKnownAnswers); }
TEST_P(AppendTest, BadIndicesWriteNothing) { Expect(AppendBadIndexCases()); }
TEST_P(AppendTest, RandomOptions) { ExpectOfRandomCases(RandomAppendCase); }
TEST_P(AppendTest, SelfTest) { ExpectSelfTestsToPass(AppendCases(DType::kFloat16)); }
INSTANTIATE_TEST_SUITE_P(, AppendTest, testing::ValuesIn(SubjectsFor(AppendKv::kName)),
                         testing::PrintToStringParamName());

using MergeTest = Conformance;
TEST_P(MergeTest, Parts) { ExpectInEachDType(MergeCases); }
TEST_P(MergeTest, KnownAnswers) { ExpectInEachDType(MergeKnownAnswers); }
TEST_P(MergeTest, RandomOptions) { ExpectOfRandomCases(RandomMergeCase); }
TEST_P(MergeTest, SelfTest) { ExpectSelfTestsToPass(MergeCases(DType::kFloat16)); }
INSTANTIATE_TEST_SUITE_P(, MergeTest, testing::ValuesIn(SubjectsFor(MergeAttention::kName)),
                         testing::PrintToStringParamName());

using GemmTest = Conformance;
TEST_P(GemmTest, Shapes) { ExpectInEachDType(GemmShapeCases); }
TEST_P(GemmTest, Epilogues) { ExpectInEachDType(GemmEpilogueCases); }
TEST_P(GemmTest, Storage) { ExpectInEachDType(GemmStorageCases); }
TEST_P(GemmTest, KnownAnswers) { ExpectInEachDType(GemmKnownAnswers); }
TEST_P(GemmTest, RandomOptions) { ExpectOfRandomCases(RandomGemmCase); }
INSTANTIATE_TEST_SUITE_P(, GemmTest,
                         testing::ValuesIn(SubjectsBut(Gemm::kName,
                                                       {"tiny", "quantized", "skinny"})),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Pjrt, GemmTest, testing::Values(XlaSubject(Gemm::kName)),
                         testing::PrintToStringParamName());

using FewRowsTest = Conformance;
TEST_P(FewRowsTest, RandomOptions) { ExpectOfRandomCases(RandomFewRowsCase); }
INSTANTIATE_TEST_SUITE_P(, FewRowsTest,
                         testing::ValuesIn(SubjectsBut(Gemm::kName, {"tiny", "quantized"})),
                         testing::PrintToStringParamName());

using TinyGemmTest = Conformance;
TEST_P(TinyGemmTest, KnownAnswers) { ExpectInEachDType(GemmKnownAnswers); }
TEST_P(TinyGemmTest, RandomOptions) { ExpectOfRandomCases(RandomTinyGemmCase); }
INSTANTIATE_TEST_SUITE_P(, TinyGemmTest,
                         testing::ValuesIn(SubjectsOnly(Gemm::kName, {"tiny", "cpu"})),
                         testing::PrintToStringParamName());

using StreamedWeightTest = Conformance;
TEST_P(StreamedWeightTest, EachRepeatGivesTheSameBits) {
  ExpectRepeatsToAgree(StreamedWeightCases());
}
INSTANTIATE_TEST_SUITE_P(, StreamedWeightTest,
                         testing::ValuesIn(SubjectsOnly(Gemm::kName, {"skinny"})),
                         testing::PrintToStringParamName());

TEST(PhiloxTest, GivesThePublishedWords) {
  EXPECT_EQ(Philox(0, {}), (PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
}

using SampleTest = Conformance;
TEST_P(SampleTest, Filters) { ExpectInEachDType(SampleFilterCases); }
TEST_P(SampleTest, Values) { ExpectInEachDType(SampleValueCases); }
TEST_P(SampleTest, Storage) { ExpectInEachDType(SampleStorageCases); }
TEST_P(SampleTest, KnownAnswers) { ExpectInEachDType(SampleKnownAnswers); }
TEST_P(SampleTest, Adjustments) { ExpectInEachDType(SampleAdjustmentCases); }
TEST_P(SampleTest, Logprobs) { ExpectInEachDType(SampleLogprobCases); }
TEST_P(SampleTest, Drafts) { ExpectInEachDType(SampleDraftCases); }
TEST_P(SampleTest, OptionAnswers) { ExpectInEachDType(SampleOptionAnswers); }
TEST_P(SampleTest, BadValues) { ExpectInEachDType(SampleRefusals); }
TEST_P(SampleTest, TensorOptions) { ExpectInEachDType(SampleTensorOptionCases); }
TEST_P(SampleTest, SparseBias) { ExpectInEachDType(SampleSparseBiasCases); }
TEST_P(SampleTest, BadRowsAreRefused) { ExpectInEachDType(SampleRowRefusals); }
TEST_P(SampleTest, BadRowsAreSkipped) { ExpectInEachDType(SampleSkippedRowCases); }
TEST_P(SampleTest, SelfTest) {
  for (const auto table :
       {SampleDraftCases, SampleTensorOptionCases, SampleSparseBiasCases, SampleSkippedRowCases})
    ExpectSelfTestsToPass(table(DType::kFloat16));
}
TEST_P(SampleTest, Frequencies) { Expect(SampleFrequencyCases()); }
TEST_P(SampleTest, RandomOptions) { ExpectOfRandomCases(RandomSampleCase); }

// A seed stands for a whole row here: it also picks the row's logits and options.
Case RowsOf(const std::vector<uint64_t>& seeds) {
  constexpr int64_t kKinds = 8;
  const Sample kinds = WithEachFilter({.rows = kKinds}).options;
  SampleSpec spec = {.rows = std::ssize(seeds), .vocabulary = 17000, .options = {.seed = seeds}};
  for (const uint64_t seed : seeds) {
    spec.options.temperature.push_back(kinds.temperature[seed % kKinds]);
    spec.options.top_k.push_back(kinds.top_k[seed % kKinds]);
    spec.options.top_p.push_back(kinds.top_p[seed % kKinds]);
    spec.options.min_p.push_back(kinds.min_p[seed % kKinds]);
  }
  Case test = BuildSample(spec, DType::kFloat32);
  Assign(SampleOf(test).logits, [&](const Dims& index) {
    const uint64_t seed = seeds[index[0]];
    return seed % 11 == 0 ? 0 : Philox(seed, {static_cast<uint32_t>(index[1]), 9})[0] * 0x1p-30;
  });
  return test;
}

TEST_P(SampleTest, ADrawDependsOnlyOnItsRow) {
  std::vector<uint64_t> seeds = {11, 22, 33, 44, 8, 9, 10, 3, 12, 13, 14, 15};
  Cases cases;
  for (const uint64_t seed : seeds) cases.push_back(RowsOf({seed}));
  for (const int shift : {0, 1, 5}) {
    std::ranges::rotate(seeds, seeds.begin() + shift);
    cases.push_back(RowsOf({seeds.begin(), seeds.begin() + 3}));
    if (GetParam().backend != "reference") cases.push_back(RowsOf(seeds));
  }
  std::map<uint64_t, std::set<std::pair<double, double>>> results_by_seed;
  for (const PlacedCase& placed : Expect(cases)) {
    const auto op = Get<Sample>(placed.Result());
    for (int64_t row = 0; row < std::ssize(op.seed); ++row)
      results_by_seed[op.seed[row]].emplace(op.tokens.Load(row), op.logprobs.Load(row));
  }
  for (const auto& [seed, results] : results_by_seed)
    EXPECT_EQ(results.size(), 1U) << "seed " << seed;
  EXPECT_NE(results_by_seed[11], results_by_seed[22]);
}
INSTANTIATE_TEST_SUITE_P(, SampleTest, testing::ValuesIn(SubjectsFor(Sample::kName)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Pjrt, SampleTest, testing::Values(XlaSubject(Sample::kName)),
                         testing::PrintToStringParamName());

// The tests above reach only the best instruction set that this processor has.
class OlderProcessorTest : public Conformance {
 protected:
  void ExpectOnEachOlderTarget(Cases (*table)(DType), Case (*draw)(uint64_t)) {
    constexpr uint64_t kDraws = 30;
    Cases cases = table(DType::kFloat16);
    for (uint64_t seed = 0; seed < kDraws; ++seed) cases.push_back(draw(seed));
    const int64_t supported = hwy::SupportedTargets();
    const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
    for (const int64_t target : {int64_t{HWY_AVX2}, int64_t{HWY_SCALAR}}) {
      if (target != HWY_SCALAR && (supported & target) == 0) continue;
      hwy::SetSupportedTargetsForTest(target);
      SCOPED_TRACE(hwy::TargetName(target));
      ASSERT_STREQ(SimdTargetName(), hwy::TargetName(target));
      Expect(cases);
    }
  }
};

TEST_P(OlderProcessorTest, GivesTheSameAnswers) {
  const absl::string_view op = GetParam().op;
  if (op == Attention::kName) ExpectOnEachOlderTarget(AttentionValueCases, RandomAttentionCase);
  if (op == AttentionBackward::kName) {
    ExpectOnEachOlderTarget([](DType dtype) { return BuildBackward(DropoutSpecs(), dtype); },
                            RandomBackwardCase);
  }
  if (op == Gemm::kName) ExpectOnEachOlderTarget(GemmEpilogueCases, RandomGemmCase);
  if (op == Sample::kName) ExpectOnEachOlderTarget(SampleValueCases, RandomSampleCase);
}
INSTANTIATE_TEST_SUITE_P(, OlderProcessorTest,
                         testing::Values(Subject{"cpu", Attention::kName, "cpu"},
                                         Subject{"cpu", AttentionBackward::kName, "cpu"},
                                         Subject{"cpu", Gemm::kName, "cpu"},
                                         Subject{"cpu", Sample::kName, "cpu"}),
                         [](const auto& test) { return absl::StrCat("cpu_cpu_", test.param.op); });

}  // namespace
}  // namespace kernelserve
