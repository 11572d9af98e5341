#pragma once

#include "engine/program/fusion.h"

namespace kernelserve {

inline constexpr size_t kMostElementwiseOps = 40;

// The longest run of leading ops that is worth making one FusedElementwise. It writes over none of
// its inputs, however the ops' intermediates share memory.
std::vector<Fusion> FuseElementwise(std::span<const ProgramOp> ops);

}  // namespace kernelserve
