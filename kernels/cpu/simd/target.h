#pragma once

// The files in this folder are the CPU kernels' inner loops. Highway compiles each once for every
// instruction set, and a call goes to the best one that the processor has.
namespace kernelserve {

// Floats in the widest vector. Scratch rows are padded to a multiple of it, so loops have no tails.
inline constexpr int kVectorFloats = 16;

// The instruction set in use, such as "AVX2".
const char* SimdTargetName();

}  // namespace kernelserve
