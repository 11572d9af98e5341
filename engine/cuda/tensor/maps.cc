// Recipes of the gates, RoPE's gradient and the random ops.
#include "kernels/cuda/tensor/maps.h"

#include <cmath>

#include "engine/cuda/tensor/backends.h"
#include "engine/cuda/tensor/steps.h"
#include "engine/ops/backward/backward.h"
#include "kernels/cuda/tensor/rows.h"

namespace kernelserve::tensor_ops {
namespace {

// Rows along the last dimension. They are copied unless they are dense and evenly spaced.
SpacedRows RowsOf(Steps& steps, const Tensor& tensor, DType dtype, Role role) {
  const int last = tensor.rank() - 1;
  bool is_ready = tensor.dtype == dtype && last >= 0 && tensor.strides[last] == 1;
  for (int axis = 0; is_ready && axis + 1 < last; ++axis)
    is_ready = tensor.strides[axis] == tensor.strides[axis + 1] * tensor.shape[axis + 1];
  if (is_ready) return {tensor.data, last > 0 ? tensor.strides[last - 1] : 0};
  return {(role == Role::kInput ? steps.Input(tensor, dtype) : steps.Output(tensor, dtype)).data,
          steps.Rows(tensor).length};
}

void GateBackward(const Call& call, Steps& steps) {
  const GatedActivation forward = host::ForwardGate(call);
  const std::array<Tensor, 2> inputs = forward.Halves(), gradients = host::GateGradients(call);
  const DType dtype = CommonFloat({call["dout"], call["gate"], call["up"]});
  const LineShape shape = steps.Rows(call["dout"]);
  steps.Queue(LaunchGate, {.dtype = dtype,
                           .gate = RowsOf(steps, inputs[0], dtype, Role::kInput),
                           .up = RowsOf(steps, inputs[1], dtype, Role::kInput),
                           .dout = RowsOf(steps, call["dout"], dtype, Role::kInput),
                           .dgate = RowsOf(steps, gradients[0], dtype, Role::kOutput),
                           .dup = RowsOf(steps, gradients[1], dtype, Role::kOutput),
                           .rows = shape.outer,
                           .length = shape.length,
                           .activation = forward.activation,
                           .limit = forward.limit.value_or(kInf),
                           .alpha = forward.alpha,
                           .up_offset = forward.up_offset});
}

void Glu(const Call& call, Steps& steps) {
  const Tensor x = steps.Input(call.first());
  const LineShape shape = steps.Lines(call["out"], call.axis());
  const int length = shape.length * shape.inner;
  steps.Queue(LaunchGate, {.dtype = x.dtype,
                           .gate = {Advanced(x.data, x.dtype, length), int64_t{2} * length},
                           .up = {x.data, int64_t{2} * length},
                           .dgate = {steps.Write(call["out"]).data, length},
                           .rows = shape.outer,
                           .length = length,
                           .is_forward = true});
}

void RopeGradient(const Call& call, Steps& steps) {
  const Rope forward = host::ForwardRope(call);
  const Tensor dout = steps.Input(call.first()), out = steps.Output(call["out"]);
  const int last = dout.rank() - 1, turned = steps.Count(forward.effective_rotary_dim());
  const auto [tokens, heads, channels] = steps.Lines(dout, last - 1);
  steps.Copy(host::Slice(dout, last, turned, channels - turned),
             host::Slice(out, last, turned, channels - turned));
  if (turned == 0) return;
  steps.Queue(LaunchRopeBackward,
              {.dout = ElementsOf(dout),
               .out = out.data,
               .positions = steps.Indices(
                   BroadcastTo(call["positions"], {dout.shape.begin(), dout.shape.end() - 2})),
               .cos = steps.Read(call["cos"]),
               .sin = steps.Read(call["sin"]),
               .tokens = tokens,
               .heads = heads,
               .channels = channels,
               .pairs = turned / 2,
               .log2_theta = std::log2(double{forward.theta.value_or(Rope::kDefaultTheta)}),
               .interleaved = call.flag("interleaved")});
}

void Draw(const Call& call, Steps& steps, RandomMap::Kind kind, const Tensor& x, const Tensor& out,
          double setting = 0) {
  const Draws draws{static_cast<uint64_t>(call.integer("seed")),
                    static_cast<uint64_t>(call.integer("offset"))};
  steps.Queue(LaunchRandomMap, {kind, draws, steps.Read(x, out.dtype), steps.Write(out),
                                steps.Count(out.elements()), setting});
}

template <RandomMap::Kind kKind>
void DrawEach(const Call& call, Steps& steps) {
  Draw(call, steps, kKind, call["input"], call["out"]);
}

void Dropout(const Call& call, Steps& steps) {
  if (!call.flag("training") || call.real("p") == 0) return steps.Copy(call.first(), call["out"]);
  Draw(call, steps, RandomMap::kDropout, call.first(), call["out"], call.real("p"));
}

void GumbelSoftmax(const Call& call, Steps& steps) {
  const Tensor noisy = steps.Scratch(DType::kFloat32, call.first().shape);
  Draw(call, steps, RandomMap::kGumbelNoise, call.first(), noisy, call.real("tau"));
  const Tensor rows = steps.Input(WithLast(noisy, 1U << call.axis()));
  const LineShape shape = steps.Rows(rows);
  steps.Queue(LaunchSoftmaxRows,
              {.kind = call.flag("hard") ? SoftmaxRows::kHardSoftmax : SoftmaxRows::kSoftmax,
               .dtype = rows.dtype,
               .x = rows.data,
               .out = steps.Write(WithLast(call["out"], 1U << call.axis()), rows.dtype).data,
               .rows = shape.outer,
               .length = shape.length});
}

constexpr Recipe kRecipes[] = {
    {"gated_activation_backward", GateBackward},
    {"glu", Glu},
    {"rope_backward", RopeGradient},
    {"rand", DrawEach<RandomMap::kUniform>},
    {"randn", DrawEach<RandomMap::kNormal>},
    {"bernoulli", DrawEach<RandomMap::kBernoulli>},
    {"dropout", Dropout},
    {"gumbel_softmax", GumbelSoftmax},
};

}  // namespace

void AddMapBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
}

}  // namespace kernelserve::tensor_ops
