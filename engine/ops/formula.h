#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "engine/core/tensor.h"
#include "kernels/common/params/value_error.h"

// The float ops as plain formulas on host tensors. Each is cut into pieces that are computed apart,
// so a few pieces of a large result can be checked cheaply. Ops must be valid, and so must the
// values of their index tensors.
namespace kernelserve {

// The arithmetic that a formula is evaluated in. The gap between the two sets the tolerance.
class Precision {
 public:
  // Float64 throughout.
  static Precision Exact() { return Precision(DType::kNone); }

  // Unfused code: float32 sums, and each intermediate tensor rounded to the inputs' dtype. It
  // sets the tolerance, so it leaves out the roundings that careful code avoids and that can ruin a
  // result: a norm's statistics are exact, and a bias joins a score in float32.
  static Precision Plain(DType inputs) { return Precision(inputs); }

  double Sum(double value) const { return exact() ? value : static_cast<float>(value); }
  double Stored(double value) const { return exact() ? value : RoundTo(inputs_, value); }
  bool exact() const { return inputs_ == DType::kNone; }

 private:
  explicit Precision(DType inputs) : inputs_(inputs) {}

  DType inputs_;
};

// Evenly spaced elements of one output, before the cast to its dtype.
struct OutputRun {
  absl::string_view name;
  const Tensor* tensor = nullptr;
  int64_t offset = 0, stride = 0;
  std::vector<double> values;
  bool must_match_exactly = false;

  // Of a row of attention whose every key is masked by a huge bias. Such rows have a tolerance of
  // their own, or their size would excuse any error in the others.
  bool is_masked = false;

  // A dtype coarser than the tensor's, if the op lets the values pass through one.
  DType coarsest = DType::kNone;
};
using Piece = absl::InlinedVector<OutputRun, 2>;

// A row whose largest score is under this counts as masked.
inline constexpr double kMaskedScore = -4096;

// Neighbouring elements of one row of a tensor.
class RowPart {
 public:
  static constexpr int64_t kWhole = int64_t{1} << 48;
  static constexpr int64_t kUsualColumns = 4096;

  static int64_t Count(const Tensor& tensor, int64_t most_columns);
  RowPart(const Tensor& tensor, int64_t most_columns, int64_t part);

  const Dims& start() const { return start_; }
  int64_t columns() const { return columns_; }
  RowPart Shifted(const Dims& by) const {
    RowPart part = *this;
    for (size_t dim = 0; dim < by.size(); ++dim) part.start_[dim] += by[dim];
    return part;
  }

  // The value at each of its indices. Those that must match `exactly` are cast.
  OutputRun Run(absl::string_view name, const Tensor& output,
                absl::FunctionRef<double(const Dims&)> value, bool exactly = false) const;

 private:
  Dims start_;
  int64_t columns_ = 1;
};

// The element of `tensor` at `index`, lined up from the last dimension as in broadcasting.
int64_t OffsetOf(const Tensor& tensor, const Dims& index);
inline double ValueAt(const Tensor& tensor, const Dims& index) {
  return tensor.Load(OffsetOf(tensor, index));
}

// Computes any of an op's pieces, on any number of threads. The op outlives it.
using Formula = std::function<Piece(int64_t piece)>;

// How much of an op to check, and how.
struct VerifyScope {
  DType input_dtype;  // Whose precision the op's arithmetic may have.
  double flop_budget;
  int threads;
  std::optional<double> suspect;  // How far through the pieces it lies, from 0 to 1.

  Precision plain() const;

  // Which of `count` pieces to check, in an op of that many FLOPs.
  std::vector<int64_t> Picks(int64_t count, double flops) const;
};

void ComputePieces(int64_t count, const Formula& exact);
absl::Status VerifyPieces(int64_t count, const Formula& exact_formula, const Formula& unfused,
                          double flops, const VerifyScope& scope);

}  // namespace kernelserve
