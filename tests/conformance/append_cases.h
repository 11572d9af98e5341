#pragma once

#include <cstdint>

#include "tests/conformance/case.h"

namespace kernelserve {

// `dtype` is that of the new tokens. Every case also checks that the rest of each cache is as it
// was.
Cases AppendCases(DType dtype);
Cases AppendKnownAnswers(DType dtype);
Cases AppendBadIndexCases();
Case RandomAppendCase(uint64_t seed);

}  // namespace kernelserve
