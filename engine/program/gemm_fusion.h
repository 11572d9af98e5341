#pragma once

#include "engine/program/fusion.h"

namespace kernelserve {

// A GEMM with an RMS norm before it, a gated activation after it, or both, as a FusedGemm.
std::optional<Op> FuseGemm(std::span<const ProgramOp> ops);

}  // namespace kernelserve
