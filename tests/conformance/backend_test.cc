// Every table, on every backend.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <map>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "kernels/common/philox.h"
#include "kernels/cpu/simd/target.h"
#include "tests/conformance/attention_cases.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/gemm_cases.h"
#include "tests/conformance/sample_cases.h"

namespace kernelserve {
namespace {

using AttentionTest = Conformance;
TEST_P(AttentionTest, Shapes) { ExpectInEachDType(AttentionShapeCases); }
TEST_P(AttentionTest, Masks) { ExpectInEachDType(AttentionMaskCases); }
TEST_P(AttentionTest, Values) { ExpectInEachDType(AttentionValueCases); }
TEST_P(AttentionTest, Storage) { ExpectInEachDType(AttentionStorageCases); }
TEST_P(AttentionTest, KnownAnswers) { ExpectInEachDType(AttentionKnownAnswers); }
TEST_P(AttentionTest, RandomOptions) { ExpectOfRandomCases(RandomAttentionCase); }
INSTANTIATE_TEST_SUITE_P(, AttentionTest, testing::ValuesIn(SubjectsFor(Attention::kName)),
                         testing::PrintToStringParamName());

using GemmTest = Conformance;
TEST_P(GemmTest, Shapes) { ExpectInEachDType(GemmShapeCases); }
TEST_P(GemmTest, Epilogues) { ExpectInEachDType(GemmEpilogueCases); }
TEST_P(GemmTest, Storage) { ExpectInEachDType(GemmStorageCases); }
TEST_P(GemmTest, KnownAnswers) { ExpectInEachDType(GemmKnownAnswers); }
TEST_P(GemmTest, RandomOptions) { ExpectOfRandomCases(RandomGemmCase); }
INSTANTIATE_TEST_SUITE_P(, GemmTest, testing::ValuesIn(SubjectsFor(Gemm::kName)),
                         testing::PrintToStringParamName());

TEST(PhiloxTest, GivesThePublishedWords) {
  EXPECT_EQ(Philox(0, {}), (PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
}

using SampleTest = Conformance;
TEST_P(SampleTest, Filters) { ExpectInEachDType(SampleFilterCases); }
TEST_P(SampleTest, Values) { ExpectInEachDType(SampleValueCases); }
TEST_P(SampleTest, Storage) { ExpectInEachDType(SampleStorageCases); }
TEST_P(SampleTest, KnownAnswers) { ExpectInEachDType(SampleKnownAnswers); }
TEST_P(SampleTest, Frequencies) { Expect(SampleFrequencyCases()); }
TEST_P(SampleTest, RandomOptions) { ExpectOfRandomCases(RandomSampleCase); }

TEST_P(SampleTest, ADrawDependsOnlyOnItsRow) {
  const std::vector<std::vector<uint64_t>> batches = {
      {11, 22, 33, 44}, {44, 33, 22, 11}, {11}, {22}, {33}, {44}, {987654321, 22, 0, 0}, {0}};
  Cases cases;
  for (const std::vector<uint64_t>& seeds : batches) cases.push_back(EqualLogits(seeds));
  std::map<uint64_t, std::set<double>> tokens_by_seed;
  for (const PlacedCase& placed : Expect(cases)) {
    const auto op = std::get<Sample>(placed.Result());
    for (int64_t row = 0; row < std::ssize(op.seed); ++row) {
      tokens_by_seed[op.seed[row]].insert(op.tokens.Load(row));
    }
  }
  for (const auto& [seed, tokens] : tokens_by_seed) EXPECT_EQ(tokens.size(), 1U) << "seed " << seed;
  EXPECT_NE(tokens_by_seed[11], tokens_by_seed[22]);
}
INSTANTIATE_TEST_SUITE_P(, SampleTest, testing::ValuesIn(SubjectsFor(Sample::kName)),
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
  if (op == Gemm::kName) ExpectOnEachOlderTarget(GemmEpilogueCases, RandomGemmCase);
  if (op == Sample::kName) ExpectOnEachOlderTarget(SampleValueCases, RandomSampleCase);
}
INSTANTIATE_TEST_SUITE_P(, OlderProcessorTest,
                         testing::Values(Subject{"cpu", Attention::kName, "cpu"},
                                         Subject{"cpu", Gemm::kName, "cpu"},
                                         Subject{"cpu", Sample::kName, "cpu"}),
                         [](const auto& test) { return absl::StrCat("cpu_cpu_", test.param.op); });

}  // namespace
}  // namespace kernelserve
