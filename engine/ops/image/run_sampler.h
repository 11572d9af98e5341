#pragma once

#include "engine/ops/image/images.h"
#include "engine/ops/image/resampling.h"

namespace kernelserve::host {

// Calls `visit` with a value of the type that the op's coordinates have.
template <typename Visit>
void WithCoordinateType(const Call& call, Visit visit) {
  call.first().dtype == DType::kFloat64 ? visit(double{}) : visit(float{});
}

// Runs the formula on the host or, if the op is a gradient, its transpose.
template <typename Sampler>
void RunSampler(const Call& call, const image::Resample<Sampler>& formula, ForEach for_each) {
  if (!call.has("dout")) return RunFormula(formula, for_each, 16);
  SumInto(formula.image, for_each, [&](const image::View& sums, ForEach by_channel) {
    RunFormula(TransposeOf(formula, sums), by_channel, 16);
  });
}

}  // namespace kernelserve::host
