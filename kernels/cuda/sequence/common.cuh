#pragma once

#include <bit>
#include <cstdint>

#include "kernels/common/workspace_allocator.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/team.cuh"
#include "kernels/cuda/sequence/launch.h"

// What the kernels of this folder share.
namespace kernelserve::sequence {

inline constexpr float kLog2E = 1.44269504F;

// Whether channels can be moved `count` at a time. An absent view can.
inline bool HasRunsOf(int count, const HeadsView& view) {
  if (!view.present()) return true;
  const int bytes = std::min(count * ElementBits(view.dtype) / 8, 16);
  const int64_t strides = view.batch_stride | view.head_stride | view.token_stride;
  return view.channel_stride == 1 &&
         (reinterpret_cast<uintptr_t>(view.data) | strides * (ElementBits(view.dtype) / 8)) %
                 bytes ==
             0;
}

template <int kCount, typename Body>
__device__ __forceinline__ void Unrolled(Body body) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) body(i);
}

// Waits for the kernel before, and says whether the indices passed their check.
__device__ __forceinline__ bool BeginIfSound(const int* refused) {
  TriggerAndSync();
  return refused == nullptr || *refused == 0;
}

// An absent view reads as 0.
__device__ __forceinline__ float Load(const HeadsView& view, int64_t offset) {
  return view.present() ? LoadFloat(view.dtype, view.data, offset) : 0;
}
__device__ __forceinline__ void Store(const HeadsView& view, int64_t offset, float value) {
  StoreFloat(view.dtype, view.data, offset, value);
}

// Load in two halves, so that a thread need not wait for a value until it uses it.
__device__ __forceinline__ uint32_t LoadBits(const HeadsView& view, int64_t offset) {
  return view.dtype == DType::kFloat32 ? static_cast<const uint32_t*>(view.data)[offset]
                                       : static_cast<const uint16_t*>(view.data)[offset];
}
__device__ __forceinline__ float FromBits(const HeadsView& view, uint32_t bits) {
  return view.dtype == DType::kFloat32 ? __uint_as_float(bits) : UnpackAs(view.dtype, bits).x;
}

__device__ __forceinline__ float Sigmoid(float x) {
  return __fdividef(1, 1 + FastExp2(-kLog2E * x));
}
__device__ __forceinline__ float Silu(float x) { return x * Sigmoid(x); }
__device__ __forceinline__ float SiluSlope(float x) {
  const float sigmoid = Sigmoid(x);
  return sigmoid * (1 + x * (1 - sigmoid));
}

// The series takes over where 1 + e would lose the digits of e.
__device__ __forceinline__ float Softplus(float x) {
  const float e = FastExp2(-kLog2E * fabsf(x));
  const float series =
      e * (1 + e * (-1.0F / 2 + e * (1.0F / 3 + e * (-1.0F / 4 + e * (1.0F / 5)))));
  return fmaxf(x, 0) + (e < 0.08F ? series : __logf(1 + e));
}

// exp(x). The error of a decay near 1 builds up over many tokens, so a series takes over there.
__device__ __forceinline__ float DecayOf(float x) {
  const float series = 1 + x * (1 + x * (1.0F / 2 + x * (1.0F / 6 + x * (1.0F / 24))));
  return fabsf(x) < 0.06F ? series : FastExp2(kLog2E * x);
}

// Up to four neighbouring elements.
struct Run {
  int64_t offset;
  int count;  // May be negative.
};

// Loads runs whose elements are `stride` apart, with zeros past their counts. `aligned` promises
// that each is whole or empty, and can be one access. All loads start before any is waited for.
template <int kRuns, typename RunAt>
__device__ __forceinline__ void LoadRuns(float (&to)[kRuns][4], const HeadsView& view,
                                         int64_t stride, bool aligned, RunAt run_at) {
  const auto load_each = [&]<typename Element, typename Vector>(Vector(&vectors)[kRuns]) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Run run = run_at(i);
      vectors[i] = run.count > 0 ? *reinterpret_cast<const Vector*>(
                                       static_cast<const Element*>(view.data) + run.offset)
                                 : Vector{};
    }
  };
  if (aligned && view.dtype == DType::kFloat32) {
    float4 wide[kRuns];
    load_each.template operator()<float>(wide);
#pragma unroll
    for (int i = 0; i < kRuns; ++i)
      to[i][0] = wide[i].x, to[i][1] = wide[i].y, to[i][2] = wide[i].z, to[i][3] = wide[i].w;
  } else if (aligned) {
    uint2 narrow[kRuns];
    load_each.template operator()<uint16_t>(narrow);
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const float2 low = UnpackAs(view.dtype, narrow[i].x),
                   high = UnpackAs(view.dtype, narrow[i].y);
      to[i][0] = low.x, to[i][1] = low.y, to[i][2] = high.x, to[i][3] = high.y;
    }
  } else {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Run run = run_at(i);
      to[i][0] = to[i][1] = to[i][2] = to[i][3] = 0;
#pragma unroll 1
      for (int j = min(run.count, 4) - 1; j >= 0; --j) {
        to[i][3] = to[i][2], to[i][2] = to[i][1], to[i][1] = to[i][0];
        to[i][0] = LoadFloat(view.dtype, view.data, run.offset + j * stride);
      }
    }
  }
}

template <int kRuns, typename RunAt>
__device__ __forceinline__ void StoreRuns(const float (&from)[kRuns][4], const HeadsView& view,
                                          int64_t stride, bool aligned, RunAt run_at) {
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const Run run = run_at(i);
    float4 v = {from[i][0], from[i][1], from[i][2], from[i][3]};
    if (run.count <= 0) continue;
    if (!aligned) {
#pragma unroll 1
      for (int j = 0; j < min(run.count, 4); ++j, v = {v.y, v.z, v.w, 0})
        Store(view, run.offset + j * stride, v.x);
    } else if (view.dtype == DType::kFloat32) {
      *reinterpret_cast<float4*>(&view.FloatAt(run.offset)) = v;
    } else {
      *reinterpret_cast<uint2*>(static_cast<uint16_t*>(view.data) + run.offset) =
          view.dtype == DType::kFloat16
              ? uint2{Pack<__half>(v.x, v.y), Pack<__half>(v.z, v.w)}
              : uint2{Pack<__nv_bfloat16>(v.x, v.y), Pack<__nv_bfloat16>(v.z, v.w)};
    }
  }
}

// Sums over the lanes whose numbers differ only in the bits from `first` up to `end`, which are
// powers of 2.
__device__ __forceinline__ float SumOverLaneBits(float value, int first, int end) {
  for (int distance = first; distance < end; distance *= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

// The lanes, a power of 2, that hold `size` entries with `in_each` each.
inline int LanesFor(int size, int in_each) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(CeilDiv(size, in_each))));
}

// Dense float32 sums in the workspace, which LaunchStoreSums rounds into their tensor.
struct Sums {
  TokenTensor to;
  int64_t batch = 1, tokens = 1;
  float* data = nullptr;

  Sums() = default;
  Sums(WorkspaceAllocator& allocator, const TokenTensor& tensor, int64_t batch_size = 1,
       int64_t token_count = 1)
      : to(tensor), batch(batch_size), tokens(token_count), data(allocator.Take<float>(size())) {}
  Sums(WorkspaceAllocator& allocator, const TokenTensor& tensor, const Sequences& rows)
      : Sums(allocator, tensor, rows.packed() ? 1 : rows.count, rows.tokens) {}

  KS_HOST_DEVICE int64_t size() const {
    return to.view.present() ? batch * tokens * to.heads * to.channels : 0;
  }
  __device__ __forceinline__ void Add(int64_t row, int head, int channel, float value) const {
    if (data != nullptr) atomicAdd(data + (row * to.heads + head) * to.channels + channel, value);
  }
};
[[nodiscard]] cudaError_t LaunchStoreSums(std::initializer_list<Sums> all, cudaStream_t stream);

// The gradients of a scan's A, D and dt_bias.
struct ParameterSums {
  ParameterSums(WorkspaceAllocator& allocator, const ScanParams& p)
      : a(allocator, {p.da, p.heads, p.decays()}),
        d(allocator, {p.dd, p.heads, 1}),
        dt_bias(allocator, {p.ddt_bias, p.heads, 1}) {}

  Sums a, d, dt_bias;
};

// An empty grid is no error here, and one too large for a launch is.
template <typename... Parameters>
cudaError_t Launch(void (*kernel)(Parameters...), int64_t blocks, BlockShape block,
                   cudaStream_t stream, std::type_identity_t<Parameters>... arguments) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  return LaunchDependent(kernel, static_cast<unsigned>(blocks), block, stream, arguments...);
}

inline cudaError_t Zero(void* data, int64_t bytes, cudaStream_t stream) {
  return bytes == 0 ? cudaSuccess : cudaMemsetAsync(data, 0, bytes, stream);
}

}  // namespace kernelserve::sequence
