#include "client/kernelctl/ops/op_guide.h"

#include <cstdlib>

namespace kernelserve::ctl {
namespace {

OpGuide AttentionGuide(const v1::AttentionOp& op) {
  const char* shape = op.layout() == v1::LAYOUT_BHSD ? "float16:1x8x512x64" : "float16:1x512x8x64";
  return {"out = softmax(scale * q k^T) v",
          "--q=q.npy --k=kv.safetensors:k --v=kv.safetensors:v --causal",
          {{"q", shape}, {"k", shape}, {"v", shape}},
          {{"q", "[B, Sq, Hq, D], in the default layout"},
           {"k", "[B, Skv, Hkv, D]; Hq is a multiple of Hkv"},
           {"v", "[B, Skv, Hkv, Dv]"},
           {"out", "[B, Sq, Hq, Dv]"},
           {"lse", "[B, Hq, Sq]; implies --return_lse"},
           {"layout", "The order of dimensions; default bshd"},
           {"scale", "Default 1 / sqrt(D)"},
           {"causal", "Hide the keys after each query's position"},
           {"align", "Where queries sit among the keys; default bottom_right"},
           {"window", "Keys seen on each side of a query; -1 or nothing is unbounded"},
           {"return_lse", "Also compute each row's log-sum-exp"},
           {"out_dtype", "Default q's"}}};
}

OpGuide GemmGuide() {
  return {"out = activation(alpha * (a @ b) + beta * c + bias)",
          "--a=float16:64x768 --b=model.safetensors:fc.weight --trans_b --dtype=float16",
          {{"a", "float16:512x512"}, {"b", "float16:512x512"}},
          {{"a", "[..., M, K]"},
           {"b", "[..., K, N]"},
           {"c", "Broadcasts to out"},
           {"bias", "[N]"},
           {"out", "[..., M, N]"},
           {"trans_a", "a is [..., K, M]"},
           {"trans_b", "b is [..., N, K]"},
           {"alpha", "Default 1"},
           {"beta", "Default 1 with --c, else 0"},
           {"activation", "Default none"},
           {"out_dtype", "Default a's"}}};
}

OpGuide SampleGuide() {
  return {"Draw a token from each row of logits; options take one value, or one for each row",
          "--logits=logits.npy --top_k=50 --top_p=0.9 --seed=7",
          {{"logits", "float32:8x32000"}},
          {{"logits", "[B, V]"},
           {"tokens", "[B]"},
           {"temperature", "0 takes the largest logit; default 1"},
           {"top_k", "Keep the k largest logits; default all"},
           {"top_p", "Keep the likeliest tokens, up to this total; default 1"},
           {"min_p", "Keep tokens this many times as likely as the likeliest; default 0"},
           {"seed", "By default the server picks one for each row"},
           {"offset", "The place in the seed's random stream; default 0"}}};
}

OpGuide KindGuide(const v1::Op& op) {
  switch (op.kind_case()) {
    case v1::Op::kAttention:
      return AttentionGuide(op.attention());
    case v1::Op::kGemm:
      return GemmGuide();
    case v1::Op::kSample:
      return SampleGuide();
    case v1::Op::KIND_NOT_SET:
      break;
  }
  std::abort();
}

}  // namespace

OpGuide GuideFor(const v1::Op& op) {
  OpGuide guide = KindGuide(op);
  guide.flag_help.insert(
      {{"backend", "Run on this backend or fail"},
       {"device", "Such as cuda:0; default the server's first"},
       {"warm_up", "Wait for a backend's plan rather than use the next backend"}});
  return guide;
}

}  // namespace kernelserve::ctl
