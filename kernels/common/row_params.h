#pragma once

// Ops that reduce each row and then rescale it.
#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/common/gemm_params.h"
#include "kernels/common/team.h"

namespace kernelserve {

enum class RowKind : uint8_t { kRmsNorm, kLayerNorm, kSoftmax };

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
  KS_HOST_DEVICE RowWorker(const RowParams& p, int64_t row, Team team)
      : p_(p), row_(row), team_(team), x_(p.Start(p.x, row)), residual_(p.Start(p.residual, row)) {}

  KS_HOST_DEVICE void Run() {
    Hold();
    const auto count = static_cast<float>(p_.shape[0]);
    const auto add = [](float a, float b) { return a + b; };
    if (p_.kind == RowKind::kSoftmax) {
      const auto larger = [](float a, float b) { return fmaxf(a, b); };
      const float largest = Reduce(-kInf, larger, [](float x) { return x; });
      const float shift = largest == -kInf ? 0 : largest;
      const float total = Reduce(0, add, [=](float x) { return expf(x - shift); });
      const float factor = total == 0 ? 0 : 1 / total;
      return Write([=](float x) { return expf(x - shift) * factor; });
    }
    const float mean =
        p_.kind == RowKind::kLayerNorm ? Reduce(0, add, [](float x) { return x; }) / count : 0;
    const float squares = Reduce(0, add, [=](float x) { return (x - mean) * (x - mean); });
    const float factor = 1 / sqrtf(squares / count + p_.eps);
    Write([=](float x) { return (x - mean) * factor; });
  }

 private:
  using Values = typename Io::Values;

  KS_HOST_DEVICE int64_t Column(int64_t chunk) const {
    return (chunk * team_.size() + team_.lane()) * Io::kWidth;
  }
  static KS_HOST_DEVICE auto Raw(const RowParams::View& view, int64_t start, int64_t column) {
    return Io::Load(view.dtype, view.data, start + column * view.strides[0]);
  }
  static KS_HOST_DEVICE Values Read(const RowParams::View& view, int64_t start, int64_t column) {
    return Io::Widen(view.dtype, Raw(view, start, column));
  }

  KS_HOST_DEVICE Values Input(typename Io::Raw x, typename Io::Raw residual) const {
    Values values = Io::Widen(p_.x.dtype, x);
    if (p_.residual.data == nullptr) return values;
    const Values addends = Io::Widen(p_.x.dtype, residual);
    KS_UNROLL
    for (int i = 0; i < Io::kWidth; ++i) values[i] = Rounded(p_.x.dtype, values[i] + addends[i]);
    return values;
  }
  KS_HOST_DEVICE typename Io::Raw RawResidual(int64_t column) const {
    return p_.residual.data == nullptr ? typename Io::Raw() : Raw(p_.residual, residual_, column);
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

  template <typename Visit>
  KS_HOST_DEVICE void ForEachChunk(Visit visit) const {
    KS_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      if (Column(i) < p_.shape[0]) visit(Column(i), held_[i]);
    }
    for (int64_t i = kHeld; Column(i) < p_.shape[0]; ++i)
      visit(Column(i), Input(Raw(p_.x, x_, Column(i)), RawResidual(Column(i))));
  }

  // In two levels, so that a lone thread's long sum stays accurate.
  template <typename Combine, typename Term>
  KS_HOST_DEVICE float Reduce(float start, Combine combine, Term term) const {
    float total = start, recent = start;
    int chunks = 0;
    ForEachChunk([&](int64_t /*column*/, const Values& values) {
      KS_UNROLL
      for (int i = 0; i < Io::kWidth; ++i) recent = combine(recent, term(values[i]));
      if (Io::kWidth > 1 || ++chunks % 128 != 0) return;
      total = combine(total, recent);
      recent = start;
    });
    return team_.Reduce(combine(total, recent), combine);
  }

  template <typename Rescale>
  KS_HOST_DEVICE void Write(Rescale rescale) const {
    const int64_t out = p_.Start(p_.out, row_), sum = p_.Start(p_.sum, row_);
    ForEachChunk([&](int64_t column, Values values) {
      if (p_.sum.data != nullptr)
        Io::Store(p_.sum.dtype, p_.sum.data, sum + column * p_.sum.strides[0], values);
      KS_UNROLL
      for (int i = 0; i < Io::kWidth; ++i) values[i] = rescale(values[i]);
      if (p_.weight.data != nullptr) {
        const Values weights = Read(p_.weight, 0, column);
        KS_UNROLL
        for (int i = 0; i < Io::kWidth; ++i) values[i] *= weights[i];
      }
      if (p_.bias.data != nullptr) {
        const Values biases = Read(p_.bias, 0, column);
        KS_UNROLL
        for (int i = 0; i < Io::kWidth; ++i) values[i] += biases[i];
      }
      Io::Store(p_.out.dtype, p_.out.data, out + column * p_.out.strides[0], values);
    });
  }

  const RowParams& p_;
  int64_t row_;
  Team team_;
  int64_t x_, residual_;
  std::array<Values, kHeld> held_;
};

}  // namespace kernelserve
