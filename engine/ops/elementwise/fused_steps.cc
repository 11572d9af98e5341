// Single ops as steps, from what their kernels take.
#include <algorithm>

#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/elementwise/fused.h"
#include "kernels/common/params/row_params.h"
#include "kernels/common/reduction/params.h"

namespace kernelserve {
namespace {

using Kind = FusedStep::Kind;

bool IsPlain(DType dtype) {
  return !IsComplex(dtype) && !IsSubByte(dtype) && dtype != DType::kUInt64;
}

// Dimensions stay in the kernels' order, from the innermost.
class StepWriter {
 public:
  StepWriter(Dims shape, Place place) : shape_(std::move(shape)), place_(place) {}

  int Add(FusedStep step) {
    op_.steps.push_back(std::move(step));
    return static_cast<int>(op_.steps.size()) - 1;
  }

  int Load(const auto& view) {
    op_.inputs.push_back(TensorOf(view));
    return Add({Kind::kLoad, view.dtype, static_cast<int>(op_.inputs.size()) - 1});
  }

  int Constant(const Number& number, Arithmetic arithmetic) {
    op_.numbers.push_back(number);
    return Add({.kind = Kind::kNumber,
                .index = static_cast<int>(op_.numbers.size()) - 1,
                .arithmetic = arithmetic});
  }

  int InFloat32(int formula, int left, int right, DType dtype) {
    return Add({Kind::kFormula, dtype, formula, {left, right}});
  }

  void Store(int step, const auto& view) { op_.AddResult(step, TensorOf(view)); }

  std::optional<FusedElementwise> Finish(unsigned reduced = 0) {
    if (op_.inputs.empty() || op_.elements() == 0 ||
        !std::ranges::all_of(op_.steps, IsPlain, &FusedStep::dtype))
      return std::nullopt;
    op_.reduced = reduced;
    op_.Simplify();
    return std::move(op_);
  }

 private:
  Tensor TensorOf(const auto& view) const {
    return {view.dtype, shape_, Dims(view.strides.begin(), view.strides.begin() + shape_.size()),
            const_cast<void*>(view.data), place_};
  }

  Dims shape_;
  Place place_;
  FusedElementwise op_;
};

std::optional<FusedElementwise> StepsOf(const ElementwiseParams& p, Place place) {
  const StridedLoop& loop = p.loop;
  if (p.arithmetic == Arithmetic::kComplex || std::ranges::max(loop.scale_shifts) != 0 ||
      loop.HasGroups())
    return std::nullopt;
  StepWriter writer(Dims(loop.shape.begin(), loop.shape.begin() + loop.rank), place);
  FusedStep step{Kind::kFormula, loop.out.dtype, p.formula, {}, p.arithmetic, p.common};
  for (int i = 0; i < p.inputs; ++i) {
    step.operands.push_back(loop.inputs[i].dtype != DType::kNone
                                ? writer.Load(loop.inputs[i])
                                : writer.Constant(p.numbers[i], p.arithmetic));
  }
  for (int i = 0; i < AttributeCount(p.formula); ++i)
    step.operands.push_back(writer.Constant(Number::Real(p.attributes[i]), p.arithmetic));
  writer.Store(writer.Add(std::move(step)), loop.out);
  return writer.Finish();
}

std::optional<FusedElementwise> StepsOf(const ReductionParams& p, Place place) {
  const ReductionRule& rule = p.rule;
  const bool drops_fractions = rule.term == ReductionRule::Term::kValue &&
                               p.arithmetic() == Arithmetic::kInt64 &&
                               ArithmeticOf(p.input_dtype) != Arithmetic::kInt64;
  if (p.reduced.rank == 0 || drops_fractions) return std::nullopt;
  struct View {
    const void* data;
    DType dtype;
    Dims strides;
  };
  View input{p.input, p.input_dtype};
  View out{p.out, p.out_dtype};
  Dims shape;
  for (const ReductionAxes* axes : {&p.reduced, &p.kept}) {
    for (int dim = 0; dim < axes->rank; ++dim) {
      shape.push_back(axes->shape[dim]);
      input.strides.push_back(axes->input_strides[dim]);
      out.strides.push_back(axes->out_strides[dim]);
    }
  }
  StepWriter writer(shape, place);
  FusedStep step{.kind = Kind::kReduce,
                 .dtype = p.out_dtype,
                 .operands = {writer.Load(input)},
                 .term = rule.term,
                 .combiner = rule.combiner,
                 .power = rule.power == 1 || rule.power == 2 ? static_cast<int>(rule.power) : 0,
                 .averages = rule.divisor != 1};
  if (step.power == 0)
    step.operands.push_back(writer.Constant(Number::Real(rule.power), Arithmetic::kDouble));
  writer.Store(writer.Add(std::move(step)), out);
  return writer.Finish((1U << p.reduced.rank) - 1);
}

std::optional<FusedElementwise> StepsOf(const RowParams& p, Place place) {
  static const int add = Elementwise::Named("add").formula;
  static const int multiply = Elementwise::Named("multiply").formula;
  if (p.shape[0] < 2 || p.rows == 0) return std::nullopt;
  Dims shape(p.shape.begin(), p.shape.begin() + p.rank);
  if (p.rank == 2) shape[1] = p.rows;
  StepWriter writer(shape, place);
  const auto has = [](const RowParams::View& view) { return view.dtype != DType::kNone; };
  int value = writer.Load(p.x);
  if (has(p.residual)) {
    value = writer.InFloat32(add, value, writer.Load(p.residual), p.x.dtype);
    writer.Store(value, p.sum);
  }
  const auto dtype = [&](bool is_last) { return is_last ? p.out.dtype : DType::kFloat32; };
  value = writer.Add({.kind = Kind::kNormalize,
                      .dtype = dtype(!has(p.weight) && !has(p.bias)),
                      .operands = {value, writer.Constant(Number::Real(p.eps), Arithmetic::kFloat)},
                      .row_kind = p.kind});
  if (has(p.weight))
    value = writer.InFloat32(multiply, value, writer.Load(p.weight), dtype(!has(p.bias)));
  if (has(p.bias)) value = writer.InFloat32(add, value, writer.Load(p.bias), p.out.dtype);
  writer.Store(value, p.out);
  return writer.Finish(/*reduced=*/1);
}

}  // namespace

bool FusedElementwise::MayStandFor(const OpDefinition& op) {
  return op.RunsOn<ElementwiseParams>() || op.RunsOn<ReductionParams>() || op.RunsOn<RowParams>();
}

std::optional<FusedElementwise> FusedElementwise::Of(const Op& op) {
  const OpDefinition& definition = op.definition();
  if (!MayStandFor(definition)) return std::nullopt;
  const OperandList operands = Operands(op);
  const Place place = operands.front().tensor->place;
  for (const Operand& operand : operands) {
    if (operand.tensor->place != place) return std::nullopt;
  }
  if (definition.RunsOn<ReductionParams>()) return StepsOf(ParamsOf<ReductionParams>(op), place);
  if (definition.RunsOn<RowParams>()) return StepsOf(ParamsOf<RowParams>(op), place);
  const auto* elementwise = GetIf<Elementwise>(&op);
  if (elementwise != nullptr && elementwise->divides_integers() &&
      elementwise->inputs[1].tensor.present())
    return std::nullopt;
  return StepsOf(ParamsOf<ElementwiseParams>(op), place);
}

}  // namespace kernelserve
