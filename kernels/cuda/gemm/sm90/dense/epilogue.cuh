#pragma once

// From sums that are staged in shared memory, a token to a row, to the output. The blocks that
// split k read one another's sums, always in the same order, and each finishes some of the tokens.
#include "kernels/cuda/gemm/sm90/dense/layout.cuh"
#include "kernels/cuda/primitives/eight_elements.cuh"

namespace kernelserve::hopper::dense {

// A thread takes four columns: neighbours with kVectors, and otherwise ones that lie so far apart
// that a warp's single stores are neighbours.
//
// Its instructions are what it costs, so the usual case has code of its own: no splits, no
// activation but a gate's, a 16-bit out and, unless the operands are float8, nothing to add or
// scale.
template <typename S, bool kVectors, bool kUsual>
class Epilogue {
 public:
  __device__ __forceinline__ Epilogue(const Ring<S>& ring, int first_column)
      : job_(ring.job),
        p_(ring.job.gemm()),
        tail_(ring.TailAddress()),
        lanes_(job_.params.gates ? S::kRows / 8 : S::kRows / 4),
        own_((threadIdx.x & (lanes_ - 1)) * (kVectors ? 4 : 1)),
        column_(first_column + own_) {}

  // `staged` holds the item's tokens from `first` to `end`.
  __device__ __forceinline__ void Run(uint32_t staged, int first, int end) const {
    if (column_ >= job_.width) return;
    const int shift = __ffs(lanes_) - 1, step = (kConsumers >> shift) * splits();
#pragma unroll 1
    for (int token = first + ((blockIdx.x * kConsumers + threadIdx.x) >> shift); token < end;
         token += kAtOnce * step) {
      Four sums[kAtOnce];
      uint4 addends[kAtOnce] = {};
      const auto clamped = [&](int turn) { return min(token + turn * step, end - 1); };
      const auto row_of = [&](int turn) {
        return staged + (clamped(turn) - first) * S::kPitchBytes;
      };
      if (adds()) {
#pragma unroll
        for (int turn = 0; turn < kAtOnce; ++turn) addends[turn] = LoadAddends(clamped(turn));
      }
      int targets[kAtOnce];
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) targets[turn] = tail().targets[clamped(turn)];
      Sum(sums, row_of, 0);
      if (has_factors()) {
#pragma unroll
        for (int turn = 0; turn < kAtOnce; ++turn) ApplyFactors(sums[turn], clamped(turn), 0);
      }
      if (adds()) {
#pragma unroll
        for (int turn = 0; turn < kAtOnce; ++turn) Add(sums[turn], addends[turn]);
      }
      if (job_.params.gates) {
        Four ups[kAtOnce];
        Sum(ups, row_of, S::kRows / 2);
#pragma unroll
        for (int turn = 0; turn < kAtOnce; ++turn) {
          if (has_factors()) ApplyFactors(ups[turn], clamped(turn), S::kRows / 2);
          Gate(sums[turn], ups[turn]);
        }
      } else if (!kUsual && job_.activation.present()) {
#pragma unroll
        for (int i = 0; i < 4 * kAtOnce; ++i)
          sums[i / 4][i % 4] = job_.activation(sums[i / 4][i % 4]);
      }
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        if (token + turn * step < end) Store(sums[turn], targets[turn]);
      }
    }
  }

 private:
  using Four = std::array<float, 4>;
  using Tail = typename S::Tail;

  // Tokens in flight, as registers allow.
  static constexpr bool kIsTight = !kVectors || S::kSumRegisters > 128 || S::kBlocks > 1;
  static constexpr int kAtOnce = (kIsTight ? 1 : 2) * (kUsual && !S::kFloat8 ? 2 : 1);
  static constexpr bool kMayScaleOrAdd = !kUsual || S::kFloat8;

  __device__ __forceinline__ int splits() const { return kUsual ? 1 : job_.splits; }
  __device__ __forceinline__ bool adds() const { return kMayScaleOrAdd && p_.c.data != nullptr; }
  __device__ __forceinline__ bool has_factors() const { return kMayScaleOrAdd && job_.has_factors; }
  __device__ __forceinline__ DType out_dtype() const {
    if (!kUsual) return p_.out.dtype;
    return std::is_same_v<typename S::T, __half> ? DType::kFloat16 : DType::kBFloat16;
  }

  __device__ __forceinline__ Tail& tail() const { return SharedAt<Tail>(tail_); }
  __device__ __forceinline__ bool Has(int i) const { return column_ + i * lanes_ < job_.width; }

  // This thread's entries of a row of floats.
  __device__ __forceinline__ Four Read(uint32_t row) const {
    Four four;
    if constexpr (kVectors) {
      four = std::bit_cast<Four>(float4(SharedAt<float4>(row + 4 * own_)));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) four[i] = SharedAt<float>(row + 4 * (own_ + i * lanes_));
    }
    return four;
  }

  __device__ __forceinline__ Four ReadInBlock(uint32_t row, int rank) const {
    uint32_t there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(row + 4 * own_), "r"(rank));
    Four four;
    if constexpr (kVectors) {
      asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
                   : "r"(there));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        asm volatile("ld.shared::cluster.f32 %0, [%1];"
                     : "=f"(four[i])
                     : "r"(there + 4 * i * lanes_));
    }
    return four;
  }

  template <typename RowOf>
  __device__ __forceinline__ void Sum(Four (&sums)[kAtOnce], RowOf row_of, int first_row) const {
    constexpr int kRanksAtOnce = S::kSumRegisters > 128 ? 1 : 2;
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn)
      sums[turn] = splits() == 1 ? Read(row_of(turn) + 4 * first_row) : Four{};
    if (splits() == 1) return;
#pragma unroll 1
    for (int rank = 0; rank < splits(); rank += kRanksAtOnce) {
      Four parts[kRanksAtOnce * kAtOnce] = {};
#pragma unroll
      for (int n = 0; n < kRanksAtOnce * kAtOnce; ++n) {
        if (rank + n / kAtOnce < splits())
          parts[n] = ReadInBlock(row_of(n % kAtOnce) + 4 * first_row, rank + n / kAtOnce);
      }
#pragma unroll
      for (int i = 0; i < 4 * kRanksAtOnce * kAtOnce; ++i)
        sums[i / 4 % kAtOnce][i % 4] += parts[i / 4][i % 4];
    }
  }

  __device__ __forceinline__ void ApplyFactors(Four& sums, int token, int first_row) const {
    const float of_token = tail().token_scales[token];
    const Four scales = Read(tail_ + offsetof(Tail, row_scales) + 4 * first_row);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = sums[i] * of_token * scales[i];
    if (p_.bias.data == nullptr) return;
    const Four biases = Read(tail_ + offsetof(Tail, biases) + 4 * first_row);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += biases[i];
  }

  // Vectors are left as they are stored, so that nothing waits for them yet.
  __device__ __forceinline__ uint4 LoadAddends(int token) const {
    const int64_t start = p_.c.Offset(tail().targets[token], column_);
    if constexpr (kVectors) {
      if (p_.c.dtype == DType::kFloat32)
        return *reinterpret_cast<const uint4*>(static_cast<const float*>(p_.c.data) + start);
      const uint2 two =
          *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(p_.c.data) + start);
      return {two.x, two.y};
    } else {
      Four four = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (Has(i))
          four[i] = LoadFloat(p_.c.dtype, p_.c.data, start + i * lanes_ * p_.c.column_stride);
      }
      return std::bit_cast<uint4>(four);
    }
  }

  __device__ __forceinline__ void Add(Four& sums, uint4 stored) const {
    auto addends = std::bit_cast<Four>(stored);
    if (kVectors && p_.c.dtype != DType::kFloat32) {
      const float2 low = UnpackAs(p_.c.dtype, stored.x), high = UnpackAs(p_.c.dtype, stored.y);
      addends = {low.x, low.y, high.x, high.y};
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(p_.beta, addends[i], sums[i]);
  }

  __device__ __forceinline__ uint32_t PackOut(float low, float high) const {
    return out_dtype() == DType::kFloat16 ? Pack<__half>(low, high)
                                          : Pack<__nv_bfloat16>(low, high);
  }

  __device__ __forceinline__ void Gate(Four& gates, const Four& ups) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float2 both = {gates[i], ups[i]};
      if (out_dtype() != DType::kFloat32)  // As the parts would round them.
        both = UnpackAs(out_dtype(), PackOut(both.x, both.y));
      gates[i] = job_.activation(both.x) * both.y;
    }
  }

  __device__ __forceinline__ void Store(const Four& values, int target) const {
    const int64_t start = target * p_.out.row_stride + column_;
    const auto write = [&]<typename Word, typename Vector>(Word* out, Vector all) {
      if constexpr (kVectors) {
        *reinterpret_cast<Vector*>(out + start) = all;
      } else {
        const auto words = std::bit_cast<std::array<Word, 4>>(all);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (Has(i)) (out + start)[i * lanes_] = words[i];
        }
      }
    };
    if (out_dtype() == DType::kFloat32)
      return write(static_cast<float*>(p_.out.data), std::bit_cast<float4>(values));
    write(static_cast<uint16_t*>(p_.out.data),
          uint2{PackOut(values[0], values[1]), PackOut(values[2], values[3])});
  }

  const Job& job_;
  const GemmParams& p_;
  uint32_t tail_;
  int lanes_;  // That share a token.
  int own_, column_;
};

}  // namespace kernelserve::hopper::dense
