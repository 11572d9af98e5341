#include "engine/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

// Kernels index tokens, heads and batches with ints, and keep a row's channels close at hand.
constexpr int64_t kMaxCount = int64_t{1} << 24;
constexpr int64_t kMaxChannels = 4096;
constexpr int kChannelAxis = 3;

absl::Status CheckInput(const Attention& op, absl::string_view name, const Tensor& tensor) {
  KS_RETURN_IF_ERROR(RequireFloat(name, tensor));
  KS_RETURN_IF_ERROR(RequireSameDType(name, tensor, "q", op.q));
  KS_RETURN_IF_ERROR(RequireRank(name, tensor, 4));
  KS_RETURN_IF_ERROR(RequireSize(name, tensor, 0, 0, kMaxCount));
  KS_RETURN_IF_ERROR(RequireSize(name, tensor, op.token_axis(), 0, kMaxCount));
  KS_RETURN_IF_ERROR(RequireSize(name, tensor, op.head_axis(), 1, kMaxCount));
  return RequireSize(name, tensor, kChannelAxis, 1, kMaxChannels);
}

absl::Status RequireSameSize(absl::string_view name, const Tensor& tensor,
                             absl::string_view other_name, const Tensor& other, int axis,
                             absl::string_view meaning) {
  if (tensor.shape[axis] == other.shape[axis]) return absl::OkStatus();
  return Invalid(name, ".shape[", axis, "] is ", tensor.shape[axis], " but ", other_name, ".shape[",
                 axis, "] is ", other.shape[axis], "; they must have the same ", meaning);
}

absl::Status CheckWindowSide(absl::string_view name, int64_t side) {
  if (side >= Window::kUnbounded) return absl::OkStatus();
  return Invalid(name, " is ", side, "; send 0 or more, or -1 for no bound");
}

KeyBand Band(const Attention& op, int64_t q_len, int64_t kv_len) {
  const int64_t position = op.align == Align::kBottomRight ? kv_len - q_len : 0;
  const auto reach = [&](int64_t side) {
    return side == Window::kUnbounded ? 2 * kMaxCount : std::min(side, 2 * kMaxCount);
  };
  const int64_t right = op.causal ? 0 : reach(op.window.right);
  return {.first = static_cast<int>(std::max(position - reach(op.window.left), -q_len)),
          .last = static_cast<int>(std::min(position + right, kv_len))};
}

// The sum of clamp(i + shift, 0, kv_len) over the queries i.
double SumOfBounds(double shift, double q_len, double kv_len) {
  const auto below = [kv_len](double end) {  // The sum of clamp(x, 0, kv_len) over x < end.
    const double rising = std::clamp(end, 0.0, kv_len);
    return rising * (rising - 1) / 2 + std::max(end - kv_len, 0.0) * kv_len;
  };
  return below(shift + q_len) - below(shift);
}

}  // namespace

OperandList Attention::Operands() {
  return {{"q", Role::kInput, &q},
          {"k", Role::kInput, &k},
          {"v", Role::kInput, &v},
          {"out", Role::kOutput, &out},
          {"lse", Role::kOutput, &lse}};
}

absl::StatusOr<OutputSpecs> Attention::Describe() const {
  KS_RETURN_IF_ERROR(CheckInput(*this, "q", q));
  KS_RETURN_IF_ERROR(CheckInput(*this, "k", k));
  KS_RETURN_IF_ERROR(CheckInput(*this, "v", v));
  KS_RETURN_IF_ERROR(RequireSameSize("k", k, "q", q, 0, "batch size"));
  KS_RETURN_IF_ERROR(RequireSameSize("k", k, "q", q, kChannelAxis, "head size"));
  KS_RETURN_IF_ERROR(RequireSameSize("v", v, "k", k, 0, "batch size"));
  KS_RETURN_IF_ERROR(RequireSameSize("v", v, "k", k, token_axis(), "length"));
  KS_RETURN_IF_ERROR(RequireSameSize("v", v, "k", k, head_axis(), "number of heads"));
  const int heads = head_axis();
  if (q.shape[heads] % k.shape[heads] != 0) {
    return Invalid("q.shape[", heads, "] is ", q.shape[heads], " but k.shape[", heads, "] is ",
                   k.shape[heads], "; the query heads must be a multiple of the KV heads");
  }
  KS_RETURN_IF_ERROR(RequireFinite("scale", scale.value_or(1)));
  KS_RETURN_IF_ERROR(CheckWindowSide("window.left", window.left));
  KS_RETURN_IF_ERROR(CheckWindowSide("window.right", window.right));
  KS_ASSIGN_OR_RETURN(const DType dtype, FloatOutputDType(out_dtype, q.dtype));

  OutputSpecs outputs = {{"out", dtype, q.shape}};
  outputs[0].shape[kChannelAxis] = v.shape[kChannelAxis];
  if (return_lse) {
    outputs.push_back(
        {"lse", DType::kFloat32, {q.shape[0], q.shape[heads], q.shape[token_axis()]}});
  }
  return outputs;
}

double Attention::Flops() const {
  const AttentionParams p = Params();
  const double visible_pairs = SumOfBounds(p.band.last + 1, p.q_len, p.kv_len) -
                               SumOfBounds(p.band.first, p.q_len, p.kv_len);
  return 2.0 * p.batch * p.q_heads * visible_pairs * (p.head_dim + p.value_dim);
}

AttentionParams Attention::Params() const {
  const auto view = [this](const Tensor& tensor) -> HeadsView {
    if (!tensor.present()) return {};
    return {.data = tensor.data,
            .dtype = tensor.dtype,
            .batch_stride = tensor.strides[0],
            .head_stride = tensor.strides[head_axis()],
            .token_stride = tensor.strides[token_axis()],
            .channel_stride = tensor.strides[kChannelAxis]};
  };
  const auto size = [](const Tensor& tensor, int axis) {
    return static_cast<int>(tensor.shape[axis]);
  };
  AttentionParams params{
      .q = view(q),
      .k = view(k),
      .v = view(v),
      .out = view(out),
      .batch = size(q, 0),
      .q_heads = size(q, head_axis()),
      .kv_heads = size(k, head_axis()),
      .q_len = size(q, token_axis()),
      .head_dim = size(q, kChannelAxis),
      .value_dim = size(v, kChannelAxis),
      .kv_len = size(k, token_axis()),
      .scale = scale.value_or(static_cast<float>(1 / std::sqrt(size(q, kChannelAxis)))),
      .band = Band(*this, q.shape[token_axis()], k.shape[token_axis()])};
  if (lse.present()) {
    params.lse = {.data = lse.data,
                  .dtype = lse.dtype,
                  .batch_stride = lse.strides[0],
                  .head_stride = lse.strides[1],
                  .token_stride = lse.strides[2]};
  }
  return params;
}

}  // namespace kernelserve
