// A short convolution of each channel along its sequence, and its gradients.
#include <algorithm>
#include <vector>

#include "engine/ops/host/families.h"
#include "engine/ops/sequence/operands.h"
#include "engine/ops/sequence/sequence.h"

namespace kernelserve::host {
namespace {

constexpr int64_t kMostTaps = 4096;

Described Describe(const Call& call) {
  KS_RETURN_IF_ERROR(TokenShape(call, "x", "channels").status());
  const Tensor& x = call["x"];
  const Tensor& weight = call["weight"];
  const int64_t channels = x.shape.back();
  if (weight.rank() != 2 || weight.shape[0] != channels)
    return BadShape(call, "weight", absl::StrCat("send [", channels, ", width]"));
  KS_RETURN_IF_ERROR(RequireSize("weight", weight, 1, 1, kMostTaps));
  KS_RETURN_IF_ERROR(RequireShape(call, "bias", {channels}));
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", x.shape));
  KS_RETURN_IF_ERROR(CheckStates(call, {weight.shape[1] - 1, channels}));
  OutputSpecs outputs = {{"out", x.dtype, x.shape}};
  if (!call.has("dout")) return outputs;
  outputs.push_back({"dweight", weight.dtype, weight.shape});
  if (call.has("bias")) outputs.push_back({"dbias", call["bias"].dtype, {channels}});
  return outputs;
}

// One channel of one sequence, behind the width - 1 inputs that came before it.
class Channel {
 public:
  Channel(const ConvolutionParams& p, int sequence, int channel)
      : p_(p),
        sequence_(sequence),
        channel_(channel),
        taps_(p.width),
        inputs_(p.width - 1 + p.sequences.Length(sequence)),
        bias_(Load(p.bias, channel * p.bias.channel_stride)) {
    for (int j = 0; j < p.width; ++j) taps_[j] = Load(p.weight, At(p.weight, 0, j));
    if (length() > 0 && p.sequences.Continues(sequence)) {
      for (int j = 0; j < p.width - 1; ++j) inputs_[j] = Load(p.state, StateAt(j));
    }
    for (int t = 0; t < length(); ++t) inputs_[p.width - 1 + t] = Load(p.x, TokenAt(p.x, t));
  }

  void Forward() const {
    for (int t = 0; t < length(); ++t)
      Store(p_.out, TokenAt(p_.out, t), p_.silu ? Silu(Sum(t)) : Sum(t));
    for (int j = 0; j < p_.width - 1 && length() > 0; ++j)
      Store(p_.state, StateAt(j), inputs_[length() + j]);
  }

  // Adds to the gradients of the taps and the bias.
  void Backward(std::vector<double>& dtaps, double& dbias) const {
    std::vector<double> dinputs(inputs_.size());
    for (int t = 0; t < length(); ++t) {
      const double dsum = Load(p_.dout, TokenAt(p_.dout, t)) * (p_.silu ? SiluSlope(Sum(t)) : 1);
      dbias += dsum;
      for (int j = 0; j < p_.width; ++j) {
        dtaps[j] += dsum * inputs_[t + j];
        dinputs[t + j] += dsum * taps_[j];
      }
    }
    for (int t = 0; t < length(); ++t) Store(p_.dx, TokenAt(p_.dx, t), dinputs[p_.width - 1 + t]);
  }

 private:
  int length() const { return p_.sequences.Length(sequence_); }
  int64_t At(const HeadsView& view, int batch, int token) const {
    return view.Offset(batch, 0, token) + channel_ * view.channel_stride;
  }
  int64_t TokenAt(const HeadsView& view, int t) const {
    return At(view, sequence_, p_.sequences.Start(sequence_) + t);
  }
  int64_t StateAt(int j) const { return At(p_.state, p_.sequences.StateRow(sequence_), j); }

  double Sum(int t) const {
    double sum = bias_;
    for (int j = 0; j < p_.width; ++j) sum += taps_[j] * inputs_[t + j];
    return sum;
  }

  const ConvolutionParams& p_;
  int sequence_, channel_;
  std::vector<double> taps_, inputs_;
  double bias_;
};

void Run(const Call& call, ForEach for_each, ErrorRecord& errors) {
  if (!BeginSequences(call, errors)) return;
  const ConvolutionParams p = ConvolutionOf(call);
  for_each(p.channels, p.sequences.Rows() * p.width, [&](int64_t c) {
    std::vector<double> dtaps(p.width);
    double dbias = 0;
    for (int b = 0; b < p.sequences.count; ++b) {
      const Channel channel(p, b, static_cast<int>(c));
      p.dout.present() ? channel.Backward(dtaps, dbias) : channel.Forward();
    }
    for (int j = 0; j < p.width; ++j)
      Store(p.dweight, p.dweight.Offset(0, 0, j) + c * p.dweight.channel_stride, dtaps[j]);
    Store(p.dbias, c * p.dbias.channel_stride, dbias);
  });
}

double MoreFlops(const Call& call) {
  return (call.has("dout") ? 6.0 : 2.0) * static_cast<double>(call["x"].elements()) *
         static_cast<double>(call["weight"].shape[1]);
}

constexpr Argument kX = FloatTensor("x", "[B, T, C]").Required("float32:2x32x64");
constexpr Argument kWeight =
    FloatTensor("weight", "[C, W]; the last tap is the current token's").Required("float32:64x4");
constexpr Argument kBias = FloatTensor("bias", "[C]").Example("float32:64");
constexpr Argument kActivation = OneOf("activation", "silu", "By default none");

constexpr Spec kSpecs[] = {
    {.name = "causal_conv1d",
     .summary = "Convolves each channel with its last W inputs",
     .arguments = {kX, kWeight, kBias, kActivation, kCuSeqlens,
                   State("state", "[rows, W - 1, C]: the last inputs, advanced in place"),
                   kStateIndices, kHasInitialState, Result("out", "Like x")},
     .describe = Describe,
     .more_flops = MoreFlops,
     .try_run = Run,
     .explain = ExplainSequenceFault,
     .make_plausible = MakeSequencesPlausible},
    {.name = "causal_conv1d_backward",
     .summary = "The gradients of causal_conv1d with no state",
     .arguments = {kOutGradient.Required("float32:2x32x64"), kX, kWeight, kBias, kActivation,
                   kCuSeqlens, Result("out", "The gradient of x"),
                   Result("dweight", "That of weight"),
                   Result("dbias", "That of bias, if it is given")},
     .describe = Describe,
     .more_flops = MoreFlops,
     .try_run = Run,
     .explain = ExplainSequenceFault,
     .make_plausible = MakeSequencesPlausible},
};

}  // namespace

ConvolutionParams ConvolutionOf(const Call& call) {
  ConvolutionParams p{.sequences = SequencesOf(call),
                      .channels = SizeFromEnd(call["x"], 1),
                      .width = SizeFromEnd(call["weight"], 1),
                      .silu = call.has("activation"),
                      .x = ViewOf(call["x"], "btc"),
                      .weight = ViewOf(call["weight"], "ct"),
                      .bias = ViewOf(call["bias"], "c"),
                      .state = ViewOf(call["state"], "btc"),
                      .dout = ViewOf(call["dout"], "btc"),
                      .dweight = ViewOf(call["dweight"], "ct"),
                      .dbias = ViewOf(call["dbias"], "c")};
  (p.dout.present() ? p.dx : p.out) = ViewOf(call["out"], "btc");
  return p;
}

std::span<const Spec> CausalConvolutionSpecs() { return kSpecs; }

}  // namespace kernelserve::host
