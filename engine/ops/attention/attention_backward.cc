#include "engine/ops/attention/attention_backward.h"

#include "engine/core/status.h"

namespace kernelserve {
namespace {

BiasGradient BiasGradientOf(const Tensor& dbias) {
  if (!dbias.present()) return {};
  const auto size = [&](int axis) {
    const int dim = axis - 4 + dbias.rank();
    return dim < 0 ? 1 : static_cast<int>(dbias.shape[dim]);
  };
  const auto stride = [&](int axis) {
    return size(axis) == 1 ? 0 : dbias.strides[axis - 4 + dbias.rank()];
  };
  return {.view = {dbias.data, dbias.dtype, stride(0), stride(1), stride(2), stride(3)},
          .batches = size(0),
          .heads = size(1),
          .queries = size(2),
          .keys = size(3)};
}

}  // namespace

absl::StatusOr<OutputSpecs> AttentionBackward::Describe() const {
  if (forward.block_table.present())
    return Invalid("block_table is set, but pages have no gradient");
  KS_RETURN_IF_ERROR(RequireFloat("q", forward.q));
  KS_RETURN_IF_ERROR(RequireFloat("k", forward.k));
  KS_ASSIGN_OR_RETURN(const OutputSpecs of_forward, forward.Describe());
  KS_RETURN_IF_ERROR(RequireFloat("out", forward.out));
  KS_RETURN_IF_ERROR(RequireTable("out", forward.out, forward.out.dtype, {of_forward[0].shape}));
  KS_RETURN_IF_ERROR(RequireFloat("dout", dout));
  KS_RETURN_IF_ERROR(RequireTable("dout", dout, forward.out.dtype, {forward.out.shape}));
  KS_RETURN_IF_ERROR(RequireFloat("lse", forward.lse));
  KS_RETURN_IF_ERROR(
      RequireTable("lse", forward.lse, DType::kFloat32, {StatsShape(forward.q, forward.layout)}));
  if (forward.dropout > 0 && !forward.seed && !forward.seeds.present()) {
    return Invalid("seed is required with dropout; send the one that the forward pass used");
  }
  OutputSpecs outputs = {{"dq", forward.q.dtype, forward.q.shape},
                         {"dk", forward.k.dtype, forward.k.shape},
                         {"dv", forward.v.dtype, forward.v.shape}};
  if (forward.sinks.present()) outputs.push_back({"dsinks", DType::kFloat32, forward.sinks.shape});
  if (!return_dbias) return outputs;
  if (!forward.bias.present()) return Invalid("return_dbias is set, but there is no bias");
  for (int dim = 0; dim < forward.bias.rank(); ++dim)
    KS_RETURN_IF_ERROR(RequireSize("bias", forward.bias, dim, 0, kMaxAttentionCount));
  outputs.push_back({"dbias", forward.bias.dtype, forward.bias.shape});
  return outputs;
}

AttentionBackwardParams AttentionBackward::Params() const {
  const Axes axes = AxesOf(forward.layout);
  return {.forward = forward.Params(),
          .dout = HeadsViewOf(dout, axes),
          .dq = HeadsViewOf(dq, axes),
          .dk = HeadsViewOf(dk, axes),
          .dv = HeadsViewOf(dv, axes),
          .dsinks = TableViewOf<float>(dsinks),
          .dbias = BiasGradientOf(dbias)};
}

}  // namespace kernelserve
