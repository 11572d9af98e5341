#pragma once

#include <vector>

#include "engine/ops/host/call.h"
#include "kernels/common/sequence/params.h"
#include "kernels/common/sequence/streams.h"

// From valid calls of the sequence and hyper-connection ops to what their kernels take.
namespace kernelserve::host {

Sequences SequencesOf(const Call& call);
ConvolutionParams ConvolutionOf(const Call& call);
ScanParams ScanOf(const Call& call);
SinkhornParams SinkhornOf(const Call& call);
StreamGateParams StreamGatesOf(const Call& call);

// The parts of stream_aggregate, stream_mix or a gradient of either; and the last of
// hyper_connection.
struct StreamSteps {
  std::vector<MixParams> mixes;
  std::vector<StreamDotParams> dots;
};
StreamSteps StreamStepsOf(const Call& call);

// In float64, for sequences that have passed their check.
void ComputeScan(const ScanParams& p, ForEach for_each);
void ComputeScanGradients(const ScanParams& p, ForEach for_each);

}  // namespace kernelserve::host
