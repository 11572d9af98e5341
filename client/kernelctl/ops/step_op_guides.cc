#include "client/kernelctl/ops/op_guide.h"

namespace kernelserve::ctl {
namespace {

constexpr const char* kRows = "float16:64x4096";

OpGuide NormGuide(bool centred) {
  return {centred ? "out = (x - mean) / sqrt(variance + eps) * weight + bias, along the last axis"
                  : "out = x / sqrt(mean(x^2) + eps) * weight + bias, along the last axis",
          "--x=float16:4x256 --weight=float16:256 --residual=float16:4x256",
          {{"x", kRows}},
          {{"weight", "One value for each column"},
           {"bias", "One value for each column"},
           {"residual", "Like x, to which it is added first"},
           {"residual_out", "That sum"},
           {"eps", centred ? "Default 1e-5" : "Default 1e-6"}}};
}

OpGuide ArithmeticGuide(const std::string& sign) {
  return {"out = a " + sign + " b, with NumPy's broadcasting",
          "--a=float16:4x256 --b=float16:256",
          {{"a", kRows}, {"b", kRows}},
          {{"a", "Floats, or int32"}, {"b", "Of a's dtype"}, {"out", "Of a's dtype"}}};
}

OpGuide RopeGuide() {
  return {"Rotary position embedding",
          "--x=float16:1x16x8x64 --k=float16:1x16x2x64 --positions=int32:16 --theta=500000",
          {{"x", "float16:1x512x8x64"}, {"positions", "int32:512"}},
          {{"x", "[B, T, H, D] or [T, H, D]"},
           {"positions", "[B, T], or [T] for every sequence"},
           {"cos", "[positions, R / 2]; without it, the angles come from --theta"},
           {"sin", "Like cos"},
           {"theta", "Default 10000"},
           {"rotary_dim", "R, the channels that turn; default twice cos's width, or D"},
           {"interleaved", "Pair neighbours, not channels n and n + R / 2"},
           {"k", "Like x, with heads of its own"},
           {"k_out", "Like k"}}};
}

OpGuide RouteGuide() {
  return {"Pick each token's top_k experts, and sort the choices by expert",
          "--logits=float32:16x8 --top_k=2",
          {{"logits", "float32:512x64"}},
          {{"logits", "[T, E]"},
           {"top_k", "Required"},
           {"renormalize", "Take the softmax of the chosen logits only; default true"},
           {"experts", "[T, top_k]"},
           {"weights", "[T, top_k]"},
           {"mask", "[T, E]: 1 where chosen"},
           {"counts", "[E]"},
           {"offsets", "[E + 1]: the running sum of counts"},
           {"order", "[T * top_k]: the choices, sorted by expert"}}};
}

OpGuide GroupedGemmGuide() {
  return {"Multiply each expert's rows by its own matrix",
          "--a=float16:32x64 --b=float16:4x64x16 --offsets=int32:5",
          {{"a", "float16:512x512"}, {"b", "float16:8x512x512"}, {"offsets", "int32:9"}},
          {{"a", "[M, K], or [T, K] with --gather"},
           {"b", "[E, K, N], or a quantised weight [E, N, K]"},
           {"trans_b", "b is [E, N, K]"},
           {"offsets", "[E + 1]: where each expert's rows start"},
           {"order", "[M], from moe_route; for --gather or --weights"},
           {"gather", "Take each row from its token's row of a"},
           {"weights", "[T, M / T]: sum each token's rows, times these"},
           {"bias", "[E, N]"},
           {"a_scale", "As in gemm"},
           {"b_scale", "One value, or as in gemm for each expert"},
           {"activation", "Default none"},
           {"out_dtype", "As in gemm"},
           {"out", "[M, N], or [T, N] with --weights"}}};
}

OpGuide QuantizeGuide() {
  return {"out = cast(x / scale), which rounds and saturates",
          "--x=float16:4x256 --out_dtype=int8 --granularity=row",
          {{"x", kRows}},
          {{"out_dtype", "Required: int8, int4, a float8 or float4"},
           {"scale", "By default, found from each group's largest value"},
           {"granularity", "Which elements share a scale that is found; default tensor"},
           {"out_scale", "The scales that were found"}}};
}

OpGuide KindGuide(v1::Op::KindCase kind) {
  switch (kind) {
    case v1::Op::kUnpackWeight:
      return {"The matrix that a quantised weight stands for",
              "--weight=model.gguf:blk.0.ffn_up.weight --out=weight.npy",
              {{"weight", ""}},
              {{"weight", "A quantised .gguf tensor, or a layer with --format"},
               {"out", "[n, k] or [experts, n, k]"},
               {"out_dtype", "Default float32"}}};
    case v1::Op::kMoeRoute:
      return RouteGuide();
    case v1::Op::kGroupedGemm:
      return GroupedGemmGuide();
    case v1::Op::kQuantize:
      return QuantizeGuide();
    case v1::Op::kDequantize:
      return {"out = x * scale",
              "--x=int4:4x256 --scale=float32:4",
              {{"x", "int8:64x4096"}, {"scale", "float32:64"}},
              {{"x", "int8, float8 or narrower; a bit counts as -1 or +1"},
               {"scale", "Shaped like gemm's a_scale"},
               {"out_dtype", "Default float32"}}};
    case v1::Op::kEmbedding:
      return {"out = table[ids]",
              "--table=float16:1000x64 --ids=int32:2x16",
              {{"table", "float16:32000x512"}, {"ids", "int32:512"}},
              {{"table", "[V, D]"}, {"ids", "Of any shape"}, {"out", "[..., D]"}}};
    case v1::Op::kGather:
      return {"The entries of x along one axis, like NumPy's take",
              "--x=float16:2x16x64 --indices=int32:4 --axis=1",
              {{"x", kRows}, {"indices", "int32:16"}},
              {{"indices", "Of any shape"},
               {"axis", "If negative, from the end; default 0"},
               {"out", "x's shape, with that of the indices in place of the axis"}}};
    case v1::Op::kRmsNorm:
    case v1::Op::kLayerNorm:
      return NormGuide(/*centred=*/kind == v1::Op::kLayerNorm);
    case v1::Op::kSoftmax:
      return {"Softmax along the last axis", "--x=float16:4x256", {{"x", kRows}}};
    case v1::Op::kRope:
      return RopeGuide();
    case v1::Op::kGatedActivation:
      return {"out = activation(gate) * up",
              "--gate=float16:4x256 --up=float16:4x256 --activation=gelu",
              {{"gate", kRows}},
              {{"gate", "Without --up, its last dimension holds both halves"},
               {"up", "Like gate"},
               {"activation", "Default silu"},
               {"out", "Like up"},
               {"out_dtype", "Default the gate's"}}};
    case v1::Op::kCast:
      return {"Change the dtype, rounding to nearest even",
              "--x=float32:4x256 --out_dtype=float8_e4m3fn",
              {{"x", kRows}},
              {{"out_dtype", "Required"}}};
    case v1::Op::kAdd:
      return ArithmeticGuide("+");
    case v1::Op::kSubtract:
      return ArithmeticGuide("-");
    case v1::Op::kMultiply:
      return ArithmeticGuide("*");
    case v1::Op::kScale:
      return {"out = x * alpha",
              "--x=float16:4x256 --alpha=0.5",
              {{"x", kRows}},
              {{"alpha", "Default 1"}}};
    default:
      return {};
  }
}

}  // namespace

OpGuide StepOpGuide(const v1::Op& op) {
  OpGuide guide = KindGuide(op.kind_case());
  guide.flag_help.insert({{"x", "Of any shape"}, {"out", "Like x"}, {"out_dtype", "Default x's"}});
  return guide;
}

}  // namespace kernelserve::ctl
