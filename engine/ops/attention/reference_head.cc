#include "engine/ops/attention/reference_head.h"

#include <cmath>
#include <limits>

#include "kernels/common/numeric/philox.h"

namespace kernelserve {
namespace {

int64_t IndexAt(const Tensor& tensor, const Dims& index) {
  return static_cast<int64_t>(ValueAt(tensor, index));
}

}  // namespace

int64_t OffsetOf(const Tensor& tensor, const Axes& axes, int64_t batch, int64_t head, int64_t token,
                 int64_t channel) {
  int64_t offset = head * tensor.strides[axes.head] + token * tensor.strides[axes.token];
  if (axes.batch != Axes::kAbsent) offset += batch * tensor.strides[axes.batch];
  if (axes.run == Axes::kAbsent) return offset + channel * tensor.strides.back();
  const int64_t run = tensor.shape.back();
  return offset + channel / run * tensor.strides[axes.run] + channel % run * tensor.strides.back();
}

RowIndex::RowIndex(const Tensor& tensor, const Axes& axes, int64_t row)
    : batch(row / tensor.shape[axes.token] / tensor.shape[axes.head]),
      head(row / tensor.shape[axes.token] % tensor.shape[axes.head]),
      token(row % tensor.shape[axes.token]) {}

int64_t RowIndex::Count(const Tensor& tensor, const Axes& axes) {
  return axes.Batches(tensor) * tensor.shape[axes.head] * tensor.shape[axes.token];
}

void RowIndex::Unpack(const Tensor& cu_seqlens) {
  if (!cu_seqlens.present()) return;
  batch = 0;  // The last sequence that starts at or before the row.
  for (int64_t end = cu_seqlens.shape[0] - 1; end - batch > 1;) {
    const int64_t middle = (batch + end) / 2;
    (IndexAt(cu_seqlens, {middle}) <= token ? batch : end) = middle;
  }
  token -= IndexAt(cu_seqlens, {batch});
}

ReferenceHead::ReferenceHead(const Attention& op, int64_t batch, int64_t head, Precision precision)
    : op_(op),
      precision_(precision),
      batch_(batch),
      head_(head),
      kv_head_(head / (op.q.shape[op.head_axis()] / op.k.shape[op.kv_axes().head])),
      q_len_(op.q.shape[op.token_axis()]),
      kv_len_(op.k.shape[op.kv_axes().token]),
      left_padding_(op.kv_start.present() ? IndexAt(op.kv_start, {batch}) : 0),
      scale_(op.scale ? *op.scale : 1 / std::sqrt(op.q.shape.back())) {
  if (op.cu_seqlens_q.present()) {
    q_start_ = IndexAt(op.cu_seqlens_q, {batch});
    q_len_ = IndexAt(op.cu_seqlens_q, {batch + 1}) - q_start_;
  }
  if (op.cu_seqlens_kv.present()) {
    kv_start_ = IndexAt(op.cu_seqlens_kv, {batch});
    kv_len_ = IndexAt(op.cu_seqlens_kv, {batch + 1}) - kv_start_;
  }
  if (op.seqused_q.present()) q_len_ = IndexAt(op.seqused_q, {batch});
  if (op.seqused_kv.present()) kv_len_ = IndexAt(op.seqused_kv, {batch});
  position_ = op.align == Align::kTopLeft ? 0 : kv_len_ - q_len_;
}

double ReferenceHead::sink() const {
  return op_.sinks.present() ? ValueAt(op_.sinks, {head_})
                             : -std::numeric_limits<double>::infinity();
}

int64_t ReferenceHead::QueryOffset(const Tensor& tensor, int64_t query, int64_t channel) const {
  return OffsetOf(tensor, AxesOf(op_.layout), batch_, head_, q_start_ + query, channel);
}

int64_t ReferenceHead::StatsOffset(const Tensor& tensor, int64_t query) const {
  return OffsetOf(tensor, {batch_, head_, q_start_ + query});
}

int64_t ReferenceHead::KeyOffset(const Tensor& tensor, int64_t key, int64_t channel) const {
  const Axes axes = op_.kv_axes();
  if (!op_.block_table.present())
    return OffsetOf(tensor, axes, batch_, kv_head_, kv_start_ + key, channel);
  const int64_t page_size = tensor.shape[axes.token];
  return OffsetOf(tensor, axes, IndexAt(op_.block_table, {batch_, key / page_size}), kv_head_,
                  key % page_size, channel);
}

double ReferenceHead::Scaled(double stored, const Tensor& scale) const {
  return scale.present() ? precision_.Stored(stored * ValueAt(scale, {batch_, kv_head_})) : stored;
}

std::vector<double> ReferenceHead::QueryRow(const Tensor& tensor, int64_t query) const {
  std::vector<double> row(tensor.shape.back());
  const int64_t start = QueryOffset(tensor, query);
  for (int64_t d = 0; d < std::ssize(row); ++d) {
    row[d] = Scaled(tensor.Load(start + d * tensor.strides.back()), op_.q_scale);
  }
  return row;
}

std::vector<double> ReferenceHead::KeyRow(const Tensor& tensor, const Tensor& scale,
                                          int64_t key) const {
  const Axes axes = op_.kv_axes();
  std::vector<double> row(axes.Channels(tensor));
  const int64_t start = KeyOffset(tensor, key);
  for (int64_t d = 0; d < std::ssize(row); ++d) {
    row[d] = Scaled(tensor.Load(start + OffsetOf(tensor, axes, 0, 0, 0, d)), scale);
  }
  return row;
}

bool ReferenceHead::Visible(int64_t query, int64_t key) const {
  if (query >= q_len_ || key < left_padding_ || key >= kv_len_) return false;
  if (op_.mask.present() && ValueAt(op_.mask, {batch_, head_, query, key}) == 0) return false;
  if (op_.block_mask.present() &&
      ValueAt(op_.block_mask,
              {batch_, head_, query / op_.block().queries, key / op_.block().keys}) == 0) {
    return false;
  }
  if (op_.prefix_lens.present() && key < IndexAt(op_.prefix_lens, {batch_})) return true;
  const int64_t position = position_ + query;
  if (op_.causal && key > position) return false;
  if (op_.chunk > 0 && (position < left_padding_ || (position - left_padding_) / op_.chunk !=
                                                        (key - left_padding_) / op_.chunk)) {
    return false;
  }
  if (op_.window.left != Window::kUnbounded && position - key > op_.window.left) return false;
  return op_.window.right == Window::kUnbounded || key - position <= op_.window.right;
}

std::pair<int64_t, int64_t> ReferenceHead::Around(int64_t middle, int64_t before, int64_t after,
                                                  int64_t length) const {
  if (op_.prefix_lens.present()) return {0, length};
  if (op_.chunk > 0 && before == Window::kUnbounded) before = op_.chunk;
  if (op_.chunk > 0 && after == Window::kUnbounded) after = op_.chunk;
  return {before == Window::kUnbounded || before > middle ? 0 : middle - before,
          after == Window::kUnbounded || after >= length - middle ? length : middle + after + 1};
}

std::pair<int64_t, int64_t> ReferenceHead::KeysNear(int64_t query) const {
  return Around(position_ + query, op_.window.left, op_.causal ? 0 : op_.window.right, kv_len_);
}

std::pair<int64_t, int64_t> ReferenceHead::QueriesNear(int64_t key) const {
  return Around(key - position_, op_.causal ? 0 : op_.window.right, op_.window.left, q_len_);
}

ReferenceHead::Score ReferenceHead::ScoreOf(int64_t query, int64_t key, double dot) const {
  Score score{precision_.Stored(scale_ * dot), 1};
  if (op_.softcap > 0) {
    const double tanh = precision_.Stored(std::tanh(precision_.Stored(score.value / op_.softcap)));
    score = {precision_.Stored(op_.softcap * tanh), precision_.Stored(1 - tanh * tanh)};
  }
  if (op_.alibi_slopes.present()) {
    const auto distance = static_cast<double>(std::abs(position_ + query - key));
    score.value =
        precision_.Sum(score.value - ValueAt(op_.alibi_slopes, {batch_, head_}) * distance);
  }
  if (op_.bias.present()) {
    score.value = precision_.Sum(score.value + ValueAt(op_.bias, {batch_, head_, query, key}));
  }
  return score;
}

double ReferenceHead::DropoutFactor(int64_t query, int64_t key) const {
  if (op_.dropout == 0) return 1;
  const uint64_t seed =
      op_.seeds.present() ? *static_cast<const uint64_t*>(op_.seeds.data) : op_.seed.value_or(0);
  const PhiloxWords words =
      Philox(seed, {static_cast<uint32_t>(key / 4), static_cast<uint32_t>(query),
                    static_cast<uint32_t>(head_), static_cast<uint32_t>(batch_)});
  return words[key % 4] < std::floor(op_.dropout * 0x1p32) ? 0 : 1 / (1 - double{op_.dropout});
}

double Dot(const std::vector<double>& left, const std::vector<double>& right, Precision precision) {
  double sum = 0;
  for (size_t d = 0; d < left.size(); ++d) sum = precision.Sum(sum + left[d] * right[d]);
  return precision.Stored(sum);
}

void Accumulate(std::vector<double>& sum, double weight, const std::vector<double>& row,
                Precision precision) {
  for (size_t d = 0; d < sum.size(); ++d) sum[d] = precision.Sum(sum[d] + weight * row[d]);
}

}  // namespace kernelserve
