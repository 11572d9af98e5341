#pragma once

#include <cstdint>

#include "kernels/common/params/views.h"

// What the kernels of the hyper-connection ops take. A view's head is a stream, or a matrix's row.
namespace kernelserve {

// The up to two dimensions in front of the streams.
struct TokenGrid {
  int64_t batch = 1, tokens = 1;

  KS_HOST_DEVICE int64_t size() const { return batch * tokens; }
  KS_HOST_DEVICE int64_t Offset(const HeadsView& view, int64_t index) const {
    return batch == 1 ? view.Offset(0, 0, index) : view.Offset(index / tokens, 0, index % tokens);
  }
};

// out[i] = sum over j of weights[i, j] * x[j], plus y_weights[i] * y.
struct MixParams {
  TokenGrid grid;
  int inputs = 0, outputs = 0, channels = 0;
  HeadsView x, weights, y, y_weights, out;
};

// out[i, j] = dot(left[i], right[j]), for each token or summed over them all.
struct StreamDotParams {
  TokenGrid grid;
  int rows = 0, columns = 0, channels = 0;
  bool sums_tokens = false;
  HeadsView left, right, out;
};

// With dout, `out` gets the gradient of x.
struct SinkhornParams {
  TokenGrid grid;
  int size = 0, iterations = 0;
  double eps = 0;
  HeadsView x, dout, out;
};

// A layer's three sets of weights, from its streams. `sinkhorn` writes mix, and has no x.
struct StreamGateParams {
  SinkhornParams sinkhorn;
  int channels = 0;
  double norm_eps = 0;
  HeadsView x, pre, post;
  HeadsView phi;  // Its token is the row.
  HeadsView alpha, bias;

  KS_HOST_DEVICE int streams() const { return sinkhorn.size; }
  KS_HOST_DEVICE int columns() const { return streams() * (streams() + 2); }
  KS_HOST_DEVICE int depth() const { return streams() * channels; }
};

}  // namespace kernelserve
