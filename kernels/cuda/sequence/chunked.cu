// The forward pass of chunks.cuh: the delta rule's inverses, for all chunks at once, and the walk.
#include "kernels/cuda/sequence/chunk_walk.cuh"

namespace kernelserve {
namespace sequence {
namespace {

// Two warps fill the matrix, and then each thread solves for one column by forward substitution.
template <typename T>
__global__ void __launch_bounds__(kChunk)
    Invert(const __grid_constant__ ScanParams p, Triangle* inverses, const int* refused) {
#if __CUDA_ARCH__ >= 800
  constexpr int kWarps = kChunk / kWarpSize, kPitch = kChunk + 8;
  __shared__ TileRoom<KeyTile> keys;
  __shared__ __align__(16) float matrix[kChunk][kPitch];
  __shared__ Gates all_gates[kWarps];
  if (!BeginIfSound(refused)) return;
  const auto [b, first, size] = p.sequences.ChunkIn(blockIdx.x / p.heads, kChunk);
  if (size == 0) return;
  const int head = blockIdx.x % p.heads, token = p.sequences.Start(b) + first;
  const int warp = threadIdx.x / kWarpSize;
  StartTile<kChunk>(keys.tile(), p.k, b, head / p.heads_in_group(), token, size, 0, p.keys);
  Gates& gates = all_gates[warp];
  GateReader<true> reader;
  reader.Fetch(p, b, head, token, size);
  reader.Publish(p, gates);
  WaitForCopies();
  __syncthreads();

  const auto for_each_block = [&](auto visit) {
#pragma unroll 1
    for (int index = warp; index < Triangle::kBlocks; index += kWarps) {
      const int row = Triangle::RowOf(index);
      visit(index, row, index - Triangle::FirstIn(row));
    }
  };
  for_each_block([&](int /*index*/, int row, int column) {
    const Block block = ProductOfRows<T>(keys.tile(), row, keys.tile(), column);
    Block::ForEach([&](int pair, int side) {
      const int i = row * 16 + PairRow(pair), j = column * 16 + PairColumn(pair) + side;
      matrix[i][j] = j < i ? block.At(pair, side) * gates.DecayBetween(i, j) * gates.step[i] : 0;
    });
  });
  __syncthreads();

  float solved[kChunk] = {};
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    float sums[2] = {i == threadIdx.x ? 1.0F : 0.0F, 0};
#pragma unroll
    for (int j = 0; j < i; j += 4) {
      const float4 row = *reinterpret_cast<const float4*>(&matrix[i][j]);
      sums[0] -= row.x * solved[j];
      sums[1] -= row.y * solved[j + 1];
      sums[0] -= row.z * solved[j + 2];
      sums[1] -= row.w * solved[j + 3];
    }
    solved[i] = sums[0] + sums[1];
  }
  __syncthreads();
  Unrolled<kChunk>([&](int i) { matrix[i][threadIdx.x] = solved[i]; });
  __syncthreads();

  for_each_block([&](int index, int row, int column) {
    Block block;
    Block::ForEach([&](int pair, int side) {
      block.At(pair, side) =
          matrix[row * 16 + PairRow(pair)][column * 16 + PairColumn(pair) + side];
    });
    inverses[blockIdx.x].blocks[index][WarpTeam::lane()] = block.Rounded<T>().Stored();
  });
#endif
}

template <typename T, bool kDelta>
__global__ void __launch_bounds__(kWalkThreads, 2)
    WalkForward(const __grid_constant__ ScanParams p, const __grid_constant__ ChunkScratch scratch,
                const int* refused) {
#if __CUDA_ARCH__ >= 800
  using Walk = ChunkWalk<T, kDelta>;
  if (!BeginIfSound(refused)) return;
  Walk walk(p, scratch, p.v);
  if (walk.chunks() == 0) return;
  if (p.sequences.Continues(walk.sequence())) {
    if (p.state.dtype == DType::kFloat32) {
      walk.ForEachStateEntry([&](float& entry, int64_t at) { entry = p.state.FloatAt(at); });
    } else {
      walk.ForEachStateEntry(
          [&](float& entry, int64_t at) { entry = static_cast<const T*>(p.state.data)[at]; });
    }
  }
  const bool writes_out = p.out.present();
  const float skip = Load(p.d, walk.head() * p.d.head_stride);
  const auto scale = static_cast<float>(p.scale);

  walk.template ForEachChunk<false>(writes_out, [&] {
    const Gates& gates = walk.gates();
    writes_out ? walk.template ComputeScores<!kDelta>() : walk.SaveState(scratch.states);
    TokenFragments u;  // ssd_scan's steps are in the scores instead.
    TokenBlocks sums;
    Unrolled<kTokenBlocks>([&](int t) { u[t] = walk.Values(t); });
    if constexpr (kDelta) {
      walk.Recall(walk.stage().k.tile(), sums);
      Unrolled<kTokenBlocks>([&](int t) {
        Block residual = Block::Widened<T>(u[t]);
        residual.AddScaled(-1, sums[t].TimesColumns(gates.from_start + 16 * t));
        u[t] = residual.TimesColumns(gates.step + 16 * t).template Rounded<T>();
        sums[t] = {};
      });
      Walk::template AddThrough<false>(walk.stage().inverse, u, sums);
      Unrolled<kTokenBlocks>([&](int t) { u[t] = sums[t].Rounded<T>(); });
      if (!writes_out) walk.Write(sums, scratch.u);
    }
    if (writes_out) {
      walk.Recall(walk.stage().q.tile(), sums);
      Unrolled<kTokenBlocks>([&](int t) {
        const Block recalled = sums[t].TimesColumns(gates.from_start + 16 * t);
        sums[t] = {};
        sums[t].AddScaled(scale, recalled);
        if (!kDelta) sums[t].AddScaled(skip, Block::Widened<T>(u[t]));
      });
      __syncthreads();
      Walk::template AddThrough<false>(walk.scores(), u, sums);
      kDelta ? walk.Write(sums, p.out) : walk.Write(sums, p.out, p.z);
    }
    walk.DecayState();
    Unrolled<kTokenBlocks>([&](int t) {
      const Block terms = Block::Widened<T>(u[t]).TimesColumns(gates.to_end + 16 * t);
      walk.AddToState(kDelta ? terms : terms.TimesColumns(gates.step + 16 * t),
                      walk.stage().k.tile(), t);
    });
  });

  if (p.state.dtype == DType::kFloat32) {
    walk.ForEachStateEntry([&](float entry, int64_t at) { p.state.FloatAt(at) = entry; });
  } else if (p.state.present()) {
    walk.ForEachStateEntry(
        [&](float entry, int64_t at) { static_cast<T*>(p.state.data)[at] = entry; });
  }
#endif
}

}  // namespace

cudaError_t LaunchForwardWalk(const ScanParams& p, const ChunkScratch& scratch,
                              const SequenceLaunch& on) {
  if (p.is_delta()) {
    const auto invert = p.v.dtype == DType::kFloat16 ? Invert<__half> : Invert<__nv_bfloat16>;
    if (const cudaError_t error = Launch(invert, p.sequences.Slots(kChunk) * p.heads, kChunk,
                                         on.stream, p, scratch.inverses, on.refused))
      return error;
  }
  return Launch(InstanceFor(p, WalkForward<__half, false>, WalkForward<__half, true>,
                            WalkForward<__nv_bfloat16, false>, WalkForward<__nv_bfloat16, true>),
                WalkBlocks(p, scratch), {kWalkThreads, sizeof(WalkShared)}, on.stream, p, scratch,
                on.refused);
}

}  // namespace sequence

bool FitsChunkedScan(const ScanParams& p) {
  const DType dtype = p.v.dtype;
  for (const HeadsView* view : {&p.q, &p.k, &p.v, &p.z, &p.out, &p.dout, &p.dq, &p.dk, &p.dv}) {
    if (view->present() && (view->dtype != dtype || !sequence::HasRunsOf(8, *view))) return false;
  }
  return ElementBits(dtype) == 16 && p.keys <= sequence::kKeys && p.keys % 8 == 0 &&
         p.lines % 8 == 0 &&
         (!p.state.present() || p.state.dtype == DType::kFloat32 || p.state.dtype == dtype);
}

int ChunkedScanSharedBytes(const ScanParams& /*p*/) { return sizeof(sequence::WalkShared); }

int64_t ChunkedScanBytes(const ScanParams& p) {
  WorkspaceAllocator allocator(nullptr);
  static_cast<void>(sequence::ChunkScratch(p, allocator));
  return allocator.bytes();
}

cudaError_t LaunchChunkedScan(const ScanParams& p, const SequenceLaunch& on) {
  WorkspaceAllocator allocator(on.workspace);
  return sequence::LaunchForwardWalk(p, {p, allocator}, on);
}

}  // namespace kernelserve
