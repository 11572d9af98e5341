// Quantises in one pass. A block holds a row in registers while it finds the scales.
#include "kernels/common/params/row_params.h"
#include "kernels/cuda/elementwise/quantize_rows.h"
#include "kernels/cuda/primitives/dependent_launch.cuh"
#include "kernels/cuda/primitives/eight_elements.cuh"
#include "kernels/cuda/primitives/team.cuh"

namespace kernelserve {
namespace {

using Io = EightElements;
using Source = RowQuantizeParams::Source;

constexpr int kHeld = 4, kMostThreads = kMostQuantizedColumns / Io::kWidth / kHeld;
constexpr int kBlockShift = 7, kLanesOfBlock = (1 << kBlockShift) / Io::kWidth;

// x / scale, correctly rounded, by one step of Newton's method from the reciprocal. A scale near an
// end of float32's range is first moved in, along with x.
class Divider {
 public:
  __device__ __forceinline__ explicit Divider(float scale)
      : unit_(scale < 0x1p-60F  ? 0x1p80F
              : scale > 0x1p60F ? 0x1p-80F
                                : 1),
        scale_(scale == kInf ? 0 : scale * unit_),
        inverse_(1 / (scale * unit_)) {}

  __device__ __forceinline__ float operator()(float x) const {
    x = __fmul_rn(x, unit_);
    const float guess = __fmul_rn(x, inverse_);
    return fmaf(-fmaf(guess, scale_, -x), inverse_, guess);
  }

 private:
  float unit_, scale_, inverse_;
};

template <DType kDType, Source kSource>
class Row {
 public:
  __device__ __forceinline__ Row(const RowQuantizeParams& p, int64_t row) : p_(p), row_(row) {}

  __device__ __forceinline__ void Run() {
    Load(p_.x, row_, held_);
    if constexpr (kSource == Source::kNorm) Normalize();
    if constexpr (kSource == Source::kGate) Gate();
    uint32_t largest[kHeld] = {};  // The bits of sizes order as integers, with NaN on top.
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      for (const float value : Io::Widen(kDType, held_[i]))
        largest[i] = max(largest[i], __float_as_uint(value) & 0x7FFFFFFF);
    }
    const auto larger = [](uint32_t a, uint32_t b) { return max(a, b); };
    float scale = 1;
    if (!p_.in_blocks) {
      const uint32_t own = max(max(largest[0], largest[1]), max(largest[2], largest[3]));
      scale = ScaleFor(BlockTeam::Reduce(own, larger));
    }
    Divider divider(scale);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (p_.in_blocks) {
        scale = ScaleFor(ReduceLanes<kLanesOfBlock>(largest[i], larger));
        divider = Divider(scale);
      }
      if (Column(i) >= p_.width) continue;
      if (p_.in_blocks ? threadIdx.x % kLanesOfBlock == 0 : Column(i) == 0)
        static_cast<float*>(p_.scales.data)[p_.scales.Offset(row_, Column(i) >> kBlockShift)] =
            scale;
      Store(i, divider);
    }
  }

 private:
  using Runs = Io::Raw[kHeld];

  static __device__ __forceinline__ int Column(int i) {
    return (i * blockDim.x + threadIdx.x) * Io::kWidth;
  }

  __device__ __forceinline__ float ScaleFor(uint32_t largest) const {
    const float scale = __uint_as_float(largest) / p_.limit;
    return scale == 0 ? 1 : scale;
  }

  // Past the row's end there are zeros.
  __device__ __forceinline__ void Load(const MatrixView& view, int64_t row, Runs& runs) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      runs[i] = Column(i) < p_.width
                    ? Io::Load(kDType, view.data, row * view.row_stride + Column(i))
                    : Io::Raw();
    }
  }

  // Replaces each element by `change(it, its fellow in others)`.
  template <typename Change>
  __device__ __forceinline__ void Combine(const Runs& others, Change change) {
    using T = std::conditional_t<kDType == DType::kFloat16, __half, __nv_bfloat16>;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (Column(i) >= p_.width) continue;
      const Io::Values x = Io::Widen(kDType, held_[i]), y = Io::Widen(kDType, others[i]);
      const auto pair = [&](int n) {
        return Pack<T>(change(x[n], y[n]), change(x[n + 1], y[n + 1]));
      };
      held_[i].low = {pair(0), pair(2), pair(4), pair(6)};
    }
  }

  __device__ __forceinline__ float MeanSquare(float unit) const {
    float squares = 0;
#pragma unroll
    for (const Io::Raw& run : held_) {
      for (const float value : Io::Widen(kDType, run)) squares += value * unit * (value * unit);
    }
    squares = BlockTeam::Reduce(squares, [](float a, float b) { return a + b; });
    return squares / static_cast<float>(p_.width) + p_.eps * unit * unit;
  }

  __device__ __forceinline__ void Normalize() {
    const bool weighs = p_.norm_weight.present();
    Runs weights = {};
    if (weighs) Load(p_.norm_weight, 0, weights);
    float unit = 1, mean_square = MeanSquare(1);
    if (kDType == DType::kBFloat16 && !IsSafeMeanSquare(mean_square)) {
      unit = mean_square > 1 ? 0x1p-80F : 0x1p90F;
      mean_square = MeanSquare(unit);
    }
    const float factor = 1 / sqrtf(mean_square);
    Combine(weights,
            [&](float x, float weight) { return x * unit * factor * (weighs ? weight : 1); });
  }

  __device__ __forceinline__ void Gate() {
    Runs ups;
    Load(p_.up, row_, ups);
    Combine(ups, [](float x, float up) { return __fdividef(x, 1 + __expf(-x)) * up; });
  }

  __device__ __forceinline__ void Store(int i, const Divider& divider) const {
    Io::Values values = Io::Widen(kDType, held_[i]);
    for (float& value : values) value = divider(value);
    const int64_t index = row_ * p_.out.row_stride + Column(i);
    if (p_.out.dtype == DType::kFloat8E4M3)
      return Io::Store(DType::kFloat8E4M3, p_.out.data, index, values);
    if (p_.out.dtype == DType::kInt8) return Io::Store(DType::kInt8, p_.out.data, index, values);
    Io::Store(DType::kFloat8E5M2, p_.out.data, index, values);
  }

  const RowQuantizeParams& p_;
  int64_t row_;
  Runs held_;
};

template <DType kDType, Source kSource>
__global__ void __launch_bounds__(kMostThreads)
    QuantizeRows(const __grid_constant__ RowQuantizeParams p) {
  TriggerAndSync();
  Row<kDType, kSource>(p, blockIdx.x).Run();
}

template <DType kDType>
auto KernelFor(Source source) {
  if (source == Source::kNorm) return QuantizeRows<kDType, Source::kNorm>;
  return source == Source::kGate ? QuantizeRows<kDType, Source::kGate>
                                 : QuantizeRows<kDType, Source::kPlain>;
}

}  // namespace

bool FitsRowKernel(const RowQuantizeParams& p) {
  const auto is_aligned = [](const MatrixView& view) {
    return !view.present() || (view.column_stride == 1 && view.row_stride % 8 == 0 &&
                               reinterpret_cast<uintptr_t>(view.data) % 16 == 0);
  };
  const bool has_dtype =
      ElementBits(p.x.dtype) == 16 || (p.x.dtype == DType::kFloat32 && p.source == Source::kPlain);
  return has_dtype && IsQuantized(p.out.dtype) && p.rows > 0 && p.rows <= INT32_MAX &&
         p.width > 0 && p.width % 8 == 0 && p.width <= kMostQuantizedColumns &&
         (!p.norm_weight.present() || p.norm_weight.dtype == p.x.dtype) &&
         std::ranges::all_of(std::array{p.x, p.up, p.norm_weight, p.out}, is_aligned);
}

std::optional<RowQuantizeParams> AsRows(const QuantizeParams& params) {
  const StridedLoop& loop = params.divide.loop;
  const StridedView& scales = loop.inputs[StridedLoop::kScales];
  const auto view = [](const StridedView& of) {
    return MatrixView{of.data, of.dtype, {}, of.strides[1], of.strides[0]};
  };
  const RowQuantizeParams rows{.x = view(loop.inputs[0]),
                               .out = view(loop.out),
                               .scales = view(scales),
                               .rows = loop.rank == 2 ? loop.shape[1] : 1,
                               .width = loop.shape[0],
                               .limit = params.limit,
                               .in_blocks = scales.strides[0] != 0};
  const bool rows_share = rows.rows > 1 && (scales.strides[1] == 0 || loop.scale_shifts[1] != 0);
  if (params.limit == 0 || loop.rank > 2 || rows_share || !FitsRowKernel(rows) ||
      (rows.in_blocks && loop.scale_shifts[0] != kBlockShift))
    return std::nullopt;
  return rows;
}

cudaError_t LaunchQuantizeRows(const RowQuantizeParams& p, cudaStream_t stream) {
  // A few rows finish sooner when each thread has less of them.
  constexpr int kFewRows = 128;
  const int runs = static_cast<int>(p.width) / Io::kWidth;
  const int threads =
      std::min(RoundUp(CeilDiv(runs, p.rows <= kFewRows ? 1 : kHeld), kWarpSize), kMostThreads);
  const auto kernel = p.x.dtype == DType::kFloat32   ? QuantizeRows<DType::kFloat32, Source::kPlain>
                      : p.x.dtype == DType::kFloat16 ? KernelFor<DType::kFloat16>(p.source)
                                                     : KernelFor<DType::kBFloat16>(p.source);
  return LaunchDependent(kernel, p.rows, threads, stream, p);
}

}  // namespace kernelserve
