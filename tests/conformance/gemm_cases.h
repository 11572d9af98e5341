#pragma once

#include <cstdint>

#include "tests/conformance/case.h"

namespace kernelserve {

Cases GemmShapeCases(DType dtype);
Cases GemmEpilogueCases(DType dtype);
Cases GemmStorageCases(DType dtype);
Cases GemmKnownAnswers(DType dtype);
Case RandomGemmCase(uint64_t seed);

// A few rows by a weight, as in a step of decoding.
Case RandomFewRowsCase(uint64_t seed);

// A few rows by a weight so large that a kernel reuses each of its buffers many times.
Cases StreamedWeightCases();

// A few thousand products at most, stored anyhow.
Case RandomTinyGemmCase(uint64_t seed);

}  // namespace kernelserve
