#pragma once

#include "engine/ops/op.h"
#include "kernelserve/v1/ops.pb.h"

// Reads the wire contract without the server's code, so that a check also catches an option that
// the server misreads.
namespace kernelserve::ctl {

// The engine's op with the same options, and no tensors. `op` must have a kind.
Op EngineOptions(const v1::Op& op);

v1::Dtype WireDtype(DType dtype);

}  // namespace kernelserve::ctl
