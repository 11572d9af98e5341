#include "tests/bench/kernels/features.h"

#include <vector>

#include "engine/chain/scratch_op.h"
#include "engine/core/status.h"
#include "engine/ops/attention/attention_backward.h"
#include "tests/bench/kernels/lineup.h"

namespace kernelserve {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kTokens = 128;
constexpr int64_t kHeads = 4;

Tensor Halves(const Dims& shape) { return Tensor::Dense(DType::kFloat16, shape); }
Tensor Ints(const Dims& shape) { return Tensor::Dense(DType::kInt32, shape); }
Tensor Heads(int64_t channels) { return Halves({kBatch, kTokens, kHeads, channels}); }

void SetHeadSizes(Attention& op, int64_t head_dim, int64_t value_dim) {
  op.q = op.k = Heads(head_dim);
  op.v = Heads(value_dim);
}

void SetPages(Attention& op, PageLayout layout, const Dims& pool) {
  op.page_layout = layout;
  op.k = op.v = Halves(pool);
  op.block_table = Ints({kBatch, 8});
  op.seqused_kv = Ints({kBatch});
}

// A change to float16 attention of head size 64.
struct Feature {
  const char* name;
  void (*apply)(Attention& op);
};

std::vector<Feature> Features() {
  return {
      {"float16, dense", [](auto& /*op*/) {}},
      {"bfloat16", [](auto& op) { op.q.dtype = op.k.dtype = op.v.dtype = DType::kBFloat16; }},
      {"float32", [](auto& op) { op.q.dtype = op.k.dtype = op.v.dtype = DType::kFloat32; }},
      {"float8 or int8 cache", [](auto& op) { op.k.dtype = op.v.dtype = DType::kFloat8E4M3; }},
      {"`out_dtype`", [](auto& op) { op.out_dtype = DType::kFloat32; }},
      {"Head size 128", [](auto& op) { SetHeadSizes(op, 128, 128); }},
      {"Head size 256", [](auto& op) { SetHeadSizes(op, 256, 256); }},
      {"Head sizes 192 and 128", [](auto& op) { SetHeadSizes(op, 192, 128); }},
      {"Head sizes 576 and 512", [](auto& op) { SetHeadSizes(op, 576, 512); }},
      {"Head size 65", [](auto& op) { SetHeadSizes(op, 65, 65); }},
      {"Fewer KV heads", [](auto& op) { op.k = op.v = Halves({kBatch, kTokens, 1, 64}); }},
      {"`causal`", [](auto& op) { op.causal = true; }},
      {"`window`", [](auto& op) { op.window = {.left = 20, .right = 10}; }},
      {"`thd`",
       [](auto& op) {
         op.layout = Layout::kThd;
         op.q = op.k = op.v = Halves({kTokens, kHeads, 64});
         op.cu_seqlens_q = op.cu_seqlens_kv = Ints({kBatch + 1});
       }},
      {"`seqused`", [](auto& op) { op.seqused_q = op.seqused_kv = Ints({kBatch}); }},
      {"Pages, `nhd`", [](auto& op) { SetPages(op, PageLayout::kNhd, {16, 16, kHeads, 64}); }},
      {"Pages, `hnd`", [](auto& op) { SetPages(op, PageLayout::kHnd, {16, kHeads, 16, 64}); }},
      {"Pages, `nz`", [](auto& op) { SetPages(op, PageLayout::kNz, {16, kHeads, 4, 16, 16}); }},
      {"`prefix_lens`", [](auto& op) { op.prefix_lens = Ints({kBatch}); }},
      {"`kv_start`", [](auto& op) { op.kv_start = Ints({kBatch}); }},
      {"`chunk`", [](auto& op) { op.chunk = 32; }},
      {"`mask`", [](auto& op) { op.mask = Tensor::Dense(DType::kBool, {kTokens, kTokens}); }},
      {"`bias`", [](auto& op) { op.bias = Halves({kTokens, kTokens}); }},
      {"`block_mask`", [](auto& op) { op.block_mask = Tensor::Dense(DType::kBool, {1, 1}); }},
      {"`softcap`", [](auto& op) { op.softcap = 30; }},
      {"`alibi_slopes`",
       [](auto& op) { op.alibi_slopes = Tensor::Dense(DType::kFloat32, {kHeads}); }},
      {"`sinks`", [](auto& op) { op.sinks = Tensor::Dense(DType::kFloat32, {kHeads}); }},
      {"`dropout`", [](auto& op) { op.dropout = 0.1F; }},
      {"`return_lse`", [](auto& op) { op.return_lse = true; }},
      {"`return_stats`", [](auto& op) { op.return_stats = true; }},
      {"`batch_invariant`", [](auto& op) { op.batch_invariant = true; }},
  };
}

// An error if the forward op has no backward pass.
absl::StatusOr<ScratchOp> BackwardOf(Attention forward) {
  if (forward.return_stats) return Invalid("statistics are the forward pass's alone");
  if (forward.batch_invariant) return Invalid("batch invariance is the forward pass's alone");
  forward.lse = Tensor::Dense(DType::kFloat32, StatsShape(forward.q, forward.layout));
  return ScratchOp::Plan(AttentionBackward{.forward = forward, .dout = forward.out});
}

bool Takes(const Platform& platform, absl::string_view name, const Op& op) {
  for (const std::unique_ptr<AnyBackend>& backend : platform.backends) {
    if (backend->name() != name || backend->op_name() != Name(op)) continue;
    return SettledVerdict(*backend, op, platform.device->info()).accepted();
  }
  return false;
}

}  // namespace

absl::StatusOr<std::string> FeatureTable(const Platform& platform) {
  std::vector<absl::string_view> names;
  std::string table = "| |";
  std::string rule = "|---|";
  for (const std::unique_ptr<AnyBackend>& backend : platform.backends) {
    if (backend->op_name() != Attention::kName) continue;
    absl::StrAppend(&table, " `", names.emplace_back(backend->name()), "` |");
    rule += "---|";
  }
  absl::StrAppend(&table, "\n", rule, "\n");
  for (const Feature& feature : Features()) {
    Attention op{.seed = 1};
    SetHeadSizes(op, 64, 64);
    feature.apply(op);
    KS_ASSIGN_OR_RETURN(const ScratchOp forward, ScratchOp::Plan(op));
    const absl::StatusOr<ScratchOp> backward = BackwardOf(Get<Attention>(forward.op()));
    absl::StrAppend(&table, "| ", feature.name, " |");
    for (const absl::string_view name : names) {
      absl::StrAppend(&table, Takes(platform, name, forward.op()) ? " F" : "",
                      backward.ok() && Takes(platform, name, backward->op()) ? " B" : "", " |");
    }
    table += "\n";
  }
  return table;
}

}  // namespace kernelserve
