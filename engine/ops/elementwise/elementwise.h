#pragma once

#include <array>
#include <initializer_list>

#include "absl/status/statusor.h"
#include "engine/ops/element_formula.h"
#include "engine/ops/operand.h"
#include "kernels/common/elementwise/params.h"

namespace kernelserve {

struct ElementwiseRow;

// Any of the ops in kernels/common/elementwise, whose inputs broadcast and mix dtypes as PyTorch's
// do.
struct Elementwise {
  // The op of that name, which must be one of these.
  static Elementwise Named(absl::string_view name, std::initializer_list<Tensor> inputs = {},
                           const Tensor& out = {});

  int formula = kFirstTableFormula;
  int mode = 0;  // Which of the formulas after it takes its place, if any.
  std::array<TensorOrNumber, kMostElementwiseInputs> inputs;
  std::array<double, kMostElementwiseAttributes> attributes = {};
  Tensor out;

  const ElementwiseRow& row() const;
  absl::string_view name() const;
  absl::StatusOr<OutputSpecs> Describe() const;
  double Flops() const { return 8 * static_cast<double>(out.elements()); }
  ElementwiseParams Params() const;

  // The rest are for an op that Describe accepts.
  DType common_dtype() const;  // What the inputs are cast to.
  bool divides_integers() const;

  // The input's tensor, in a shape that broadcasts to the output's.
  Tensor Aligned(int input) const;
};

ElementFormula ElementFormulaOf(const Elementwise& op);

// Of any formula. `p` needs no loop: each of `tensors` that is present broadcasts to the output.
ElementFormula ElementFormulaOf(const ElementwiseParams& p,
                                const std::array<Tensor, kMostElementwiseInputs>& tensors);
int AttributeCount(int formula);

void CheckValues(const Elementwise& op, ErrorRecord& errors);
void MakePlausible(const Elementwise& op);

}  // namespace kernelserve
