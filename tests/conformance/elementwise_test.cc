// Every elementwise op and reduction in the table, on every backend. The cases come from the rows,
// so a new op is tested here with no edit.
#include <algorithm>

#include "engine/ops/reference.h"
#include "kernels/common/elementwise/row.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/drawn_tensors.h"

namespace kernelserve {
namespace {

using enum DType;

DType AnyDType(Draw& draw) {
  return draw.Pick({kFloat32, kFloat16, kBFloat16, kFloat64, kInt8, kUInt8, kInt16, kInt32, kInt64,
                    kBool, kComplex64, kComplex128});
}

Number AnyNumber(Draw& draw) {
  return draw.Pick<Number>({Number::Integer(3),
                            Number::Integer(-1),
                            Number::Real(0.1),
                            Number::Real(-2.5),
                            {kBool, 1},
                            {kComplex128, 0, {0.5, -2}}});
}

// A shape that broadcasts to `shape`.
Dims Within(Draw& draw, const Dims& shape) {
  Dims smaller(shape.begin() + draw.Between(0, std::ssize(shape)), shape.end());
  for (int64_t& size : smaller) size = draw.OneIn(4) ? 1 : size;
  return smaller;
}

void DrawInputs(DrawnTensors& t, Elementwise& op) {
  Draw& draw = t.draw;
  const Dims shape = t.Shape(t.Width());
  const bool mixes = draw.OneIn(4);
  const DType usual = draw.OneIn(3) ? AnyDType(draw) : t.dtype;
  const int64_t whole = draw.Between(0, op.row().input_count() - 1);
  for (int i = 0; i < op.row().input_count(); ++i) {
    const ElementwiseInput& rule = op.row().inputs[i];
    if (i != whole && rule.is_optional && draw.OneIn(4)) continue;
    if (rule.is_scalar || (i != whole && !rule.is_condition && draw.OneIn(5))) {
      op.inputs[i].number = AnyNumber(draw);
      continue;
    }
    const DType dtype = rule.is_condition ? kBool : mixes ? AnyDType(draw) : usual;
    const float magnitude =
        IsInteger(dtype) ? draw.Pick({30.0F, 1e8F, 1e18F}) : draw.Pick({1.0F, 30.0F});
    const Dims own = rule.is_per_channel           ? Dims{draw.OneIn(2) ? shape[1] : 1}
                     : i == whole || draw.OneIn(2) ? shape
                                                   : Within(draw, shape);
    const Tensor input = t.Input(dtype, own, magnitude);
    if ((IsFloat(dtype) || dtype == kFloat64) && input.rank() > 0 && draw.OneIn(3))
      PlantHardValues(draw, input);
    op.inputs[i].tensor = input;
  }
}

void DrawAttributes(Draw& draw, Elementwise& op) {
  for (int i = 0; i < op.row().attribute_count(); ++i) {
    const ElementwiseAttribute& rule = op.row().attributes[i];
    if (rule.default_value != ElementwiseAttribute::kRequired && draw.OneIn(2)) continue;
    op.attributes[i] = rule.kind == ElementwiseAttribute::kInteger ? draw.Pick({-1.0, 2.0})
                                                                   : draw.Pick({0.1, 0.25, 2.0});
  }
}

// Whether an integer is divided by 0. It is made so, or not, on purpose.
bool PlantDivisors(Draw& draw, const Elementwise& op) {
  const Tensor& divisor = op.inputs[1].tensor;
  if (!op.divides_integers() || !divisor.present()) return false;
  ForEachElement(divisor, [&](const Dims& /*index*/, int64_t offset) {
    StoreAs(divisor.dtype, divisor.data, offset,
            LoadInteger(divisor.dtype, divisor.data, offset) | 1);
  });
  if (!draw.OneIn(4)) return false;
  divisor.Store(0, 0);
  return true;
}

Case DrawElementwise(const Elementwise& prototype, uint64_t seed) {
  const Fields& fields = FindOp(prototype.name())->row().fields;
  const auto modes =
      std::ranges::find_if(fields, [](const Field& field) { return !field.choices.empty(); });
  // Some mixes of dtypes are refused, and those are drawn again.
  for (;; seed += 1 << 20) {
    DrawnTensors t(seed);
    Elementwise op = prototype;
    if (modes != fields.end())
      op.mode = static_cast<int>(t.draw.Between(0, std::ssize(modes->choices) - 1));
    DrawInputs(t, op);
    DrawAttributes(t.draw, op);
    if (!op.Describe().ok()) continue;
    Case test = t.Finish(op);
    if (PlantDivisors(t.draw, Get<Elementwise>(test.op))) test.error = "other holds 0";
    return test;
  }
}

void DrawInputs(DrawnTensors& t, Reduction& op) {
  Draw& draw = t.draw;
  const Dims shape =
      draw.OneIn(3)
          ? draw.Pick<Dims>(
                {{}, {0, 3}, {70001}, {3, 70001}, {40000, 3}, {5, 3000, 7}, {3, 2, 5, 4, 3}})
          : t.Shape(t.Width());
  const DType dtype = draw.OneIn(2) ? t.dtype : AnyDType(draw);
  op.input = t.Input(dtype, shape, IsInteger(dtype) ? draw.Pick({30.0F, 1e18F}) : 3);
  const auto takes = [&](absl::string_view name) {
    return std::ranges::count(FindOp(op.name())->row().fields, name, &Field::name) > 0;
  };
  for (int64_t axis = 0; takes("dim") && axis < op.input.rank(); ++axis) {
    if (draw.OneIn(2)) op.dim.push_back(draw.OneIn(2) ? axis : axis - op.input.rank());
  }
  op.keepdim = draw.OneIn(2) && takes("keepdim");
  if (draw.OneIn(4) && takes("dtype")) op.dtype = AnyDType(draw);
  if (takes("ord")) op.ord = draw.Pick<double>({2, 2, 1, 0, 0.5, 3, -1, kInf, -kInf});
  if (takes("size")) op.size = Within(draw, shape);
}

Case DrawReduction(const Reduction& prototype, uint64_t seed) {
  for (;; seed += 1 << 20) {
    DrawnTensors t(seed);
    Reduction op = prototype;
    DrawInputs(t, op);
    if (op.Describe().ok()) return t.Finish(op);
  }
}

Case DrawFor(absl::string_view name, uint64_t seed) {
  const Op op = FindOp(name)->Prototype();
  return Is<Reduction>(op) ? DrawReduction(Get<Reduction>(op), seed)
                           : DrawElementwise(Get<Elementwise>(op), seed);
}

using ElementwiseTest = Conformance;

TEST_P(ElementwiseTest, RandomOptions) {
  ExpectOfRandomCases([](uint64_t seed) { return DrawFor(GetParam().op, seed); });
}

TEST_P(ElementwiseTest, SelfTest) {
  Cases cases;
  for (uint64_t seed = 0; seed < 16; ++seed) cases.push_back(DrawFor(GetParam().op, seed));
  ExpectSelfTestsToPass(cases);
}

INSTANTIATE_TEST_SUITE_P(, ElementwiseTest, testing::ValuesIn(ElementwiseSubjects()),
                         [](const auto& test) {
                           return absl::StrCat(test.param.op, "_", test.param.device, "_",
                                               test.param.backend);
                         });

// These have approximations of our own in float32.
using ApproximationTest = Conformance;

TEST_P(ApproximationTest, KeepsItsBoundAcrossFloat32) {
  constexpr int64_t kCount = 1 << 16;
  Cases cases;
  const Elementwise prototype = Elementwise::Named(GetParam().op);
  for (int mode = 0; mode <= (prototype.name() == "gelu" ? 1 : 0); ++mode) {
    DrawnTensors t(0);
    Elementwise op = prototype;
    op.mode = mode;
    const Tensor x = op.inputs[0].tensor = t.test.AddInput(DType::kFloat32, {2, kCount});
    auto* const values = static_cast<float*>(x.data);
    for (uint32_t i = 0; i < kCount; ++i) {
      values[i] = std::bit_cast<float>(i << 16 | (i % 128 == 0 ? 0 : i * 40503 & 0xFFFF));
      values[kCount + i] = (static_cast<float>(i) / kCount - 0.5F) * 220;
    }
    t.test.op = op;
    t.test.AddOutputs({});
    t.test.check = [](const Op& result) { return Verify(result); };
    cases.push_back(std::move(t.test));
  }
  Expect(cases);
}

std::vector<Subject> ApproximatingSubjects() {
  std::vector<Subject> subjects = ElementwiseSubjects();
  std::erase_if(subjects, [](const Subject& subject) {
    constexpr std::array kOps = {"exp", "log", "tanh", "sigmoid", "silu", "gelu"};
    return subject.backend == "reference" || std::ranges::count(kOps, subject.op) == 0;
  });
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(, ApproximationTest, testing::ValuesIn(ApproximatingSubjects()),
                         [](const auto& test) {
                           return absl::StrCat(test.param.op, "_", test.param.device, "_",
                                               test.param.backend);
                         });

}  // namespace
}  // namespace kernelserve
