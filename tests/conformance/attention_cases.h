#pragma once

#include <cstdint>

#include "tests/conformance/case.h"

namespace kernelserve {

Cases AttentionShapeCases(DType dtype);
Cases AttentionMaskCases(DType dtype);
Cases AttentionValueCases(DType dtype);
Cases AttentionStorageCases(DType dtype);

// Small ops with literal results, most of them from faults seen in other libraries.
Cases AttentionKnownAnswers(DType dtype);

Case RandomAttentionCase(uint64_t seed);

}  // namespace kernelserve
