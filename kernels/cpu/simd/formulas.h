#pragma once

#include <cstdint>

#include "kernels/common/elementwise/params.h"
#include "kernels/common/reduction/rule.h"

// The common elementwise formulas and reductions, on lines of float32. They give the same bits
// with any instruction set.
namespace kernelserve {

// out[i] = formula(inputs[0][i], ..., attributes...). `out` overlaps no input.
using LineFormula = void (*)(const float* const* inputs, const float* attributes, float* out,
                             int count);

// Null for a formula that has none.
LineFormula FindLineFormula(int formula);

// Takes the terms of `rows` dense rows into a total for each of their columns.
using LineReduction = void (*)(const float* values, int rows, int columns, double* totals);

// Null for a rule that has none.
LineReduction FindLineReduction(const ReductionRule& rule);

// To dense float16, bfloat16 or bool, rounding to nearest even.
void NarrowLine(const float* from, DType dtype, void* to, int count);

}  // namespace kernelserve
