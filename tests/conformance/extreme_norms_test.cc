// Norms of rows that are constant, far from 0, huge or tiny, on every backend.
#include <cmath>
#include <vector>

#include "tests/conformance/checkpoints.h"
#include "tests/conformance/conformance.h"

namespace kernelserve {
namespace {

using enum DType;

// Both lists repeat along the row.
struct Row {
  int64_t width;
  float eps;
  std::vector<double> x, out;
};

auto Repeating(const std::vector<double>& values) {
  return [values](const Dims& index) { return values[index.back() % values.size()]; };
}

Case Build(RowKind kind, DType dtype, const Row& row) {
  Case test{absl::StrCat("a row that starts with ", row.x[0], ", eps ", row.eps)};
  const Normalize op{.kind = kind, .x = test.AddInput(dtype, {2, row.width}), .eps = row.eps};
  Assign(op.x, Repeating(row.x));
  test.op = op;
  test.AddOutputs({});
  test.check = [row](const Op& result) {
    return Holds(Get<Normalize>(result).out, Repeating(row.out));
  };
  return test;
}

class ExtremeNormsTest : public Conformance {
 protected:
  static RowKind Kind() {
    return GetParam().op == "rms_norm" ? RowKind::kRmsNorm : RowKind::kLayerNorm;
  }
};

TEST_P(ExtremeNormsTest, ConstantRows) {
  ExpectInEachDType([](DType dtype) {
    const double out = Kind() == RowKind::kRmsNorm ? 1 : 0;
    Cases cases;
    for (const int64_t width : {7, 768, 5000, 100000}) {
      for (const double x : {3.3, 1000.1, dtype == kFloat16 ? 65504 : 3e38})
        cases.push_back(Build(Kind(), dtype, {width, 1e-12F, {x}, {out}}));
    }
    return cases;
  });
}

TEST_P(ExtremeNormsTest, HugeAndTinyRows) {
  ExpectInEachDType([](DType dtype) {
    const std::vector<double> sizes = dtype == kFloat16
                                          ? std::vector<double>{65504, 0x1p-24}
                                          : std::vector<double>{2e19, 3e38, 1e-22, 1e-30, 0x1p-133};
    Cases cases;
    for (const int64_t width : {2, 4096}) {
      for (const double x : sizes)
        cases.push_back(Build(Kind(), dtype, {width, x > 1 ? 1e-6F : 0, {x, -x}, {1, -1}}));
    }
    return cases;
  });
}

// Verify alone judges these, as it is exact about a norm's statistics.
TEST_P(ExtremeNormsTest, RowsWithALargeMean) {
  ExpectInEachDType([](DType dtype) {
    Cases cases;
    for (const double mean : {3.0, 5.0, -100.0, 1e4, dtype == kFloat16 ? 3e4 : 1e7}) {
      for (const int64_t width : {333, 4096}) {
        Case& test = cases.emplace_back(Case{absl::StrCat("a mean of ", mean)});
        const Normalize op{.kind = Kind(),
                           .x = test.AddInput(dtype, {3, width}),
                           .weight = test.AddInput(dtype, {width}),
                           .residual = test.AddInput(dtype, {3, width})};
        Fill(op.residual, mean);
        test.op = op;
        test.AddOutputs({});
      }
    }
    return cases;
  });
}

std::vector<Subject> NormSubjects() {
  std::vector<Subject> subjects = SubjectsFor("rms_norm");
  std::ranges::copy(SubjectsFor("layer_norm"), std::back_inserter(subjects));
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(, ExtremeNormsTest, testing::ValuesIn(NormSubjects()),
                         [](const auto& test) {
                           return absl::StrCat(test.param.op, "_", test.param.device, "_",
                                               test.param.backend);
                         });

using FusedNormTest = Conformance;

// Each row becomes 1, -1, 1 and so on, and so does each row of the weight.
TEST_P(FusedNormTest, HugeAndTinyRows) {
  constexpr int64_t kWidth = 4096;
  Cases cases;
  for (const double size : {2e19, 3e38, 1e-22, 1e-30, 0x1p-133}) {
    Case& test = cases.emplace_back(Case{absl::StrCat("a row of ", size, " between plain ones")});
    FusedGemm op{{.a = test.AddInput(kBFloat16, {3, kWidth}),
                  .b = test.AddInput(kBFloat16, {32, kWidth}),
                  .trans_b = true}};
    op.norm_eps = size > 1 ? 1e-6F : 0;
    const auto signs = Repeating({1, -1});
    Assign(op.gemm.a, [&](const Dims& index) { return signs(index) * (index[0] == 1 ? size : 3); });
    Assign(op.gemm.b, signs);
    if (GetParam().backend == "quantized") {
      const PackWeight bytes{.format = WeightFormat::kInt8,
                             .shape = op.gemm.b.shape,
                             .weight = test.AddInput(kInt8, op.gemm.b.shape),
                             .weight_scale = test.AddInput(kFloat32, {1})};
      Assign(bytes.weight, signs);
      Fill(bytes.weight_scale, 1);
      op.gemm.b = AddPacked(test, bytes, op.gemm.packed);
    }
    test.op = op;
    test.AddOutputs({});
    test.check = [](const Op& result) {
      return Holds(Get<FusedGemm>(result).gemm.out, Repeating({kWidth}));
    };
  }
  Expect(cases);
}
INSTANTIATE_TEST_SUITE_P(, FusedNormTest,
                         testing::ValuesIn(SubjectsBut(FusedGemm::kName, {"hopper"})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kernelserve
