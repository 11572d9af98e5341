#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/ops/attention/attention.h"
#include "engine/ops/formula.h"

namespace kernelserve {

// Channel `channel` of one token of one head.
int64_t OffsetOf(const Tensor& tensor, const Axes& axes, int64_t batch, int64_t head, int64_t token,
                 int64_t channel = 0);

// Row `row` of all (batch, head, token) of a tensor.
struct RowIndex {
  RowIndex(const Tensor& tensor, const Axes& axes, int64_t row);
  static int64_t Count(const Tensor& tensor, const Axes& axes);

  // Finds the sequence that owns a packed row, and makes `token` count from its start.
  void Unpack(const Tensor& cu_seqlens);

  int64_t batch, head, token;
};

// One query head of one sequence, straight from the definition of attention. It shares nothing with
// the kernels' AttentionHead, so that each checks the other.
class ReferenceHead {
 public:
  ReferenceHead(const Attention& op, int64_t batch, int64_t head, Precision precision);

  int64_t batch() const { return batch_; }
  int64_t index() const { return head_; }
  int64_t q_len() const { return q_len_; }
  int64_t kv_len() const { return kv_len_; }
  double scale() const { return scale_; }
  double sink() const;

  // Offsets in tensors that are laid out like q, lse and k.
  int64_t QueryOffset(const Tensor& tensor, int64_t query, int64_t channel = 0) const;
  int64_t StatsOffset(const Tensor& tensor, int64_t query) const;
  int64_t KeyOffset(const Tensor& tensor, int64_t key, int64_t channel = 0) const;

  // Rows, times their scales.
  std::vector<double> QueryRow(const Tensor& tensor, int64_t query) const;
  std::vector<double> Key(int64_t key) const { return KeyRow(op_.k, op_.k_scale, key); }
  std::vector<double> Value(int64_t key) const { return KeyRow(op_.v, op_.v_scale, key); }

  bool Visible(int64_t query, int64_t key) const;

  // Half-open ranges outside which nothing is visible, so that a narrow window costs little.
  std::pair<int64_t, int64_t> KeysNear(int64_t query) const;
  std::pair<int64_t, int64_t> QueriesNear(int64_t key) const;

  struct Score {
    double value;
    double softcap_slope;  // The derivative of the softcap at this score.
  };
  Score ScoreOf(int64_t query, int64_t key, double dot) const;

  // 0, or 1 / (1 - dropout).
  double DropoutFactor(int64_t query, int64_t key) const;

 private:
  std::vector<double> KeyRow(const Tensor& tensor, const Tensor& scale, int64_t key) const;
  std::pair<int64_t, int64_t> Around(int64_t middle, int64_t before, int64_t after,
                                     int64_t length) const;
  double Scaled(double stored, const Tensor& scale) const;

  const Attention& op_;
  Precision precision_;
  int64_t batch_, head_, kv_head_;
  int64_t q_start_ = 0, kv_start_ = 0, q_len_, kv_len_;
  int64_t position_;  // Of query 0.
  int64_t left_padding_;
  double scale_;
};

double Dot(const std::vector<double>& left, const std::vector<double>& right, Precision precision);

// sum += weight * row
void Accumulate(std::vector<double>& sum, double weight, const std::vector<double>& row,
                Precision precision);

}  // namespace kernelserve
