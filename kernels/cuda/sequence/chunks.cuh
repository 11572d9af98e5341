#pragma once

// ssd_scan and the delta rule in chunks of 64 tokens: products within a chunk, and a recurrence
// between chunks. With S the state at a chunk's start, [keys, lines], and rows that are tokens:
//
//   U  = step * V                                        for ssd_scan
//   U  = inverse * (beta * (V - from_start * K S))       for the delta rule
//   O  = scale * (from_start * Q S + (Q K^T o L) U)
//   S' = from_start[63] * S + K^T (to_end * U)
//
// L[i, j] is the decay from token j to token i, and 0 above the diagonal. `inverse` is that of
// I + beta * (K K^T o L), with only the entries below the diagonal of that product.
#include "kernels/cuda/sequence/common.cuh"
#include "kernels/cuda/sequence/fragments.cuh"

namespace kernelserve::sequence {

inline constexpr int kChunk = 64, kTokenBlocks = kChunk / 16;
inline constexpr int kKeys = 128, kKeyBlocks = kKeys / 16;    // Fewer are padded with zeros.
inline constexpr int kLines = 64, kLineBlocks = kLines / 16;  // A slice of a head's lines.

using KeyTile = SharedTile<kChunk, kKeys>;
using LineTile = SharedTile<kChunk, kLines>;

// The blocks on and below the diagonal of a matrix over a chunk's tokens, as fragments.
struct Triangle {
  static constexpr int kBlocks = kTokenBlocks * (kTokenBlocks + 1) / 2;
  uint4 blocks[kBlocks][kWarpSize];

  static __device__ __forceinline__ int RowOf(int block) {
    return (block >= 1) + (block >= 3) + (block >= 6);
  }
  static __device__ __forceinline__ int FirstIn(int row) { return row * (row + 1) / 2; }
  __device__ __forceinline__ Fragment At(int row, int column) const {
    return Fragment::From(blocks[FirstIn(row) + column][WarpTeam::lane()]);
  }
};

// A slice of a state, as fragments whose rows are keys.
struct SavedState {
  uint4 blocks[kLineBlocks][kKeyBlocks][kWarpSize];
};

// Each warp works these out for itself, which is quicker than a barrier.
struct Gates {
  float log_decay[kChunk];  // From the chunk's start through each token, in base 2.
  float from_start[kChunk], to_end[kChunk];
  float step[kChunk];  // dt or beta. A token past the sequence's end has 0, and no decay.

  __device__ __forceinline__ float DecayBetween(int later, int earlier) const {
    return FastExp2(log_decay[later] - log_decay[earlier]);
  }
};

// Sums the values of this lane and those before it.
__device__ __forceinline__ float PrefixSum(float value) {
  Unrolled<5>([&](int i) {
    const float before = __shfl_up_sync(kWholeWarp, value, 1 << i);
    if (WarpTeam::lane() >= 1 << i) value += before;
  });
  return value;
}

// Lane l reads the gates of tokens 2l and 2l + 1, a while before they are needed.
template <bool kDelta>
struct GateReader {
  uint32_t gate[2], beta[2], rate, bias;
  int size;

  __device__ __forceinline__ void Fetch(const ScanParams& p, int b, int head, int first,
                                        int count) {
    size = count;
    Unrolled<2>([&](int i) {
      const int t = first + min(2 * WarpTeam::lane() + i, size - 1);
      gate[i] = LoadBits(p.gate, p.gate.Offset(b, head, t));
      if (kDelta) beta[i] = LoadBits(p.beta, p.beta.Offset(b, head, t));
    });
    if (kDelta) return;
    rate = LoadBits(p.a, head * p.a.head_stride);
    bias = p.dt_bias.present() ? LoadBits(p.dt_bias, head * p.dt_bias.head_stride) : 0;
  }

  __device__ __forceinline__ float Gate(const ScanParams& p, int i) const {
    return FromBits(p.gate, gate[i]) + (kDelta ? 0 : FromBits(p.dt_bias, bias));
  }

  __device__ __forceinline__ void Publish(const ScanParams& p, Gates& gates) const {
    // A decay below this forgets everything too, and the bound keeps the sums' differences precise.
    constexpr float kLeastLog = -64;
    const int first = 2 * WarpTeam::lane();
    float logs[2];
    Unrolled<2>([&](int i) {
      const float value = Gate(p, i);
      const float step = kDelta ? FromBits(p.beta, beta[i]) : p.softplus ? Softplus(value) : value;
      const float log = kLog2E * (kDelta ? value : step * FromBits(p.a, rate));
      logs[i] = first + i >= size ? 0 : log < kLeastLog ? kLeastLog : log;
      gates.step[first + i] = first + i < size ? step : 0;
    });
    const float both = PrefixSum(logs[0] + logs[1]);
    const float total = __shfl_sync(kWholeWarp, both, kWarpSize - 1);
    Unrolled<2>([&](int i) {
      const float log = i == 0 ? both - logs[1] : both;
      gates.log_decay[first + i] = log;
      gates.from_start[first + i] = FastExp2(log);
      gates.to_end[first + i] = FastExp2(total - log);
    });
    __syncwarp();
  }
};

// Starts copying `size` tokens from `first` on, and the channels from `channel` up to `channels`.
template <int kThreads, typename Tile>
__device__ __forceinline__ void StartTile(Tile tile, const HeadsView& view, int b, int head,
                                          int first, int size, int channel, int channels) {
  LoaderOf<kThreads>(tile, view, view.Offset(b, head, first) + channel, channels - channel)
      .Start(0, size);
}

template <int kThreads, typename Struct>
__device__ __forceinline__ void StartStruct(Struct& to, const Struct& from) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(&to));
#pragma unroll
  for (int first = 0; first < static_cast<int>(sizeof(Struct)) / 16; first += kThreads) {
    const int i = first + threadIdx.x;
    if (i < static_cast<int>(sizeof(Struct)) / 16)
      CopyAsync(address + 16 * i, reinterpret_cast<const uint4*>(&from) + i, true);
  }
}

// Room for a tile in a struct of shared memory.
template <typename Tile>
struct alignas(128) TileRoom {
  std::byte bytes[Tile::kBytes];
  __device__ __forceinline__ Tile tile() const {
    return {static_cast<uint32_t>(__cvta_generic_to_shared(bytes))};
  }
};

template <typename Shared>
__device__ __forceinline__ Shared& DynamicShared() {
  extern __shared__ __align__(128) std::byte dynamic_shared[];
  return *reinterpret_cast<Shared*>(dynamic_shared);
}

// What the passes leave for each other in the workspace. Only the delta rule has `inverses`, `u`
// and `dresidual`, and only a backward op has any but the first.
struct ChunkScratch {
  ChunkScratch(const ScanParams& p, WorkspaceAllocator& allocator)
      : slices(CeilDiv(p.lines, kLines)) {
    const int64_t chunk_heads = p.sequences.Slots(kChunk) * p.heads;
    if (p.is_delta()) inverses = allocator.Take<Triangle>(chunk_heads);
    if (!p.dout.present()) return;
    states = allocator.Take<SavedState>(chunk_heads * slices);
    dstates = allocator.Take<SavedState>(chunk_heads * slices);
    if (!p.is_delta()) return;
    const int64_t row = int64_t{p.heads} * p.lines;
    for (HeadsView* view : {&u, &dresidual}) {
      *view = {allocator.Take<uint16_t>(p.sequences.Rows() * row),
               p.v.dtype,
               p.sequences.packed() ? 0 : p.sequences.tokens * row,
               p.lines,
               row,
               1};
    }
  }

  int slices;
  Triangle* inverses = nullptr;  // [slots, heads]
  SavedState *states = nullptr,
             *dstates = nullptr;  // [slots, heads, slices]: S, and the gradient of S'.
  HeadsView u, dresidual;  // Like v. The second is the gradient of what `inverse` multiplies.
};

// Fills the inverses, and then walks the chunks: to write out or, in a backward op, states and u.
[[nodiscard]] cudaError_t LaunchForwardWalk(const ScanParams& p, const ChunkScratch& scratch,
                                            const SequenceLaunch& on);

// Picks among a kernel's four instances.
template <typename Kernel>
Kernel InstanceFor(const ScanParams& p, Kernel half_ssd, Kernel half_delta, Kernel bfloat_ssd,
                   Kernel bfloat_delta) {
  if (p.v.dtype == DType::kFloat16) return p.is_delta() ? half_delta : half_ssd;
  return p.is_delta() ? bfloat_delta : bfloat_ssd;
}

}  // namespace kernelserve::sequence
