// The gradients of chunks.cuh, in three passes.
//
// 1. The forward walk saves each chunk's S, and the delta rule's U.
// 2. The backward walk carries dS. It saves each chunk's dS', and writes dv and the delta rule's
// dR,
//    which is the gradient of what `inverse` multiplies.
// 3. A block for each chunk and group sums over the group's heads and lines, for all that is left.
#include "kernels/cuda/sequence/chunk_walk.cuh"

namespace kernelserve {
namespace sequence {
namespace {

template <typename T, bool kDelta>
__global__ void __launch_bounds__(kWalkThreads, 2)
    WalkBackward(const __grid_constant__ ScanParams p, const __grid_constant__ ChunkScratch scratch,
                 const int* refused) {
#if __CUDA_ARCH__ >= 800
  using Walk = ChunkWalk<T, kDelta>;
  if (!BeginIfSound(refused)) return;
  Walk walk(p, scratch, p.dout);
  const float skip = Load(p.d, walk.head() * p.d.head_stride);
  const auto scale = static_cast<float>(p.scale);

  walk.template ForEachChunk<true>(/*needs_q=*/true, [&] {
    const Gates& gates = walk.gates();
    walk.template ComputeScores<false>();
    walk.SaveState(scratch.dstates);
    TokenFragments dout;
    TokenBlocks du;
    walk.Recall(walk.stage().k.tile(), du);
    Unrolled<kTokenBlocks>([&](int t) {
      dout[t] = walk.Values(t);
      du[t] = du[t].TimesColumns(gates.to_end + 16 * t);
    });
    __syncthreads();
    Walk::template AddThrough<true>(walk.scores(), dout, du);
    if constexpr (kDelta) {
      TokenFragments rounded;
      Unrolled<kTokenBlocks>([&](int t) { rounded[t] = du[t].Rounded<T>(), du[t] = {}; });
      Walk::template AddThrough<true>(walk.stage().inverse, rounded, du);
      walk.Write(du, scratch.dresidual);
    }
    TokenBlocks& dv = du;
    Unrolled<kTokenBlocks>([&](int t) {
      dv[t] = du[t].TimesColumns(gates.step + 16 * t);
      if (!kDelta) dv[t].AddScaled(skip, Block::Widened<T>(dout[t]));
    });
    walk.Write(dv, p.dv);

    walk.DecayState();
    Unrolled<kTokenBlocks>([&](int t) {
      const auto add = [&](float factor, const Block& terms, KeyTile keys) {
        Block scaled = {};
        scaled.AddScaled(factor, terms.TimesColumns(gates.from_start + 16 * t));
        walk.AddToState(scaled, keys, t);
      };
      add(scale, Block::Widened<T>(dout[t]), walk.stage().q.tile());
      if (kDelta) add(-1, dv[t], walk.stage().k.tile());
    });
  });
#endif
}

// The third pass. Warp w has the tokens of block w % 4 as its rows, and half w / 4 of the columns.
constexpr int kHalves = 2, kSumWarps = kTokenBlocks * kHalves, kSumThreads = kSumWarps * kWarpSize;

// A token's parts of the gradients of the gates.
struct TokenSums {
  float up_to;  // Of the log decay of each token up to this one.
  float after;  // Of that of each later one.
  float step;
};

template <bool kDelta>
struct SumShared {
  struct Stage {
    SavedState state, dstate;
    TileRoom<LineTile> lines[kDelta ? 3 : 2];  // dO, then U or x, then dR.
  };

  TileRoom<KeyTile> q, k;
  Stage stages[2];
  Gates gates[kSumWarps];

  TokenSums rows[kHalves][kChunk];
  float columns[kTokenBlocks][kChunk];  // Below the diagonal, and without ssd_scan's steps.
  float dwhole_decay[kSumWarps], dskip[kSumWarps];
};

template <typename T, bool kDelta>
class ChunkSums {
 public:
  __device__ __forceinline__ ChunkSums(const ScanParams& p, const ChunkScratch& scratch,
                                       const ParameterSums& parameters, Chunk chunk)
      : p_(p),
        scratch_(scratch),
        parameters_(parameters),
        b_(chunk.sequence),
        first_(p.sequences.Start(b_) + chunk.first),
        size_(chunk.size),
        group_(blockIdx.x % p.groups) {}

  __device__ __forceinline__ void Run() {
    StartTile<kSumThreads>(q(), p_.q, b_, group_, first_, size_, 0, p_.keys);
    StartTile<kSumThreads>(k(), p_.k, b_, group_, first_, size_, 0, p_.keys);
    Fetch(0);
    WaitForCopies();
    __syncthreads();
    Unrolled<kOwnTokens>([&](int c) {
      qk_[c] = ProductOfRows<T>(q(), row(), k(), TokenColumn(c));
      if (kDelta) kk_[c] = ProductOfRows<T>(k(), row(), k(), TokenColumn(c));
    });
    const int items = p_.heads_in_group() * scratch_.slices;
    for (int item = 0; item < items; ++item) {
      WaitForCopies();
      __syncthreads();
      const GateReader<kDelta> read = reader_;
      read.Publish(p_, shared().gates[warp()]);
      if (item + 1 < items) Fetch(item + 1);
      AddSlice(item);
      __syncthreads();
      if (warp() == 0) FinishGates(item, read);
    }
    FinishKeys();
  }

 private:
  using Shared = SumShared<kDelta>;
  using Stage = typename Shared::Stage;
  using LineFragments = Fragment[kLineBlocks];
  static constexpr int kOwnTokens = kTokenBlocks / kHalves, kOwnKeys = kKeyBlocks / kHalves;

  static __device__ __forceinline__ Shared& shared() { return DynamicShared<Shared>(); }
  static __device__ __forceinline__ KeyTile q() { return shared().q.tile(); }
  static __device__ __forceinline__ KeyTile k() { return shared().k.tile(); }
  static __device__ __forceinline__ int warp() { return threadIdx.x / kWarpSize; }
  static __device__ __forceinline__ int row() { return warp() % kTokenBlocks; }
  static __device__ __forceinline__ int half() { return warp() / kTokenBlocks; }
  static __device__ __forceinline__ int Token(int pair) { return row() * 16 + PairRow(pair); }
  static __device__ __forceinline__ int TokenColumn(int c) { return half() * kOwnTokens + c; }
  static __device__ __forceinline__ int KeyColumn(int c) { return half() * kOwnKeys + c; }
  static __device__ __forceinline__ const Gates& gates() { return shared().gates[warp()]; }

  __device__ __forceinline__ int HeadOf(int item) const {
    return group_ * p_.heads_in_group() + item / scratch_.slices;
  }

  __device__ __forceinline__ void Fetch(int item) {
    const int head = HeadOf(item), slice = item % scratch_.slices;
    const int64_t saved =
        (int64_t{blockIdx.x / p_.groups} * p_.heads + head) * scratch_.slices + slice;
    Stage& to = shared().stages[item % 2];
    StartStruct<kSumThreads>(to.state, scratch_.states[saved]);
    StartStruct<kSumThreads>(to.dstate, scratch_.dstates[saved]);
    const auto start = [&](int index, const HeadsView& view) {
      StartTile<kSumThreads>(to.lines[index].tile(), view, b_, head, first_, size_, slice * kLines,
                             p_.lines);
    };
    start(0, p_.dout);
    start(1, kDelta ? scratch_.u : p_.v);
    if constexpr (kDelta) start(2, scratch_.dresidual);
    reader_.Fetch(p_, b_, head, first_, size_);
  }

  static __device__ __forceinline__ void LoadLines(const Stage& stage, int index,
                                                   LineFragments& to) {
    Unrolled<kLineBlocks>(
        [&](int l) { to[l] = LoadFragment<Side::kLeft>(stage.lines[index].tile(), row(), l); });
  }

  // With X = left * state^T, adds factor * X to `sums`, and gives this lane's part of each row's
  // dot(X, keys). Factors and results are for the lane's two rows.
  static __device__ __forceinline__ float2 ThroughState(const LineFragments& left,
                                                        const SavedState& state, KeyTile keys,
                                                        float2 factor, Block (&sums)[kOwnKeys]) {
    float2 dot = {};
    Unrolled<kOwnKeys>([&](int c) {
      Block x = {};
      Unrolled<kLineBlocks>([&](int l) {
        x.AddProduct<T>(left[l], Fragment::From(state.blocks[l][KeyColumn(c)][WarpTeam::lane()]));
      });
      const Block key = Block::Widened<T>(LoadFragment<Side::kLeft>(keys, row(), KeyColumn(c)));
      Block::ForEach([&](int pair, int side) {
        (pair % 2 == 0 ? dot.x : dot.y) += x.At(pair, side) * key.At(pair, side);
        sums[c].At(pair, side) += x.At(pair, side) * (pair % 2 == 0 ? factor.x : factor.y);
      });
    });
    return dot;
  }

  __device__ __forceinline__ void AddSlice(int item) {
    const Stage& stage = shared().stages[item % 2];
    const auto scale = static_cast<float>(p_.scale);
    TokenSums sums[2] = {};
    const auto of_rows = [](auto value) { return float2{value(Token(0)), value(Token(1))}; };
    const auto add = [&](float TokenSums::* member, float2 dot, float2 factor) {
      sums[0].*member += dot.x * factor.x, sums[1].*member += dot.y * factor.y;
    };
    Fragment v[kLineBlocks / kHalves];
    if constexpr (kDelta) LoadValues(item, v);

    LineFragments dout, other;
    LoadLines(stage, 1, other);
    const float2 to_end = of_rows([](int t) { return gates().to_end[t]; });
    const float2 into_state =
        kDelta ? to_end : of_rows([](int t) { return gates().to_end[t] * gates().step[t]; });
    const float2 written = ThroughState(other, stage.dstate, k(), into_state, dk_);
    add(&TokenSums::after, written, into_state);
    if (!kDelta) add(&TokenSums::step, written, to_end);

    LoadLines(stage, 0, dout);
    const float2 read = of_rows([&](int t) { return scale * gates().from_start[t]; });
    add(&TokenSums::up_to, ThroughState(dout, stage.state, q(), read, dq_), read);

    if constexpr (kDelta) {
      LoadLines(stage, 2, other);
      const float2 erased = of_rows([](int t) { return -gates().from_start[t] * gates().step[t]; });
      const float2 recalled = ThroughState(other, stage.state, k(), erased, dk_);
      add(&TokenSums::up_to, recalled, erased);
      add(&TokenSums::step, recalled, of_rows([](int t) { return -gates().from_start[t]; }));
      Unrolled<kLineBlocks / kHalves>([&](int l) {
        const Block values = Block::Widened<T>(v[l]);
        const Block dresidual = Block::Widened<T>(
            LoadFragment<Side::kLeft>(stage.lines[2].tile(), row(), kHalves * l + half()));
        Block::ForEach([&](int pair, int side) {
          sums[pair % 2].step += values.At(pair, side) * dresidual.At(pair, side);
        });
      });
    }
    const float dskip = AddWithinChunk(stage, dout, other, sums);

    Unrolled<2>([&](int i) {
      const TokenSums whole = {SumOverLanes<4>(sums[i].up_to), SumOverLanes<4>(sums[i].after),
                               SumOverLanes<4>(sums[i].step)};
      if (WarpTeam::lane() % 4 == 0) shared().rows[half()][Token(i)] = whole;
    });
    const float dwhole_decay = SumOverLanes<kWarpSize>(DotOfStates(stage));
    const float all_dskip = kDelta ? 0 : SumOverLanes<kWarpSize>(dskip);
    if (WarpTeam::lane() == 0)
      shared().dwhole_decay[warp()] = dwhole_decay, shared().dskip[warp()] = all_dskip;
  }

  // Straight from global memory, since shared memory has no room left on sm_80.
  __device__ __forceinline__ void LoadValues(int item,
                                             Fragment (&to)[kLineBlocks / kHalves]) const {
    Unrolled<kLineBlocks / kHalves>([&](int l) {
      Unrolled<4>([&](int pair) {
        const int line =
            item % scratch_.slices * kLines + (kHalves * l + half()) * 16 + PairColumn(pair);
        const T* from =
            static_cast<const T*>(p_.v.data) + p_.v.Offset(b_, HeadOf(item), first_ + Token(pair));
        to[l].pairs[pair] = Token(pair) < size_ && line < p_.lines
                                ? *reinterpret_cast<const uint32_t*>(from + line)
                                : 0;
      });
    });
  }

  // What passes from token to token within the chunk. Returns this lane's part of D's gradient.
  __device__ __forceinline__ float AddWithinChunk(const Stage& stage, const LineFragments& dout,
                                                  const LineFragments& dresidual,
                                                  TokenSums (&sums)[2]) {
    const auto scale = static_cast<float>(p_.scale);
    float dskip = 0;
    Unrolled<kOwnTokens>([&](int c) {
      float columns[2][2] = {};
      if (TokenColumn(c) <= row()) {
        Block dscores = {}, dmatrix = {};
        Unrolled<kLineBlocks>([&](int l) {
          const Fragment u = LoadFragment<Side::kRight>(stage.lines[1].tile(), TokenColumn(c), l);
          dscores.AddProduct<T>(dout[l], u);
          if (kDelta) dmatrix.AddProduct<T>(dresidual[l], u);
        });
        Block::ForEach([&](int pair, int side) {
          const int i = Token(pair), j = TokenColumn(c) * 16 + PairColumn(pair) + side;
          const float decay = j <= i ? gates().DecayBetween(i, j) : 0;
          const float column_step = kDelta ? 1 : gates().step[j];
          const float dqk = scale * dscores.At(pair, side) * decay;
          dqk_[c].At(pair, side) += dqk * column_step;
          float flow = dqk * qk_[c].At(pair, side);
          if (!kDelta && i == j) sums[pair % 2].step += flow, dskip += dscores.At(pair, side);
          if (j >= i) return;
          if constexpr (kDelta) {
            const float dkk = -dmatrix.At(pair, side) * decay;
            dkk_[c].At(pair, side) += dkk * gates().step[i];
            sums[pair % 2].step += dkk * kk_[c].At(pair, side);
            flow += dkk * kk_[c].At(pair, side) * gates().step[i];
          }
          sums[pair % 2].up_to += flow * column_step;
          columns[pair / 2][side] += flow;
        });
      }
      Unrolled<4>([&](int i) {
        const float whole = SumOverLaneBits(columns[i / 2][i % 2], 4, kWarpSize);
        if (WarpTeam::lane() < 4)
          shared().columns[row()][TokenColumn(c) * 16 + PairColumn(i / 2 * 2) + i % 2] = whole;
      });
    });
    return dskip;
  }

  static __device__ __forceinline__ float DotOfStates(const Stage& stage) {
    float dot = 0;
    Unrolled<kLineBlocks>([&](int l) {
      const Block state =
          Block::Widened<T>(Fragment::From(stage.state.blocks[l][warp()][WarpTeam::lane()]));
      const Block dstate =
          Block::Widened<T>(Fragment::From(stage.dstate.blocks[l][warp()][WarpTeam::lane()]));
      Block::ForEach(
          [&](int pair, int side) { dot += state.At(pair, side) * dstate.At(pair, side); });
    });
    static_assert(kSumWarps == kKeyBlocks);
    return dot;
  }

  // By one warp, whose lane l has tokens 2l and 2l + 1.
  __device__ __forceinline__ void FinishGates(int item, const GateReader<kDelta>& read) {
    const int first = 2 * WarpTeam::lane(), head = HeadOf(item);
    float up_to[2], after[2], dwhole_decay = 0, dskip = 0;
    Unrolled<kSumWarps>(
        [&](int w) { dwhole_decay += shared().dwhole_decay[w], dskip += shared().dskip[w]; });
    Unrolled<2>([&](int i) {
      const TokenSums &low = shared().rows[0][first + i], &high = shared().rows[1][first + i];
      float column = 0;
      Unrolled<kTokenBlocks>([&](int r) { column += shared().columns[r][first + i]; });
      up_to[i] = low.up_to + high.up_to - column * (kDelta ? 1 : gates().step[first + i]);
      after[i] = low.after + high.after;
      dstep_[i] += low.step + high.step + (kDelta ? 0 : column);
    });
    const auto reversed = [](float value) {
      return __shfl_xor_sync(kWholeWarp, value, kWarpSize - 1);
    };
    const float from_here = reversed(PrefixSum(reversed(up_to[0] + up_to[1])));
    const float through_last_lane = __shfl_up_sync(kWholeWarp, PrefixSum(after[0] + after[1]), 1);
    const float before =
        dwhole_decay * gates().from_start[kChunk - 1] + (first > 0 ? through_last_lane : 0);
    dlog_decay_[0] += before + from_here;
    dlog_decay_[1] += before + after[0] + from_here - up_to[0];
    if (!kDelta && first == 0) parameters_.d.Add(0, head, 0, dskip);
    if ((item + 1) % scratch_.slices != 0) return;

    float drate = 0, dbias = 0;
    Unrolled<2>([&](int i) {
      const int t = first_ + first + i;
      float dgate = dlog_decay_[i];
      if (!kDelta)
        dgate = (dstep_[i] + dgate * FromBits(p_.a, read.rate)) *
                (p_.softplus ? Sigmoid(read.Gate(p_, i)) : 1);
      if (first + i < size_) {
        Store(p_.dgate, p_.dgate.Offset(b_, head, t), dgate);
        if (kDelta) Store(p_.dbeta, p_.dbeta.Offset(b_, head, t), dstep_[i]);
        drate += dlog_decay_[i] * gates().step[first + i], dbias += dgate;
      }
      dlog_decay_[i] = dstep_[i] = 0;
    });
    if (kDelta) return;
    drate = SumOverLanes<kWarpSize>(drate), dbias = SumOverLanes<kWarpSize>(dbias);
    if (first == 0)
      parameters_.a.Add(0, head, 0, drate), parameters_.dt_bias.Add(0, head, 0, dbias);
  }

  // The gradients of Q K^T and K K^T have been summed over the heads, so these products run once.
  __device__ __forceinline__ void FinishKeys() {
    const LineTile dqk = shared().stages[0].lines[0].tile(),
                   dkk = shared().stages[0].lines[1].tile();
    static_assert(kLines == kChunk);
    Unrolled<kOwnTokens>([&](int c) {
      StoreFragment(dqk, row(), TokenColumn(c), dqk_[c].template Rounded<T>());
      if (kDelta) StoreFragment(dkk, row(), TokenColumn(c), dkk_[c].template Rounded<T>());
    });
    __syncthreads();
#pragma unroll 1
    for (int t = 0; t < kTokenBlocks; ++t) {
      const auto add = [&](Block(&sums)[kOwnKeys], const Fragment& left, KeyTile keys) {
        Unrolled<kOwnKeys>([&](int c) {
          sums[c].AddProduct<T>(left, LoadFragment<Side::kRight, true>(keys, t, KeyColumn(c)));
        });
      };
      if (t <= row()) add(dq_, LoadFragment<Side::kLeft>(dqk, row(), t), k());
      if (t >= row()) add(dk_, LoadFragment<Side::kLeft, true>(dqk, t, row()), q());
      if (kDelta && t <= row()) add(dk_, LoadFragment<Side::kLeft>(dkk, row(), t), k());
      if (kDelta && t >= row()) add(dk_, LoadFragment<Side::kLeft, true>(dkk, t, row()), k());
    }
    const auto write = [&](const Block(&sums)[kOwnKeys], const HeadsView& view) {
      Unrolled<kOwnKeys>([&](int c) {
        const Fragment rounded = sums[c].Rounded<T>();
        Unrolled<4>([&](int pair) {
          const int key = KeyColumn(c) * 16 + PairColumn(pair);
          T* const to = static_cast<T*>(view.data) + view.Offset(b_, group_, first_ + Token(pair));
          if (Token(pair) < size_ && key < p_.keys)
            *reinterpret_cast<uint32_t*>(to + key) = rounded.pairs[pair];
        });
      });
    };
    write(dq_, p_.dq);
    write(dk_, p_.dk);
  }

  const ScanParams& p_;
  const ChunkScratch& scratch_;
  const ParameterSums& parameters_;
  int b_, first_, size_, group_;
  GateReader<kDelta> reader_;
  Block qk_[kOwnTokens], kk_[kOwnTokens], dqk_[kOwnTokens] = {}, dkk_[kOwnTokens] = {};
  Block dq_[kOwnKeys] = {}, dk_[kOwnKeys] = {};
  float dlog_decay_[2] = {}, dstep_[2] = {};  // Summed over a head's slices.
};

template <typename T, bool kDelta>
__global__ void __launch_bounds__(kSumThreads)
    SumChunks(const __grid_constant__ ScanParams p, const __grid_constant__ ChunkScratch scratch,
              const __grid_constant__ ParameterSums parameters, const int* refused) {
#if __CUDA_ARCH__ >= 800
  if (!BeginIfSound(refused)) return;
  const Chunk chunk = p.sequences.ChunkIn(blockIdx.x / p.groups, kChunk);
  if (chunk.size > 0) ChunkSums<T, kDelta>(p, scratch, parameters, chunk).Run();
#endif
}

}  // namespace
}  // namespace sequence

int ChunkedBackwardSharedBytes(const ScanParams& p) {
  return p.is_delta() ? sizeof(sequence::SumShared<true>) : sizeof(sequence::SumShared<false>);
}

int64_t ChunkedBackwardBytes(const ScanParams& p) {
  WorkspaceAllocator allocator(nullptr);
  static_cast<void>(sequence::ParameterSums(allocator, p));
  return allocator.bytes() + ChunkedScanBytes(p);
}

cudaError_t LaunchChunkedBackward(const ScanParams& p, const SequenceLaunch& on) {
  using namespace sequence;
  WorkspaceAllocator allocator(on.workspace);
  const ParameterSums parameters(allocator, p);
  if (const cudaError_t error = Zero(on.workspace, allocator.bytes(), on.stream)) return error;
  const ChunkScratch scratch(p, allocator);
  if (const cudaError_t error = LaunchForwardWalk(p, scratch, on)) return error;
  if (const cudaError_t error =
          Launch(InstanceFor(p, WalkBackward<__half, false>, WalkBackward<__half, true>,
                             WalkBackward<__nv_bfloat16, false>, WalkBackward<__nv_bfloat16, true>),
                 WalkBlocks(p, scratch), {kWalkThreads, sizeof(WalkShared)}, on.stream, p, scratch,
                 on.refused))
    return error;
  if (const cudaError_t error =
          Launch(InstanceFor(p, SumChunks<__half, false>, SumChunks<__half, true>,
                             SumChunks<__nv_bfloat16, false>, SumChunks<__nv_bfloat16, true>),
                 p.sequences.Slots(kChunk) * p.groups, {kSumThreads, ChunkedBackwardSharedBytes(p)},
                 on.stream, p, scratch, parameters, on.refused))
    return error;
  return LaunchStoreSums({parameters.a, parameters.d, parameters.dt_bias}, on.stream);
}

}  // namespace kernelserve
