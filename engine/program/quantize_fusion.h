#pragma once

#include "engine/program/fusion.h"

namespace kernelserve {

// An RMS norm or a SiLU gate, and a quantize of its result by rows or blocks, as a FusedQuantize.
std::optional<Op> FuseQuantize(std::span<const ProgramOp> ops);

}  // namespace kernelserve
