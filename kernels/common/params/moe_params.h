#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "kernels/common/numeric/ordered_key.h"
#include "kernels/common/params/gemm_params.h"
#include "kernels/common/params/value_error.h"

namespace kernelserve {

enum class Scoring : uint8_t { kSoftmax, kSigmoid };

struct RouteParams {
  static constexpr int kMostGroups = 64;

  // Keeps scores that all underflow from being divided by 0, as DeepSeek's own router does.
  static constexpr float kSumFloor = 1e-20F;

  MatrixView logits;          // [tokens, experts]
  MatrixView bias;            // [experts], along column_stride; optional
  IndexView chosen;           // [tokens, top_k]
  FloatsView weights;         // [tokens, top_k]
  MatrixView mask;            // [tokens, experts], of bits
  IndexView counts, offsets;  // [experts] and [experts + 1]
  IndexView order;            // [tokens * top_k]
  int tokens = 0, experts = 0, top_k = 0, groups = 1, top_groups = 1;
  float scale = 1;
  Scoring scoring = Scoring::kSoftmax;
  bool renormalize = true;

  KS_HOST_DEVICE int ScratchWords() const { return experts + groups; }
};

// A team fills one token's rows of chosen, weights and mask.
template <typename Team>
class TokenRouter {
 public:
  // `scratch` is the team's own, with p.ScratchWords().
  KS_HOST_DEVICE TokenRouter(const RouteParams& p, int token, Team team, uint32_t* scratch)
      : p_(p), token_(token), team_(team), keys_(scratch) {}

  KS_HOST_DEVICE void Run(ErrorRecord& errors) const {
    float largest = -kInf;
    for (int expert = team_.lane(); expert < p_.experts; expert += team_.size()) {
      const float logit = Logit(expert);
      if (!(logit < kInf)) errors.Report(ValueError::kExpertLogit, token_);
      largest = std::fmax(largest, logit);
      keys_[expert] = OrderedKey(logit);
    }
    largest = Largest(largest);
    if (largest == -kInf) errors.Report(ValueError::kExpertLogit, token_);
    if (p_.bias.present()) RankByBiasedScores(largest, errors);
    if (p_.top_groups < p_.groups) RuleOutGroups();
    const uint64_t last = Choose();
    team_.Sync();
    Weigh(largest);
    for (int first = 8 * team_.lane(); first < p_.experts; first += 8 * team_.size()) {
      uint32_t byte = 0;
      for (int i = 0; i < 8 && first + i < p_.experts; ++i)
        byte |= Rank(first + i) >= last ? 1 << i : 0;
      static_cast<uint8_t*>(p_.mask.data)[(token_ * p_.mask.row_stride + first) / 8] = byte;
    }
    team_.Sync();
  }

 private:
  KS_HOST_DEVICE float Logit(int expert) const {
    return LoadFloat(p_.logits.dtype, p_.logits.data, p_.logits.Offset(token_, expert));
  }

  // Larger for a larger key, and then for a lower place. The groups' keys follow the experts'.
  KS_HOST_DEVICE uint64_t Rank(int place) const {
    return uint64_t{keys_[place]} << 32 | ~static_cast<uint32_t>(place);
  }

  template <typename T>
  KS_HOST_DEVICE T Largest(T own) const {
    return team_.Reduce(own, [](T a, T b) { return a > b ? a : b; });
  }
  template <typename T>
  KS_HOST_DEVICE T Total(T own) const {
    return team_.Reduce(own, [](T a, T b) { return a + b; });
  }

  // In float64, so that every device rounds to the same float32 and makes the same choices.
  KS_HOST_DEVICE void RankByBiasedScores(double largest, ErrorRecord& errors) const {
    const bool softmax = p_.scoring == Scoring::kSoftmax;
    double total = 0;
    for (int expert = team_.lane(); softmax && expert < p_.experts; expert += team_.size())
      total += std::exp(ValueOfKey(keys_[expert]) - largest);
    if (softmax) total = Total(total);
    for (int expert = team_.lane(); expert < p_.experts; expert += team_.size()) {
      const double logit = ValueOfKey(keys_[expert]);
      const double power = std::exp(softmax ? logit - largest : -logit);
      const double score = softmax ? power / total : 1 / (1 + power);
      const float bias = LoadFloat(p_.bias.dtype, p_.bias.data, expert * p_.bias.column_stride);
      if (!(std::fabs(bias) < kInf)) errors.Report(ValueError::kExpertLogit, expert, /*value=*/1);
      keys_[expert] = OrderedKey(static_cast<float>(score) + bias);
    }
  }

  // Their experts get the key 0, which is below every number's.
  KS_HOST_DEVICE void RuleOutGroups() const {
    const int size = p_.experts / p_.groups;
    team_.Sync();
    for (int group = team_.lane(); group < p_.groups; group += team_.size()) {
      uint32_t best = 0, second = 0;
      for (int i = 0; i < size; ++i) {
        const uint32_t key = keys_[group * size + i];
        second = std::max(second, std::min(best, key));
        best = std::max(best, key);
      }
      keys_[p_.experts + group] =
          p_.bias.present() && size > 1 ? OrderedKey(ValueOfKey(best) + ValueOfKey(second)) : best;
    }
    team_.Sync();
    uint64_t kept = 0;
    for (int group = team_.lane(); group < p_.groups; group += team_.size()) {
      int better = 0;
      for (int other = 0; other < p_.groups; ++other)
        better += Rank(p_.experts + other) > Rank(p_.experts + group) ? 1 : 0;
      if (better < p_.top_groups) kept |= uint64_t{1} << group;
    }
    kept = Total(kept);
    for (int expert = team_.lane(); expert < p_.experts; expert += team_.size()) {
      if ((kept >> (expert / size) & 1) == 0) keys_[expert] = 0;
    }
  }

  // Returns the rank of the last choice.
  KS_HOST_DEVICE uint64_t Choose() const {
    uint64_t last = ~uint64_t{0};
    for (int r = 0; r < p_.top_k; ++r) {
      uint64_t best = 0;
      for (int expert = team_.lane(); expert < p_.experts; expert += team_.size()) {
        if (const uint64_t own = Rank(expert); own < last && own > best) best = own;
      }
      last = Largest(best);
      if (team_.lane() == r % team_.size())
        p_.chosen.At(token_, r) = static_cast<int>(std::min<uint32_t>(~last, p_.experts - 1));
    }
    return last;
  }

  KS_HOST_DEVICE void Weigh(float largest) const {
    const bool softmax = p_.scoring == Scoring::kSoftmax;
    const auto of_choice = [&](int r) { return Logit(p_.chosen.At(token_, r)); };
    if (softmax && p_.renormalize && p_.bias.present()) {  // It may have passed over the largest.
      largest = std::numeric_limits<float>::lowest();
      for (int r = team_.lane(); r < p_.top_k; r += team_.size())
        largest = std::fmax(largest, of_choice(r));
      largest = Largest(largest);
    }
    const auto mass = [&](float logit) {
      return softmax ? expf(logit - largest) : Activate(Activation::kSigmoid, logit);
    };
    float total = 1;
    if (softmax || p_.renormalize) {
      total = 0;
      for (int i = team_.lane(); i < (p_.renormalize ? p_.top_k : p_.experts); i += team_.size())
        total += mass(p_.renormalize ? of_choice(i) : Logit(i));
      total = Total(total) + RouteParams::kSumFloor;
    }
    for (int r = team_.lane(); r < p_.top_k; r += team_.size())
      p_.weights.At(token_, r) = mass(of_choice(r)) / total * p_.scale;
  }

  const RouteParams& p_;
  int token_;
  Team team_;
  uint32_t* keys_;
};

// Some rows of one group.
struct RowTile {
  int expert = 0, first = 0, count = 0;
};

struct GroupedParams {
  // One matrix of all m rows. The first batch stride of b, b_scale and bias steps through experts.
  // If it gathers, a has m / top_k rows; if it scatters, out has.
  GemmParams gemm;
  int experts = 0, top_k = 1;
  IndexView offsets;   // [experts + 1]
  IndexView order;     // [m]; optional
  MatrixView weights;  // [m / top_k, top_k], if it scatters.
  bool gathers = false;

  KS_HOST_DEVICE bool CheckOffset(int index, ErrorRecord& errors) const {
    const int offset = offsets[index];
    const bool rises = index == 0 ? offset == 0 : offset >= offsets[index - 1];
    if (rises && (index == experts ? offset == gemm.m : offset <= gemm.m)) return true;
    errors.Report(ValueError::kGroupOffset, index, offset);
    return false;
  }

  // On one thread. With an order, it fills in the row of each slot.
  bool CheckInTurn(int* rows, ErrorRecord& errors) const {
    for (int index = 0; index <= experts; ++index) CheckOffset(index, errors);
    const int slots = order.present() ? static_cast<int>(gemm.m) : 0;
    std::fill_n(rows, slots, -1);
    for (int row = 0; row < slots; ++row) {
      const int slot = order[row];
      if (slot < 0 || slot >= slots || std::exchange(rows[slot], row) >= 0)
        errors.Report(ValueError::kSlot, row, slot);
    }
    return errors.clear();
  }

  KS_HOST_DEVICE int64_t SourceRow(int64_t row) const { return gathers ? order[row] / top_k : row; }

  // An element of out, from the float32 `products` [m, n] and the row of each slot.
  KS_HOST_DEVICE void Scatter(int64_t token, int64_t column, const float* products,
                              const int* rows) const {
    float sum = 0;
    for (int r = 0; r < top_k; ++r) {
      sum += LoadFloat(weights.dtype, weights.data, weights.Offset(token, r)) *
             products[rows[token * top_k + r] * gemm.n + column];
    }
    StoreFloat(gemm.out.dtype, gemm.out.data, gemm.out.Offset(token, column), sum);
  }

  // The product of all rows, reading `staged`, which has every scale applied, if that is present,
  // and writing `products` if it scatters.
  GemmParams Inner(const MatrixView& staged, float* products) const {
    GemmParams inner = gemm;
    if (staged.present()) {
      inner.a = staged;
      inner.a_scale = {};
    }
    if (weights.present())
      inner.out = {
          .data = products, .dtype = DType::kFloat32, .row_stride = gemm.n, .column_stride = 1};
    return inner;
  }
};

// Leaves only one tile of what GroupedParams::Inner gave.
KS_HOST_DEVICE void SelectTile(GemmParams& p, const RowTile& tile) {
  for (MatrixView* view : std::array<MatrixView*, 3>{&p.b, &p.b_scale, &p.bias})
    view->Advance(tile.expert * view->batch_strides[0]);
  if (p.packed.present()) p.packed = p.packed.Expert(tile.expert);
  p.a.Advance(tile.first * p.a.row_stride);
  p.out.Advance(tile.first * p.out.row_stride);
  p.m = tile.count;
}

}  // namespace kernelserve
