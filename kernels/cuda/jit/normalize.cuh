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
      const float total = Reduce(0, Plus(), Plus());
      const float factor = total == 0 ? 0 : 1 / total;
      Map([=](float x) { return x * factor; });
    } else {
      const auto count = static_cast<float>(a.reduced_elements);
      float mean = kCentres ? Reduce(0, Plus(), Plus()) / count : 0;
      const auto add_square = [=](float sum, float x) { return fmaf(x - mean, x - mean, sum); };
      const float variance = Reduce(0, add_square, Plus()) / count;
      const bool is_sound =
          IsSafeMeanSquare(variance + eps) && mean * mean <= kLargestSquaredMean * variance;
      float factor = 1 / sqrtf(variance + eps);
      if (__any_sync(~0U, !is_sound)) {
        NormalizeInDoubles(a.reduced_elements, eps, !is_sound);
        mean = is_sound ? mean : 0;
        factor = is_sound ? factor : 1;
      }
      Map([=](float x) { return (kCentres ? x - mean : x) * factor; });
    }
    return row_;
  }

 private:
  static constexpr bool kCentres = kKind == RowKind::kLayerNorm;

  struct Plus {
    auto operator()(auto left, auto right) const { return left + right; }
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

  template <typename Add, typename Combine>
  __forceinline__ float Reduce(float start, Add add, Combine combine) {
    float total[] = {start};
    Fold(places_, total, [&](float so_far, int chunk, int element) {
      return add(so_far, row_.values[chunk][element]);
    });
    AllReduce(total, combine);
    return total[0];
  }

  // Teams that share the row's warp come along, and keep what they have.
  __forceinline__ void NormalizeInDoubles(double count, float eps, bool is_wanted) {
    float copy[kChunks * kWidth];
    uint32_t real = 0;  // A lane holds at most 32 elements.
    ForEach([&](float x, int chunk, int element) {
      copy[chunk * kWidth + element] = x;
      real |= uint32_t{places_.at[chunk].Has(element)} << chunk * kWidth + element;
    });
    NormalizeCopy(copy, real, count, eps, is_wanted);
    ForEach([&](float& x, int chunk, int element) { x = copy[chunk * kWidth + element]; });
  }

  // A call, on local memory, so that the rare row costs the others no registers.
  __noinline__ static void NormalizeCopy(float* copy, uint32_t real, double count, float eps,
                                         bool is_wanted) {
    const auto mean_of = [&](auto term) {
      double total[] = {0};
#pragma unroll 1
      for (int i = 0; i < kChunks * kWidth; ++i)
        total[0] += (real >> i & 1) != 0 ? term(copy[i]) : 0;
      AllReduce(total, Plus());
      return total[0] / count;
    };
    const double mean = kCentres ? mean_of([](double x) { return x; }) : 0;
    const double factor =
        1 / sqrt(mean_of([=](double x) { return (x - mean) * (x - mean); }) + eps);
#pragma unroll 1
    for (int i = 0; is_wanted && i < kChunks * kWidth; ++i) copy[i] = (copy[i] - mean) * factor;
  }

  const Places<kChunks>& places_;
  Result row_;
};

}  // namespace kernelserve::jit
