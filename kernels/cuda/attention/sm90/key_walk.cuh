#pragma once

// The tiles of keys that the general kernel visits for one tile of queries, and what each needs.
// The whole warp calls each method.
#include "kernels/cuda/attention/sm90/layout.cuh"

namespace kernelserve::hopper {

template <typename L>
class KeyWalk {
 public:
  // If `last_query` is before the first, there is nothing to visit.
  __device__ __forceinline__ KeyWalk(const Arguments& a, const Sequence& s, int batch, int head,
                                     int first_query, int last_query, int part)
      : a_(a),
        prefix_(s.prefix),
        first_key_(s.first_key),
        band_begin_(s.KeyBegin(first_query) / L::kKeys * L::kKeys),
        all_see_from_(s.KeyBegin(last_query)),
        all_see_to_(s.KeyEnd(first_query)),
        begin_(s.prefix > 0 ? s.first_key / L::kKeys * L::kKeys : band_begin_),
        end_(last_query < first_query ? 0 : s.SeenEnd(last_query)) {
    const AttentionParams& p = a.p;
    if (a.parts > 1) {
      const int tiles = CeilDiv(CeilDiv(max(end_ - begin_, 0), L::kKeys), a.parts);
      const int keys = max(tiles, +kFewestTilesInPart) * L::kKeys;
      begin_ += part * keys;
      end_ = min(end_, begin_ + keys);
    }
    if (p.block_mask.present()) {
      blocks_ = static_cast<const uint8_t*>(p.block_mask.data) +
                p.block_mask.Offset(batch, head, first_query / p.block_queries, 0);
    }
    // Packed rows straddle a mask's tiles, unless it is the same for all of them.
    if (p.mask.present() && (a.group == 1 || (a.mask.heads == 1 && a.mask.queries == 1)))
      classes_ = a.mask.ClassesOf(batch, head, first_query);
  }

  __device__ __forceinline__ int end() const { return end_; }
  __device__ __forceinline__ Step First() { return From(begin_); }

  // The first such tile from `key` on. If there is none, its first key is end() or more.
  __device__ __forceinline__ Step From(int key) {
    while ((key = key < prefix_ ? key : max(key, band_begin_)) < end_) {
      int index = (key - window_) / L::kKeys;
      if (index >= kWarpSize) {
        MoveWindowTo(key);
        index = 0;
      }
      const unsigned shown = shown_ >> index;
      if (shown % 2 == 0) {
        key += (shown == 0 ? kWarpSize - index : __ffs(shown) - 1) * L::kKeys;
        continue;
      }
      const bool in_prefix = key >= first_key_ && key + L::kKeys <= prefix_;
      return {key, Step::kHasKeys | ((mixed_ >> index) % 2 != 0 ? Step::kMasked : 0) |
                       (!in_prefix && key < all_see_from_ ? Step::kCrossesBegin : 0) |
                       (!in_prefix && key + L::kKeys > all_see_to_ ? Step::kCrossesEnd : 0)};
    }
    return {key};
  }

 private:
  // Each lane looks up one tile, which spares the steps between a wait for memory.
  __device__ __forceinline__ void MoveWindowTo(int key) {
    const AttentionParams& p = a_.p;
    window_ = key;
    key += Lane() * L::kKeys;
    MaskBits::Class kind = p.mask.present() ? MaskBits::kMixed : MaskBits::kShown;
    if (key < end_) {
      if (classes_ != nullptr) kind = classes_[key / kGeneralTile];
      if (blocks_ != nullptr && blocks_[key / p.block_keys * p.block_mask.key_stride] == 0)
        kind = MaskBits::kHidden;
    }
    shown_ = __ballot_sync(kWholeWarp, kind != MaskBits::kHidden);
    mixed_ = __ballot_sync(kWholeWarp, kind == MaskBits::kMixed);
  }

  const Arguments& a_;
  int prefix_, first_key_, band_begin_, all_see_from_, all_see_to_, begin_, end_;
  const uint8_t* blocks_ = nullptr;
  const MaskBits::Class* classes_ = nullptr;
  int window_ = -kWarpSize * L::kKeys;  // The first key of the tiles that the next two describe.
  unsigned shown_ = 0, mixed_ = 0;
};

}  // namespace kernelserve::hopper
