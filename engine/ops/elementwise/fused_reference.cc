// Each step by its own op's reference, into a tensor of its own.
#include <algorithm>
#include <cmath>

#include "engine/core/host_tensor.h"
#include "engine/core/status.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/elementwise/fused.h"
#include "engine/ops/norm/normalize.h"
#include "kernels/common/reduction/params.h"

namespace kernelserve {
namespace {

using Kind = FusedStep::Kind;

class Interpreter {
 public:
  explicit Interpreter(const FusedElementwise& op) : op_(op) {
    const FusedElementwise::Analysis analysis = op.Analyze();
    for (const FusedStep& step : op.steps) {
      if (step.kind == Kind::kLoad || step.kind == Kind::kNumber) {
        values_.push_back(step.kind == Kind::kLoad ? op.inputs[step.index] : Tensor());
        continue;
      }
      Dims shape = op.shape();
      for (size_t dim = 0; dim < shape.size(); ++dim) {
        if ((analysis.dims[values_.size()] >> dim & 1) == 0) shape[dim] = 1;
      }
      const Tensor out = memory_.emplace_back(step.dtype, shape).view();
      if (step.kind == Kind::kFormula) Apply(step, out);
      if (step.kind == Kind::kReduce) Reduce(step, out);
      if (step.kind == Kind::kNormalize) Normalize(step, out);
      values_.push_back(BroadcastTo(out, op.shape()));
    }
  }

  Tensor Result(size_t index) const {
    Tensor value = values_[op_.results[index].step];
    value.shape = op_.outs[index].shape;
    return value;
  }

 private:
  const Number& NumberOf(int step) const { return op_.numbers[op_.steps[step].index]; }

  void Apply(const FusedStep& step, const Tensor& out) const {
    const int inputs = static_cast<int>(step.operands.size()) - AttributeCount(step.index);
    ElementwiseParams p{{}, step.index, inputs, step.arithmetic, step.common};
    std::array<Tensor, kMostElementwiseInputs> tensors;
    for (int i = 0; i < std::ssize(step.operands); ++i) {
      const int operand = step.operands[i];
      if (i >= inputs) {
        p.attributes[i - inputs] = NumberOf(operand).As<double>();
      } else if (values_[operand].present()) {
        tensors[i] = values_[operand];
      } else {
        p.numbers[i] = NumberOf(operand);
      }
    }
    ComputeElements(out, ElementFormulaOf(p, tensors));
  }

  void Reduce(const FusedStep& step, const Tensor& out) const {
    const Tensor& input = values_[step.operands[0]];
    ReductionParams p{input.data, out.data, input.dtype, out.dtype, out.dtype};
    for (int dim = input.rank() - 1; dim >= 0; --dim) {
      const bool reduces = (op_.reduced >> dim & 1) != 0;
      ReductionAxes& axes = reduces ? p.reduced : p.kept;
      axes.count *= axes.shape[axes.rank] = reduces ? input.shape[dim] : out.shape[dim];
      axes.input_strides[axes.rank] = input.strides[dim];
      axes.out_strides[axes.rank++] = out.strides[dim];
    }
    const ReductionRule rule{step.term, step.combiner,
                             step.power != 0 ? step.power : NumberOf(step.operands[1]).As<double>(),
                             step.averages ? static_cast<double>(p.reduced.count) : 1};
    p.WithType([&]<typename T>(T /*type*/) {
      for (int64_t i = 0; i < p.kept.count; ++i)
        p.Store(rule, i, p.Fold<T>(rule, i, 0, p.reduced.count, 1));
    });
  }

  // The reduced dimensions are the last.
  void Normalize(const FusedStep& step, const Tensor& out) const {
    std::vector<double> row(op_.reduced_elements());
    for (int64_t first = 0; first < out.elements(); first += std::ssize(row)) {
      for (int64_t i = 0; i < std::ssize(row); ++i)
        row[i] = ValueAt(values_[step.operands[0]], RowPart(out, 1, first + i).start());
      NormalizeRow(step.row_kind, NumberOf(step.operands[1]).As<double>(), {}, {},
                   Precision::Exact(), row);
      for (int64_t i = 0; i < std::ssize(row); ++i) out.Store(first + i, row[i]);
    }
  }

  const FusedElementwise& op_;
  std::vector<HostTensor> memory_;
  std::vector<Tensor> values_;
};

// Of the narrowest float that any step is rounded to.
double RelativeTolerance(const FusedElementwise& op) {
  double tolerance = 1e-4;
  for (const FusedStep& step : op.steps) {
    if (step.dtype == DType::kFloat16) tolerance = std::max(tolerance, 4e-3);
    if (step.dtype == DType::kBFloat16) tolerance = std::max(tolerance, 3e-2);
  }
  return tolerance;
}

}  // namespace

void ComputeReference(const FusedElementwise& op, ErrorRecord& /*errors*/) {
  const Interpreter interpreter(op);
  for (size_t i = 0; i < op.results.size(); ++i) CopyOnHost(interpreter.Result(i), op.outs[i]);
}

// A step's last place can tip a later comparison or rounding, after which no bound holds. So one
// element in a thousand may be anything.
absl::Status VerifyResults(const FusedElementwise& op, const VerifyScope& /*scope*/) {
  const Interpreter interpreter(op);
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Tensor& out = op.outs[i];
    const Tensor exact = interpreter.Result(i);
    const int64_t count = out.elements();
    const auto at = [&](const Tensor& tensor, int64_t element) {
      return ValueAt(tensor, RowPart(out, 1, element).start());
    };
    double typical = 0;
    for (int64_t element = 0; element < count; ++element) {
      const double size = std::abs(at(exact, element));
      typical += std::isfinite(size) ? size / static_cast<double>(count) : 0;
    }
    const double tolerance =
        ArithmeticOf(out.dtype) == Arithmetic::kInt64 ? 0 : RelativeTolerance(op);
    for (int64_t element = 0, excused = count / 1000; element < count; ++element) {
      const double got = at(out, element);
      const double want = at(exact, element);
      const bool agrees = std::isfinite(want)
                              ? std::abs(got - want) <= tolerance * (std::abs(want) + typical)
                              : got == want || (std::isnan(got) && std::isnan(want));
      if (!agrees && --excused < 0) {
        return absl::InternalError(absl::StrCat("output ", i, " holds ", got, " at element ",
                                                element, " where the reference has ", want));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace kernelserve
