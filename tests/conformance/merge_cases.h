#pragma once

#include <cstdint>

#include "tests/conformance/case.h"

namespace kernelserve {

Cases MergeCases(DType dtype);
Cases MergeKnownAnswers(DType dtype);
Case RandomMergeCase(uint64_t seed);

}  // namespace kernelserve
