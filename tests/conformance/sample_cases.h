#pragma once

#include <cstdint>
#include <vector>

#include "tests/conformance/case.h"

namespace kernelserve {

Cases SampleFilterCases(DType dtype);
Cases SampleValueCases(DType dtype);
Cases SampleStorageCases(DType dtype);
Cases SampleKnownAnswers(DType dtype);

// Many draws from one row, held to the probabilities that the filters should leave.
Cases SampleFrequencyCases();

Case RandomSampleCase(uint64_t seed);

// A row of 1000 equal logits for each seed.
Case EqualLogits(const std::vector<uint64_t>& seeds);

}  // namespace kernelserve
