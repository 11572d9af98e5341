#include "engine/execution/merger.h"

#include <algorithm>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "engine/core/status.h"
#include "engine/execution/staging.h"
#include "engine/ops/attention/attention.h"
#include "engine/ops/gemm/gemm.h"
#include "engine/ops/sample/sample.h"

namespace kernelserve {
namespace {

// An op with more keeps the device busy enough by itself.
constexpr int64_t kMostOwnRows = 64;

bool HasRows(const Operand& operand) {
  constexpr auto kNames = std::to_array<absl::string_view>(
      {"a", "q", "seqused_kv", "kv_start", "block_table", "logits"});
  return operand.role == Role::kOutput || std::ranges::find(kNames, operand.name) != kNames.end();
}

bool HasOnly(const Op& op, std::initializer_list<absl::string_view> shared) {
  return std::ranges::all_of(Operands(op), [&](const Operand& operand) {
    return HasRows(operand) || std::ranges::find(shared, operand.name) != shared.end();
  });
}

int64_t LeadingRows(const Op& op) {
  if (const auto* gemm = GetIf<Gemm>(&op)) {
    const bool fits =
        !gemm->trans_a && gemm->b_shape().size() == 2 && HasOnly(op, {"b", "bias", "b_scale"});
    return fits ? gemm->out.elements() / std::max<int64_t>(gemm->out.shape.back(), 1) : 0;
  }
  if (const auto* attention = GetIf<Attention>(&op)) {
    const bool has_scales_by_sequence = attention->q_scale.rank() == 2 ||
                                        attention->k_scale.rank() == 2 ||
                                        attention->v_scale.rank() == 2;
    const bool fits = !has_scales_by_sequence && attention->layout == Layout::kBshd &&
                      attention->block_table.present() && attention->dropout == 0 &&
                      !attention->batch_invariant &&
                      HasOnly(op, {"k", "v", "q_scale", "k_scale", "v_scale", "sinks"});
    return fits ? attention->q.shape[0] * attention->q.shape[1] : 0;
  }
  const auto* sample = GetIf<Sample>(&op);
  return sample != nullptr && HasOnly(op, {}) ? sample->logits.shape[0] : 0;
}

auto Options(const Gemm& op) { return std::tie(op.trans_b, op.alpha, op.activation, op.packed); }
auto Options(const Attention& op) {
  return std::tie(op.scale, op.causal, op.align, op.window.left, op.window.right, op.softcap,
                  op.page_layout, op.chunk, op.float8_weights);
}
auto Options(const Sample& op) { return std::tie(op.top_logprobs, op.skip_bad_rows); }

template <typename Typed>
bool SameOptionsIf(const Op& left, const Op& right) {
  return !Is<Typed>(left) || Options(Get<Typed>(left)) == Options(Get<Typed>(right));
}

void JoinRowOptions(std::span<const Op* const> ops, Sample& merged) {
  merged.temperature = merged.top_p = merged.min_p = {};
  // With no history the penalties do nothing, but a bad one still makes its row bad.
  merged.repetition_penalty = merged.frequency_penalty = merged.presence_penalty = {};
  merged.seed = merged.offset = {};
  merged.top_k.clear();
  for (const Op* op : ops) {
    for (const SampleRow& row : Get<Sample>(*op).Rows()) {
      merged.temperature.push_back(row.temperature);
      merged.top_k.push_back(row.top_k);
      merged.top_p.push_back(row.top_p);
      merged.min_p.push_back(row.min_p);
      merged.repetition_penalty.push_back(row.repetition_penalty);
      merged.frequency_penalty.push_back(row.frequency_penalty);
      merged.presence_penalty.push_back(row.presence_penalty);
      merged.seed.push_back(row.seed);
      merged.offset.push_back(row.offset);
    }
  }
}

}  // namespace

Merger::Merger(Engine& engine)
    : engine_(engine),
      scratch_([&engine](int64_t bytes) { return engine.device().Allocate(bytes); },
               engine.options().max_scratch_bytes) {}

int64_t Merger::RowsOf(const Op& op) {
  const int64_t rows = LeadingRows(op);
  return rows > 0 && rows <= kMostOwnRows && !OverwritesItsInput(op) ? rows : 0;
}

bool Merger::Alike(const Op& left, const Op& right) {
  if (&left.definition() != &right.definition() || !SameOptionsIf<Gemm>(left, right) ||
      !SameOptionsIf<Attention>(left, right) || !SameOptionsIf<Sample>(left, right)) {
    return false;
  }
  return std::ranges::equal(
      Operands(left), Operands(right), [](const Operand& a, const Operand& b) {
        if (a.name != b.name) return false;
        if (!HasRows(a)) return *a.tensor == *b.tensor;
        const Dims& first = a.tensor->shape;
        const Dims& second = b.tensor->shape;
        return a.tensor->dtype == b.tensor->dtype &&
               std::equal(first.begin() + 1, first.end(), second.begin() + 1, second.end());
      });
}

RunReport Merger::Run(std::span<const Op* const> ops, RunOptions options) {
  const Time start = Clock::now();
  Device& device = engine_.device();
  const absl::Cleanup reset = [&] { scratch_.Reset(); };
  Op merged = *ops.front();
  if (auto* sample = GetIf<Sample>(&merged)) JoinRowOptions(ops, *sample);
  std::vector<OperandList> parts;
  parts.reserve(ops.size());
  for (const Op* op : ops) parts.push_back(Operands(*op));

  std::vector<TensorCopy> together;
  std::vector<TensorCopy> apart;
  const OperandList joined = Operands(merged);
  for (size_t i = 0; i < joined.size(); ++i) {
    if (!HasRows(joined[i])) continue;
    Tensor& all = *joined[i].tensor;
    all.shape[0] = 0;
    for (const OperandList& part : parts) all.shape[0] += part[i].tensor->shape[0];
    all = Tensor::Dense(all.dtype, all.shape, nullptr, device.info().place);
    const absl::StatusOr<void*> memory = scratch_.Allocate(all.bytes());
    if (!memory.ok()) return {memory.status()};
    all.data = *memory;
    Tensor rows = all;
    for (const OperandList& part : parts) {
      const Tensor& own = *part[i].tensor;
      rows.shape[0] = own.shape[0];
      joined[i].role == Role::kOutput ? apart.push_back({rows, own})
                                      : together.push_back({own, rows});
      rows.data = Advanced(rows.data, rows.dtype, own.shape[0] * rows.strides[0]);
    }
  }

  options.counts_as = static_cast<int>(ops.size());
  options.is_validated = false;
  RunReport report{device.CopyAll(together)};
  if (report.status.ok()) report = engine_.Run(merged, options);
  if (report.status.ok()) report.status = device.CopyAll(apart);
  report.status.Update(device.Synchronize());
  report.times.transfer = Clock::now() - start - report.times.kernel;
  return report;
}

}  // namespace kernelserve
