#pragma once

#include <array>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/ops/op.h"
#include "kernels/common/params/row_kind.h"
#include "kernels/common/reduction/rule.h"

namespace kernelserve {

class OpTable;

// One value of a FusedElementwise. It holds no size and no number, so it can be part of a kernel's
// key.
struct FusedStep {
  enum class Kind : uint8_t { kLoad, kNumber, kFormula, kReduce, kNormalize };

  Kind kind = Kind::kLoad;
  DType dtype = DType::kNone;  // What it is rounded to.
  int index = 0;               // Of the input, the number or the formula.

  // Earlier steps: a formula's inputs and attributes, a reduction's input and perhaps its power, or
  // a norm's input and eps.
  std::vector<int> operands;

  Arithmetic arithmetic = Arithmetic::kFloat;  // These two as in ElementwiseParams.
  DType common = DType::kNone;

  ReductionRule::Term term = ReductionRule::Term::kValue;
  ReductionRule::Combiner combiner = ReductionRule::Combiner::kSum;
  int power = 1;  // 0 if an operand gives it.
  bool averages = false;

  RowKind row_kind = RowKind::kRmsNorm;

  auto operator<=>(const FusedStep&) const = default;
};

// Elementwise formulas, and reductions and norms over one set of dimensions, as one loop nest.
// Sets of dimensions are bits.
struct FusedElementwise {
  static constexpr absl::string_view kName = "fused_elementwise";
  static constexpr size_t kMostInputs = 16, kMostOutputs = 8, kMostNumbers = 64;

  // A norm's row is kept in registers.
  static constexpr int64_t kLongestNormalizedRow = 16384;

  struct Result {
    int step;
    unsigned dims;  // Its output has size 1 along the others.
  };

  // The op as steps. Empty for an op of another kind, or with no elements; for complex numbers,
  // elements that share bytes and blocks of scales; and where a value may be refused.
  static std::optional<FusedElementwise> Of(const Op& op);
  static bool MayStandFor(const OpDefinition& op);

  std::vector<Tensor> inputs;  // At least one, each with the nest's shape.
  std::vector<Number> numbers;
  std::vector<FusedStep> steps;
  unsigned reduced = 0;
  std::vector<Result> results;
  std::array<Tensor, kMostOutputs> outs;  // One for each result.

  const Dims& shape() const { return inputs.front().shape; }
  int64_t elements() const { return inputs.front().elements(); }
  int64_t reduced_elements() const;

  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(elements() * std::ssize(steps)); }
  const FusedElementwise* Params() const { return this; }

  // `view` has the nest's shape, and strides of 0 where the step's values do not vary.
  void AddResult(int step, const Tensor& view);

  // Puts the dimensions in the order in which the largest tensor lies in memory, and merges those
  // that can be.
  void Simplify();

  // For each step: the dimensions along which it varies, and how many reductions come before it.
  struct Analysis {
    std::vector<unsigned> dims;
    std::vector<int> pass;
    int passes = 1;  // Over the reduced elements.
    bool normalizes = false;
  };
  Analysis Analyze() const;
};

// The dimensions along which a tensor has different elements.
unsigned VaryingDims(const Tensor& tensor);

void AddFusedElementwise(OpTable& table);

void ComputeReference(const FusedElementwise& op, ErrorRecord& errors);
absl::Status VerifyResults(const FusedElementwise& op, const VerifyScope& scope);

}  // namespace kernelserve
