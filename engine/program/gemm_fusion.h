#pragma once

#include "engine/ops/norm/normalize.h"
#include "engine/program/fusion.h"

namespace kernelserve {

// A GEMM with an RMS norm before it, a gated activation after it, or both, as a FusedGemm.
std::optional<Op> FuseGemm(std::span<const ProgramOp> ops);

// A grouped GEMM and a gated activation after it, as a FusedGroupedGemm.
std::optional<Op> FuseGroupedGemm(std::span<const ProgramOp> ops);

// Whether two views are the same rows, even if their leading dimensions differ.
bool SameRows(const Tensor& left, const Tensor& right);

// Of dense rows, in their own dtype, and with no bias or residual.
bool IsPlainRmsNorm(const Normalize& norm);

}  // namespace kernelserve
