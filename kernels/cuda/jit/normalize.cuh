#pragma once

// Norms and softmax of a row that a team holds, as RowWorker computes them.
#include "kernels/common/params/row_kind.h"
#include "kernels/cuda/jit/reduce.cuh"

namespace kernelserve::jit {

template <RowKind kKind, DType kDType>
class Row {
 public:
  using Result = Computed<kDType, float, kChunks, kWidth>;

  template <typename Values>
  __forceinline__ Row(const Places<kChunks>& places, const Values& values) : places_(places) {
    ForEach([&](float& x, int chunk, int element) { x = values.At(chunk, element); });
  }

  __forceinline__ Result Normalized(const Arguments& a, float eps) {
    if constexpr (kKind == RowKind::kSoftmax) {
      const auto larger = [](float left, float right) { return fmaxf(left, right); };
      const float largest = Reduce(-kInf, larger, larger);
      const float shift = largest == -kInf ? 0 : largest;
      Map([=](float x) { return expf(x - shift); });
      const float total = Sum<float>([](float sum, float x) { return sum + x; });
      const float factor = total == 0 ? 0 : 1 / total;
      Map([=](float x) { return x * factor; });
    } else {
      Moments<float> fast = MomentsIn<float>(a);
      const bool is_sound = IsSafeMeanSquare(fast.variance + eps) &&
                            fast.mean * fast.mean <= kLargestSquaredMean * fast.variance;
      float factor = 1 / sqrtf(fast.variance + eps);
      if (__any_sync(~0U, !is_sound)) {
        const Moments<double> exact = MomentsIn<double>(a);
        const double exact_factor = 1 / sqrt(exact.variance + eps);
        if (!is_sound) {
          Map([=](double x) { return static_cast<float>((x - exact.mean) * exact_factor); });
          fast.mean = 0;
          factor = 1;
        }
      }
      Map([=](float x) { return (kKind == RowKind::kLayerNorm ? x - fast.mean : x) * factor; });
    }
    return row_;
  }

 private:
  template <typename Real>
  struct Moments {
    Real mean = 0, variance = 0;
  };

  template <typename Visit>
  __forceinline__ void ForEach(Visit visit) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int element = 0; element < kWidth; ++element)
        visit(row_.values[chunk][element], chunk, element);
    }
  }

  template <typename Function>
  __forceinline__ void Map(Function function) {
    ForEach([&](float& x, int /*chunk*/, int /*element*/) { x = function(x); });
  }

  template <typename Real, typename Add, typename Combine>
  __forceinline__ Real Reduce(Real start, Add add, Combine combine) {
    Real total[] = {start};
    ForEach([&](float x, int chunk, int element) {
      const Real more = add(total[0], x);
      if (places_.at[chunk].Has(element)) total[0] = more;
    });
    AllReduce(total, combine);
    return total[0];
  }

  template <typename Real, typename Add>
  __forceinline__ Real Sum(Add add) {
    return Reduce(Real{0}, add, [](Real left, Real right) { return left + right; });
  }

  template <typename Real>
  __forceinline__ Moments<Real> MomentsIn(const Arguments& a) {
    const auto count = static_cast<Real>(a.reduced_elements);
    Real mean = 0;
    if constexpr (kKind == RowKind::kLayerNorm)
      mean = Sum<Real>([](Real sum, Real x) { return sum + x; }) / count;
    return {mean, Sum<Real>([=](Real sum, Real x) { return fma(x - mean, x - mean, sum); }) / count};
  }

  const Places<kChunks>& places_;
  Result row_;
};

}  // namespace kernelserve::jit
