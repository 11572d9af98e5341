#pragma once

#include <span>

#include "engine/ops/host/spec.h"

// The families of host ops, each defined in a file of its own. rows.cc puts them in the table.
namespace kernelserve::host {

std::span<const Spec> StatisticSpecs();
std::span<const Spec> ScanSpecs();
std::span<const Spec> CausalConvolutionSpecs();
std::span<const Spec> RecurrenceSpecs();
std::span<const Spec> StreamSpecs();
std::span<const Spec> RowSpecs();
std::span<const Spec> ChannelNormSpecs();
std::span<const Spec> RearrangingSpecs();
std::span<const Spec> FactorySpecs();
std::span<const Spec> ScatterSpecs();
std::span<const Spec> SegmentSpecs();
std::span<const Spec> SortingSpecs();
std::span<const Spec> CountingSpecs();
std::span<const Spec> RandomSpecs();
std::span<const Spec> ConvolutionSpecs();
std::span<const Spec> ColumnSpecs();
std::span<const Spec> PoolingSpecs();
std::span<const Spec> ResizeSpecs();
std::span<const Spec> GridSpecs();
std::span<const Spec> RegionSpecs();
std::span<const Spec> FftSpecs();
std::span<const Spec> LinalgSpecs();
std::span<const Spec> PointwiseLossSpecs();
std::span<const Spec> ClassLossSpecs();
std::span<const Spec> MarginLossSpecs();
std::span<const Spec> CtcSpecs();
std::span<const Spec> BackwardSpecs();

}  // namespace kernelserve::host
