#include "client/kernelctl/ops/op_guide.h"

namespace kernelserve::ctl {
namespace {

// What the forward and backward passes share.
OpGuide ScoresGuide(v1::Layout layout) {
  OpGuide guide{
      .flag_help = {
          {"q", "[B, Sq, Hq, D], in the default layout"},
          {"k", "[B, Skv, Hkv, D]; Hq is a multiple of Hkv"},
          {"v", "[B, Skv, Hkv, Dv]"},
          {"out", "[B, Sq, Hq, Dv]"},
          {"cu_seqlens_q", "[B + 1]: where each sequence's queries start, in thd"},
          {"cu_seqlens_kv", "[B + 1]: where each sequence's keys start, in thd"},
          {"seqused_q", "[B]: use only each sequence's first queries"},
          {"seqused_kv", "[B]: use only each sequence's first keys"},
          {"prefix_lens", "[B]: keys before this pass --causal and --window"},
          {"alibi_slopes", "[Hq] or [B, Hq]"},
          {"sinks", "[Hq]: one more score in each row, whose value is 0"},
          {"bias", "Added to the scores; broadcasts to [B, Hq, Sq, Skv]"},
          {"mask", "bool, true where visible; broadcasts to [B, Hq, Sq, Skv]"},
          {"block_mask", "bool [B, Hq, Sq / block, Skv / block]; B and Hq broadcast"},
          {"block_size", "Queries and keys in a block, or one number for both; default 128"},
          {"layout", "The order of dimensions; default bshd"},
          {"scale", "Default 1 / sqrt(D)"},
          {"causal", "Hide the keys after each query's position"},
          {"align", "Where queries sit among the keys; default bottom_right"},
          {"window", "Keys seen on each side of a query; -1 or nothing is unbounded"},
          {"softcap", "A score s becomes softcap * tanh(s / softcap); default none"},
          {"dropout", "The share of weights that are zeroed; default 0"}}};
  std::string shape = layout == v1::LAYOUT_BHSD ? "float16:1x8x512x64" : "float16:1x512x8x64";
  if (layout == v1::LAYOUT_THD) {
    shape = "float16:512x8x64";
    guide.default_offsets = {{"cu_seqlens_q", "int32:2"}, {"cu_seqlens_kv", "int32:2"}};
  }
  guide.default_inputs = {{"q", shape}, {"k", shape}, {"v", shape}};
  return guide;
}

OpGuide AttentionGuide(const v1::AttentionOp& op) {
  OpGuide guide = ScoresGuide(op.layout());
  guide.summary = "out = softmax(scale * q k^T) v";
  guide.example = "--q=q.npy --k=kv.safetensors:k --v=kv.safetensors:v --causal";
  guide.flag_help.insert(
      {{"block_table", "[B, max_pages]: makes k and v pools of pages; needs --seqused_kv"},
       {"page_layout", "The order of a pool's dimensions; default nhd"},
       {"q_scale", "One value or [Hkv]: multiplies a float8 or int8 q"},
       {"k_scale", "The same for k"},
       {"v_scale", "The same for v"},
       {"lse", "[B, Hq, Sq]; implies --return_lse"},
       {"row_max", "Like lse; implies --return_stats"},
       {"row_sum", "Like lse; implies --return_stats"},
       {"return_lse", "Also compute each row's log-sum-exp"},
       {"return_stats", "Also compute each row's largest score and sum of weights"},
       {"out_dtype", "Default q's, or bfloat16 if q is float8 or int8"},
       {"batch_invariant", "Give each sequence the same bits whatever else is in the batch"},
       {"seed", "For dropout; by default the server picks one"}});
  return guide;
}

OpGuide BackwardGuide(const v1::AttentionBackwardOp& op) {
  OpGuide guide = ScoresGuide(op.layout());
  guide.summary =
      "The gradients of attention, given the forward pass's inputs, options and outputs";
  guide.example = "--dout=dout.npy --q=q.npy --k=k.npy --v=v.npy --out=out.npy --lse=lse.npy";
  const std::string like_q = guide.default_inputs["q"];
  guide.default_inputs.insert(
      {{"dout", like_q},
       {"out", like_q},
       {"lse", op.layout() == v1::LAYOUT_THD ? "float32:8x512" : "float32:1x8x512"}});
  guide.flag_help.insert({{"dout", "The gradient of out"},
                          {"lse", "[B, Hq, Sq]"},
                          {"dq", "Like q"},
                          {"dk", "Like k"},
                          {"dv", "Like v"},
                          {"dsinks", "[Hq]; needs --sinks"},
                          {"seed", "The forward pass's; required with --dropout"}});
  return guide;
}

OpGuide GemmGuide() {
  return {"out = activation(alpha * (a @ b) + beta * c + bias)",
          "--a=float16:64x768 --b=model.safetensors:fc.weight --trans_b --dtype=float16",
          {{"a", "float16:512x512"}, {"b", "float16:512x512"}},
          {{"a", "[..., M, K]"},
           {"b", "[..., K, N], or a quantised weight [N, K]"},
           {"a_scale", "Multiplies a: one value, [M], or one for each block of 128"},
           {"b_scale", "The same for b, with [N]"},
           {"c", "Broadcasts to out"},
           {"bias", "[N]"},
           {"out", "[..., M, N]"},
           {"trans_a", "a is [..., K, M]"},
           {"trans_b", "b is [..., N, K]"},
           {"alpha", "Default 1"},
           {"beta", "Default 1 with --c, else 0"},
           {"activation", "Default none"},
           {"out_dtype", "Default a's, if that is float16, bfloat16 or float32"}}};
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
           {"offset", "The place in the seed's random stream; default 0"},
           {"logprobs", "[B]: each token's log-softmax of the logits as sent"},
           {"history", "[B, L]: the tokens that the penalties apply to"},
           {"history_lens", "[B]: how many of each row's are in use; default all"},
           {"repetition_penalty", "Divides a positive logit and multiplies others; default 1"},
           {"frequency_penalty", "Subtracted for each time in the history; default 0"},
           {"presence_penalty", "Subtracted once; default 0"},
           {"logit_bias", "[V] or [B, V]"},
           {"token_mask", "[V] or [B, V] in bool, or in int32 with 32 tokens to a word"},
           {"top_logprobs", "N: also find the N likeliest tokens"},
           {"top_tokens", "[B, N]"},
           {"top_token_logprobs", "[B, N]"},
           {"draft_tokens", "[B, n]: verify these; logits are then [B, n + 1, V]"},
           {"draft_probs", "[B, n, V]: what the drafts were drawn from; default certain"},
           {"num_accepted", "[B]"},
           {"seeds", "uint64 [B], in place of --seed"},
           {"offsets", "uint64 [B], in place of --offset"}}};
}

OpGuide KindGuide(const v1::Op& op) {
  switch (op.kind_case()) {
    case v1::Op::kAttention:
      return AttentionGuide(op.attention());
    case v1::Op::kAttentionBackward:
      return BackwardGuide(op.attention_backward());
    case v1::Op::kGemm:
      return GemmGuide();
    case v1::Op::kSample:
      return SampleGuide();
    default:
      return StepOpGuide(op);
  }
}

}  // namespace

OpGuide GuideFor(const v1::Op& op) {
  OpGuide guide = KindGuide(op);
  guide.flag_help.insert(
      {{"backend", "Run on this backend or fail"},
       {"device", "Such as cuda:0; by default the server picks"},
       {"warm_up", "Wait for a backend's plan rather than use the next backend"}});
  return guide;
}

void UseDefaultInputs(OpArguments& arguments) {
  if (!arguments.inputs.empty()) return;
  OpGuide guide = GuideFor(arguments.options);
  std::erase_if(guide.default_inputs, [](const auto& input) { return input.second.empty(); });
  arguments.inputs.merge(guide.default_inputs);
  arguments.inputs.merge(guide.default_offsets);
}

std::optional<std::string> MissingInput(const OpArguments& arguments) {
  for (const auto& [name, shape] : GuideFor(arguments.options).default_inputs) {
    if (!arguments.inputs.contains(name)) return name;
  }
  return std::nullopt;
}

}  // namespace kernelserve::ctl
