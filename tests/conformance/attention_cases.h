#pragma once

#include <cstdint>

#include "tests/conformance/attention_spec.h"
#include "tests/conformance/case.h"

namespace kernelserve {

// Dense attention.
Cases AttentionShapeCases(DType dtype);
Cases AttentionMaskCases(DType dtype);
Cases AttentionValueCases(DType dtype);
Cases AttentionStorageCases(DType dtype);

// Options of both passes.
AttentionSpecs RaggedSpecs();
AttentionSpecs ScoreSpecs();
AttentionSpecs MaskTensorSpecs();
AttentionSpecs DropoutSpecs();
AttentionSpecs ChunkSpecs();
AttentionSpecs LeftPaddingSpecs();

// Options of the forward pass alone.
AttentionSpecs PagedSpecs();
AttentionSpecs QuantizedSpecs();
AttentionSpecs Float8WeightSpecs();

// Small ops with literal results, most of them from faults seen in other libraries.
Cases AttentionKnownAnswers(DType dtype);

// Values in index tensors that must be refused.
Cases AttentionBadIndexCases(DType dtype);
Cases BackwardBadIndexCases(DType dtype);

AttentionSpecs BackwardShapeSpecs();
AttentionSpecs BackwardMaskSpecs();
AttentionSpecs BackwardStorageSpecs();

// About 7 draws in 10 are such as the tensor-core backends take.
Case RandomAttentionCase(uint64_t seed);
Case RandomBackwardCase(uint64_t seed);

// The same forward draws, all in float32.
Case RandomFloat32AttentionCase(uint64_t seed);

// Dense and in 16 bits, for the kernels that few of those reach.
Case RandomDenseAttentionCase(uint64_t seed);
Case RandomDenseBackwardCase(uint64_t seed);

}  // namespace kernelserve
