// GEMM of up to 16 tokens by a packed weight, at the speed of memory, on mma.sync.
//
// Block    A run of tiles of 16 rows, by all of k. A unit of work is one tile by 128 columns, and
// each
//          warp takes an equal run of units. Their sums meet once, at the end, in a fixed order.
// Loads    Each warp has a ring of its own, which cp.async fills, so the loop has no barrier.
// Lanes    A lane decodes one piece of two rows, so it needs no other lane's scales. It does not
//          matter which columns a lane holds, as long as it holds the same ones of the tokens.
// Tokens   As many of their last columns as fit are staged. With a norm that is all of them, and
//          every block works the norm out for itself.
// Start    A block leaves room for one of the next kernel's. Nothing ever writes a packed weight,
// so
//          that one fills its rings while this one runs.
#include "kernels/cuda/gemm/codecs.cuh"
#include "kernels/cuda/gemm/fusion.cuh"
#include "kernels/cuda/gemm/packed.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/warm_parameters.cuh"

namespace kernelserve {
namespace {

constexpr int kMostWarps = 16, kTileRows = 2 * kBandRows, kMostTilesInBlock = 32;
constexpr int kRecordRowBytes = kTileRows * sizeof(uint32_t);

// 128 columns of a token, with a gap in the middle that keeps a quad's pieces in different banks.
constexpr int kStagedStepBytes = 272, kMostPitchPadding = 128;

// At the start of shared memory.
struct Head {
  float table[16];
  float factors[kMostTilesInBlock * kTileRows];
  float squares[kStreamingRows][kMostWarps];
};

constexpr int StagesFor(int band_bytes) {
  return band_bytes == 512 ? 4 : band_bytes == 768 ? 3 : 2;
}

struct Job {
  codec::Reading reading;
  StreamingPlan plan;
  unsigned tiles_of_block, blocks_with_more;
  int steps, stage_bytes;
  int cell_bytes;            // From one step's codes to the next's.
  int band_rows, tile_rows;  // From a tile's upper band to its lower one, and to the next tile's.
  uint32_t record_pitch;     // In bytes.
  int64_t records_of_expert, extras_of_expert;
  RowTiles tiles;
  FusedGemmParams fused;
};

#if __CUDA_ARCH__ >= 800

constexpr int kRunsInStep = kWeightBlock / 8;

__device__ __forceinline__ int Quad() { return threadIdx.x % kWarpSize / 4; }
__device__ __forceinline__ int InQuad() { return threadIdx.x % 4; }

// Of this thread's asynchronous copies.
__device__ __forceinline__ void CommitGroup() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int kStillRunning>
__device__ __forceinline__ void WaitForGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillRunning) : "memory");
}

// The weight's row at which the upper or lower band of a tile starts.
__device__ __forceinline__ int BandRow(const Job& job, int tile, int band) {
  return tile * job.tile_rows + band * job.band_rows;
}

// A warp's ring, and the copies that keep it full. A stage has the codes of two bands, and then the
// rows of records and extras.
template <typename Codec>
class Ring {
 public:
  static constexpr int kStages = StagesFor(Codec::kBandBytes);
  static constexpr bool kBytes = codec::kLies<Codec, codec::InBytes>;
  using Piece = std::array<typename Codec::Share, 4>;

  __device__ __forceinline__ Ring(const Job& job, uint32_t first_stage, int expert, int tile,
                                  int step, int units)
      : job_(job),
        first_stage_(first_stage),
        stage_(first_stage),
        expert_(expert),
        tile_(tile),
        column_(step * kWeightBlock),
        left_(units) {
    const WeightLayout& layout = job.fused.gemm.packed.layout;
    const int rows = job.reading.record_rows;
    shift_ = Quad() < rows ? layout.span_shift : layout.extra_shift();
    asm volatile("" : "+r"(shift_));
    record_ = 2 * Codec::kBandBytes + 4 * Quad() +
              (InQuad() * kPieceColumns >> layout.span_shift) * kRecordRowBytes;
    extra_ = 2 * Codec::kBandBytes + 4 * Quad() +
             (rows + (InQuad() * kPieceColumns >> layout.extra_shift())) * kRecordRowBytes;
    FindRows();
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) Refill();
  }

  // Takes the next unit, as the lane's piece of its upper and lower row.
  __device__ __forceinline__ void Take(Piece (&pieces)[2], codec::Source (&sources)[2]) {
    WaitForGroups<kStages - 1>();
    __syncwarp();
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      const uint32_t codes = stage_ + band * Codec::kBandBytes;
      if constexpr (kBytes) {
        const int first = PlaceOfRun(2 * InQuad());
        pieces[band] =
            Codec::PieceOf(SharedAt<uint4>(codes + first), SharedAt<uint4>(codes + (first ^ 16)));
      } else {
        pieces[band] = Codec::PieceAt(job_.reading, &SharedAt<uint8_t>(codes),
                                      Plane::SlotOf(Quad(), InQuad()));
      }
      const uint32_t records = stage_ + band * kRecordRowBytes / 2;
      sources[band].record = SharedAt<uint32_t>(records + record_);
      sources[band].extra = job_.reading.extra_rows > 0 ? SharedAt<uint32_t>(records + extra_) : 0;
    }
    __syncwarp();
    Refill();
  }

 private:
  // Of 16 bytes of the quad's row. Neither the copies nor the reads meet in a bank.
  static __device__ __forceinline__ int PlaceOfRun(int run) {
    return Quad() * kWeightBlock + (run ^ Quad() % 2 * 5) * 16;
  }

  // Past the weight's edge, its last rows stand in. Records are padded.
  __device__ __forceinline__ void FindRows() {
    const PackedView& weight = job_.fused.gemm.packed;
    const int last = static_cast<int>(weight.layout.n) - 1, lane = threadIdx.x % kWarpSize;
    const auto row_bytes = static_cast<uint32_t>(weight.row_bytes);
    const uint8_t* const codes = weight.codes + expert_ * weight.matrix_bytes +
                                 16 * (kBytes ? InQuad() : lane) +
                                 uint64_t{column_ / kWeightBlock} * job_.cell_bytes;
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      const int first = BandRow(job_, tile_, band);
      const uint32_t row = kBytes ? min(first + Quad(), last) : min(first, last & -kBandRows);
      codes_[band] = codes + uint64_t{row} * row_bytes;
    }
    const bool of_extras = Quad() >= job_.reading.record_rows;
    const uint32_t* const words = of_extras ? weight.extras + expert_ * job_.extras_of_expert
                                            : weight.records + expert_ * job_.records_of_expert;
    const uint32_t span = Quad() - (of_extras ? job_.reading.record_rows : 0);
    records_ =
        reinterpret_cast<const char*>(words + (BandRow(job_, tile_, InQuad() / 2) + lane % 2 * 4)) +
        uint64_t{span} * job_.record_pitch;
  }

  static __device__ __forceinline__ void Copy(uint32_t to, const void* from, bool wanted) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], "
        "16;}" ::"r"(to),
        "l"(from), "r"(int{wanted})
        : "memory");
  }

  // The hint fetches the row's next step with the same access to memory.
  static __device__ __forceinline__ void CopyOrClear(uint32_t to, const void* from, bool inside) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
  }

  __device__ __forceinline__ void CopyUnit() {
    const int own = 16 * (threadIdx.x % kWarpSize);
    Copy(stage_ + 2 * Codec::kBandBytes + own,
         records_ + uint64_t{column_ >> shift_} * job_.record_pitch,
         own < job_.stage_bytes - 2 * Codec::kBandBytes);
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      const uint32_t to = stage_ + band * Codec::kBandBytes;
      const uint8_t*& from = codes_[band];
      if constexpr (kBytes) {  // Unpacked experts come here too, and their rows have no padding.
        const int left = static_cast<int>(job_.fused.gemm.k) - column_ - 16 * InQuad();
        CopyOrClear(to + PlaceOfRun(InQuad()), from, left > 0);
        CopyOrClear(to + (PlaceOfRun(InQuad()) ^ 64), from + 64, left > 64);
        from += kWeightBlock;
      } else if constexpr (codec::kLies<Codec, codec::InNibbles>) {
        Copy(to + own, from, true);
        from += Codec::kBandBytes;
      } else {
        Copy(to + own, from, own < job_.cell_bytes);
        Copy(to + own + 512, from + 512, own + 512 < job_.cell_bytes);
        from += job_.cell_bytes;
      }
    }
  }

  __device__ __forceinline__ void Refill() {
    if (left_-- > 0) CopyUnit();
    CommitGroup();
    stage_ += job_.stage_bytes;
    if (stage_ == first_stage_ + kStages * job_.stage_bytes) stage_ = first_stage_;
    column_ += kWeightBlock;
    if (__builtin_expect(column_ < static_cast<uint32_t>(job_.fused.gemm.k), true)) return;
    column_ = 0;
    ++tile_;
    FindRows();
  }

  const Job& job_;
  uint32_t first_stage_, stage_;
  int expert_, tile_;  // The rest are of the next unit to be copied.
  uint32_t column_;
  int left_, shift_;
  int record_, extra_;  // The lane's own, in a stage.
  const uint8_t* codes_[2];
  const char* records_;
};

// The block's tokens: steps from `first_staged` on in shared memory, and the others where they
// were.
template <typename T>
class Tokens {
 public:
  __device__ __forceinline__ Tokens(const Job& job, uint32_t shared, const RowTile& tile)
      : job_(job), p_(job.fused.gemm), shared_(shared), tile_(tile) {
    const int room = job.plan.shared_bytes - job.plan.tokens_offset;
    const int rows = tile.count + (job.fused.norm_weight.data != nullptr);
    const int staged = min(job.steps, (room / rows - kMostPitchPadding) / kStagedStepBytes);
    first_staged_ = job.steps - staged;
    pitch_ = RoundUp(staged * kStagedStepBytes - 32, 128) + 32;  // Puts neighbours in other banks.
  }

  __device__ __forceinline__ int first_staged() const { return first_staged_; }

  // The lane's piece of a step of token Quad(), or of the one 8 further on. Sums with a token that
  // is not there are dropped, so any other will do for it.
  __device__ __forceinline__ const char* PieceAt(int half, int step) const {
    const int token = min(8 * half + Quad(), tile_.count - 1);
    if (step >= first_staged_)
      return &SharedAt<char>(Staged(token, (step - first_staged_) * kRunsInStep + 4 * InQuad()));
    return reinterpret_cast<const char*>(Row(token) + step * kWeightBlock +
                                         InQuad() * kPieceColumns);
  }

  __device__ __forceinline__ void StartCopies() const {
    const auto* const weight = static_cast<const T*>(job_.fused.norm_weight.data);
    ForEachOwnRun([&](int run) {
      const int column = first_staged_ * kWeightBlock + 8 * run;
#pragma unroll 1
      for (int token = 0; token < tile_.count; ++token)
        CopyAsync(Staged(token, run), Row(token) + column, column < p_.k);
      if (weight != nullptr) CopyAsync(Staged(tile_.count, run), weight + column, column < p_.k);
    });
    CommitGroup();
  }

  // For the whole block, once each thread's own copies have landed.
  __device__ __forceinline__ void Normalize() const {
#pragma unroll 1
    for (int token = 0; token < tile_.count; ++token) AddSquares(token, 1);
    __syncthreads();
#pragma unroll 1
    for (int token = 0; token < tile_.count; ++token) {
      float unit = 1, mean_square = MeanSquare(token, 1);
      // The rare row of bfloat16 whose squares leave float32's range is scaled back into it.
      if (!codec::kIsHalf<T> && __builtin_expect(!IsSafeMeanSquare(mean_square), false)) {
        unit = mean_square > 1 ? 0x1p-80F : 0x1p90F;
        __syncthreads();
        AddSquares(token, unit);
        __syncthreads();
        mean_square = MeanSquare(token, unit);
      }
      const float factor = rsqrtf(mean_square);
      ForEachOwnRun([&](int run) {
        if (8 * run >= p_.k) return;
        Io::Values values = ValuesAt(token, run);
        for (float& value : values) value = value * unit * factor;
        if (job_.fused.norm_weight.data != nullptr) {
          const Io::Values weights = ValuesAt(tile_.count, run);
#pragma unroll
          for (int i = 0; i < Io::kWidth; ++i) values[i] *= weights[i];
        }
        Io::Store(kDType, &SharedAt<char>(Staged(token, run)), 0, values);
      });
    }
  }

 private:
  using Io = EightElements;
  static constexpr DType kDType = codec::kIsHalf<T> ? DType::kFloat16 : DType::kBFloat16;

  __device__ __forceinline__ const T* Row(int token) const {
    return static_cast<const T*>(p_.a.data) + (tile_.first + token) * p_.a.row_stride;
  }
  __device__ __forceinline__ uint32_t Staged(int token, uint32_t run) const {
    return shared_ + job_.plan.tokens_offset + token * pitch_ +
           run / kRunsInStep * kStagedStepBytes + run % kRunsInStep * 16 + (run & 8) * 2;
  }
  __device__ __forceinline__ Io::Values ValuesAt(int token, int run) const {
    return Io::Widen(kDType, {SharedAt<uint4>(Staged(token, run))});
  }
  template <typename Body>
  __device__ __forceinline__ void ForEachOwnRun(Body body) const {
#pragma unroll 1
    for (int run = threadIdx.x; run < (job_.steps - first_staged_) * kRunsInStep; run += blockDim.x)
      body(run);
  }

  // Adds up the warp's share of the squares of a token times `unit`.
  __device__ __forceinline__ void AddSquares(int token, float unit) const {
    float squares = 0;
    ForEachOwnRun([&](int run) {
      for (const float value : ValuesAt(token, run)) squares += value * unit * (value * unit);
    });
    squares = SumOverLanes<kWarpSize>(squares);
    if (threadIdx.x % kWarpSize == 0)
      SharedAt<Head>(shared_).squares[token][threadIdx.x / kWarpSize] = squares;
  }
  __device__ __forceinline__ float MeanSquare(int token, float unit) const {
    const unsigned warp = threadIdx.x % kMostWarps;
    const float squares =
        warp < blockDim.x / kWarpSize ? SharedAt<Head>(shared_).squares[token][warp] : 0;
    return SumOverLanes<kMostWarps>(squares) / static_cast<float>(p_.k) +
           job_.fused.eps * unit * unit;
  }

  const Job& job_;
  const GemmParams& p_;
  uint32_t shared_;
  const RowTile& tile_;
  int first_staged_, pitch_;
};

template <typename T, typename Codec>
class Block {
 public:
  __device__ __forceinline__ Block(const Job& job, uint32_t shared, const RowTile& tile)
      : job_(job),
        shared_(shared),
        tile_(tile),
        first_tile_(blockIdx.x * job.tiles_of_block + min(blockIdx.x, job.blocks_with_more)),
        tiles_(job.tiles_of_block + (blockIdx.x < job.blocks_with_more)),
        units_of_warp_(CeilDiv(tiles_ * job.steps, job.plan.warps)),
        warp_(__shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0)) {}

  __device__ __forceinline__ void Run() {
    const int first = warp_ * units_of_warp_,
              end = min(first + units_of_warp_, tiles_ * job_.steps);
    const uint32_t stages =
        shared_ + job_.plan.ring_offset + warp_ * Ring<Codec>::kStages * job_.stage_bytes;
    const Tokens<T> tokens(job_, shared_, tile_);
    const auto wait_and_copy_tokens = [&] {
      GridDependencySync();
      // By now the last kernel has left, so each multiprocessor has room for just one more block.
      TriggerDependentLaunch();
      tokens.StartCopies();
    };
    // With no head start, the tokens go first, or they would wait behind the weights.
    if (!job_.plan.starts_early) wait_and_copy_tokens();
    Ring<Codec> ring(job_, stages, tile_.expert, first_tile_ + first / job_.steps,
                     first % job_.steps, end - first);
    StageFactors();
    WarmParameters(job_);
    if (job_.plan.starts_early) wait_and_copy_tokens();
    job_.plan.starts_early ? WaitForGroups<0>() : WaitForGroups<Ring<Codec>::kStages>();
    if (job_.fused.normalizes) tokens.Normalize();
    __syncthreads();
    tile_.count > 8 ? Multiply<2>(ring, tokens, first, end) : Multiply<1>(ring, tokens, first, end);
    __syncthreads();
    Finish();
  }

 private:
  static constexpr bool kHasFactors = codec::kHasRowFactors<T, Codec>;
  static constexpr bool kCanScaleSums = std::is_same_v<Codec, codec::Int4<T>>;

  __device__ __forceinline__ float& Factor(int tile, int row) const {
    return SharedAt<Head>(shared_).factors[tile * kTileRows + row];
  }

  // No two warps have the same sum of tile and warp.
  __device__ __forceinline__ float& Sum(int tile, int warp, int token, int row) const {
    return SharedAt<float>(shared_ + job_.plan.sums_offset +
                           4 * (((tile + warp) * tile_.count + token) * kTileRows + row));
  }

  __device__ __forceinline__ void StageFactors() const {
    const PackedView& weight = job_.fused.gemm.packed;
    codec::StageTable<T, Codec>(weight, shared_);
#pragma unroll 1
    for (int i = threadIdx.x; kHasFactors && i < tiles_ * kTileRows; i += blockDim.x) {
      const int row = BandRow(job_, first_tile_ + i / kTileRows, i / kBandRows % 2) + i % kBandRows;
      Factor(0, i) =
          codec::RowFactor<T>(weight.factors[tile_.expert * weight.layout.padded_n() + row]);
    }
  }

  // kHalves is 1 for up to 8 tokens.
  template <int kHalves>
  __device__ __forceinline__ void Multiply(Ring<Codec>& ring, const Tokens<T>& tokens, int first,
                                           int end) const {
    int tile = first / job_.steps, step = first % job_.steps;
#pragma unroll 1
    for (int left = end - first; left > 0; ++tile, step = 0) {
      const int last = min(job_.steps, step + left);
      left -= last - step;
      codec::Source sources[2];
#pragma unroll
      for (int band = 0; band < 2; ++band) {
        sources[band] = {.column = InQuad() * kPieceColumns,
                         .inverse = kHasFactors
                                        ? codec::Reciprocal(Factor(tile, band * kBandRows + Quad()))
                                        : 1};
      }
      float sums[kHalves][4] = {};
#pragma unroll 1
      while (step < last) {
        const bool staged = step >= tokens.first_staged();
        const int stop = staged ? last : min(last, tokens.first_staged());
        const char* x[kHalves];
#pragma unroll
        for (int half = 0; half < kHalves; ++half) x[half] = tokens.PieceAt(half, step);
#pragma unroll 1
        for (; step < stop; ++step) {
          MultiplyUnit(ring, sources, x, sums);
          for (const char*& piece : x) piece += staged ? kStagedStepBytes : 2 * kWeightBlock;
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kHalves; ++i) {
        const int token = i / 4 * 8 + 2 * InQuad() + i % 2;
        if (token < tile_.count)
          Sum(tile, warp_, token, i / 2 % 2 * kBandRows + Quad()) = sums[i / 4][i % 4];
      }
    }
  }

  // `pair(band, share, j)` decodes.
  template <int kHalves, typename Pair>
  static __device__ __forceinline__ void AddProducts(const char* const (&x)[kHalves],
                                                     float (&sums)[kHalves][4], Pair pair) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      uint4 runs[kHalves];
#pragma unroll
      for (int half = 0; half < kHalves; ++half)
        runs[half] = reinterpret_cast<const uint4*>(x[half])[j];
#pragma unroll
      for (int share = 0; share < 4; share += 2) {
        const uint32_t a[] = {pair(0, share, j), pair(1, share, j), pair(0, share + 1, j),
                              pair(1, share + 1, j)};
#pragma unroll
        for (int half = 0; half < kHalves; ++half) {
          const uint4& run = runs[half];
          Mma<T, false>(sums[half], a, share == 0 ? run.x : run.z, share == 0 ? run.y : run.w);
        }
      }
    }
  }

  template <int kHalves>
  __device__ __forceinline__ void MultiplyUnit(Ring<Codec>& ring, codec::Source (&sources)[2],
                                               const char* const (&x)[kHalves],
                                               float (&sums)[kHalves][4]) const {
    const codec::Reading& reading = job_.reading;
    typename Ring<Codec>::Piece pieces[2];
    ring.Take(pieces, sources);
    if constexpr (kCanScaleSums) {
      if (reading.one_scale_in_a_block) {
        const uint32_t zeros[] = {Codec::Zero(reading, sources[0]),
                                  Codec::Zero(reading, sources[1])};
        float unscaled[kHalves][4] = {};
        AddProducts(x, unscaled, [&](int band, int share, int j) {
          return Codec::Unscaled(pieces[band][share], j, zeros[band]);
        });
#pragma unroll
        for (int i = 0; i < 4 * kHalves; ++i)
          sums[i / 4][i % 4] += unscaled[i / 4][i % 4] * Codec::Scale(reading, sources[i / 2 % 2]);
        return;
      }
    }
    const auto factors = codec::PrepareRows<Codec>(reading, sources[0], sources[1]);
    AddProducts(x, sums, [&](int band, int share, int j) {
      return Codec::Pair(reading, pieces[band][share], j, factors[band], shared_);
    });
  }

  __device__ __forceinline__ void Finish() const {
    const bool gates = job_.fused.gates;
    const int width_shift = gates ? 3 : 4, columns = tiles_ << width_shift;
#pragma unroll 1
    for (int i = threadIdx.x; i < tile_.count * columns; i += blockDim.x) {
      const int token = i / columns, column = i % columns, tile = column >> width_shift;
      const int first_warp = tile * job_.steps / units_of_warp_;
      const int last_warp = ((tile + 1) * job_.steps - 1) / units_of_warp_;
      fusion::Store(job_.fused, gates, tile_.first + token, (first_tile_ << width_shift) + column,
                    tile_.expert, [&](int half) {
                      const int row = column - (tile << width_shift) + half * kBandRows;
                      float sum = 0;
                      for (int warp = first_warp; warp <= last_warp; ++warp)
                        sum += Sum(tile, warp, token, row);
                      return kHasFactors ? sum * Factor(tile, row) : sum;
                    });
    }
  }

  const Job& job_;
  uint32_t shared_;
  const RowTile& tile_;
  int first_tile_, tiles_, units_of_warp_, warp_;
};

#endif

template <typename T, typename Codec>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 2)
    PackedStreaming(const __grid_constant__ Job job) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(codec::kTableAlignment) char shared[];
  if (job.tiles.table != nullptr) {
    GridDependencySync();
    if (blockIdx.y >= job.tiles.size()) return;
  }
  const RowTile tile = job.tiles.At(blockIdx.y, job.fused.gemm.m);
  Block<T, Codec>(job, static_cast<uint32_t>(__cvta_generic_to_shared(shared)), tile).Run();
#else
  __trap();
#endif
}

int BandBytes(const WeightLayout& layout) {
  return layout.bits() == 8   ? codec::InBytes::kBandBytes
         : layout.bits() == 4 ? codec::InNibbles::kBandBytes
                              : codec::InPlanes::kBandBytes;
}

int StageBytes(const WeightLayout& layout) {
  const auto reading = codec::Reading::Of(layout);
  return 2 * BandBytes(layout) + (reading.record_rows + reading.extra_rows) * kRecordRowBytes;
}

}  // namespace

StreamingPlan PlanPackedStreaming(const FusedGemmParams& params, const RowTiles& tiles, int warps,
                                  bool grouped, int multiprocessors,
                                  int64_t shared_memory_per_block) {
  const GemmParams& p = params.gemm;
  const int weight_tiles = CeilDiv(static_cast<int>(p.n), kTileRows);
  const int steps = CeilDiv(static_cast<int>(p.k), kWeightBlock);
  // Groups make many small blocks, several to a multiprocessor, whose starts and ends overlap.
  constexpr int kUnitsOfGroupedWarp = 16;
  const int blocks =
      grouped ? CeilDiv(weight_tiles,
                        std::clamp(warps * kUnitsOfGroupedWarp / steps, 1, kMostTilesInBlock / 2))
              : std::min(RoundUp(CeilDiv(weight_tiles, kMostTilesInBlock), multiprocessors),
                         weight_tiles);

  StreamingPlan plan{
      .warps = warps, .blocks = blocks, .ring_offset = RoundUp<int>(sizeof(Head), 128)};
  plan.sums_offset = plan.ring_offset +
                     warps * StagesFor(BandBytes(p.packed.layout)) * StageBytes(p.packed.layout);
  plan.tokens_offset = plan.sums_offset + RoundUp<int>((CeilDiv(weight_tiles, blocks) + warps) *
                                                           tiles.height * kTileRows * sizeof(float),
                                                       128);

  const auto with_tokens = [&](int rows, int staged_steps) {
    return plan.tokens_offset +
           rows * (int64_t{staged_steps} * kStagedStepBytes + kMostPitchPadding);
  };
  const int rows = tiles.height + (params.norm_weight.present() ? 1 : 0);
  const int64_t least = with_tokens(rows, params.normalizes ? steps : 1);
  const int64_t wanted = with_tokens(grouped ? 2 : rows, steps);  // Most groups have few rows.
  const int64_t half = shared_memory_per_block / 2 - 1024;
  const int64_t most = grouped || wanted <= half ? half : shared_memory_per_block;
  plan.starts_early = !grouped && wanted <= half;
  plan.fits = least <= shared_memory_per_block;
  if (plan.fits) plan.shared_bytes = static_cast<int>(std::max(least, std::min(wanted, most)));
  return plan;
}

cudaError_t LaunchPackedStreaming(const FusedGemmParams& params, const RowTiles& tiles,
                                  const StreamingPlan& plan, cudaStream_t stream) {
  const GemmParams& p = params.gemm;
  const WeightLayout& layout = p.packed.layout;
  const auto weight_tiles = static_cast<unsigned>(CeilDiv<int64_t>(p.n, kTileRows));
  const Job job{.reading = codec::Reading::Of(layout),
                .plan = plan,
                .tiles_of_block = weight_tiles / plan.blocks,
                .blocks_with_more = weight_tiles % plan.blocks,
                .steps = CeilDiv(static_cast<int>(p.k), kWeightBlock),
                .stage_bytes = StageBytes(layout),
                .cell_bytes = kWeightBlock * (layout.in_cells() ? layout.bits() : 1),
                .band_rows = params.gates ? static_cast<int>(p.n / 2) : kBandRows,
                .tile_rows = params.gates ? kBandRows : kTileRows,
                .record_pitch = static_cast<uint32_t>(4 * layout.padded_n()),
                .records_of_expert = layout.spans * layout.padded_n(),
                .extras_of_expert = layout.extras() * layout.padded_n(),
                .tiles = tiles,
                .fused = params};
  return codec::Dispatch(p.a.dtype, layout, [&]<typename T, typename Codec>() {
    return LaunchDependent(PackedStreaming<T, Codec>, dim3(plan.blocks, tiles.most),
                           {plan.warps * kWarpSize, plan.shared_bytes}, stream, job);
  });
}

}  // namespace kernelserve
