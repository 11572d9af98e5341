// Elementwise formulas in float32, on aligned runs of 8 elements. There is one kernel for each
// number of inputs, which switches on the formula once its loads are in.
#include "kernels/common/elementwise/formulas.h"
#include "kernels/cuda/elementwise/interleaved_gate.h"
#include "kernels/cuda/elementwise/vector_runs.cuh"

namespace kernelserve {
namespace {

// ElementwiseParams with all that the host can work out: doubles are slow to read on most cards.
struct VectorParams {
  VectorLoop loop;
  int formula;
  std::array<float, kMostElementwiseInputs> numbers;
  std::array<float, kMostElementwiseAttributes> attributes;
};

// A run of float32 is one 32-byte sector, which takes two stores. Neighbouring lanes trade halves,
// so that each store fills whole sectors. All the warp's lanes call this.
__device__ __forceinline__ void StoreInSectors(float* out, int64_t to,
                                               const EightElements::Values& v) {
  const bool odd = threadIdx.x % 2 == 1;
  const int64_t partners = __shfl_xor_sync(kWholeWarp, to, 1);
  float traded[4];
#pragma unroll
  for (int n = 0; n < 4; ++n) traded[n] = __shfl_xor_sync(kWholeWarp, odd ? v[n] : v[n + 4], 1);
  const float4 got = {traded[0], traded[1], traded[2], traded[3]};
  *reinterpret_cast<float4*>(out + (odd ? partners + 4 : to)) =
      odd ? got : float4{v[0], v[1], v[2], v[3]};
  *reinterpret_cast<float4*>(out + (odd ? to + 4 : partners)) =
      odd ? float4{v[4], v[5], v[6], v[7]} : got;
}

// kDType is that of each input which comes in runs, or kNone if only the params say.
template <int kInputs, DType kDType = DType::kNone>
__global__ void __launch_bounds__(kThreadLoopThreads)
    ComputeVectors(const __grid_constant__ VectorParams p, uint32_t runs) {
  using Io = EightElements;
  const VectorLoop& loop = p.loop;
  const auto dtype_of = [&](int i) {
    return kDType == DType::kNone ? loop.inputs[i].dtype : kDType;
  };
  TriggerAndSync();
  Io::Raw raw[kRunsAtOnce][kInputs] = {};
  int64_t to[kRunsAtOnce];
#pragma unroll
  for (int turn = 0; turn < kRunsAtOnce; ++turn) {
    const auto place = loop.Locate<kInputs>(RunOfThread(turn));
    to[turn] = place.out + place.column;
    if (RunOfThread(turn) >= runs) continue;
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const StridedView& view = loop.inputs[i];
      if (!loop.IsOnePerRun(i)) {
        raw[turn][i] = Io::Load(dtype_of(i), view.data, place.inputs[i] + place.column);
      } else if (view.dtype == DType::kNone) {
        raw[turn][i].low.x = __float_as_uint(p.numbers[i]);
      } else if (view.dtype == DType::kInt8) {
        raw[turn][i].low.x =
            __float_as_uint(static_cast<const int8_t*>(view.data)[loop.Offset(place, i)]);
      } else {
        raw[turn][i].low.x =
            __float_as_uint(LoadFloat(view.dtype, view.data, loop.Offset(place, i)));
      }
    }
  }
#pragma unroll
  for (int turn = 0; turn < kRunsAtOnce; ++turn) {
    if (RunOfThread(turn) >= runs) continue;
    Io::Values values[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      if (loop.IsOnePerRun(i)) {
#pragma unroll
        for (int n = 0; n < Io::kWidth; ++n) values[i][n] = __uint_as_float(raw[turn][i].low.x);
      } else {
        values[i] = Io::Widen(dtype_of(i), raw[turn][i]);
      }
    }
    VisitFormula<ElementwiseFormulas>(p.formula, [&]<typename Formula>(Formula /*formula*/) {
      if constexpr (kInEveryKernel<Formula> && kInputsOf<Formula> == kInputs &&
                    kComputesIn<Formula, float>) {
#pragma unroll
        for (int n = 0; n < Io::kWidth; ++n) {
          values[0][n] = ApplyFormula<Formula, float>([&](size_t i) { return values[i][n]; },
                                                      [&](size_t i) { return p.attributes[i]; });
        }
      }
    });
    if (loop.out.dtype == DType::kFloat32 && (RunOfThread(turn) | (kWarpSize - 1)) < runs) {
      StoreInSectors(static_cast<float*>(loop.out.data), to[turn], values[0]);
    } else {
      Io::Store(loop.out.dtype, loop.out.data, to[turn], values[0]);
    }
  }
}

bool IsVectorDType(DType dtype) {
  return IsQuantized(dtype) || dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
         dtype == DType::kBFloat16;
}

// A bool's byte may be anything but 0, which only a condition can ignore.
bool IsCondition(const ElementwiseParams& p, int input) {
  bool is_condition = false;
  int id = 0;
  ForEachFormula<ElementwiseFormulas>([&]<typename Formula>(Formula /*formula*/) {
    if (id++ == p.formula) is_condition = Formula::kRow.inputs[input].is_condition;
  });
  return is_condition;
}

bool FitsVectors(const ElementwiseParams& p, int input) {
  const StridedView& view = p.loop.inputs[input];
  if (view.dtype == DType::kNone) return true;
  const bool one_per_run = p.loop.IsOnePerRun(input);
  if (!one_per_run && !HasAlignedRuns(view)) return false;
  if (view.dtype == DType::kBool) return IsCondition(p, input);
  const bool needs_rounding =
      p.common != DType::kNone && p.common != DType::kFloat32 && view.dtype != p.common;
  return IsVectorDType(view.dtype) && !needs_rounding && !(one_per_run && IsFloat8(view.dtype));
}

}  // namespace

bool FitsVectors(const ElementwiseParams& p) {
  bool fits = IsInEveryKernel(p.formula) && p.arithmetic == Arithmetic::kFloat &&
              IsVectorDType(p.loop.out.dtype) && HasWholeRuns(p.loop);
  for (int input = 0; input < p.inputs; ++input) fits = fits && FitsVectors(p, input);
  return fits || IsInterleavedGate(p);
}

cudaError_t LaunchVectors(const ElementwiseParams& params, cudaStream_t stream) {
  if (IsInterleavedGate(params)) return LaunchInterleavedGate(params, stream);
  VectorParams p{VectorLoop(params.loop), params.formula};
  for (int i = 0; i < params.inputs; ++i) {
    p.numbers[i] = params.numbers[i].As<float>();
    if (p.loop.inputs[i].dtype == DType::kBool) p.loop.inputs[i].dtype = DType::kInt8;
  }
  std::ranges::transform(params.attributes, p.attributes.begin(),
                         [](double value) { return static_cast<float>(value); });
  const auto kernels = []<int... kLess>(std::integer_sequence<int, kLess...> /*counts*/) {
    return std::array{ComputeVectors<kLess + 1>...};
  }(std::make_integer_sequence<int, kMostElementwiseInputs>());
  const auto has_two_in = [&](DType dtype) {
    const auto fits = [&](int i) {
      return p.loop.IsOnePerRun(i) || p.loop.inputs[i].dtype == dtype;
    };
    return params.inputs == 2 && fits(0) && fits(1);
  };
  const auto kernel = has_two_in(DType::kBFloat16)  ? ComputeVectors<2, DType::kBFloat16>
                      : has_two_in(DType::kFloat16) ? ComputeVectors<2, DType::kFloat16>
                                                    : kernels[params.inputs - 1];
  const int64_t runs = p.loop.Runs();
  return LaunchDependent(kernel, VectorGrid(runs), kThreadLoopThreads, stream, p, runs);
}

}  // namespace kernelserve
