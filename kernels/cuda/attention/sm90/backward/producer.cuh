#pragma once

// The warp that takes items and loads all their tiles.
#include "kernels/cuda/attention/sm90/backward/layout.cuh"
#include "kernels/cuda/primitives/prefetch.cuh"

namespace kernelserve::hopper::backward {

template <typename L>
class Producer {
 public:
  __device__ __forceinline__ explicit Producer(const Arguments& a)
      : a_(a), p_(a.b.forward), schedule_(a.schedule<L::kSide>()) {}

  __device__ __forceinline__ void Run() {
    // A coarse LSE, which the queries' kernel finds, means that all will be done again.
    const bool is_futile = L::kKeepsKeys && *a_.common.suspect != 0;
    const unsigned blocks = is_futile ? 0 : schedule_.queue->blocks;
    const unsigned sorted_heads = schedule_.queue->sorted_heads;
    for (unsigned index = blockIdx.x; index < blocks * p_.kv_heads * schedule_.parts; ++works_) {
      Describe(schedule_.Pick(index, p_.kv_heads, blocks, sorted_heads, [&](int batch) {
        return Band<L::kSide>{a_.common.sequences[batch]}.blocks();
      }));
      LoadKept(L::WorkAt(works_));
      LoadStreamed(L::WorkAt(works_));
      if (Lane() == 0) index = gridDim.x + atomicAdd(&schedule_.queue->taken, 1);
      index = __shfl_sync(kWholeWarp, index, 0);
    }
    AwaitFreeKept(Kept());
    if (IsElected()) {
      L::WorkAt(works_).heads = 0;
      L::OfKept(Kept().stage()).filled.Arrive();
    }
    // These are the consumers' last barriers. If one is stuck, the kernel ends in a trap.
    if (L::kKeptBuffers == 2) AwaitFreeKept({works_ + 1});
    AwaitFreeStage({steps_ + L::kStages - 1});
  }

 private:
  __device__ __forceinline__ Slot<L::kKeptBuffers> Kept() const { return {works_}; }

  static __device__ __forceinline__ void AwaitFreeKept(Slot<L::kKeptBuffers> slot) {
    L::OfKept(slot.stage()).freed.WaitOrTrap(slot.parity() ^ 1);
  }
  static __device__ __forceinline__ void AwaitFreeStage(Slot<L::kStages> slot) {
    L::OfStage(slot.stage()).freed.WaitOrTrap(slot.parity() ^ 1);
  }

  __device__ __forceinline__ void Describe(Schedule::Item item) const {
    AwaitFreeKept(Kept());
    Work& work = L::WorkAt(works_);
    if (IsElected()) {
      const int sharing = p_.q_heads / p_.kv_heads, passed = item.part * schedule_.heads_in_part;
      work.batch = item.block.batch;
      work.kv_head = item.kv_head;
      work.part = item.part;
      work.first_head = item.kv_head * sharing + passed;
      work.heads = min(schedule_.heads_in_part, sharing - passed);
      const Sequence sequence = a_.common.sequences[item.block.batch];
      const Band<L::kSide, L::kOptions> band{sequence};
      work.sequence = sequence;
      work.first_row = band.FirstRowOf(item.block.rank);
      work.tiles = band.TilesOf(work.first_row, kBlockRows);
    }
    __syncwarp();
  }

  __device__ __forceinline__ int BatchOf(const Work& work) const {
    return p_.cu_seqlens_q.present() ? 0 : work.batch;
  }

  static __device__ __forceinline__ void CopyTile(uint32_t to, const CUtensorMap& map,
                                                  Corner corner, Barrier landed) {
#pragma unroll
    for (int panel = 0; panel < L::kPanels; ++panel)
      CopyBox(to + panel * kPanelBytes, map, panel * kPanelChannels, corner, landed);
  }

  __device__ __forceinline__ void LoadKept(const Work& work) const {
    const Rows rows = Band<L::kSide>{work.sequence}.kept();
    Corner corner{rows.start + work.first_row, L::kKeepsKeys ? work.kv_head : work.first_head,
                  BatchOf(work)};
    if (const int row = Lane() * (kBlockRows / kWarpSize);
        !L::kKeepsKeys && work.first_row + row < rows.length) {
      PrefetchToL2(&p_.lse.FloatAt(p_.lse.Offset(work.batch, corner.head, corner.token + row)));
    }
    if (IsElected()) {
      const int buffer = Kept().stage();
      const Barrier filled = L::OfKept(buffer).filled;
      filled.ArriveExpecting(L::kKeptBytes);
#pragma unroll 1
      for (int consumer = 0; consumer < kConsumers; ++consumer, corner.token += kTileRows) {
        CopyTile(L::Kept(buffer, consumer, 0), L::kKeepsKeys ? a_.k : a_.q, corner, filled);
        CopyTile(L::Kept(buffer, consumer, 1), L::kKeepsKeys ? a_.v : a_.dout, corner, filled);
        if (!L::kKeepsKeys) CopyTile(L::Kept(buffer, consumer, 2), a_.out, corner, filled);
      }
    }
    __syncwarp();
  }

  // Queries go from the last tile down, where under a causal mask all blocks of a head begin, so
  // that they read the same tiles at about the same time. Keys go the same way.
  __device__ __forceinline__ void LoadStreamed(const Work& work) {
    const Tiles tiles = work.tiles;
    const int start = Band<L::kSide>{work.sequence}.streamed().start, batch = BatchOf(work);
    const int first_head = L::kKeepsKeys ? work.first_head : work.kv_head;
    const int head_end = first_head + (L::kKeepsKeys ? work.heads : 1);
    const TileStats* const stats =
        a_.own.tile_stats + FirstTileStats(p_, work.sequence, work.batch, 0);
    const int stats_of_head = MostPieces(p_, p_.q_len, kTileRows);
#pragma unroll 1
    for (int index = tiles.count() - 1; index >= 0; --index) {
      const int tile = tiles.At(index);
#pragma unroll 1
      for (int head = first_head; head < head_end; ++head, ++steps_) {
        const Slot<L::kStages> slot{steps_};
        const Corner corner{start + tile * kTileRows, head, batch};
        const Barrier filled = L::OfStage(slot.stage()).filled;
        AwaitFreeStage(slot);
        if (IsElected()) {
          filled.ArriveExpecting(2 * L::kTileBytes + L::kStatsBytes);
          CopyTile(L::Streamed(slot.stage(), 0), L::kKeepsKeys ? a_.q : a_.k, corner, filled);
          CopyTile(L::Streamed(slot.stage(), 1), L::kKeepsKeys ? a_.dout : a_.v, corner, filled);
          if constexpr (L::kKeepsKeys) {
            CopyBytes(L::Stats(slot.stage()), stats + (head * stats_of_head + tile), L::kStatsBytes,
                      filled);
          }
        }
        __syncwarp();
      }
    }
  }

  const Arguments& a_;
  const AttentionParams& p_;
  const Schedule& schedule_;
  unsigned works_ = 0, steps_ = 0;  // Loaded so far.
};

}  // namespace kernelserve::hopper::backward
