// Non-maximum suppression, in three kernels.
//
// Rank    Each box counts those that precede it, which costs no more than the next step.
// Mark    For each pair, one bit: whether the earlier box hides the later.
// Sweep   One block walks the boxes 64 at a time, and gathers the bits of those that it keeps.
#include "kernels/common/workspace_allocator.h"
#include "kernels/cuda/image/launch.h"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve::image {
namespace {

constexpr int kBits = 64, kSweepThreads = Suppression::kMostBoxes / kBits;

struct Scratch {
  Scratch(int boxes, void* workspace) : words(CeilDiv(boxes, kBits)) {
    WorkspaceAllocator allocator(workspace);
    corners = allocator.Take<Corners<float>>(boxes);
    order = allocator.Take<int>(boxes);
    hides = allocator.Take<uint64_t>(int64_t{boxes} * words);
    bytes = allocator.bytes();
  }

  int words;
  Corners<float>* corners;  // These are in order.
  int* order;
  uint64_t* hides;  // [boxes, words]
  int64_t bytes;
};

__global__ void __launch_bounds__(kWarpLoopThreads)
    Rank(const __grid_constant__ Suppression p, Scratch s) {
  const auto score = [&](int box) {
    return OneFloat::Load(p.scores, p.scores.PlaneOffset(0, box), 0)[0];
  };
  ForEachWarpItem(p.boxes.batch, [&](int box, int lane) {
    const float own = score(box);
    int rank = 0;
    for (int other = lane; other < p.boxes.batch; other += kWarpSize)
      rank += Precedes(score(other), other, own, box) ? 1 : 0;
    rank = SumOverLanes<kWarpSize>(rank);
    if (lane != 0) return;
    s.order[rank] = box;
    s.corners[rank] = Corners<float>::Of(p.boxes, box);
  });
}

__global__ void __launch_bounds__(kBits) Mark(Scratch s, int boxes, double threshold) {
  const int box = blockIdx.y * kBits + threadIdx.x, first = blockIdx.x * kBits;
  if (blockIdx.x < blockIdx.y || box >= boxes) return;
  const Corners<float> own = s.corners[box];
  uint64_t bits = 0;
  for (int other = first; other < min(first + kBits, boxes); ++other) {
    if (other > box && own.IntersectionOverUnion(s.corners[other]) > threshold)
      bits |= uint64_t{1} << (other - first);
  }
  s.hides[int64_t{box} * s.words + blockIdx.x] = bits;
}

// Thread i holds which boxes of word i are hidden so far.
__global__ void __launch_bounds__(kSweepThreads)
    Sweep(const __grid_constant__ Suppression p, Scratch s) {
  __shared__ uint64_t within[kBits], kept_bits;
  const int thread = threadIdx.x, boxes = p.boxes.batch;
  auto* const out = static_cast<int64_t*>(p.kept.data);
  uint64_t hidden = 0;
  int count = 0;
  for (int word = 0; word < s.words; ++word) {
    const int first = word * kBits, size = min(kBits, boxes - first);
    if (thread < size) within[thread] = s.hides[int64_t{first + thread} * s.words + word];
    __syncthreads();
    if (thread == word) {
      for (int i = 0; i < size; ++i) hidden |= (hidden >> i & 1) != 0 ? 0 : within[i];
      kept_bits = ~hidden & ~uint64_t{0} >> (kBits - size);
    }
    __syncthreads();
    const uint64_t kept = kept_bits;
    if (thread < size && (kept >> thread & 1) != 0) {
      const int place = count + __popcll(kept & ((uint64_t{1} << thread) - 1));
      out[p.kept.PlaneOffset(0, place)] = s.order[first + thread];
    }
    count += __popcll(kept);
    if (thread <= word || thread >= s.words) continue;
#pragma unroll 16
    for (int i = 0; i < kBits; ++i)
      hidden |= (kept >> i & 1) != 0 ? s.hides[int64_t{first + i} * s.words + thread] : 0;
  }
  for (int place = count + thread; place < boxes; place += kSweepThreads)
    out[p.kept.PlaneOffset(0, place)] = 0;
  if (thread == 0) *p.count = count;
}

}  // namespace

int64_t SuppressionWorkspaceBytes(int boxes) { return Scratch(boxes, nullptr).bytes; }

cudaError_t LaunchSuppression(const Suppression& params, void* workspace, cudaStream_t stream) {
  const int boxes = params.boxes.batch;
  const Scratch scratch(boxes, workspace);
  if (boxes > 0) {
    Rank<<<WarpLoopGrid(boxes), kWarpLoopThreads, 0, stream>>>(params, scratch);
    Mark<<<dim3(scratch.words, scratch.words), kBits, 0, stream>>>(scratch, boxes,
                                                                   params.threshold);
  }
  Sweep<<<1, kSweepThreads, 0, stream>>>(params, scratch);
  return cudaGetLastError();
}

}  // namespace kernelserve::image
