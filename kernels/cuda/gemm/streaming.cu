// GEMM for so few rows of a that reading the weights is all that matters, on mma.sync.
//
// Block    16 or 32 rows of the weight, by all of k, by up to 16 tokens. Weights are the A operand,
//          and go from memory straight to registers.
// Warps    They take steps of 128 columns in turn, and add up their sums in a fixed order.
// Fusion   Every block works out a norm for itself.
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/fusion.cuh"
#include "kernels/cuda/gemm/launch.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"

namespace kernelserve {
namespace {

constexpr int kMostWarps = 16, kStep = kWeightBlock;

struct Job {
  FusedGemmParams fused;
  PackedView weight;
  RowTiles tiles;
};

template <typename Codec>
constexpr int kRowTiles = Codec::kBits == 4 ? 2 : 1;

[[maybe_unused]] __device__ __forceinline__ uint4 LoadOnce(const uint8_t* from, bool wanted) {
  uint4 words = {};
  if (wanted) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(from));
  }
  return words;
}

template <typename T, typename Codec>
class Block {
 public:
  static constexpr int kTiles = kRowTiles<Codec>, kLaneRows = 2 * kTiles;
  static constexpr bool kPlain = Codec::kBits == 16;
  static constexpr bool kHasFactors = codec::kHasRowFactors<T, Codec>;

  __device__ __forceinline__ Block(const Job& job, float* shared)
      : job_(job), p_(job.fused.gemm), shared_(shared) {}

  __device__ __forceinline__ void Run() {
    TriggerAndSync();
    if (blockIdx.y >= job_.tiles.size()) return;
    tile_ = job_.tiles.At(blockIdx.y, p_.m);
    FindRows();
    const int warp = threadIdx.x / kWarpSize, stride = blockDim.x / kWarpSize * kStep;
    if constexpr (kPlain) {
      if (job_.fused.normalizes) Normalize();
      for (int k = warp * kStep; k < p_.k; k += stride) Multiply(Load(k), k);
    } else {
      Weights weights = Load(warp * kStep);
      if constexpr (std::is_same_v<Codec, codec::Table4<T>>) {
        if (threadIdx.x < 16) Table()[threadIdx.x] = job_.weight.table[threadIdx.x];
        __syncthreads();
      }
      for (int k = warp * kStep; k < p_.k; k += stride) {
        const Weights next = Load(k + stride);
        Multiply(weights, k);
        weights = next;
      }
    }
    Finish();
  }

 private:
  static constexpr int kLoads = Codec::kBits / 4;
  struct Weights {
    uint4 codes[kLaneRows][kLoads];
    uint32_t records[kLaneRows], extras[kLaneRows];
  };

  static __device__ __forceinline__ int Quad() { return threadIdx.x % kWarpSize / 4; }
  static __device__ __forceinline__ int InQuad() { return threadIdx.x % 4; }
  static __device__ __forceinline__ float* Table() {
    __shared__ float table[16];
    return table;
  }
  __device__ __forceinline__ bool Gates() const { return kPlain && job_.fused.gates; }

  // The weight's row for row `index` of the block. Past the edge, the last row stands in.
  __device__ __forceinline__ int Row(int index) const {
    const int n = static_cast<int>(p_.n);
    if (Gates()) return min(blockIdx.x * 8 + index % 8, n / 2 - 1) + index / 8 * (n / 2);
    return min(blockIdx.x * kTiles * 16 + index, n - 1);
  }

  __device__ __forceinline__ void FindRows() {
    const PackedView& weight = job_.weight;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      codes_[r] = weight.codes + tile_.expert * weight.matrix_bytes +
                  Row(r * 8 + Quad()) * weight.row_bytes;
      if constexpr (kHasFactors)
        factors_[r] = codec::RowFactor<T>(
            weight.factors[tile_.expert * weight.layout.padded_n() + PaddedRow(r)]);
    }
    x_stride_ = p_.a.row_stride;
    x_ = static_cast<const T*>(p_.a.data) + (tile_.first + Quad()) * x_stride_;
  }
  static __device__ __forceinline__ int PaddedRow(int r) {
    return blockIdx.x * kTiles * 16 + r * 8 + Quad();
  }

  // The first of a lane's 8 columns in piece `piece` of a step, unless codes have 4 bits.
  static __device__ __forceinline__ int ColumnOf(int piece) {
    return kPlain ? 32 * piece + 8 * InQuad() : 32 * InQuad() + 8 * piece;
  }

  __device__ __forceinline__ Weights Load(int k) const {
    Weights weights = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int column = k + (Codec::kBits == 4 ? 0 : ColumnOf(i * 4 / kLoads));
      const int byte = Codec::kBits == 4 ? k / 2 + 16 * InQuad() : column * (Codec::kBits / 8);
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r)
        weights.codes[r][i] = LoadOnce(codes_[r] + byte, column < p_.k);
    }
    if (kPlain || k >= p_.k) return weights;
    const WeightLayout& layout = job_.weight.layout;
    const auto load = [&](uint32_t(&to)[kLaneRows], const uint32_t* words, int64_t count,
                          int shift) {
      words += (tile_.expert * count + ((k + 32 * InQuad()) >> shift)) * layout.padded_n() +
               PaddedRow(0);
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) to[r] = words[8 * r];
    };
    load(weights.records, job_.weight.records, layout.spans, layout.span_shift);
    if (layout.extras() > 0)
      load(weights.extras, job_.weight.extras, layout.extras(), layout.extra_shift());
    return weights;
  }

  // Of token Quad(), or of the one 8 further on.
  template <typename Word>
  __device__ __forceinline__ Word LoadX(int half, int column) const {
    if (8 * half + Quad() >= tile_.count || column >= p_.k) return {};
    return *reinterpret_cast<const Word*>(x_ + 8 * half * x_stride_ + column);
  }

  // 32 columns of a tile. It does not matter which, as long as x holds the same.
  __device__ __forceinline__ void MultiplyPiece(int tile, const codec::Pairs& top,
                                                const codec::Pairs& bottom,
                                                const codec::Pairs (&x)[2]) {
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
      const uint32_t a[] = {top[j], bottom[j], top[j + 1], bottom[j + 1]};
      Mma<T, false>(sums_[tile][0], a, x[0][j], x[0][j + 1]);
      if (tile_.count > 8) Mma<T, false>(sums_[tile][1], a, x[1][j], x[1][j + 1]);
    }
  }

  __device__ __forceinline__ codec::Pairs PieceOfX(int half, int k, int piece) const {
    if constexpr (Codec::kBits == 4) {
      const int first = k + 32 * piece + 2 * InQuad();
      return {LoadX<uint32_t>(half, first), LoadX<uint32_t>(half, first + 8),
              LoadX<uint32_t>(half, first + 16), LoadX<uint32_t>(half, first + 24)};
    } else {
      return std::bit_cast<codec::Pairs>(LoadX<uint4>(half, k + ColumnOf(piece)));
    }
  }

  template <typename Factors>
  __device__ __forceinline__ codec::Pairs PieceOfRow(const uint4 (&codes)[kLoads],
                                                     const Factors& own, int piece) const {
    const auto words = std::bit_cast<codec::Pairs>(codes[piece * kLoads / 4]);
    if constexpr (Codec::kBits == 4) {
      return Codec::Decode(words[piece], codec::FromQuad(own, piece), Table());
    } else {
      const DType dtype = DTypeOf(job_.weight.layout.code);
      const uint32_t low = words[piece % 2 * 2], high = words[piece % 2 * 2 + 1];
      return {Codec::Apply(WidenBytes<0>(dtype, low), own, piece / 2),
              Codec::Apply(WidenBytes<1>(dtype, low), own, piece / 2),
              Codec::Apply(WidenBytes<0>(dtype, high), own, piece / 2),
              Codec::Apply(WidenBytes<1>(dtype, high), own, piece / 2)};
    }
  }

  __device__ __forceinline__ void Multiply(const Weights& weights, int k) {
    if constexpr (kPlain) {
#pragma unroll
      for (int piece = 0; piece < 4; ++piece) {
        MultiplyPiece(0, std::bit_cast<codec::Pairs>(weights.codes[0][piece]),
                      std::bit_cast<codec::Pairs>(weights.codes[1][piece]),
                      {PieceOfX(0, k, piece), PieceOfX(1, k, piece)});
      }
    } else {
      codec::Pairs x[4][2] = {};
#pragma unroll
      for (int piece = 0; piece < 4; ++piece) x[piece][0] = PieceOfX(0, k, piece);
      if (tile_.count > 8) {
#pragma unroll
        for (int piece = 0; piece < 4; ++piece) x[piece][1] = PieceOfX(1, k, piece);
      }
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const auto prepare = [&](int r) {
          return Codec::Prepare({job_.weight.layout, reading_, weights.records[r],
                                 weights.extras[r], 32 * InQuad(),
                                 kHasFactors ? __frcp_rn(factors_[r]) : 1});
        };
        const auto top = prepare(2 * tile), bottom = prepare(2 * tile + 1);
#pragma unroll
        for (int piece = 0; piece < 4; ++piece) {
          MultiplyPiece(tile, PieceOfRow(weights.codes[2 * tile], top, piece),
                        PieceOfRow(weights.codes[2 * tile + 1], bottom, piece), x[piece]);
        }
      }
    }
  }

  __device__ __forceinline__ void Normalize() {
    fusion::StageTokens<T, BlockTeam>(job_.fused, tile_.count, shared_);
    x_stride_ = fusion::StagedPitch(p_.k);
    x_ = reinterpret_cast<const T*>(shared_) + Quad() * x_stride_;
  }

  // The sums meet in shared memory, as [warp][token][row].
  __device__ __forceinline__ void Finish() {
    constexpr int kRows = 16 * kTiles;
    const int warps = blockDim.x / kWarpSize, warp_floats = tile_.count * kRows;
    if (kPlain && job_.fused.normalizes) __syncthreads();
    float* const own = shared_ + threadIdx.x / kWarpSize * warp_floats;
#pragma unroll
    for (int i = 0; i < kTiles * 8; ++i) {
      const int token = i / 4 % 2 * 8 + 2 * InQuad() + i % 2, r = i / 8 * 2 + i / 2 % 2;
      if (token < tile_.count)
        own[token * kRows + r * 8 + Quad()] =
            sums_[i / 8][i / 4 % 2][i % 4] * (kHasFactors ? factors_[r] : 1);
    }
    __syncthreads();
    const int width = Gates() ? 8 : kRows;
    for (int i = threadIdx.x; i < tile_.count * width; i += blockDim.x) {
      const int token = tile_.first + i / width, column = blockIdx.x * width + i % width;
      fusion::Store(job_.fused, Gates(), token, column, tile_.expert, [&](int half) {
        float sum = 0;
        for (int warp = 0; warp < warps; ++warp)
          sum += shared_[warp * warp_floats + i / width * kRows + half * 8 + i % width];
        return sum;
      });
    }
  }

  const Job& job_;
  const GemmParams& p_;
  float* shared_;
  codec::Reading reading_{job_.weight.layout};
  RowTile tile_;
  const uint8_t* codes_[kLaneRows];
  float factors_[kLaneRows];
  const T* x_;
  int64_t x_stride_;
  float sums_[kTiles][2][4] = {};
};

template <typename T, typename Codec>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, Codec::kBits == 16 ? 2 : 1)
    StreamingGemm(const __grid_constant__ Job job) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(16) float shared[];
  Block<T, Codec>(job, shared).Run();
#else
  __trap();
#endif
}

}  // namespace

bool HasCodec(const WeightLayout& layout, DType dtype) {
  if (layout.bits() == 16) return (layout.code == Code::kFloat16) == (dtype == DType::kFloat16);
  return layout.bits() == 8 && layout.record <= Record::kScaleThenZero && layout.span_shift >= 5 &&
         layout.columns != Columns::kGrouped;
}

// As many as fit on the card at once. It depends on the weight alone, so neither does a row's
// result.
int DefaultStreamingWarps(const GemmParams& p, int multiprocessors) {
  const int bits = p.packed.present() ? p.packed.layout.bits() : 16;
  const int64_t blocks = CeilDiv<int64_t>(p.n, bits == 4 ? 32 : 16);
  const int64_t room = int64_t{multiprocessors} * (bits == 16 ? 32 : 16);
  int warps = kMostWarps;
  while (warps > 4 && (blocks * warps > room || warps * kStep > p.k)) warps /= 2;
  return warps;
}

cudaError_t LaunchStreamingGemm(const FusedGemmParams& params, const RowTiles& tiles, int warps,
                                cudaStream_t stream) {
  const GemmParams& p = params.gemm;
  const Job job{params, codec::WeightOf(p), tiles};
  return codec::Dispatch(p.a.dtype, job.weight.layout, [&]<typename T, typename Codec>() {
    const int rows = 16 * kRowTiles<Codec>,
              tokens = static_cast<int>(std::min<int64_t>(p.m, kStreamingRows));
    const int64_t normalized = params.normalizes ? tokens * fusion::StagedPitch(p.k) * 2 : 0;
    const int bytes = std::max(warps * tokens * rows * 4, static_cast<int>(normalized));
    return LaunchDependent(StreamingGemm<T, Codec>, dim3(CeilDiv<int64_t>(p.n, rows), tiles.most),
                           {warps * kWarpSize, bytes}, stream, job);
  });
}

}  // namespace kernelserve
