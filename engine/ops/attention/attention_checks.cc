// What makes an Attention valid.
#include <algorithm>

#include "engine/core/status.h"
#include "engine/ops/attention/attention.h"

namespace kernelserve {
namespace {

absl::Status CheckQkv(const Attention& op) {
  const Axes q_axes = AxesOf(op.layout);
  const Axes kv_axes = op.kv_axes();
  KS_RETURN_IF_ERROR(RequireFloatOrQuantized("q", op.q));
  KS_RETURN_IF_ERROR(CheckHeads("q", op.q, q_axes));
  KS_RETURN_IF_ERROR(RequireFloatOrQuantized("k", op.k));
  if (IsQuantized(op.q.dtype) || !IsQuantized(op.k.dtype)) {
    KS_RETURN_IF_ERROR(RequireSameDType("k", op.k, "q", op.q));
  }
  KS_RETURN_IF_ERROR(CheckHeads("k", op.k, kv_axes));
  KS_RETURN_IF_ERROR(RequireFloatOrQuantized("v", op.v));
  if (op.layout != Layout::kThd && !op.block_table.present()) {
    KS_RETURN_IF_ERROR(RequireSameSize("k", op.k, 0, "q", op.q, 0, "batch size"));
  }
  if (kv_axes.run == Axes::kAbsent) {
    KS_RETURN_IF_ERROR(
        RequireSameSize("k", op.k, kv_axes.rank - 1, "q", op.q, q_axes.rank - 1, "head size"));
  } else if (kv_axes.Channels(op.k) != op.q.shape.back()) {
    return Invalid("k.shape is ", ToString(op.k.shape), ", a head size of ", kv_axes.Channels(op.k),
                   ", but q's is ", op.q.shape.back());
  }
  KS_RETURN_IF_ERROR(CheckAlike("v", op.v, "k", op.k, kv_axes));
  const int64_t kv_heads = op.k.shape[kv_axes.head];
  if (op.q.shape[q_axes.head] % kv_heads != 0) {
    return Invalid("q.shape[", q_axes.head, "] is ", op.q.shape[q_axes.head], " but k.shape[",
                   kv_axes.head, "] is ", kv_heads,
                   "; the query heads must be a multiple of the KV heads");
  }
  if (op.float8_weights && op.q.dtype != DType::kFloat8E4M3) {
    return Invalid("float8_weights is set, but q is ", Name(op.q.dtype),
                   "; it needs q, k and v in float8_e4m3fn");
  }
  return absl::OkStatus();
}

// For an op whose batch size is known to be valid.
absl::Status CheckScales(const Attention& op) {
  const int64_t heads = op.k.shape[op.kv_axes().head];
  const auto check = [&](absl::string_view name, const Tensor& scale, const Tensor& scaled) {
    if (scale.rank() != 2 || !IsQuantized(scaled.dtype))
      return CheckScale(name, scale, scaled, heads);
    return RequireTable(name, scale, DType::kFloat32, {{op.batch(), heads}});
  };
  KS_RETURN_IF_ERROR(check("q_scale", op.q_scale, op.q));
  KS_RETURN_IF_ERROR(check("k_scale", op.k_scale, op.k));
  return check("v_scale", op.v_scale, op.v);
}

absl::Status RequireExactlyWhen(absl::string_view name, const Tensor& tensor, bool wanted,
                                absl::string_view when) {
  if (tensor.present() == wanted) return absl::OkStatus();
  return Invalid(name, wanted ? " is required " : " is set, but it is only used ", when);
}

absl::Status CheckLengths(const Attention& op) {
  const bool packed = op.layout == Layout::kThd;
  const bool paged = op.block_table.present();
  KS_RETURN_IF_ERROR(
      RequireExactlyWhen("cu_seqlens_q", op.cu_seqlens_q, packed, "in the thd layout"));
  KS_RETURN_IF_ERROR(RequireExactlyWhen("cu_seqlens_kv", op.cu_seqlens_kv, packed && !paged,
                                        "in the thd layout without a block_table"));
  if (paged && !op.seqused_kv.present())
    return Invalid("seqused_kv is required with a block_table");
  if (!paged && op.page_layout != PageLayout::kNhd) {
    return Invalid("page_layout is set, but it is only used with a block_table");
  }
  KS_RETURN_IF_ERROR(CheckOffsets("cu_seqlens_q", op.cu_seqlens_q, op.q.shape[0]));
  KS_RETURN_IF_ERROR(CheckOffsets("cu_seqlens_kv", op.cu_seqlens_kv, op.k.shape[0]));
  const int64_t batch = op.batch();
  KS_RETURN_IF_ERROR(RequireTable("cu_seqlens_kv", op.cu_seqlens_kv, DType::kInt32, {{batch + 1}}));
  KS_RETURN_IF_ERROR(RequireTable("seqused_q", op.seqused_q, DType::kInt32, {{batch}}));
  KS_RETURN_IF_ERROR(RequireTable("seqused_kv", op.seqused_kv, DType::kInt32, {{batch}}));
  KS_RETURN_IF_ERROR(RequireTable("prefix_lens", op.prefix_lens, DType::kInt32, {{batch}}));
  KS_RETURN_IF_ERROR(RequireTable("kv_start", op.kv_start, DType::kInt32, {{batch}}));
  return CheckBlockTable(op.block_table, batch, op.k, op.kv_axes());
}

// A size that only the index tensors settle; a kernel checks that the mask is large enough.
constexpr int64_t kAnySize = -1;

// `full` is [B, Hq, queries, keys]. The first `broadcasting` of its dimensions may be 1 instead.
absl::Status CheckCovers(absl::string_view name, const Tensor& tensor, const Dims& full,
                         int broadcasting) {
  bool fits = tensor.rank() <= 4 && tensor.rank() >= 4 - broadcasting;
  for (int dim = 0; fits && dim < tensor.rank(); ++dim) {
    const int axis = 4 - tensor.rank() + dim;
    fits = full[axis] == kAnySize || tensor.shape[dim] == full[axis] ||
           (tensor.shape[dim] == 1 && axis < broadcasting);
  }
  if (fits) return absl::OkStatus();
  const auto text = [](int64_t size) {
    return size == kAnySize ? "the longest" : absl::StrCat(size);
  };
  return Invalid(name, ".shape is ", ToString(tensor.shape), ", which does not broadcast to [",
                 full[0], ", ", full[1], ", ", text(full[2]), ", ", text(full[3]), "]");
}

absl::Status CheckMasks(const Attention& op) {
  const bool packed = op.layout == Layout::kThd;
  Dims full = {op.batch(), op.q.shape[op.head_axis()],
               packed ? kAnySize : op.q.shape[op.token_axis()],
               packed || op.block_table.present() ? kAnySize : op.k.shape[op.token_axis()]};
  if (op.bias.present()) {
    KS_RETURN_IF_ERROR(RequireFloat("bias", op.bias));
    KS_RETURN_IF_ERROR(CheckCovers("bias", op.bias, full, 4));
  }
  if (op.mask.present()) {
    KS_RETURN_IF_ERROR(RequireDType("mask", op.mask, DType::kBool));
    KS_RETURN_IF_ERROR(CheckCovers("mask", op.mask, full, 4));
  }
  if (op.block_size.size() > 2)
    return Invalid("block_size has ", op.block_size.size(), " values; send 1 or 2");
  const auto [queries, keys] = op.block();
  if (std::min(queries, keys) < 1 || std::max(queries, keys) > kMaxAttentionCount) {
    return Invalid("block_size is (", queries, ", ", keys, "); each must be from 1 to ",
                   kMaxAttentionCount);
  }
  if (!op.block_mask.present()) return absl::OkStatus();
  KS_RETURN_IF_ERROR(RequireDType("block_mask", op.block_mask, DType::kBool));
  if (full[2] != kAnySize) full[2] = CeilDiv(full[2], queries);
  if (full[3] != kAnySize) full[3] = CeilDiv(full[3], keys);
  return CheckCovers("block_mask", op.block_mask, full, 2);
}

absl::Status CheckWindowSide(absl::string_view name, int64_t side) {
  if (side >= Window::kUnbounded) return absl::OkStatus();
  return Invalid(name, " is ", side, "; send 0 or more, or -1 for no bound");
}

absl::Status CheckScoreOptions(const Attention& op) {
  KS_RETURN_IF_ERROR(RequireFinite("scale", op.scale.value_or(1)));
  KS_RETURN_IF_ERROR(CheckWindowSide("window.left", op.window.left));
  KS_RETURN_IF_ERROR(CheckWindowSide("window.right", op.window.right));
  if (op.chunk < 0) return Invalid("chunk is ", op.chunk, "; send more than 0, or 0 for none");
  KS_RETURN_IF_ERROR(RequireFinite("softcap", op.softcap));
  if (op.softcap < 0)
    return Invalid("softcap is ", op.softcap, "; send more than 0, or 0 for none");
  if (!(op.dropout >= 0 && op.dropout < 1)) {
    return Invalid("dropout is ", op.dropout, "; it must be 0 or more, and under 1");
  }
  if (op.seeds.present() && op.seed) return Invalid("seeds is set, but so is seed");
  const DType of_seeds = op.seeds.dtype == DType::kInt64 ? DType::kInt64 : DType::kUInt64;
  KS_RETURN_IF_ERROR(RequireTable("seeds", op.seeds, of_seeds, {{1}, {}}));
  const int64_t heads = op.q.shape[op.head_axis()];
  KS_RETURN_IF_ERROR(RequireTable("alibi_slopes", op.alibi_slopes, DType::kFloat32,
                                  {{heads}, {op.batch(), heads}}));
  return RequireTable("sinks", op.sinks, DType::kFloat32, {{heads}});
}

}  // namespace

absl::StatusOr<OutputSpecs> Attention::Describe() const {
  KS_RETURN_IF_ERROR(CheckQkv(*this));
  KS_RETURN_IF_ERROR(CheckLengths(*this));
  KS_RETURN_IF_ERROR(CheckScales(*this));
  KS_RETURN_IF_ERROR(CheckMasks(*this));
  KS_RETURN_IF_ERROR(CheckScoreOptions(*this));
  KS_ASSIGN_OR_RETURN(
      const DType dtype,
      FloatOutputDType(out_dtype, IsQuantized(q.dtype) ? DType::kBFloat16 : q.dtype));

  OutputSpecs outputs = {{"out", dtype, q.shape}};
  outputs[0].shape.back() = kv_axes().Channels(v);
  if (return_lse) outputs.push_back({"lse", DType::kFloat32, StatsShape(q, layout)});
  if (return_stats) {
    outputs.push_back({"row_max", DType::kFloat32, StatsShape(q, layout)});
    outputs.push_back({"row_sum", DType::kFloat32, StatsShape(q, layout)});
  }
  return outputs;
}

}  // namespace kernelserve
