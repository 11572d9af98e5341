#pragma once

// What the roles of the dense GEMM share: its argument, shared memory, and the order of its tiles.
#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/gemm/sm90/dense/launch.h"
#include "kernels/cuda/primitives/sm90/async.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::hopper::dense {

inline constexpr int kGroupThreads = 128, kConsumers = 2 * kGroupThreads;
inline constexpr int kThreads = kConsumers + kGroupThreads;
inline constexpr int kCopiers = kGroupThreads - kWarpSize;  // The producer's last three warps.
inline constexpr int kRowBytes = 128;                       // Of each operand in a stage.
inline constexpr int kMostStages = 8, kChunkTokens = 16;
inline constexpr int kConsumerBarrier = 1, kProducerBarrier = 2;

template <typename Element, int kTokensValue, int kRowsValue>
struct Shape {
  using T = Element;
  static constexpr int kTokens = kTokensValue, kRows = kRowsValue;
  static constexpr bool kFloat8 = sizeof(T) == 1;
  static constexpr int kDepth = kRowBytes / sizeof(T), kRowTiles = kRows / 128;
  static constexpr int kWeightBytes = kRows * kRowBytes, kTokenBytes = kTokens * kRowBytes;
  static constexpr int kStageBytes = kWeightBytes + kTokenBytes;
  static constexpr int kScaleBytes = (kRows + kTokens) * 4;  // Of a stage, the weight's first.
  static constexpr int kPitchBytes = (kRows + 4) * 4;        // Between staged tokens.

  static constexpr int kBlocks = SharesMultiprocessor({kTokens, kRows}, kFloat8) ? 2 : 1;
  static constexpr int kSharedBytes = kBlocks > 1 ? 113 << 10 : 227 << 10;
  static constexpr int kSumRegisters = kTokens / 2 * kRowTiles;
  static constexpr bool kTakesRegisters = kSumRegisters + (kFloat8 ? kTokens / 2 : 0) > 96;

  // After the ring.
  struct Tail {
    char staging[kChunkTokens * kPitchBytes];
    float row_scales[kRows], biases[kRows], token_scales[kTokens];
    int targets[kTokens];  // Each token's row of out.
    int sources[kTokens];  // And of a, for the producer.
    uint64_t full[kMostStages], empty[kMostStages];
  };
};

// x * sigmoid(x * (linear + cubic * x * x)), which is SiLU or GELU's tanh form.
struct SigmoidWeighting {
  float linear = 0, cubic = 0;

  __device__ __forceinline__ bool present() const { return linear != 0; }
  __device__ __forceinline__ float operator()(float x) const {
    return __fdividef(x, 1 + __expf(-x * fmaf(cubic, fminf(x * x, 1e30F), linear)));
  }
};

struct Job {
  // The copy engine is slow to fill rows with zeros, so a matrix's last tile has a box of its own.
  CUtensorMap weight_map, token_map, last_token_map;
  int last_tokens;
  DenseGemmParams params;
  SigmoidWeighting activation;
  int width;  // Of out.
  int column_tiles, token_tiles, steps, splits, steps_per_split;
  int stages, scales_offset, tail_offset, groups_offset;  // The offsets are in shared memory.
  int ring_tokens;                                        // As many as the ring could stage.
  bool scales_blocks, has_factors, stores_vectors, reads_weights_once;
  bool is_usual;  // See Epilogue.

  __device__ __forceinline__ const GroupedParams& product() const { return params.product; }
  __device__ __forceinline__ const GemmParams& gemm() const { return params.product.gemm; }
  __device__ __forceinline__ bool is_grouped() const { return params.product.experts > 0; }

  // Whether the copiers have work, and not just the copy engine.
  __device__ __forceinline__ bool copies_by_thread() const {
    return scales_blocks || params.product.gathers;
  }
};

// One role's place in the ring.
template <typename S>
struct Ring {
  using Tail = typename S::Tail;

  const Job& job;
  uint32_t base;
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ uint32_t Weights() const { return base + stage * S::kStageBytes; }
  __device__ __forceinline__ uint32_t Tokens() const { return Weights() + S::kWeightBytes; }
  __device__ __forceinline__ uint32_t Scales() const {
    return base + job.scales_offset + stage * S::kScaleBytes;
  }
  __device__ __forceinline__ uint32_t TailAddress() const { return base + job.tail_offset; }
  __device__ __forceinline__ Tail& tail() const { return SharedAt<Tail>(TailAddress()); }
  __device__ __forceinline__ Barrier Full(int index) const {
    return {TailAddress() + uint32_t{offsetof(Tail, full)} + 8 * index};
  }
  __device__ __forceinline__ Barrier Empty(int index) const {
    return {TailAddress() + uint32_t{offsetof(Tail, empty)} + 8 * index};
  }
  __device__ __forceinline__ void Advance() {
    if (++stage < job.stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// Where an expert's rows and tiles start. There is one for each expert, and one for the end.
struct GroupStart {
  int row, tile;
};

__device__ __forceinline__ GroupStart* GroupStarts(const Job& job, uint32_t base) {
  return &SharedAt<GroupStart>(base + job.groups_offset);
}

template <typename S>
struct Item {
  RowTile tokens;
  int column;  // The first of out.

  // Of the weight. A gate's second half of rows comes from the weight's second half.
  __device__ __forceinline__ int Row(const Job& job, int index) const {
    const bool is_up = job.params.gates && index >= S::kRows / 2;
    return column + index + (is_up ? job.width - S::kRows / 2 : 0);
  }
};

// A block's items, and its share of their k.
template <typename S>
class Schedule {
 public:
  __device__ __forceinline__ Schedule(const Job& job, uint32_t base) : job_(job), base_(base) {}

  __device__ __forceinline__ int first() const { return blockIdx.y; }
  __device__ __forceinline__ int stride() const { return gridDim.y; }
  __device__ __forceinline__ int end() const {
    return job_.column_tiles * (job_.is_grouped()
                                    ? GroupStarts(job_, base_)[job_.product().experts].tile
                                    : job_.token_tiles);
  }
  __device__ __forceinline__ int first_step() const { return blockIdx.x * job_.steps_per_split; }
  __device__ __forceinline__ int end_step() const {
    return min(first_step() + job_.steps_per_split, job_.steps);
  }

  __device__ __forceinline__ Item<S> At(unsigned index) const {
    const int columns = job_.params.gates ? S::kRows / 2 : S::kRows;
    const unsigned across = job_.column_tiles;
    if (job_.is_grouped()) return {OfGroups(index / across), int(index % across) * columns};
    // Tokens run fastest within a band, so that the blocks at work share both operands in L2.
    constexpr unsigned kBand = 16;
    const unsigned first = index / (kBand * across) * kBand, within = index - first * across;
    const unsigned band = min(kBand, job_.token_tiles - first);
    const int token = (first + within % band) * S::kTokens;
    return {{0, token, min(S::kTokens, static_cast<int>(job_.gemm().m) - token)},
            int(within / band) * columns};
  }

 private:
  __device__ __forceinline__ RowTile OfGroups(int tile) const {
    const GroupStart* const starts = GroupStarts(job_, base_);
    int expert = 0;
    for (int end = job_.product().experts; end - expert > 1;) {
      const int middle = (expert + end) / 2;
      if (starts[middle].tile <= tile) {
        expert = middle;
      } else {
        end = middle;
      }
    }
    const int first = starts[expert].row + (tile - starts[expert].tile) * S::kTokens;
    return {expert, first, min(S::kTokens, starts[expert + 1].row - first)};
  }

  const Job& job_;
  uint32_t base_;
};

}  // namespace kernelserve::hopper::dense
