// Which backends each generation of GPU has. A kernel that is launched on another one traps.
#include <gtest/gtest.h>

#include "tests/conformance/attention_spec.h"
#include "tests/conformance/checkpoints.h"
#include "tests/conformance/placed_case.h"
#include "tests/conformance/subject.h"
#include "tests/conformance/test_device.h"

namespace kernelserve {
namespace {

constexpr DType kDType = DType::kFloat16;

// One that the backend takes on any card that has it.
Case UsualCase(const Subject& subject) {
  const AttentionSpec attention = {.why = "dense", .q_len = 64, .kv_len = 64};
  const DType dtype = subject.backend == "tf32x3" ? DType::kFloat32 : kDType;
  if (subject.op == Attention::kName) return BuildForward(attention, dtype);
  if (subject.op == AttentionBackward::kName) return BuildBackward(attention, dtype);
  Case test{"a few rows"};
  Gemm gemm{.a = test.AddInput(kDType, {2, 128}), .trans_b = true};
  if (subject.op == GroupedGemm::kName) {
    gemm.b = test.AddInput(kDType, {1, 64, 128});
    test.op = GroupedGemm{.gemm = gemm, .offsets = test.AddInput(DType::kInt32, {2})};
  } else {
    gemm.b = subject.backend == "quantized" ? AddPacked(test, {}, {64, 128}, gemm.packed)
                                            : test.AddInput(kDType, {64, 128});
    test.op = subject.op == Gemm::kName ? Op(gemm) : FusedGemm{.gemm = gemm, .norm_eps = 1e-5F};
  }
  test.AddOutputs({});
  return test;
}

class GenerationTest : public DeviceFixture, public testing::WithParamInterface<Subject> {
 protected:
  void SetUp() override { Open("cuda"); }
};

TEST_P(GenerationTest, DeclinesOnlyOnCardsThatLackIt) {
  const Subject& subject = GetParam();
  const Case test = UsualCase(subject);
  ASSERT_EQ(Validate(test.op), absl::OkStatus());
  const absl::StatusOr<PlacedCase> placed = PlacedCase::Upload(test, device());
  ASSERT_EQ(placed.status(), absl::OkStatus());
  const AnyBackend* const backend = opened().Find(subject.op, subject.backend);
  ASSERT_NE(backend, nullptr);
  const Verdict verdict = opened().runner.Check(*backend, placed->op(), /*pinned=*/true);
  EXPECT_EQ(verdict.kind != Verdict::Kind::kDecline, RunsOn(subject, device().info().sm))
      << verdict.reason;
}

std::vector<Subject> SubjectsThatTuringLacks() {
  std::vector<Subject> subjects = Subjects();
  std::erase_if(subjects, [](const Subject& subject) {
    // Hopper's fusions share the checks of its plain products.
    return RunsOn(subject, 75) ||
           (subject.backend == "hopper" && FindOp(subject.op)->row().is_fusion);
  });
  return subjects;
}
INSTANTIATE_TEST_SUITE_P(, GenerationTest, testing::ValuesIn(SubjectsThatTuringLacks()),
                         [](const auto& test) {
                           return absl::StrCat(test.param.op, "_cuda_", test.param.backend);
                         });

}  // namespace
}  // namespace kernelserve
