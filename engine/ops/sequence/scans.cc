// The arguments and shape rules of Mamba's two scans and the gated delta rule.
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "absl/strings/match.h"
#include "engine/ops/host/families.h"
#include "engine/ops/sequence/operands.h"
#include "engine/ops/sequence/sequence.h"

namespace kernelserve::host {
namespace {

ScanKind KindOfScan(const Call& call) {
  if (absl::StartsWith(call.name(), "gated")) return ScanKind::kDelta;
  return absl::StartsWith(call.name(), "ssd") ? ScanKind::kSsd : ScanKind::kSelective;
}

// A forward op's output is like `values`. A backward op has one for each input that is given.
Described Outputs(const Call& call, const char* values,
                  std::initializer_list<std::pair<const char*, const char*>> gradients) {
  if (!call.has("dout")) return Out(call[values].dtype, call[values].shape);
  KS_RETURN_IF_ERROR(RequireShape(call, "dout", call[values].shape));
  OutputSpecs outputs;
  for (const auto& [input, gradient] : gradients) {
    if (call.has(input)) outputs.push_back({gradient, call[input].dtype, call[input].shape});
  }
  return outputs;
}

// Checks the tensor of keys. Without groups, it has no dimension for them.
absl::Status CheckKeys(const Call& call, const char* name, const Dims& tokens, int64_t heads,
                       bool has_groups) {
  KS_ASSIGN_OR_RETURN(const Dims own,
                      TokenShape(call, name, has_groups ? "groups, channels" : "channels"));
  const Tensor& keys = call[name];
  if (own != tokens) return BadShape(call, name, "its tokens must be " + ToString(tokens));
  if (has_groups && heads % SizeFromEnd(keys, 2) != 0)
    return BadShape(call, name, absl::StrCat("its groups must divide the ", heads, " heads"));
  return RequireSize(name, keys, keys.rank() - 1, 1, ScanParams::kMostKeys);
}

Described DescribeMamba(const Call& call) {
  const bool is_ssd = KindOfScan(call) == ScanKind::kSsd;
  KS_ASSIGN_OR_RETURN(const Dims tokens,
                      TokenShape(call, "x", is_ssd ? "heads, channels" : "channels"));
  const Dims& x = call["x"].shape;
  const int64_t heads = x[tokens.size()];
  KS_RETURN_IF_ERROR(CheckKeys(call, "B", tokens, heads, is_ssd));
  const int64_t keys = call["B"].shape.back();
  KS_RETURN_IF_ERROR(RequireShape(call, "C", call["B"].shape));
  KS_RETURN_IF_ERROR(RequireShape(call, "dt", Joined(tokens, {heads})));
  KS_RETURN_IF_ERROR(RequireShape(call, "A", is_ssd ? Dims{heads} : Dims{heads, keys}));
  KS_RETURN_IF_ERROR(RequireShape(call, "D", {heads}));
  KS_RETURN_IF_ERROR(RequireShape(call, "z", x));
  KS_RETURN_IF_ERROR(RequireShape(call, "dt_bias", {heads}));
  KS_RETURN_IF_ERROR(CheckStates(call, is_ssd ? Dims{heads, x.back(), keys} : Dims{heads, keys}));
  return Outputs(call, "x",
                 {{"x", "out"},
                  {"dt", "ddt"},
                  {"A", "dA"},
                  {"B", "dB"},
                  {"C", "dC"},
                  {"D", "dD"},
                  {"z", "dz"},
                  {"dt_bias", "ddt_bias"}});
}

Described DescribeDelta(const Call& call) {
  KS_ASSIGN_OR_RETURN(const Dims tokens, TokenShape(call, "v", "heads, channels"));
  const Dims& v = call["v"].shape;
  const int64_t heads = v[tokens.size()];
  KS_RETURN_IF_ERROR(CheckKeys(call, "q", tokens, heads, /*has_groups=*/true));
  KS_RETURN_IF_ERROR(RequireShape(call, "k", call["q"].shape));
  KS_RETURN_IF_ERROR(RequireShape(call, "g", Joined(tokens, {heads})));
  KS_RETURN_IF_ERROR(RequireShape(call, "beta", Joined(tokens, {heads})));
  if (call.has("scale"))
    KS_RETURN_IF_ERROR(RequireFinite("scale", static_cast<float>(call.real("scale"))));
  KS_RETURN_IF_ERROR(CheckStates(call, {heads, call["q"].shape.back(), v.back()}));
  return Outputs(call, "v",
                 {{"q", "out"}, {"k", "dk"}, {"v", "dv"}, {"g", "dg"}, {"beta", "dbeta"}});
}

void Run(const Call& call, ForEach for_each, ErrorRecord& errors) {
  if (!BeginSequences(call, errors)) return;
  (call.has("dout") ? ComputeScanGradients : ComputeScan)(ScanOf(call), for_each);
}

double MoreFlops(const Call& call) {
  const bool is_delta = KindOfScan(call) == ScanKind::kDelta;
  const auto updates = static_cast<double>(call[is_delta ? "v" : "x"].elements()) *
                       SizeFromEnd(call[is_delta ? "k" : "B"], 1);
  return updates * (is_delta ? 7 : 5) * (call.has("dout") ? 4 : 1);
}

// Random values would make the state grow without bound.
void MakeScanPlausible(const Call& call) {
  MakeSequencesPlausible(call);
  const auto change = [&](const char* name, auto rule) {
    if (!call.has(name)) return;
    const Line values(WithoutBroadcast(call[name]));
    for (int64_t i = 0; i < values.size(); ++i) values.Set(i, rule(values[i]));
  };
  for (const char* name : {"dt", "dt_bias", "beta"})
    change(name, [](double x) { return Sigmoid(x) / 2; });
  for (const char* name : {"A", "g"}) change(name, [](double x) { return -Sigmoid(x) / 4; });
  if (call.has("k")) {
    const double norm = std::sqrt(SizeFromEnd(call["k"], 1));
    change("k", [&](double x) { return std::tanh(x) / norm; });
  }
}

constexpr Spec ScanSpec(const char* name, const char* summary,
                        std::initializer_list<Argument> arguments,
                        Described (*describe)(const Call&)) {
  return {.name = name,
          .summary = summary,
          .arguments = arguments,
          .describe = describe,
          .more_flops = MoreFlops,
          .try_run = Run,
          .explain = ExplainSequenceFault,
          .make_plausible = MakeScanPlausible};
}

constexpr Argument kChannels = FloatTensor("x", "[B, T, C]").Required("float32:2x32x64");
constexpr Argument kChannelSteps = FloatTensor("dt", "Like x").Required("float32:2x32x64");
constexpr Argument kChannelRates = FloatTensor("A", "[C, N]").Required("float32:64x16");
constexpr Argument kB = FloatTensor("B", "[B, T, N]").Required("float32:2x32x16");
constexpr Argument kC = FloatTensor("C", "Like B").Required("float32:2x32x16");
constexpr Argument kChannelD = FloatTensor("D", "[C]: adds D * x");

constexpr Argument kHeads = FloatTensor("x", "[B, T, H, P]").Required("float32:2x32x4x16");
constexpr Argument kHeadSteps = FloatTensor("dt", "[B, T, H]").Required("float32:2x32x4");
constexpr Argument kHeadRates = FloatTensor("A", "[H]").Required("float32:4");
constexpr Argument kGroupB =
    FloatTensor("B", "[B, T, G, N]; head h reads group h / (H / G)").Required("float32:2x32x2x8");
constexpr Argument kGroupC = kC.Required("float32:2x32x2x8");
constexpr Argument kHeadD = FloatTensor("D", "[H]: adds D * x");

constexpr Argument kZ = FloatTensor("z", "Like x: multiplies the output by silu(z)");
constexpr Argument kDtBias = FloatTensor("dt_bias", "Shaped as D is: added to dt");
constexpr Argument kSoftplus = Flag("dt_softplus", "Take the softplus of dt + dt_bias");
constexpr Argument kLikeX = Result("out", "Like x");
constexpr Argument kDx = Result("out", "The gradient of x");
constexpr Argument kDdt = Result("ddt", "That of dt");
constexpr Argument kDA = Result("dA", "That of A");
constexpr Argument kDB = Result("dB", "That of B");
constexpr Argument kDC = Result("dC", "That of C");
constexpr Argument kDD = Result("dD", "That of D, if it is given");
constexpr Argument kDz = Result("dz", "That of z, if it is given");
constexpr Argument kDdtBias = Result("ddt_bias", "That of dt_bias, if it is given");

constexpr Argument kQ =
    FloatTensor("q", "[B, T, G, K]; head h reads group h / (H / G)").Required("float32:2x8x4x16");
constexpr Argument kK = FloatTensor("k", "Like q").Required("float32:2x8x4x16");
constexpr Argument kV = FloatTensor("v", "[B, T, H, V]").Required("float32:2x8x4x32");
constexpr Argument kG =
    FloatTensor("g", "[B, T, H]: the log of the decay").Required("float32:2x8x4");
constexpr Argument kBeta = FloatTensor("beta", "[B, T, H]").Required("float32:2x8x4");
constexpr Argument kScale = Real("scale", "Of the output; by default 1 / sqrt(K)");

// clang-format off
constexpr std::initializer_list<Argument> kSelective = {
    kChannels, kChannelSteps, kChannelRates, kB, kC, kChannelD, kZ, kDtBias, kSoftplus, kCuSeqlens,
    State("state", "[rows, C, N], advanced in place"), kStateIndices, kHasInitialState, kLikeX};
constexpr std::initializer_list<Argument> kSelectiveBackward = {
    kOutGradient.Required("float32:2x32x64"),
    kChannels, kChannelSteps, kChannelRates, kB, kC, kChannelD, kZ, kDtBias, kSoftplus, kCuSeqlens,
    kDx, kDdt, kDA, kDB, kDC, kDD, kDz, kDdtBias};
constexpr std::initializer_list<Argument> kSsd = {
    kHeads, kHeadSteps, kHeadRates, kGroupB, kGroupC, kHeadD, kZ, kDtBias, kSoftplus, kCuSeqlens,
    State("state", "[rows, H, P, N], advanced in place"), kStateIndices, kHasInitialState, kLikeX};
constexpr std::initializer_list<Argument> kSsdBackward = {
    kOutGradient.Required("float32:2x32x4x16"),
    kHeads, kHeadSteps, kHeadRates, kGroupB, kGroupC, kHeadD, kZ, kDtBias, kSoftplus, kCuSeqlens,
    kDx, kDdt, kDA, kDB, kDC, kDD, kDz, kDdtBias};
constexpr std::initializer_list<Argument> kDelta = {
    kQ, kK, kV, kG, kBeta, kScale, kCuSeqlens,
    State("state", "[rows, H, K, V], advanced in place"), kStateIndices, kHasInitialState,
    Result("out", "Like v")};
constexpr std::initializer_list<Argument> kDeltaBackward = {
    kOutGradient.Required("float32:2x8x4x32"), kQ, kK, kV, kG, kBeta, kScale, kCuSeqlens,
    Result("out", "The gradient of q"), Result("dk", "That of k"), Result("dv", "That of v"),
    Result("dg", "That of g"), Result("dbeta", "That of beta")};
// clang-format on

constexpr Spec kSpecs[] = {
    ScanSpec("selective_scan", "Mamba's scan: h = exp(dt A) h + dt x B, and out = h C", kSelective,
             DescribeMamba),
    ScanSpec("selective_scan_backward", "The gradients of selective_scan with no state",
             kSelectiveBackward, DescribeMamba),
    ScanSpec("ssd_scan", "Mamba-2's scan: selective_scan with one decay for each head", kSsd,
             DescribeMamba),
    ScanSpec("ssd_scan_backward", "The gradients of ssd_scan with no state", kSsdBackward,
             DescribeMamba),
    ScanSpec("gated_delta_rule",
             "Linear attention: S = exp(g) S, then S += k beta (v - k S), and out = scale q S",
             kDelta, DescribeDelta),
    ScanSpec("gated_delta_rule_backward", "The gradients of gated_delta_rule with no state",
             kDeltaBackward, DescribeDelta),
};

}  // namespace

ScanParams ScanOf(const Call& call) {
  ScanParams p{.kind = KindOfScan(call), .sequences = SequencesOf(call)};
  const bool is_selective = p.kind == ScanKind::kSelective;
  const auto input = [&](const char* of_delta, const char* of_mamba) -> const Tensor& {
    return call[p.is_delta() ? of_delta : of_mamba];
  };
  const Tensor& keys = input("k", "B");
  const Tensor& values = input("v", "x");
  p.heads = SizeFromEnd(values, is_selective ? 1 : 2);
  p.lines = is_selective ? 1 : SizeFromEnd(values, 1);
  p.groups = is_selective ? 1 : SizeFromEnd(keys, 2);
  p.keys = SizeFromEnd(keys, 1);
  p.softplus = call.flag("dt_softplus");
  if (p.is_delta()) p.scale = call.has("scale") ? call.real("scale") : 1 / std::sqrt(p.keys);

  const char* const key_axes = is_selective ? "btc" : "bthc";
  const char* const value_axes = is_selective ? "bth" : "bthc";
  const char* const rate_axes = is_selective ? "hc" : "h";
  p.q = ViewOf(input("q", "C"), key_axes);
  p.k = ViewOf(keys, key_axes);
  p.v = ViewOf(values, value_axes);
  p.gate = ViewOf(input("g", "dt"), "bth");
  p.beta = ViewOf(call["beta"], "bth");
  p.z = ViewOf(call["z"], value_axes);
  p.a = ViewOf(call["A"], rate_axes);
  p.d = ViewOf(call["D"], "h");
  p.dt_bias = ViewOf(call["dt_bias"], "h");
  if (!call.has("dout")) {
    p.out = ViewOf(call["out"], value_axes);
    p.state = ViewOf(call["state"], is_selective ? "bhc" : p.is_delta() ? "bhct" : "bhtc");
    return p;
  }
  p.dout = ViewOf(call["dout"], value_axes);
  p.dq = ViewOf(input("out", "dC"), key_axes);
  p.dk = ViewOf(input("dk", "dB"), key_axes);
  p.dv = ViewOf(input("dv", "out"), value_axes);
  p.dgate = ViewOf(input("dg", "ddt"), "bth");
  p.dbeta = ViewOf(call["dbeta"], "bth");
  p.dz = ViewOf(call["dz"], value_axes);
  p.da = ViewOf(call["dA"], rate_axes);
  p.dd = ViewOf(call["dD"], "h");
  p.ddt_bias = ViewOf(call["ddt_bias"], "h");
  return p;
}

std::span<const Spec> RecurrenceSpecs() { return kSpecs; }

}  // namespace kernelserve::host
