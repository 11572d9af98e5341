#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/common/dtype.h"
#include "kernels/common/host_device.h"

namespace kernelserve {

// A tensor indexed by (batch, head, token, channel), whatever its layout. Strides are in elements
// and may be 0 or negative. Not owned.
struct HeadsView {
  void* data = nullptr;
  DType dtype = DType::kNone;
  int64_t batch_stride = 0, head_stride = 0, token_stride = 0, channel_stride = 0;

  KS_HOST_DEVICE int64_t Offset(int64_t batch, int64_t head, int64_t token) const {
    return batch * batch_stride + head * head_stride + token * token_stride;
  }
};

// Query i sees keys i + first to i + last. Causal masks, windows and both alignments reduce to
// this. An unbounded side is -q_len or kv_len, so sums with an index fit in an int.
struct KeyBand {
  int first = 0, last = 0;
};

struct AttentionParams {
  HeadsView q;    // [batch, q_heads, q_len, head_dim]
  HeadsView k;    // [batch, kv_heads, kv_len, head_dim], q's dtype
  HeadsView v;    // [batch, kv_heads, kv_len, value_dim], q's dtype
  HeadsView out;  // [batch, q_heads, q_len, value_dim]; overlaps no input
  HeadsView lse;  // [batch, q_heads, q_len] float32, or null data

  int batch = 0, q_heads = 0, kv_heads = 0, q_len = 0, head_dim = 0, value_dim = 0;  // Positive.
  int kv_len = 0;                                                                    // May be 0.
  float scale = 1;  // Any finite value.
  KeyBand band;

  // The keys that a query sees are [KeyBegin, KeyEnd). Both rise with the query, and the range may
  // be empty or reversed.
  KS_HOST_DEVICE int KeyBegin(int query) const { return std::max(query + band.first, 0); }
  KS_HOST_DEVICE int KeyEnd(int query) const { return std::min(query + band.last + 1, +kv_len); }
  KS_HOST_DEVICE int KvHead(int q_head) const { return q_head / (q_heads / kv_heads); }
};

}  // namespace kernelserve
