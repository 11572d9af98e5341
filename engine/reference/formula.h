#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/core/tensor.h"
#include "engine/ops/op.h"

// The float ops as plain formulas on host tensors. Each is cut into pieces that are computed apart,
// so a few pieces of a large result can be checked cheaply. Ops must be valid, and so must the
// values of their index tensors.
namespace kernelserve {

// The arithmetic that a formula is evaluated in. The gap between the two sets the tolerance.
class Precision {
 public:
  // Float64 throughout.
  static Precision Exact() { return Precision(DType::kNone); }

  // Unfused code: float32 sums, and each intermediate tensor rounded to the inputs' dtype.
  static Precision Plain(DType inputs) { return Precision(inputs); }

  double Sum(double value) const { return exact() ? value : static_cast<float>(value); }
  double Stored(double value) const { return exact() ? value : RoundTo(inputs_, value); }

 private:
  explicit Precision(DType inputs) : inputs_(inputs) {}
  bool exact() const { return inputs_ == DType::kNone; }

  DType inputs_;
};

// Evenly spaced elements of one output, before the cast to its dtype.
struct OutputRun {
  absl::string_view name;
  const Tensor* tensor = nullptr;
  int64_t offset = 0, stride = 0;
  std::vector<double> values;
  bool must_match_exactly = false;
};
using Piece = absl::InlinedVector<OutputRun, 2>;

// A piece is one query of one head.
int64_t PieceCount(const Attention& op);
Piece ComputePiece(const Attention& op, int64_t piece, Precision precision);

// A piece is one row of dq, one of dk and dv, or one of dsinks.
int64_t PieceCount(const AttentionBackward& op);
Piece ComputePiece(const AttentionBackward& op, int64_t piece, Precision precision);

// A piece is one new token of one head.
int64_t PieceCount(const AppendKv& op);
Piece ComputePiece(const AppendKv& op, int64_t piece, Precision precision);

// A piece is one query of one head.
int64_t PieceCount(const MergeAttention& op);
Piece ComputePiece(const MergeAttention& op, int64_t piece, Precision precision);

// A piece is part of one row.
int64_t PieceCount(const Gemm& op);
Piece ComputePiece(const Gemm& op, int64_t piece, Precision precision);

}  // namespace kernelserve
