#pragma once

// What the producer and the consumers of the Hopper attention kernel agree on.
#include <cstddef>

#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/attention/sm90/plan.h"
#include "kernels/cuda/attention/sm90/widen.h"
#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/primitives/sm90/async.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::hopper {

inline constexpr int kGroupThreads = 128, kGroupWarps = 4, kGroupRows = 64, kWarpRows = 16;
inline constexpr int kRowBytes = 128;  // Of a panel.

// How a consumer's softmax runs beside its own products in plain steps, as well as the others'.
enum class Overlap {
  kNone,
  kSpareWeights,  // It fills a second set of registers while the first meets the values.
  kHalves,        // Half a tile's products run beside the other half's softmax. No more registers,
                  // but more instructions; and a row's bits depend on the height of a tile.
};

struct Tuning {
  int head_dim, value_dim;  // Smaller heads are padded with zeros.
  int keys;                 // In a tile.
  int consumers = 2;        // Warpgroups, of 64 queries each.
  int stages = 2;
  bool queries_in_registers = false;
  Overlap overlap = Overlap::kNone;

  // One copy brings all of a page's panels, since starting a copy holds up the consumers that share
  // the warp's scheduler. Only for pages, and heads that need no padding.
  bool pages_in_bands = false;

  bool general = false;  // It knows every option, and takes split launches.
};

struct Arguments {
  CUtensorMap q, k, v;
  AttentionParams p;  // With the scratch's tensors in place of those that they stand for.
  bool packed_keys;   // k and v have no batch dimension.
  int box_rows;       // Of k and v: a tile, or the part of one that is sure to lie in one page.
  int producers;      // The warps that share a tile's boxes; no more than there are boxes.

  // A dense op has one sequence's worth of lengths and one order. Others have tables.
  Sequence dense_sequence;
  TileOrder dense_order;
  const Sequence* sequences;
  const Turn* turns;
  unsigned* tiles_taken;

  Widening widening;  // Only in float8.

  // Only in the general kernel. As in Plan, but with one part at least.
  int group, parts, lanes;
  Divisor by_group;
  MaskBits mask;
  bool bias_in_pairs;  // Each row starts on a 4-byte boundary.
  bool tracks_max;     // Each step finds its rows' maxima: they are wanted, or likely to rise.
};

// A tile of queries, as the producer describes it. Rows count from the tile's first.
struct alignas(16) Work {
  std::byte* out;
  float* lse;  // Or null.
  int used_rows, owned_rows;
  float value_scale, sink;
  KeyBand band;  // In the general kernel, the sequence's own.
  int kv_len;
  float scale;      // What turns a score, once it is past any rescoring, into nats.
  float raw_scale;  // For rescoring.
  int exists;       // 0 ends the kernel.
};

// What else the general kernel needs to know of it. Row r of the sequence is query r / group of
// head `head` + r % group.
struct alignas(16) TileRows {
  int batch, head, first;
  int position, prefix, first_key;
  int lane, start;  // Where the first row's outputs go.
};

// A tile of keys.
struct alignas(8) Step {
  static constexpr int kLast = 1;     // For this tile of queries.
  static constexpr int kRescore = 2;  // The scale cannot be fused with the exponential.
  static constexpr int kCrossesBegin = 4, kCrossesEnd = 8;  // Of some query's keys.

  // Only in the general kernel: the mask hides some scores; the tile is not past the last key.
  static constexpr int kMasked = 16, kHasKeys = 32;

  // Two counts lie above the flags: the rows at the end of v that may hold NaN, and the steps
  // straight after this one that are plain, having neither flags nor such rows.
  static constexpr int kStaleShift = 8, kMostStale = 0xFF, kPlainShift = 16, kMostPlain = 0x7FFF;

  // The general kernel has no plain steps, and counts there the rows at the start of v that may.
  static constexpr int kPaddingShift = kPlainShift;

  int first_key, flags;
};

// q and k hold Dot; the weights and v hold Weight.
template <typename DotType, typename WeightType, Tuning kTuningValue>
struct Layout {
  using Dot = DotType;
  using Weight = WeightType;
  static constexpr Tuning kTuning = kTuningValue;
  static constexpr bool kIsFloat8 = sizeof(Dot) == 1, kGeneral = kTuning.general;
  static constexpr int kConsumers = kTuning.consumers, kStages = kTuning.stages;
  static constexpr int kQueries = kConsumers * kGroupRows, kKeys = kTuning.keys;
  static constexpr int kThreads = (1 + kConsumers) * kGroupThreads;

  // For each thread. Two sets of weights beside the queries need all that there are.
  static constexpr bool kIsCramped =
      kTuning.queries_in_registers && kTuning.overlap == Overlap::kSpareWeights;
  static constexpr int kConsumerRegisters = kConsumers == 3 ? 160
                                            : kIsCramped    ? 240
                                            : kGeneral      ? 224
                                                            : 232;
  static constexpr int kProducerRegisters = kConsumers == 3 ? 32
                                            : kIsCramped    ? 24
                                            : kGeneral      ? 56
                                                            : 40;

  static constexpr int kDotPanels = kTuning.head_dim * sizeof(Dot) / kRowBytes;
  static constexpr int kValuePanels = kTuning.value_dim * sizeof(Weight) / kRowBytes;
  static constexpr int kQueryPanelBytes = kGroupRows * kRowBytes,
                       kKeyPanelBytes = kKeys * kRowBytes;
  static constexpr int kQueryBytes = kDotPanels * kQueryPanelBytes;
  static constexpr int kKeyBytes = kDotPanels * kKeyPanelBytes;
  static constexpr int kValueBytes = kValuePanels * kKeyPanelBytes;

  // A tile of k or v is made of bands of rows, each with its panels one after the other.
  static constexpr int kBandRows = kTuning.pages_in_bands ? kSwizzleRows : kKeys;
  static constexpr int kBandPanelBytes = kBandRows * kRowBytes;
  static __device__ __forceinline__ int RowAt(unsigned row, int panels) {
    if (kBandRows == kKeys) return row * kRowBytes;
    return row / kBandRows * panels * kBandPanelBytes + row % kBandRows * kRowBytes;
  }
  static __device__ __forceinline__ int KeyAt(int row) { return RowAt(row, kDotPanels); }
  static __device__ __forceinline__ int ValueAt(int row) { return RowAt(row, kValuePanels); }

  // A warp's output leaves through a panel: its own rows of q, once those are in registers.
  static constexpr int kOutBytes = kTuning.queries_in_registers ? 0 : kWarpRows * kRowBytes;

  // A row of a 16-bit bias has a chunk to spare, for a start that is not aligned.
  static constexpr int kBiasPitch = 2 * kKeys + 16;

  // A consumer may be storing one tile and starting the next while the producer describes two more.
  static constexpr int kWorks = 4;

  static constexpr int kKeysAt = kConsumers * kQueryBytes;
  static constexpr int kValuesAt = kKeysAt + kStages * kKeyBytes;
  static constexpr int kOutAt = kValuesAt + kStages * kValueBytes;
  static constexpr int kBiasAt = kOutAt + kConsumers * kGroupWarps * kOutBytes;
  static constexpr int kWorksAt = kBiasAt + (kGeneral ? kQueries * kBiasPitch : 0);
  static constexpr int kRowsAt = kWorksAt + kWorks * sizeof(Work);
  static constexpr int kStepsAt = kRowsAt + (kGeneral ? kWorks * sizeof(TileRows) : 0);
  static constexpr int kClaimsAt = kStepsAt + kStages * sizeof(Step);
  static constexpr int kBarriersAt = kClaimsAt + 2 * sizeof(int);
  static constexpr int kSharedBytes = kBarriersAt + (4 * kStages + 2 * kConsumers) * 8;
  static_assert(kSharedBytes <= 227 << 10);
  static_assert(!kGeneral || (kQueries == kGeneralTile && kTuning.overlap == Overlap::kNone));
  static_assert(kKeys % 16 == 0 && kKeys <= Step::kMostStale);

  static __device__ __forceinline__ uint32_t Base() {
    extern __shared__ __align__(1024) std::byte swizzled_shared[];
    return static_cast<uint32_t>(__cvta_generic_to_shared(swizzled_shared));
  }
  static __device__ __forceinline__ uint32_t Queries(int consumer) {
    return Base() + consumer * kQueryBytes;
  }
  static __device__ __forceinline__ uint32_t Keys(int stage) {
    return Base() + kKeysAt + stage * kKeyBytes;
  }
  static __device__ __forceinline__ uint32_t Values(int stage) {
    return Base() + kValuesAt + stage * kValueBytes;
  }
  static __device__ __forceinline__ uint32_t Out(int warp) {
    if (!kTuning.queries_in_registers) return Base() + kOutAt + warp * kOutBytes;
    return Queries(warp / kGroupWarps) + warp % kGroupWarps * kWarpRows * kRowBytes;
  }
  static __device__ __forceinline__ uint32_t Bias(int warp) {
    return Base() + kBiasAt + warp * kWarpRows * kBiasPitch;
  }
  static __device__ __forceinline__ Work& WorkAt(unsigned count) {
    return SharedAt<Work>(Base() + kWorksAt + count % kWorks * sizeof(Work));
  }
  static __device__ __forceinline__ TileRows& RowsAt(unsigned count) {
    return SharedAt<TileRows>(Base() + kRowsAt + count % kWorks * sizeof(TileRows));
  }
  static __device__ __forceinline__ Step& StepAt(int stage) {
    return SharedAt<Step>(Base() + kStepsAt + stage * sizeof(Step));
  }

  // Where the first producer tells the others which tile of queries comes next.
  static __device__ __forceinline__ int& ClaimAt(unsigned count) {
    return SharedAt<int>(Base() + kClaimsAt + count % 2 * sizeof(int));
  }

  // Numbered barriers: one for the producers, then two for each consumer.
  static constexpr int kProducersBarrier = 1, kFirstOwnBarrier = 2;
  static constexpr int kFirstTurnBarrier = kFirstOwnBarrier + kConsumers;

  // The producer fills a buffer; each consumer warp that reads it then frees it. Queries are freed
  // by each thread.
  struct Handover {
    Barrier filled, freed;
  };
  static __device__ __forceinline__ Handover OfKeys(int stage) { return HandoverAt(stage); }
  static __device__ __forceinline__ Handover OfValues(int stage) {
    return HandoverAt(kStages + stage);
  }
  static __device__ __forceinline__ Handover OfQueries(int consumer) {
    return HandoverAt(2 * kStages + consumer);
  }

  static __device__ __forceinline__ void InitializeBarriers() {
    for (int i = 0; i < 2 * kStages + kConsumers; ++i) {
      HandoverAt(i).filled.Initialize(1);
      HandoverAt(i).freed.Initialize(i < 2 * kStages ? kGroupWarps * kConsumers : kGroupThreads);
    }
    FenceSharedAccesses();
  }

 private:
  static __device__ __forceinline__ Handover HandoverAt(int index) {
    return {{Base() + kBarriersAt + index * 16}, {Base() + kBarriersAt + index * 16 + 8}};
  }
};

// The address of a 16-byte chunk in a panel that starts on a multiple of 1024.
__device__ __forceinline__ uint32_t SwizzledChunk(uint32_t panel, int row, int chunk) {
  return panel + row * kRowBytes + (chunk ^ (row % 8)) * 16;
}

}  // namespace kernelserve::hopper
