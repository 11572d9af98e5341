#pragma once

#include "engine/core/device.h"
#include "engine/ops/host/call.h"
#include "kernels/common/image/grids.h"
#include "kernels/common/image/regions.h"

// What kernels need of the ops that resample images. Each function serves an op and its gradient,
// for which the views hold gradients. `Real` is float, or double for float64 tensors.
namespace kernelserve::host {

template <typename Real>
image::Resample<image::Resizing<Real>> ResizingOf(const Call& call);

template <typename Real>
image::Resample<image::GridSampling<Real>> GridSamplingOf(const Call& call);

template <typename Real>
image::GridGradient<Real> GridGradientOf(const Call& call);

image::AffineGrid AffineGridOf(const Call& call);

template <typename Real>
image::Resample<image::RegionSampling<Real>> RegionSamplingOf(const Call& call,
                                                              ErrorRecord* errors);

// Its sums are left absent.
template <typename Real>
image::RegionPool<Real> RegionPoolOf(const Call& call, ErrorRecord* errors);

// All that pixel_shuffle or pixel_unshuffle does.
TensorCopy PixelCopyOf(const Call& call);

template <typename Sampler>
image::ResampleGradient<Sampler> TransposeOf(const image::Resample<Sampler>& formula,
                                             const image::View& sums) {
  return {sums, formula.samples, formula.sampler};
}

}  // namespace kernelserve::host
