// The gradients that would cost time or memory as compositions. Each op takes `dout`, the gradient
// of the forward op's output, and gives that of its first input as `out`.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/ops/backward/backward.h"
#include "kernels/common/numeric/slope.h"

namespace kernelserve::host {
namespace {

Described DescribeNorm(const Call& call) {
  const Tensor& x = call["x"];
  if (x.rank() == 0) return BadShape(call, "x", "it needs a dimension");
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", x.shape));
  const Dims columns = {x.shape.back()};
  KS_RETURN_IF_ERROR(RequireShape(call, "weight", columns));
  const DType dtype = call.has("weight") ? call["weight"].dtype : x.dtype;
  return OutputSpecs{
      {"out", x.dtype, x.shape}, {"dweight", dtype, columns}, {"dbias", dtype, columns}};
}

// With n = (x - mean) * scale and g = dout * weight, dx = (g - mean(g) - n * mean(g * n)) * scale.
// RMSNorm has neither the mean of x nor that of g.
void RunNorm(const Call& call, ForEach for_each) {
  if (call["dbias"].elements() == 0) return;
  const bool centres = call.name() == "layer_norm_backward";
  const double eps = call.real("eps");
  const unsigned last = 1U << (call["x"].rank() - 1);
  const Lines inputs(call["x"], last), douts(call["dout"], last), outputs(call["out"], last);
  const Line weight(call["weight"]), dweight(call["dweight"]), dbias(call["dbias"]);
  std::vector<std::pair<double, double>> means_and_scales(inputs.count());
  for_each(inputs.count(), inputs.length(), [&](int64_t r) {
    const Line x = inputs[r], dout = douts[r], dx = outputs[r];
    const auto mean_of = [&](auto term) {
      double sum = 0;
      for (int64_t i = 0; i < x.size(); ++i) sum += term(i);
      return sum / static_cast<double>(x.size());
    };
    const double mean = centres ? mean_of([&](int64_t i) { return x[i]; }) : 0;
    const double scale =
        1 / std::sqrt(mean_of([&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) + eps);
    const auto n = [&](int64_t i) { return (x[i] - mean) * scale; };
    const auto g = [&](int64_t i) { return dout[i] * weight.Or(i, 1); };
    const double mean_g = centres ? mean_of(g) : 0;
    const double mean_gn = mean_of([&](int64_t i) { return g(i) * n(i); });
    for (int64_t i = 0; i < x.size(); ++i) dx.Set(i, (g(i) - mean_g - n(i) * mean_gn) * scale);
    means_and_scales[r] = {mean, scale};
  });
  const Lines x_columns(call["x"], ~last), dout_columns(call["dout"], ~last);
  for_each(x_columns.count(), x_columns.length(), [&](int64_t column) {
    const Line x = x_columns[column], dout = dout_columns[column];
    double weighted = 0, plain = 0;
    for (int64_t r = 0; r < x.size(); ++r) {
      const auto [mean, scale] = means_and_scales[r];
      weighted += dout[r] * (x[r] - mean) * scale;
      plain += dout[r];
    }
    dweight.Set(column, weighted);
    dbias.Set(column, plain);
  });
}

Described DescribeSoftmax(const Call& call) {
  KS_RETURN_IF_ERROR(RequireShape(call, "y", call.first().shape));
  return Out(call["y"].dtype, call["y"].shape);
}

void RunSoftmax(const Call& call, ForEach for_each) {
  const bool is_log = call.name() == "log_softmax_backward";
  const unsigned axes = 1U << call.axis();
  const Lines douts(call["dout"], axes), results(call["y"], axes), outputs(call["out"], axes);
  for_each(douts.count(), douts.length(), [&](int64_t r) {
    const Line dout = douts[r], y = results[r], dx = outputs[r];
    double sum = 0;
    for (int64_t i = 0; i < y.size(); ++i) sum += is_log ? dout[i] : dout[i] * y[i];
    for (int64_t i = 0; i < y.size(); ++i)
      dx.Set(i, is_log ? dout[i] - std::exp(y[i]) * sum : y[i] * (dout[i] - sum));
  });
}

Described DescribeRope(const Call& call) {
  KS_RETURN_IF_ERROR(RequireFloat("dout", call.first()));
  if (call.first().rank() != 3 && call.first().rank() != 4)
    return BadShape(call, "dout", "send [B, T, H, D] or [T, H, D]");
  return ForwardRope(call).Describe();
}

ValueRules RopeRules(const Call& call) {
  if (!call.has("cos")) return {{"positions", INT32_MIN, INT32_MAX}};  // As the forward op's.
  return {IndicesBelow("positions", call["cos"].shape[0])};
}

// A rotation's transpose turns by the opposite angle.
void RunRope(const Call& call, ForEach for_each) {
  const Rope forward = ForwardRope(call);
  const Dims& shape = call.first().shape;
  const int last = call.first().rank() - 1;
  const Lines douts = Lines::Along(call.first(), last), outputs = Lines::Along(call["out"], last);
  const Line positions(BroadcastTo(call["positions"], {shape.begin(), shape.end() - 2}));
  const Line cosines(call["cos"]), sines(call["sin"]);
  const int64_t pairs = forward.effective_rotary_dim() / 2;
  const double theta = forward.theta.value_or(Rope::kDefaultTheta);
  const bool interleaved = call.flag("interleaved");
  for_each(douts.count(), douts.length(), [&](int64_t r) {
    const Line dout = douts[r], dx = outputs[r];
    const int64_t position = positions.Integer(r / shape[last - 1]);
    for (int64_t n = 0; n < pairs; ++n) {
      const double angle = static_cast<double>(position) *
                           std::pow(theta, -static_cast<double>(n) / static_cast<double>(pairs));
      const double cos = cosines.present() ? cosines[position * pairs + n] : std::cos(angle);
      const double sin = sines.present() ? sines[position * pairs + n] : std::sin(angle);
      const int64_t a = interleaved ? 2 * n : n, b = interleaved ? 2 * n + 1 : n + pairs;
      dx.Set(a, dout[a] * cos + dout[b] * sin);
      dx.Set(b, dout[b] * cos - dout[a] * sin);
    }
    for (int64_t d = 2 * pairs; d < dx.size(); ++d) dx.Copy(d, dout, d);
  });
}

Described DescribeGate(const Call& call) {
  const Tensor& gate = call["gate"];
  KS_RETURN_IF_ERROR(RequireShape(call, "up", gate.shape));
  OutputSpecs specs = {{"out", gate.dtype, gate.shape}};
  Dims shape = gate.shape;
  if (call.has("up")) {
    specs.push_back({"dup", call["up"].dtype, shape});
  } else if (shape.empty() || shape.back() % 2 != 0) {
    return BadShape(call, "gate", "without up, its last size must be even");
  } else {
    shape.back() /= 2;
  }
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", shape));
  // The forward op's rules for its options hold here too, though not those for its dtypes.
  GatedActivation forward = ForwardGate(call);
  forward.gate.dtype = DType::kFloat32;
  if (forward.up.present()) forward.up.dtype = DType::kFloat32;
  KS_RETURN_IF_ERROR(forward.Describe().status());
  return specs;
}

// As in PyTorch, a clamp passes the gradient at its bounds.
void RunGate(const Call& call, ForEach for_each) {
  const GatedActivation forward = ForwardGate(call);
  const Line gates(forward.Halves()[0]), ups(forward.Halves()[1]), dout(call["dout"]);
  const Line dgate(GateGradients(call)[0]), dup(GateGradients(call)[1]);
  const double limit = forward.limit.value_or(kInf), alpha = call.real("alpha");
  const double up_offset = call.real("up_offset");
  for_each(dout.size(), 1, [&](int64_t i) {
    const double gate = std::min(gates[i], limit);
    const double up = std::clamp(ups[i], -limit, limit) + up_offset;
    const double activated = alpha == 1 ? ActivateExactly(forward.activation, gate)
                                        : gate / (1 + std::exp(-alpha * gate));
    dgate.Set(i, gates[i] > limit ? 0 : dout[i] * up * Slope(forward.activation, alpha * gate));
    dup.Set(i, std::abs(ups[i]) > limit ? 0 : dout[i] * activated);
  });
}

Described DescribeEmbedding(const Call& call) {
  const Tensor& dout = call.first();
  if (dout.rank() == 0) return BadShape(call, "dout", "send [..., D]");
  KS_RETURN_IF_ERROR(RequireShape(call, "ids", {dout.shape.begin(), dout.shape.end() - 1}));
  return Out(dout.dtype, {call.integer("num_embeddings"), dout.shape.back()});
}

// Each row of the table adds up its own tokens' rows in order, so that every run gives the same
// bits.
void RunEmbedding(const Call& call, ForEach for_each) {
  const Line ids(call["ids"]);
  const Lines douts = Lines::Along(call.first(), call.first().rank() - 1);
  const Lines table = Lines::Along(call["out"], 1);
  if (table.length() == 0) return;
  std::vector<int64_t> first_token(table.count(), -1), next_token(ids.size());
  for (int64_t token = ids.size() - 1; token >= 0; --token)
    next_token[token] = std::exchange(first_token[ids.Integer(token)], token);
  for_each(table.count(), table.length(), [&](int64_t id) {
    std::vector<double> sums(table.length());
    for (int64_t token = first_token[id]; token >= 0; token = next_token[token]) {
      const Line dout = douts[token];
      for (int64_t d = 0; d < dout.size(); ++d) sums[d] += dout[d];
    }
    const Line row = table[id];
    for (int64_t d = 0; d < row.size(); ++d) row.Set(d, sums[d]);
  });
}

constexpr Argument kDout =
    FloatTensor("dout", "The gradient of the forward op's output").Required("float32:4x256");
constexpr Argument kX = FloatTensor("x", "What was normalised: with a residual, residual_out")
                            .Required("float32:4x256");
constexpr Argument kWeight = FloatTensor("weight", "The forward op's").Example("float32:256");
constexpr Argument kEps = Real("eps", "The forward op's").Within(0);
constexpr Argument kDx = Result("out", "The gradient of the forward op's input");
constexpr Argument kDweight = Result("dweight", "That of a weight, in its dtype or else x's");
constexpr Argument kDbias = Result("dbias", "That of a bias, like dweight");

constexpr std::initializer_list<Argument> kSoftmaxArguments = {
    kDout, FloatTensor("y", "The forward op's output").Required("float32:4x256"), kDim.Default(-1),
    kDx};

constexpr Spec kSpecs[] = {
    {"rms_norm_backward",
     "The gradients of rms_norm",
     {kDout, kX, kWeight, kEps.Default(1e-6), kDx, kDweight, kDbias},
     DescribeNorm,
     RunNorm},
    {"layer_norm_backward",
     "The gradients of layer_norm",
     {kDout, kX, kWeight, kEps.Default(1e-5), kDx, kDweight, kDbias},
     DescribeNorm,
     RunNorm},
    {"softmax_backward", "The gradient of softmax", kSoftmaxArguments, DescribeSoftmax, RunSoftmax},
    {"log_softmax_backward", "The gradient of log_softmax", kSoftmaxArguments, DescribeSoftmax,
     RunSoftmax},
    {"rope_backward",
     "The gradient of rope's x, or of its k. The other fields are the forward op's.",
     {kDout.Required("float32:16x4x64"),
      IndexTensor("positions", "[B, T], or [T] for every sequence").Required("int32:16"),
      FloatTensor("cos", "[positions, R / 2]"), FloatTensor("sin", "Likewise"),
      Real("theta", "Without those tables; default 10000"),
      Integer("rotary_dim", "R; by default twice the width of cos, or else D"),
      Flag("interleaved", "Pairs are neighbours, not halves"), kDx},
     DescribeRope,
     RunRope,
     RopeRules},
    {"gated_activation_backward",
     "The gradients of gated_activation",
     {kDout.Required("float32:4x128"),
      FloatTensor("gate", "Without up, its last dimension holds both halves")
          .Required("float32:4x256"),
      FloatTensor("up", "Like gate"),
      OneOf("activation", "silu relu gelu gelu_tanh sigmoid", "Default silu"),
      Real("limit", "The forward op's"), Real("alpha", "Likewise").Default(1),
      Real("up_offset", "Likewise").Default(0), Flag("interleaved", "Likewise"),
      Result("out", "The gradient of gate"), Result("dup", "That of up, if it is given")},
     DescribeGate,
     RunGate},
    {"embedding_backward",
     "The gradient of embedding's table",
     {kDout, IndexTensor("ids", "The forward op's").Required("int32:4"),
      Integer("num_embeddings", "The table's rows").Required("100").Within(0, kLargestSize),
      Result("out", "[num_embeddings, D], in dout's dtype")},
     DescribeEmbedding,
     RunEmbedding,
     [](const Call& call) {
       return ValueRules{IndicesBelow("ids", call.integer("num_embeddings"))};
     }},
};

}  // namespace

Rope ForwardRope(const Call& call) {
  Rope rope{
      .x = call.first(), .positions = call["positions"], .cos = call["cos"], .sin = call["sin"]};
  rope.positions.dtype = DType::kInt32;
  if (call.has("rotary_dim")) rope.rotary_dim = call.integer("rotary_dim");
  if (call.has("theta")) rope.theta = static_cast<float>(call.real("theta"));
  return rope;
}

GatedActivation ForwardGate(const Call& call) {
  using enum Activation;
  constexpr std::array kByChoice = {kSilu, kRelu, kGelu, kGeluTanh, kSigmoid};
  GatedActivation forward{.gate = call["gate"],
                          .up = call["up"],
                          .out = call["dout"],
                          .activation = kByChoice.at(call.integer("activation")),
                          .alpha = static_cast<float>(call.real("alpha")),
                          .up_offset = static_cast<float>(call.real("up_offset")),
                          .interleaved = call.flag("interleaved")};
  if (call.has("limit")) forward.limit = static_cast<float>(call.real("limit"));
  return forward;
}

std::array<Tensor, 2> GateGradients(const Call& call) {
  GatedActivation gradients = ForwardGate(call);
  gradients.gate = call["out"];
  gradients.up = call["dup"];
  return gradients.Halves();
}

std::span<const Spec> BackwardSpecs() { return kSpecs; }

}  // namespace kernelserve::host
