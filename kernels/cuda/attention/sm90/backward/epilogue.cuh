#pragma once

// A warp's 16 rows of a finished gradient, on their way out.
#include "kernels/cuda/attention/sm90/backward/layout.cuh"

namespace kernelserve::hopper::backward {

template <typename L>
class Epilogue {
 public:
  using Gradient = Sums<L::kChannels>;

  __device__ __forceinline__ Epilogue(const Arguments& a, const Work& work, int warp)
      : a_(a),
        p_(a.b.forward),
        work_(work),
        rows_(Band<L::kSide>{work.sequence}.kept()),
        row_(LaneRow(work, warp)) {}

  // dq or dk.
  __device__ __forceinline__ void StoreOfDots(Gradient& gradient) const {
    Store(gradient, p_.scale, L::kKeepsKeys ? a_.b.dk : a_.b.dq, p_.head_dim, 0);
  }
  __device__ __forceinline__ void StoreOfValues(Gradient& gradient) const {
    Store(gradient, p_.dropout.kept_scale, a_.b.dv, p_.value_dim, p_.head_dim);
  }

 private:
  __device__ __forceinline__ void Store(Gradient& gradient, float scale, const HeadsView& view,
                                        int channels, int place_in_part) const {
    // Rows that are not used may have met NaN.
    const int first_used = L::kKeepsKeys && L::kOptions ? work_.sequence.first_key : 0;
    const auto is_used = [&](int row) {
      return row < rows_.length && (!L::kOptions || row >= first_used);
    };
    gradient.ForEach(
        [&](float& value, int row, int) { value = is_used(row_ + row * 8) ? value * scale : 0; });
    if (L::kKeepsKeys && a_.own.partial_sums != nullptr) {
      StorePart(gradient, channels, place_in_part);
    } else {
      StoreHalves(gradient, view, channels);
    }
  }

  __device__ __forceinline__ void StorePart(Gradient& gradient, int channels, int place) const {
    const int64_t first = int64_t{p_.cu_seqlens_q.present() ? 0 : work_.batch} * p_.kv_len;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int64_t token = first + rows_.start + row_ + row * 8;
      const int64_t part =
          (token * p_.kv_heads + work_.kv_head) * a_.own.of_keys.parts + work_.part;
      float* const to =
          a_.own.partial_sums + part * (p_.head_dim + p_.value_dim) + place + Lane() % 4 * 2;
      const int end = row_ + row * 8 < rows_.owned ? channels : 0;
#pragma unroll
      for (int i = 0; i < Gradient::kLaneColumns; i += 2) {
        if (Gradient::Column(i) >= end) continue;
        *reinterpret_cast<float2*>(to + Gradient::Column(i)) = {gradient.At(row, i),
                                                                gradient.At(row, i + 1)};
      }
    }
  }

  // Neighbouring lanes swap, so that each store fills whole sectors.
  __device__ __forceinline__ void StoreHalves(Gradient& gradient, const HeadsView& view,
                                              int channels) const {
    using T = typename L::T;
    const bool is_odd = Lane() % 2 != 0;
    const int first_channel = (Lane() & 2) * 2 + (is_odd ? 8 : 0);
    const int head = L::kKeepsKeys ? work_.kv_head : work_.first_head;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      T* const to = static_cast<T*>(view.data) + first_channel +
                    view.Offset(work_.batch, head, rows_.start + row_ + row * 8);
      const int end = row_ + row * 8 < rows_.owned ? channels - first_channel : 0;
#pragma unroll
      for (int i = 0; i < Gradient::kLaneColumns; i += 4) {
        const uint32_t left = Pack<T>(gradient.At(row, i), gradient.At(row, i + 1));
        const uint32_t right = Pack<T>(gradient.At(row, i + 2), gradient.At(row, i + 3));
        const uint32_t other = __shfl_xor_sync(kWholeWarp, is_odd ? left : right, 1);
        if (Gradient::Column(i) >= end) continue;
        __stcs(reinterpret_cast<uint2*>(to + Gradient::Column(i)),
               uint2{is_odd ? other : left, is_odd ? right : other});
      }
    }
  }

  const Arguments& a_;
  const AttentionParams& p_;
  const Work& work_;
  const Rows rows_;
  const int row_;
};

}  // namespace kernelserve::hopper::backward
