#pragma once

// Ops that reduce each row and then rescale it.
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/common/params/gemm_params.h"
#include "kernels/common/params/row_kind.h"
#include "kernels/common/team.h"

namespace kernelserve {

struct RowParams {
  struct View {
    void* data = nullptr;
    DType dtype = DType::kNone;
    std::array<int64_t, kMaxRank> strides = {};  // From the innermost dimension.
  };

  RowKind kind = RowKind::kRmsNorm;
  View x, residual, weight, bias, out, sum;
  float eps = 0;
  int rank = 1;
  std::array<int64_t, kMaxRank> shape = {};
  int64_t rows = 0;

  KS_HOST_DEVICE int64_t Start(const View& view, int64_t row) const {
    if (rank <= 2) return row * view.strides[1];
    int64_t offset = 0;
    for (int dim = 1; dim < rank; ++dim) {
      offset += row % shape[dim] * view.strides[dim];
      row /= shape[dim];
    }
    return offset;
  }
};

// One lane's share of one row. It keeps its first kHeld chunks, and reads any others at each pass.
template <typename Io, int kHeld, typename Team>
class RowWorker {
 public:
  // `kind` is p's. A kernel that is compiled for one kind gives it as a constant.
  KS_HOST_DEVICE RowWorker(const RowParams& p, RowKind kind, int64_t row, Team team)
      : p_(p),
        kind_(kind),
        row_(row),
        team_(team),
        x_(p.Start(p.x, row)),
        residual_(p.Start(p.residual, row)) {}

  // False for the rare row that float32 cannot do, which NormalizeInDoubles must write again.
  [[nodiscard]] KS_HOST_DEVICE bool Run() {
    Hold();
    const auto count = static_cast<float>(p_.shape[0]);
    if (kind_ == RowKind::kSoftmax) {
      const auto larger = [](auto a, auto b) { return std::fmax(a, b); };
      const float largest = Reduce<kHeld>(-kInf, larger, [](float x) { return x; });
      Exponentiate(largest == -kInf ? 0 : largest);
      const float total = Sum<kHeld>([](float x) { return x; });
      const float factor = total == 0 ? 0 : 1 / total;
      Write<kHeld>([=](float x) { return x * factor; });
      return true;
    }
    const float mean =
        kind_ == RowKind::kLayerNorm ? Sum<kHeld>([](float x) { return x; }) / count : 0;
    const float variance = Sum<kHeld>([=](float x) { return (x - mean) * (x - mean); }) / count;
    const bool sound =
        IsSafeMeanSquare(variance + p_.eps) && mean * mean <= kLargestSquaredMean * variance;
    const float factor = 1 / sqrtf(variance + p_.eps);
    Write<kHeld>([=](float x) { return (x - mean) * factor; });
    return sound;
  }

  KS_HOST_DEVICE void NormalizeInDoubles() const {
    const auto count = static_cast<double>(p_.shape[0]);
    const double mean =
        kind_ == RowKind::kLayerNorm ? Sum<0>([](double x) { return x; }) / count : 0;
    const double variance = Sum<0>([=](double x) { return (x - mean) * (x - mean); }) / count;
    const double factor = 1 / sqrt(variance + p_.eps);
    Write<0>([=](double x) { return static_cast<float>((x - mean) * factor); });
  }

 private:
  using Values = typename Io::Values;

  // For the tensors that only norms take.
  KS_HOST_DEVICE bool Has(const RowParams::View& view) const {
    return kind_ != RowKind::kSoftmax && view.data != nullptr;
  }
  KS_HOST_DEVICE int64_t Column(int64_t chunk) const {
    return (chunk * team_.size() + team_.lane()) * Io::kWidth;
  }
  static KS_HOST_DEVICE int64_t Offset(const RowParams::View& view, int64_t start, int64_t column) {
    return start + (Io::kWidth > 1 ? column : column * view.strides[0]);
  }
  static KS_HOST_DEVICE auto Raw(const RowParams::View& view, int64_t start, int64_t column) {
    return Io::Load(view.dtype, view.data, Offset(view, start, column));
  }
  static KS_HOST_DEVICE Values Read(const RowParams::View& view, int64_t start, int64_t column) {
    return Io::Widen(view.dtype, Raw(view, start, column));
  }

  KS_HOST_DEVICE Values Input(typename Io::Raw x, typename Io::Raw residual) const {
    Values values = Io::Widen(p_.x.dtype, x);
    if (!Has(p_.residual)) return values;
    const Values addends = Io::Widen(p_.x.dtype, residual);
    KS_UNROLL
    for (int i = 0; i < Io::kWidth; ++i) values[i] = Rounded(p_.x.dtype, values[i] + addends[i]);
    return values;
  }
  KS_HOST_DEVICE typename Io::Raw RawResidual(int64_t column) const {
    return !Has(p_.residual) ? typename Io::Raw() : Raw(p_.residual, residual_, column);
  }

  KS_HOST_DEVICE void Hold() {
    std::array<typename Io::Raw, kHeld> x = {}, residual = {};
    KS_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      if (Column(i) >= p_.shape[0]) continue;
      x[i] = Raw(p_.x, x_, Column(i));
      residual[i] = RawResidual(Column(i));
    }
    KS_UNROLL
    for (int i = 0; i < kHeld; ++i) held_[i] = Input(x[i], residual[i]);
  }

  // From here on, each element stands for exp(x - shift).
  KS_HOST_DEVICE void Exponentiate(float shift) {
    exponentiates_ = true;
    shift_ = shift;
    KS_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      if (Column(i) < p_.shape[0]) held_[i] = Mapped(held_[i]);
    }
  }
  KS_HOST_DEVICE Values Mapped(Values values) const {
    if (!exponentiates_) return values;
    KS_UNROLL
    for (int i = 0; i < Io::kWidth; ++i) values[i] = expf(values[i] - shift_);
    return values;
  }

  // The first kKept come from registers.
  template <int kKept, typename Visit>
  KS_HOST_DEVICE void ForEachChunk(Visit visit) const {
    KS_UNROLL
    for (int i = 0; i < kKept; ++i) {
      if (Column(i) < p_.shape[0]) visit(Column(i), held_[i]);
    }
    for (int64_t i = kKept; Column(i) < p_.shape[0]; ++i)
      visit(Column(i), Mapped(Input(Raw(p_.x, x_, Column(i)), RawResidual(Column(i)))));
  }

  // In two levels, so that a lone thread's long sum stays accurate.
  template <int kKept, typename Real, typename Combine, typename Term>
  KS_HOST_DEVICE Real Reduce(Real start, Combine combine, Term term) const {
    using Total = std::conditional_t<Io::kWidth == 1, double, Real>;
    Total total = start;
    Real recent = start;
    int chunks = 0;
    ForEachChunk<kKept>([&](int64_t /*column*/, const Values& values) {
      KS_UNROLL
      for (int i = 0; i < Io::kWidth; ++i) recent = combine(recent, term(values[i]));
      if (Io::kWidth > 1 || ++chunks % 32 != 0) return;
      total = combine(total, Total{recent});
      recent = start;
    });
    return team_.Reduce(static_cast<Real>(combine(total, Total{recent})), combine);
  }

  // In the type that `term` gives.
  template <int kKept, typename Term, typename Real = std::invoke_result_t<Term, float>>
  KS_HOST_DEVICE Real Sum(Term term) const {
    return Reduce<kKept>(Real{0}, [](auto a, auto b) { return a + b; }, term);
  }

  template <int kKept, typename Rescale>
  KS_HOST_DEVICE void Write(Rescale rescale) const {
    const int64_t out = p_.Start(p_.out, row_), sum = p_.Start(p_.sum, row_);
    ForEachChunk<kKept>([&](int64_t column, Values values) {
      if (Has(p_.sum)) Io::Store(p_.sum.dtype, p_.sum.data, Offset(p_.sum, sum, column), values);
      KS_UNROLL
      for (int i = 0; i < Io::kWidth; ++i) values[i] = rescale(values[i]);
      if (Has(p_.weight)) {
        const Values weights = Read(p_.weight, 0, column);
        KS_UNROLL
        for (int i = 0; i < Io::kWidth; ++i) values[i] *= weights[i];
      }
      if (Has(p_.bias)) {
        const Values biases = Read(p_.bias, 0, column);
        KS_UNROLL
        for (int i = 0; i < Io::kWidth; ++i) values[i] += biases[i];
      }
      Io::Store(p_.out.dtype, p_.out.data, Offset(p_.out, out, column), values);
    });
  }

  const RowParams& p_;
  RowKind kind_;
  int64_t row_;
  Team team_;
  int64_t x_, residual_;
  std::array<Values, kHeld> held_;
  bool exponentiates_ = false;
  float shift_ = 0;
};

}  // namespace kernelserve
