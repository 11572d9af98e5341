#pragma once

#include <cstdint>

#include "kernels/common/sequence/sequences.h"

// What the kernels of the sequence ops take. The gradients are present only in a backward op, where
// `out` is absent.
namespace kernelserve {

struct ConvolutionParams {
  Sequences sequences;
  int channels = 0, width = 0;
  bool silu = false;

  HeadsView x, out;
  HeadsView weight, bias;  // A weight's token is its tap.
  HeadsView state;         // Its batch is the row, and its token one of the last width - 1 inputs.

  HeadsView dout, dx, dweight, dbias;
};

// The three scans are one recurrence. A head has `lines` of state, one for each channel of v, and a
// line has an entry for each of the `keys` channels of q and k. No line depends on another:
//
//   line = decay * line + u * k,    y = scale * dot(line, q)
//
//   kind        q, k, v   gate   decay             u
//   kSelective  C, B, x   dt     exp(step * A[n])  step * v
//   kSsd        C, B, x   dt     exp(step * A)     step * v
//   kDelta      q, k, v   g      exp(g)            beta * (v - dot(decay * line, k))
//
// In a selective scan each channel of x is a head with one line.
enum class ScanKind : uint8_t { kSelective, kSsd, kDelta };

struct ScanParams {
  static constexpr int kMostKeys = 256;

  ScanKind kind = ScanKind::kSsd;
  Sequences sequences;
  int heads = 0, lines = 0, groups = 0, keys = 0;  // The heads of a group share q and k.
  bool softplus = false;
  double scale = 1;

  HeadsView q, k, v, gate, beta, z, out;
  HeadsView a, d, dt_bias;  // By head, and `a` by key too.
  HeadsView state;          // Its batch is the row, its token the line and its channel the key.

  HeadsView dout, dq, dk, dv, dgate, dbeta, dz, da, dd, ddt_bias;

  KS_HOST_DEVICE bool is_delta() const { return kind == ScanKind::kDelta; }
  KS_HOST_DEVICE int heads_in_group() const { return heads / groups; }
  KS_HOST_DEVICE int decays() const { return kind == ScanKind::kSelective ? keys : 1; }
};

}  // namespace kernelserve
