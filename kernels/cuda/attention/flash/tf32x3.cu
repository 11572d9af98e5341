// float32 attention on tensor cores, by three TF32 products for each one.
//
// Tiles    A block has 64 queries, 16 for each warp, in registers. Keys come 32 at a time, through
//          two stages of shared memory.
// Sums     Tensor cores round towards zero, so no long sum stays in them: the small products are
//          summed apart, and each tile's weighted values are added to the output afterwards.
// Parts    With few queries, each of several blocks takes a part of the keys, and leaves records.
// Edges    Keys that are not readable load as zeros. An infinity cannot be split, so a row that
//          meets one, or overflows, is marked with a NaN for LaunchRedoSpoiltRows.
#include <numbers>

#include "kernels/common/params/attention_head.h"
#include "kernels/cuda/attention/decode/records.cuh"
#include "kernels/cuda/attention/flash/launch.h"
#include "kernels/cuda/attention/flash/masking.cuh"
#include "kernels/cuda/attention/flash/softmax.cuh"
#include "kernels/cuda/attention/flash/tiles.cuh"
#include "kernels/cuda/attention/tile_grid.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarpSize, kWarpRows = 16;
constexpr int kTileQueries = kWarps * kWarpRows, kTileKeys = 32;

// The pitches, in floats, keep a quarter of a warp's loads in different banks.
template <int kChannels>
struct Stage {
  float k[kTileKeys][kChannels + 16];
  float v[kTileKeys][kChannels + 4];
};

// Of a head's first query in one part. They lie like a dense LSE, part after part.
KS_HOST_DEVICE int64_t FirstRecord(const AttentionParams& p, int part, int batch, int head,
                                   int start) {
  const int64_t plane = p.cu_seqlens_q.present() ? part : int64_t{part} * p.batch + batch;
  return ((plane * p.q_heads + head) * p.q_len + start) * decode::RecordFloats(p.value_dim);
}

#if __CUDA_ARCH__ >= 800

using flash::MultiplySplit, flash::Split, flash::SplitOf;

// One warp's queries. A product's terms may come in any order, so channels and keys are taken in
// the one that lets a lane load four neighbours at once.
template <int kChannels>
class WarpRows {
 public:
  __device__ __forceinline__ WarpRows(const AttentionHead& head, int first_query)
      : head_(head), p_(head.p), first_query_(first_query) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float* const from =
          static_cast<const float*>(p_.q.data) + head.QueryRow(p_.q, Query(row));
#pragma unroll
      for (int run = 0; run < kChannels / 16; ++run) {
        const int channel = run * 16 + Quad() * 4;
        const bool exists = Query(row) < head.sequence.q.length && channel < p_.head_dim;
        q_[run][row] = exists ? *reinterpret_cast<const float4*>(from + channel) : float4{};
      }
    }
  }

  __device__ __forceinline__ void Attend(const Stage<kChannels>& stage, int first_key) {
    const Sequence& s = head_.sequence;
    const int last_query = min(first_query_ + kWarpRows, s.q.length) - 1;
    if (last_query < first_query_ || first_key >= s.SeenEnd(last_query)) return;
    using Patch = flash::Accumulator<kWarpRows, kTileKeys>;
    const flash::Fragment<Patch, /*kTransposed=*/false> fragment(first_query_, first_key);
    Patch patch;
    Scores& scores = patch.blocks[0];
    Score(stage, scores);
    const auto hidden = fragment.Hidden<true>(head_);
    if (p_.softcap != 0)
      flash::ApplySoftcap</*kIsFloat32=*/true>(patch, p_.softcap, [](int, int, float) {});
    fragment.AddAlibiAndBias(head_, hidden, patch);
    fragment.Set(patch, hidden, -kInf);
    float decays[2];
    Weigh(scores, decays);
    fragment.Set(patch, fragment.Dropped(head_), 0);
    AddValues(stage, scores, decays);
  }

  // With `records`, which are of the sequence's first query, the rows are left for MergeParts.
  __device__ __forceinline__ void Finish(float* records) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float sum = SumOverLanes<4>(sums_[row]);
      const bool used = Query(row) < head_.sequence.q.length;
      const bool owned = Query(row) < head_.sequence.q.owned;
      const float2 stats = used ? float2{largest_[row], sum} : float2{-kInf, 0};
      const float factor =
          p_.dropout.kept_scale *
          (records == nullptr ? head_.FinishRow(Query(row), stats.x, stats.y, owned && Quad() == 0)
                              : (stats.y != 0 ? 1 : 0));
      float mark = marks_[row];
#pragma unroll
      for (auto& block : out_) {
#pragma unroll
        for (int column = 0; column < 2; ++column) {
          float& value = block[2 * row + column];
          value = factor == 0 ? 0 : value * factor;
          mark = fmaf(value, 0, mark);
        }
      }
      if (isnan(SumOverLanes<4>(mark)) && used) out_[0][2 * row] = NAN;

      float* to = static_cast<float*>(p_.out.data) + head_.QueryRow(p_.out, Query(row));
      if (records != nullptr) {
        to = records + Query(row) * decode::RecordFloats(p_.value_dim);
        if (owned && Quad() == 0) *reinterpret_cast<float2*>(to + p_.value_dim) = stats;
      }
#pragma unroll
      for (int part = 0; part < kChannels / 16; ++part) {
        const int channel = part / 2 * 32 + Quad() * 8 + part % 2 * 4;
        const auto at = [&](int block) { return out_[part / 2 * 4 + block][2 * row + part % 2]; };
        if (owned && channel < p_.value_dim)
          *reinterpret_cast<float4*>(to + channel) = {at(0), at(1), at(2), at(3)};
      }
    }
  }

 private:
  static constexpr int kKeyBlocks = kTileKeys / 8;

  // Score n of a block is of row n / 2.
  using Scores = float[kKeyBlocks][4];
  static constexpr int kLaneScores = kKeyBlocks * 4;

  static __device__ __forceinline__ int Quad() { return threadIdx.x % 4; }
  static __device__ __forceinline__ int Group() { return threadIdx.x % kWarpSize / 4; }
  __device__ __forceinline__ int Query(int row) const { return first_query_ + row * 8 + Group(); }

  __device__ __forceinline__ void Score(const Stage<kChannels>& stage, Scores& scores) {
    Scores small = {};
#pragma unroll
    for (int run = 0; run < kChannels / 16; ++run) {
      float4(&q)[2] = q_[run];
      if constexpr (kChannels > 64) {  // Or the splits would be kept, and there is no room.
#pragma unroll
        for (float4& four : q)
          asm volatile("" : "+f"(four.x), "+f"(four.y), "+f"(four.z), "+f"(four.w));
      }
      const Split first[4] = {SplitOf(q[0].x), SplitOf(q[1].x), SplitOf(q[0].y), SplitOf(q[1].y)};
      const Split second[4] = {SplitOf(q[0].z), SplitOf(q[1].z), SplitOf(q[0].w), SplitOf(q[1].w)};
#pragma unroll
      for (int block = 0; block < kKeyBlocks; ++block) {
        const auto k =
            reinterpret_cast<const float4&>(stage.k[block * 8 + Group()][run * 16 + Quad() * 4]);
        MultiplySplit(scores[block], small[block], small[block], first, k.x, k.y);
        MultiplySplit(scores[block], small[block], small[block], second, k.z, k.w);
      }
    }
#pragma unroll
    for (int n = 0; n < kLaneScores; ++n) {
      float& score = scores[n / 4][n % 4];
      score = __fmul_rn(score + small[n / 4][n % 4], p_.scale);
      marks_[n / 2 % 2] = fmaf(score, 0, marks_[n / 2 % 2]);
    }
  }

  __device__ __forceinline__ void Weigh(Scores& scores, float (&decays)[2]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = largest_[row];
#pragma unroll
      for (const auto& block : scores) top = fmaxf(top, fmaxf(block[2 * row], block[2 * row + 1]));
      top = MaxOverLanes<4>(top);
      const float finite = top == -kInf ? 0 : top;
      const auto weigh = [&](float score) {
        return FastExp2((score - finite) * std::numbers::log2e_v<float>);
      };
      float sum = 0;
#pragma unroll
      for (auto& block : scores) {
        sum += block[2 * row] = weigh(block[2 * row]);
        sum += block[2 * row + 1] = weigh(block[2 * row + 1]);
      }
      decays[row] = weigh(largest_[row]);
      sums_[row] = fmaf(sums_[row], decays[row], sum);
      largest_[row] = top;
    }
  }

  // Column c of out_[4 run + j] is channel 32 run + 4 c + j.
  __device__ __forceinline__ void AddValues(const Stage<kChannels>& stage, const Scores& weights,
                                            const float (&decays)[2]) {
#pragma unroll
    for (int run = 0; run < kChannels / 32; ++run) {
      float sums[4][4] = {};
#pragma unroll
      for (int block = 0; block < kKeyBlocks; ++block) {
        const float(&w)[4] = weights[block];
        const Split split[4] = {SplitOf(w[0]), SplitOf(w[2]), SplitOf(w[1]), SplitOf(w[3])};
        const auto values_of = [&](int key) {
          return reinterpret_cast<const float4&>(
              stage.v[block * 8 + Quad() * 2 + key][run * 32 + Group() * 4]);
        };
        const float4 even = values_of(0), odd = values_of(1);
        MultiplySplit(sums[0], sums[0], sums[0], split, even.x, odd.x);
        MultiplySplit(sums[1], sums[1], sums[1], split, even.y, odd.y);
        MultiplySplit(sums[2], sums[2], sums[2], split, even.z, odd.z);
        MultiplySplit(sums[3], sums[3], sums[3], split, even.w, odd.w);
      }
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        float& out = out_[run * 4 + n / 4][n % 4];
        out = fmaf(out, decays[n / 2 % 2], sums[n / 4][n % 4]);
      }
    }
  }

  const AttentionHead& head_;
  const AttentionParams& p_;
  const int first_query_;
  float4 q_[kChannels / 16][2];
  float out_[kChannels / 8][4] = {};
  float largest_[2] = {-kInf, -kInf};
  float sums_[2] = {};   // Of the lane's own columns.
  float marks_[2] = {};  // 0, or NaN once a score was not finite.
};

// Four threads copy each key's rows.
template <int kChannels>
__device__ __forceinline__ void StartLoad(const AttentionHead& head, int first_key,
                                          Stage<kChannels>& stage) {
  const AttentionParams& p = head.p;
  const int row = threadIdx.x / 4, key = first_key + row;
  const bool readable = head.IsReadable(key);
  const auto copy = [&](float* to, const HeadsView& view, int channels) {
    const float* const from =
        static_cast<const float*>(view.data) + (readable ? head.KeyRow(view, key) : 0);
#pragma unroll
    for (int run = 0; run < kChannels / 16; ++run) {
      const int channel = run * 16 + threadIdx.x % 4 * 4;
      CopyAsync(__cvta_generic_to_shared(to + channel), from + channel,
                readable && channel < channels);
    }
  };
  copy(stage.k[row], p.k, p.head_dim);
  copy(stage.v[row], p.v, p.value_dim);
}

#endif

template <int kChannels>
__global__ void __launch_bounds__(kThreads, 2)
    Tf32x3Attention(const __grid_constant__ AttentionParams p, const Sequence* sequences,
                    TileGrid grid, float* records) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ float4 shared[];
  auto* const stages = reinterpret_cast<Stage<kChannels>*>(shared);
  const TileGrid::Tile tile =
      grid.Locate<int>(blockIdx.x, p, sequences, &Sequence::q, p.q_heads, kTileQueries);
  const AttentionHead head(p, sequences[tile.batch], tile.batch, tile.head);
  const Sequence& s = head.sequence;
  if (tile.first_row >= s.q.owned) return;

  const int last_query = min(tile.first_row + kTileQueries, s.q.length) - 1;
  int end = last_query < tile.first_row ? 0 : s.SeenEnd(last_query);
  const int band_begin = s.KeyBegin(tile.first_row) / kTileKeys * kTileKeys;
  const auto first_from = [&](int key) { return key < s.prefix ? key : max(key, band_begin); };
  int key = first_from(s.first_key / kTileKeys * kTileKeys);
  if (records != nullptr) {
    const int share = RoundUp(CeilDiv<int>(max(end - key, 0), gridDim.y), kTileKeys);
    end = min(end, key + share * static_cast<int>(blockIdx.y + 1));
    key = first_from(key + share * blockIdx.y);
    records += FirstRecord(p, blockIdx.y, tile.batch, tile.head, s.q.start);
  }
  if (key < end) StartLoad(head, key, stages[0]);
  WarpRows<kChannels> rows(head, tile.first_row + threadIdx.x / kWarpSize * kWarpRows);
#pragma unroll 1
  for (int stage = 0; key < end; stage ^= 1) {
    const int next = first_from(key + kTileKeys);
    WaitForCopies();
    __syncthreads();
    if (next < end) StartLoad(head, next, stages[stage ^ 1]);
    rows.Attend(stages[stage], key);
    key = next;
  }
  rows.Finish(records);
#else
  __trap();
#endif
}

// A warp takes a row, and a lane four of its channels. A part's NaN survives.
__global__ void MergeParts(const __grid_constant__ AttentionParams p, const Sequence* sequences,
                           TileGrid grid, const float* records, int parts) {
  ForEachWarpItem(grid.blocks(), [&](int64_t row, int lane) {
    const auto [batch, head, query] = grid.Locate(row, p, sequences, &Sequence::q, p.q_heads, 1);
    const decode::Piece piece{.sequence = sequences[batch], .batch = batch};
    if (query >= piece.sequence.q.owned || lane * 4 >= p.value_dim) return;
    decode::Part whole;
#pragma unroll 4
    for (int part = 0; part < parts; ++part) {
      const int64_t record = FirstRecord(p, part, batch, head, piece.sequence.q.start + query);
      whole.Absorb<1>({decode::Part::Load(records + record, p.value_dim, lane * 4)});
    }
    decode::FinishQuad(p, piece, {query, head}, lane * 4, whole);
    if (lane == 0 && isnan(whole.values.x))
      p.out.FloatAt(p.out.Offset(batch, head, piece.sequence.q.start + query)) = NAN;
  });
}

template <int kChannels>
cudaError_t Launch(const AttentionParams& p, const Sequence* sequences, int parts, float* records,
                   cudaStream_t stream) {
  constexpr int kBytes = 2 * sizeof(Stage<kChannels>);
  if (const cudaError_t error = cudaFuncSetAttribute(
          Tf32x3Attention<kChannels>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes))
    return error;
  const TileGrid grid = TileGrid::OverQueries(p, kTileQueries);
  Tf32x3Attention<kChannels><<<dim3(grid.blocks(), parts), kThreads, kBytes, stream>>>(
      p, sequences, grid, parts > 1 ? records : nullptr);
  return cudaGetLastError();
}

}  // namespace

int Tf32x3Parts(const AttentionParams& params, int multiprocessors) {
  constexpr int kBlocksEach = 6, kFewestKeys = 4 * kTileKeys, kMostParts = 64;
  constexpr int64_t kMostBytes = 64 << 20;
  const int64_t blocks = TileGrid::OverQueries(params, kTileQueries).blocks();
  if (params.batch_invariant || blocks == 0 || params.q_len == 0) return 1;
  const int64_t parts =
      std::min<int64_t>({kBlocksEach * multiprocessors / blocks, params.kv_len / kFewestKeys,
                         kMostParts, kMostBytes / Tf32x3RecordBytes(params, 1)});
  return std::max(static_cast<int>(parts), 1);
}

int64_t Tf32x3RecordBytes(const AttentionParams& params, int parts) {
  return FirstRecord(params, parts, 0, 0, 0) * sizeof(float);
}

cudaError_t LaunchTf32x3Attention(const AttentionParams& params, const Sequence* sequences,
                                  int parts, float* records, cudaStream_t stream) {
  const auto launch =
      std::max(params.head_dim, params.value_dim) <= 64 ? Launch<64> : Launch<kTf32x3MaxHeadDim>;
  if (const cudaError_t error = launch(params, sequences, parts, records, stream)) return error;
  if (parts > 1) {
    const TileGrid rows = TileGrid::OverQueries(params, 1);
    MergeParts<<<WarpLoopGrid(rows.blocks()), kWarpLoopThreads, 0, stream>>>(params, sequences,
                                                                             rows, records, parts);
    if (const cudaError_t error = cudaGetLastError()) return error;
  }
  return LaunchRedoSpoiltRows(params, sequences, stream);
}

}  // namespace kernelserve
