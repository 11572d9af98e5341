#pragma once

// The warp that takes tiles of queries, decides which keys each must meet, and loads them all. One
// warp cannot start the copies of small pages fast enough, so then others follow it and load a
// share. Without pages it works alone. That case is compiled apart, since with short sequences each
// instruction between two tiles of queries holds up the consumers.
#include "kernels/cuda/attention/sm90/key_walk.cuh"
#include "kernels/cuda/attention/sm90/widen.cuh"

namespace kernelserve::hopper {

template <typename L, bool kPaged>
class Producer {
 public:
  __device__ __forceinline__ Producer(const Arguments& a, int warp) : a_(a), p_(a.p), warp_(warp) {}

  __device__ __forceinline__ void Run() {
    for (Tile tile = Locate(blockIdx.x); tile.exists(); ++works_) {
      if constexpr (L::kGeneral) {
        tile = LoadWithOptions(tile);
      } else {
        tile = Load(tile);
      }
    }
    if (steps_ > 0) LoadValues();
    if (!Leads()) return;
    if (IsElected()) L::WorkAt(works_).exists = 0;
    __syncwarp();
    for (int consumer = 0; consumer < L::kConsumers; ++consumer) {
      L::OfQueries(consumer).freed.WaitOrTrap(works_ % 2 ^ 1);
      if (IsElected()) L::OfQueries(consumer).filled.Arrive();
    }
    // This is the consumers' last barrier. If one is stuck before it, the kernel ends in a trap.
    if (steps_ > 0) L::OfValues(Values().stage()).freed.WaitOrTrap(Values().parity());
  }

 private:
  // Unless the launch is split, a lane is a head and a row is a query.
  struct Tile {
    int batch = -1, lane = 0, first_row = 0;

    __device__ __forceinline__ bool exists() const { return batch >= 0; }
  };

  // Blocks tend to start their tiles together, and memory would hold them all up. So the next tile
  // is claimed, and its queries fetched into L2, this many steps before it starts.
  static constexpr int kStepsAhead = 2;

  __device__ __forceinline__ bool Leads() const { return !kPaged || warp_ == 0; }

  __device__ __forceinline__ int Group() const { return L::kGeneral ? a_.group : 1; }
  __device__ __forceinline__ int Parts() const { return L::kGeneral ? a_.parts : 1; }
  __device__ __forceinline__ int FirstHead(Tile tile) const {
    return tile.lane / Parts() * Group();
  }

  // Values lag keys by a step, as their product does.
  __device__ __forceinline__ Slot<L::kStages> Keys() const { return {steps_}; }
  __device__ __forceinline__ Slot<L::kStages> Values() const { return {steps_ - 1}; }

  static constexpr bool kInBands = L::kTuning.pages_in_bands;
  static constexpr int kSlotUnit = kInBands ? kSwizzleRows : 1;  // What Corner::token counts.

  __device__ __forceinline__ bool IsDense() const { return a_.sequences == nullptr; }
  __device__ __forceinline__ Sequence SequenceOf(int batch) const {
    return IsDense() ? a_.dense_sequence : a_.sequences[batch];
  }

  __device__ __forceinline__ int Tiles() const {
    return IsDense() ? a_.dense_order.lanes * a_.dense_order.tiles
                     : a_.turns[p_.batch - 1].tile_end;
  }

  // Each tile is followed by one increment, so the last one wraps the counter to 0.
  __device__ __forceinline__ Tile Claim() {
    if (Leads() && Lane() == 0)
      L::ClaimAt(works_) = gridDim.x + atomicInc(a_.tiles_taken, Tiles() - 1);
    if constexpr (kPaged) {
      SyncThreads(L::kProducersBarrier, a_.producers * kWarpSize);
    } else {
      __syncwarp();
    }
    const Tile tile = Locate(L::ClaimAt(works_));
    if (Leads() && tile.exists()) PrefetchQueries(CornerOfQueries(tile));
    return tile;
  }

  __device__ __forceinline__ Tile Locate(unsigned index) {
    if (index >= Tiles()) return {};
    if (IsDense()) {
      const auto [lane, tile] = a_.dense_order.Pick(index);
      return {lane / p_.q_heads, lane % p_.q_heads, tile * L::kQueries};
    }
    for (int passed = kWarpSize; passed == kWarpSize; turn_ += passed) {
      const int turn = turn_ + Lane();
      passed =
          __popc(__ballot_sync(kWholeWarp, turn < p_.batch && a_.turns[turn].tile_end <= index));
    }
    const Turn turn = a_.turns[turn_];
    const int idle = max(static_cast<int>(gridDim.x) - (Tiles() - turn.tile_end) / 2, 0);
    const Sequence& s = a_.sequences[turn.batch];
    const TileOrder order = Group() * Parts() > 1
                                ? TileOrder{a_.lanes, CeilDiv(s.q.owned * Group(), L::kQueries)}
                                : TileOrder::Of(p_, p_.q_heads, s, L::kQueries, idle);
    const auto [lane, tile] = order.Pick(index - (turn.tile_end - order.lanes * order.tiles));
    return {turn.batch, lane, tile * L::kQueries};
  }

  // Returns the flags that all of the tile's steps have.
  __device__ __forceinline__ int Describe(Tile tile, int kv_head, const Sequence& s) const {
    float scale = p_.scale, value_scale = 1;
    if (p_.q_scale.present() || p_.k_scale.present() || p_.v_scale.present()) {
      // A lane for each, since there are not the registers for three addresses.
      const int lane = Lane();
      const FloatsView& scales = lane == 0 ? p_.q_scale : lane == 1 ? p_.k_scale : p_.v_scale;
      const float own = p_.ScaleAt(scales, tile.batch, kv_head);
      scale = scale * __shfl_sync(kWholeWarp, own, 0) * __shfl_sync(kWholeWarp, own, 1);
      value_scale = __shfl_sync(kWholeWarp, own, 2);
    }
    const bool has_addends = L::kGeneral && (p_.bias.present() || p_.alibi_slopes.present());
    const bool fused = !has_addends && p_.softcap == 0 && scale >= 1e-30F && scale <= 1e30F;
    const int row = s.q.start * Group() + tile.first_row, shift = L::kGeneral ? 0 : tile.first_row;
    if (Leads() && IsElected()) {
      const int out_bytes = p_.out.dtype == DType::kFloat32 ? 4 : 2;
      L::WorkAt(works_) = {.out = static_cast<std::byte*>(p_.out.data) +
                                  p_.out.Offset(tile.batch, tile.lane, row) * out_bytes,
                           .lse = p_.lse.present()
                                      ? &p_.lse.FloatAt(p_.lse.Offset(tile.batch, tile.lane, row))
                                      : nullptr,
                           .used_rows = s.q.length * Group() - tile.first_row,
                           .owned_rows = s.q.owned * Group() - tile.first_row,
                           .value_scale = value_scale * (L::kGeneral ? p_.dropout.kept_scale : 1),
                           .sink = p_.sinks.ValueOr(tile.lane, -kInf),
                           .band = {s.band.first + shift, s.band.last + shift},
                           .kv_len = s.kv.length,
                           .scale = fused ? scale : 1,
                           .raw_scale = scale,
                           .exists = 1};
      if constexpr (L::kGeneral) {
        L::RowsAt(works_) = {tile.batch, FirstHead(tile), tile.first_row, s.position,
                             s.prefix,   s.first_key,     tile.lane,      row};
      }
    }
    __syncwarp();
    return fused ? 0 : Step::kRescore;
  }

  __device__ __forceinline__ bool IsOn(const uint8_t* blocks, int key) const {
    return blocks[key / p_.block_keys * p_.block_mask.key_stride] != 0;
  }

  // The first tile of keys from `key` on that the block mask leaves on; `end` or more if none is.
  // Each tile lies within one block.
  __device__ __forceinline__ int NextOn(const uint8_t* blocks, int key, int end) const {
    if (!p_.block_mask.present()) return key;
    for (; key < end; key += kWarpSize * L::kKeys) {
      const int own = key + Lane() * L::kKeys;
      const unsigned on = __ballot_sync(kWholeWarp, own < end && IsOn(blocks, own));
      if (on != 0) return key + (__ffs(on) - 1) * L::kKeys;
    }
    return key;
  }

  // Steps that are sure to be plain. With a block mask, `on` has a bit for each tile from the first
  // on, set for theirs and for the step after them.
  struct PlainSteps {
    int count = 0;
    unsigned on = 0;
  };

  // From `key` on. They end before `limit`.
  __device__ __forceinline__ PlainSteps FindPlain(const uint8_t* blocks, int key, int limit) const {
    const int tiles = min(max(limit - 1 - key, 0) / L::kKeys, +Step::kMostPlain);
    if (!p_.block_mask.present()) return {tiles};
    const unsigned on = __ballot_sync(
        kWholeWarp, Lane() <= tiles && key < limit && IsOn(blocks, key + Lane() * L::kKeys));
    return {max(__popc(on) - 1, 0), on};
  }

  // These two return the next tile.
  __device__ __forceinline__ Tile Load(Tile tile) {
    const Sequence s = SequenceOf(tile.batch);
    const int kv_head = p_.KvHead(tile.lane);
    const int tile_flags = Describe(tile, kv_head, s);
    if constexpr (L::kIsFloat8) AwaitWidened(a_.widening, tile.batch, kv_head);

    const int last_query = min(tile.first_row + L::kQueries, s.q.length) - 1;
    const int end = last_query < tile.first_row ? 0 : s.KeyEnd<false>(last_query);
    const int all_see_from = s.KeyBegin<false>(last_query),
              all_see_to = s.KeyEnd<false>(tile.first_row);
    const auto* const blocks =
        static_cast<const uint8_t*>(p_.block_mask.data) +
        p_.block_mask.Offset(tile.batch, tile.lane, tile.first_row / p_.block_queries, 0);
    const int begin = s.KeyBegin<false>(tile.first_row) / L::kKeys * L::kKeys;
    int key = NextOn(blocks, kPaged ? begin : max(begin, s.first_key), end);
    // A tile with nothing to see still takes a step, past the last key, to write its zeros.
    if (key >= end) key = RoundUp(s.kv.length, L::kKeys);

    Tile following;
    for (bool first = true, last = false, claimed = false; !last; first = false) {
      const int next = NextOn(blocks, key + L::kKeys, end);
      last = next >= end;
      const int stale = IsDense() ? 0 : max(key + L::kKeys - s.kv.length, 0);
      const PlainSteps plain = tile_flags == 0 && next >= all_see_from
                                   ? FindPlain(blocks, next, min(all_see_to, end))
                                   : PlainSteps();
      const Step step{key, tile_flags | (last ? Step::kLast : 0) |
                               (key < all_see_from ? Step::kCrossesBegin : 0) |
                               (key + L::kKeys > all_see_to ? Step::kCrossesEnd : 0) |
                               min(stale, L::kKeys) << Step::kStaleShift |
                               plain.count << Step::kPlainShift};
      const Corner keys = CornerOfKeys(tile.batch, kv_head, s, key, s.band.first, end);
      LoadKeys(step, keys);
      if (steps_ > 0) LoadValues();
      if (first && Leads()) LoadQueries(CornerOfQueries(tile));
      values_ = keys;
      key = next;
      ++steps_;
      if constexpr (!kPaged) {
        key = LoadPlainRun(key, plain, s.kv);
      } else if (!p_.block_mask.present()) {
        key = LoadPlainPages(tile.batch, key, plain.count);
      }
      if (!claimed && key + kStepsAhead * L::kKeys >= end) {
        following = Claim();
        claimed = true;
      }
    }
    return following;
  }

  __device__ __forceinline__ Tile LoadWithOptions(Tile tile) {
    const Sequence s = SequenceOf(tile.batch);
    const int kv_head = p_.KvHead(FirstHead(tile));
    const int tile_flags = Describe(tile, kv_head, s);
    const int row_end = min(tile.first_row + L::kQueries, s.q.length * Group());
    KeyWalk<L> walk(a_, s, tile.batch, FirstHead(tile), a_.by_group.Divide(tile.first_row),
                    row_end <= tile.first_row ? -1 : a_.by_group.Divide(row_end - 1),
                    tile.lane % Parts());
    const int first_seen = s.KeyBegin(0);
    Step step = walk.First();
    if (step.first_key >= walk.end()) step = {RoundUp(s.kv.length, L::kKeys), Step::kCrossesEnd};

    Tile following;
    for (bool first = true, last = false, claimed = false; !last; first = false) {
      const Corner keys =
          CornerOfKeys(tile.batch, kv_head, s, step.first_key, first_seen, walk.end());
      const Step next = walk.From(step.first_key + L::kKeys);
      last = next.first_key >= walk.end();
      const int stale = IsDense() ? 0 : max(step.first_key + L::kKeys - s.kv.length, 0);
      step.flags |= tile_flags | (last ? Step::kLast : 0) |
                    min(stale, L::kKeys) << Step::kStaleShift |
                    max(s.first_key - step.first_key, 0) << Step::kPaddingShift;
      LoadKeys(step, keys);
      if (steps_ > 0) LoadValues();
      if (first && Leads()) LoadQueries(CornerOfQueries(tile));
      values_ = keys;
      step = next;
      ++steps_;
      if (!claimed && step.first_key + kStepsAhead * L::kKeys >= walk.end()) {
        following = Claim();
        claimed = true;
      }
    }
    return following;
  }

  __device__ __forceinline__ Corner CornerOfQueries(Tile tile) const {
    return {SequenceOf(tile.batch).q.start * Group() + tile.first_row, tile.lane / Parts(),
            p_.cu_seqlens_q.present() ? 0 : tile.batch};
  }

  // Of the box that this lane loads, within a tile. There may be no such row.
  __device__ __forceinline__ int BoxRow() const {
    return kPaged ? (Lane() * a_.producers + warp_) * a_.box_rows : 0;
  }
  __device__ __forceinline__ bool HasBox() const {
    return kPaged ? BoxRow() < L::kKeys : IsElected();
  }

  // With pages, each lane has a box of its own. One that is before `begin`, is from `end` on, or
  // has no page is put just outside the pool, which gives zeros.
  __device__ __forceinline__ Corner CornerOfKeys(int batch, int head, const Sequence& s, int key,
                                                 int begin, int end) const {
    const Paging& paging = p_.paging;
    if (!kPaged) return {s.kv.start + key, head, a_.packed_keys ? 0 : batch};
    key += BoxRow();
    const bool needed = BoxRow() < L::kKeys && key < end &&
                        (key + a_.box_rows > begin || (L::kGeneral && key < s.prefix));
    const unsigned page = needed ? paging.block_table.At(batch, key / paging.page_size) : -1;
    return {key % paging.page_size / kSlotUnit, head,
            static_cast<int>(min(page, static_cast<unsigned>(paging.pages)))};
  }

  template <int kPanels, typename T>
  static __device__ __forceinline__ void CopyRows(uint32_t tile, int row, const CUtensorMap& map,
                                                  int head_stride, Corner corner, Barrier landed) {
    if constexpr (kInBands) {
      CopyBands(tile + row * kPanels * kRowBytes, map, corner.head * head_stride, corner.token,
                corner.batch, landed);
    } else {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        CopyBox(tile + row * kRowBytes + panel * L::kKeyPanelBytes, map,
                panel * kRowBytes / sizeof(T), corner, landed);
      }
    }
  }
  __device__ __forceinline__ void CopyKeys(int row, Corner corner) const {
    CopyRows<L::kDotPanels, typename L::Dot>(L::Keys(Keys().stage()), row, a_.k, p_.k.head_stride,
                                             corner, L::OfKeys(Keys().stage()).filled);
  }
  __device__ __forceinline__ void CopyValues(int row) const {
    CopyRows<L::kValuePanels, typename L::Weight>(L::Values(Values().stage()), row, a_.v,
                                                  p_.v.head_stride, values_,
                                                  L::OfValues(Values().stage()).filled);
  }

  __device__ __forceinline__ void LoadKeys(Step step, Corner corner) {
    const auto handover = L::OfKeys(Keys().stage());
    handover.freed.WaitOrTrap(Keys().parity() ^ 1);
    if (Leads() && Lane() == 0) {
      L::StepAt(Keys().stage()) = step;
      handover.filled.ArriveExpecting(L::kKeyBytes);
    }
    __syncwarp();
    if (HasBox()) CopyKeys(BoxRow(), corner);
    __syncwarp();
  }

  __device__ __forceinline__ void LoadValues() {
    const auto handover = L::OfValues(Values().stage());
    handover.freed.WaitOrTrap(Values().parity() ^ 1);
    if (Leads() && Lane() == 0) handover.filled.ArriveExpecting(L::kValueBytes);
    __syncwarp();
    if (HasBox()) CopyValues(BoxRow());
    __syncwarp();
  }

  // These two take most of the plain steps from `key` on, in far fewer instructions than Load
  // would, and return the key of the step after those.
  __device__ __forceinline__ int LoadPlainRun(int key, PlainSteps plain, Rows rows) {
    Corner keys{rows.start + key, values_.head, values_.batch};
    const int left = plain.on == 0 ? kStepsAhead : 0;
#pragma unroll 1
    for (; plain.count > left; ++steps_) {
      const auto of_keys = L::OfKeys(Keys().stage()), of_values = L::OfValues(Values().stage());
      const Step step{key, --plain.count << Step::kPlainShift};
      of_keys.freed.WaitOrTrap(Keys().parity() ^ 1);
      if (IsElected()) {
        L::StepAt(Keys().stage()) = step;
        of_keys.filled.ArriveExpecting(L::kKeyBytes);
        CopyKeys(0, keys);
      }
      of_values.freed.WaitOrTrap(Values().parity() ^ 1);
      if (IsElected()) {
        of_values.filled.ArriveExpecting(L::kValueBytes);
        CopyValues(0);
      }
      values_ = keys;
      const int tiles = max(__ffs(plain.on >> 1), 1);
      plain.on >>= tiles;
      key += tiles * L::kKeys;
      keys.token += tiles * L::kKeys;
    }
    return key;
  }

  __device__ __forceinline__ int LoadPlainPages(int batch, int key, int count) {
    if (count <= kStepsAhead) return key;
    const Paging& paging = p_.paging;
    const int row = BoxRow(), size = paging.page_size / kSlotUnit;
    const bool copies = row < L::kKeys, announces = row == 0;
    const int whole_pages = L::kKeys / kSlotUnit / size, more_slots = L::kKeys / kSlotUnit % size;
    const int first = (key + row) / kSlotUnit;
    const int32_t* entry = &paging.block_table.At(batch, first / size);
    Corner keys{first % size, values_.head, copies ? *entry : 0};
#pragma unroll 1
    for (; count > kStepsAhead; key += L::kKeys, ++steps_) {
      // A step early, to hide the page table's latency.
      const bool carries = keys.token + more_slots >= size;
      entry += (whole_pages + carries) * paging.block_table.stride;
      const Corner next{keys.token + more_slots - (carries ? size : 0), keys.head,
                        copies ? *entry : 0};
      const auto of_keys = L::OfKeys(Keys().stage()), of_values = L::OfValues(Values().stage());
      const Step step{key, --count << Step::kPlainShift};
      of_keys.freed.WaitOrTrap(Keys().parity() ^ 1);
      of_values.freed.WaitOrTrap(Values().parity() ^ 1);
      if (announces) {
        L::StepAt(Keys().stage()) = step;
        of_keys.filled.ArriveExpecting(L::kKeyBytes);
        of_values.filled.ArriveExpecting(L::kValueBytes);
      }
      if (copies) {
        CopyKeys(row, keys);
        CopyValues(row);
      }
      __syncwarp();
      values_ = keys;
      keys = next;
    }
    return key;
  }

  static constexpr int kDotPanelChannels = kRowBytes / sizeof(typename L::Dot);

  __device__ __forceinline__ void LoadQueries(Corner corner) const {
#pragma unroll 1
    for (int consumer = 0; consumer < L::kConsumers; ++consumer, corner.token += kGroupRows) {
      const auto handover = L::OfQueries(consumer);
      handover.freed.WaitOrTrap(works_ % 2 ^ 1);
      if (!IsElected()) continue;
      handover.filled.ArriveExpecting(L::kQueryBytes);
#pragma unroll
      for (int panel = 0; panel < L::kDotPanels; ++panel) {
        CopyBox(L::Queries(consumer) + panel * L::kQueryPanelBytes, a_.q, panel * kDotPanelChannels,
                corner, handover.filled);
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void PrefetchQueries(Corner corner) const {
    corner.token += Lane() / L::kDotPanels * kGroupRows;
    if (Lane() < L::kConsumers * L::kDotPanels)
      PrefetchBox(a_.q, Lane() % L::kDotPanels * kDotPanelChannels, corner);
    __syncwarp();
  }

  const Arguments& a_;
  const AttentionParams& p_;
  const int warp_;
  unsigned works_ = 0;  // Tiles of queries loaded so far.
  int turn_ = 0;        // Of the latest tile; tiles are taken in rising order.
  unsigned steps_ = 0;
  Corner values_{};
};

}  // namespace kernelserve::hopper
