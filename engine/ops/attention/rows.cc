#include "engine/ops/attention/attention_backward.h"
#include "engine/ops/attention/merge_attention.h"
#include "engine/ops/attention/rope.h"
#include "engine/ops/table.h"

namespace kernelserve {
namespace {

constexpr absl::string_view kHeads = "float16:1x512x8x64";

template <typename Member>
Field LayoutChoice(Member& member, std::string help) {
  return Choice("layout", member, {"bshd", "bhsd", "thd"}, std::move(help));
}

Field PageLayoutChoice(PageLayout& member) {
  return Choice("page_layout", member, {"nhd", "hnd", "nz"},
                "The order of a pool's dimensions; default nhd");
}

Field WindowField(Window& member) {
  return {.name = "window",
          .help = "Keys seen on each side of a query; -1 or nothing is unbounded",
          .kind = Field::Kind::kAttribute,
          .member = &member,
          .set = [](void* to, AttributeValues sides) {
            SetMember(static_cast<Window*>(to)->left, sides.first(1));
            SetMember(static_cast<Window*>(to)->right, sides.last(1));
          }};
}

Fields QueriesKeysAndValues(Attention& op) {
  return {Input("q", op.q, "[B, Sq, Hq, D], in the default layout", Content::kFloatsOrQuantized)
              .Required(kHeads),
          Input("k", op.k, "[B, Skv, Hkv, D]; Hq is a multiple of Hkv", Content::kFloatsOrQuantized)
              .Required(kHeads),
          Input("v", op.v, "[B, Skv, Hkv, Dv]", Content::kFloatsOrQuantized).Required(kHeads)};
}

// What the forward and backward passes share.
Fields ScoreFields(Attention& op) {
  return {Indices("cu_seqlens_q", op.cu_seqlens_q,
                  "[B + 1]: where each sequence's queries start, in thd"),
          Indices("cu_seqlens_kv", op.cu_seqlens_kv,
                  "[B + 1]: where each sequence's keys start, in thd"),
          Indices("seqused_q", op.seqused_q, "[B]: use only each sequence's first queries"),
          Indices("seqused_kv", op.seqused_kv, "[B]: use only each sequence's first keys"),
          Indices("prefix_lens", op.prefix_lens, "[B]: keys before this pass causal and window"),
          Indices("kv_start", op.kv_start, "[B]: keys before this are left padding"),
          Input("alibi_slopes", op.alibi_slopes, "[Hq] or [B, Hq]", Content::kFloat32),
          Input("sinks", op.sinks, "[Hq]: one more score in each row, whose value is 0",
                Content::kFloat32),
          Input("bias", op.bias, "Added to the scores; broadcasts to [B, Hq, Sq, Skv]"),
          Input("mask", op.mask, "bool, true where visible; broadcasts to [B, Hq, Sq, Skv]",
                Content::kMask),
          Input("block_mask", op.block_mask,
                "bool [B, Hq, Sq / block, Skv / block]; B and Hq broadcast", Content::kMask),
          Input("seeds", op.seeds, "int64 or uint64 [1], in place of seed", Content::kAsStored),
          LayoutChoice(op.layout, "The order of dimensions; default bshd"),
          Attribute("scale", op.scale, "Default 1 / sqrt(D)"),
          Attribute("causal", op.causal, "Hide the keys after each query's position"),
          Choice("align", op.align, {"bottom_right", "top_left"},
                 "Where queries sit among the keys; default bottom_right"),
          WindowField(op.window),
          Attribute("chunk", op.chunk,
                    "A query sees only its own chunk of this many keys; default none"),
          Attribute("softcap", op.softcap,
                    "A score s becomes softcap * tanh(s / softcap); default none"),
          Attribute("block_size", op.block_size,
                    "Queries and keys in a block, or one number for both; default 128"),
          Attribute("dropout", op.dropout, "The share of weights that are zeroed; default 0")};
}

OpRow AttentionRow(Attention& op) {
  return {.name = Attention::kName,
          .summary = "out = softmax(scale * q k^T) v",
          .fields =
              QueriesKeysAndValues(op) +
              Fields{Output("out", op.out, "[B, Sq, Hq, Dv]"),
                     Output("lse", op.lse, "[B, Hq, Sq], with return_lse"),
                     Output("row_max", op.row_max, "Like lse, with return_stats"),
                     Output("row_sum", op.row_sum, "Like lse, with return_stats")} +
              ScoreFields(op) +
              Fields{Indices("block_table", op.block_table,
                             "[B, max_pages]: makes k and v pools of pages; needs seqused_kv"),
                     PageLayoutChoice(op.page_layout),
                     Input("q_scale", op.q_scale,
                           "One value, [Hkv] or [B, Hkv]: multiplies a float8 or int8 q",
                           Content::kFloat32),
                     Input("k_scale", op.k_scale, "The same for k", Content::kFloat32),
                     Input("v_scale", op.v_scale, "The same for v", Content::kFloat32),
                     Attribute("seed", op.seed, "For dropout; by default the server picks one"),
                     Attribute("return_lse", op.return_lse, "Also compute each row's log-sum-exp"),
                     Attribute("return_stats", op.return_stats,
                               "Also compute each row's largest score and sum of weights"),
                     DTypeChoice("out_dtype", op.out_dtype,
                                 "Default q's, or bfloat16 if q is float8 or int8"),
                     Attribute("batch_invariant", op.batch_invariant,
                               "Give each sequence the same bits whatever else is in the batch"),
                     Attribute("float8_weights", op.float8_weights,
                               "With float8 q, k and v: allow weights in float8 too")},
          .positional = {"q", "k", "v"},
          .example = "--q=q.npy --k=kv.safetensors:k --v=kv.safetensors:v --causal",
          .always_in_metrics = true};
}

OpRow BackwardRow(AttentionBackward& op) {
  Attention& forward = op.forward;
  Fields inputs = QueriesKeysAndValues(forward);
  for (Field& input : inputs) input.content = Content::kFloats;
  return {
      .name = AttentionBackward::kName,
      .summary = "The gradients of attention, given the forward pass's inputs, options and outputs",
      .fields =
          Fields{Input("dout", op.dout, "The gradient of out").Required(kHeads)} + inputs +
          Fields{Input("out", forward.out, "[B, Sq, Hq, Dv]").Required(kHeads),
                 Input("lse", forward.lse, "[B, Hq, Sq]", Content::kFloat32)
                     .Required("float32:1x8x512"),
                 Output("dq", op.dq, "Like q"), Output("dk", op.dk, "Like k"),
                 Output("dv", op.dv, "Like v"), Output("dsinks", op.dsinks, "[Hq], with sinks"),
                 Output("dbias", op.dbias, "Like bias, with return_dbias")} +
          ScoreFields(forward) +
          Fields{Attribute("seed", forward.seed, "The forward pass's; required with dropout"),
                 Attribute("return_dbias", op.return_dbias, "Also compute the gradient of bias")},
      .positional = {"dout", "q", "k", "v", "out", "lse"},
      .example = "--dout=dout.npy --q=q.npy --k=k.npy --v=v.npy --out=out.npy --lse=lse.npy",
      .always_in_metrics = true};
}

// All but k, which rope has a use for without a cache.
Fields CacheFields(AppendKv& op, bool required) {
  Fields fields = {
      Input("v", op.v, "[B, T, Hkv, Dv], or [T, Hkv, Dv] with cu_seqlens_q"),
      Update("k_cache", op.k_cache,
             "A resident pool of pages. With no block_table, page b is sequence b."),
      Update("v_cache", op.v_cache, "Like k_cache"),
      Indices("seqused_kv", op.seqused_kv, "[B]: the tokens that each sequence has already")};
  for (Field& field : fields) field.required = required;
  fields = fields + Fields{Indices("cu_seqlens_q", op.cu_seqlens_q,
                                   "[B + 1]: where each sequence's new tokens start"),
                           Indices("block_table", op.block_table, "[B, max_pages]"),
                           Input("k_scale", op.k_scale,
                                 "One value or [Hkv]: a quantised cache gets k over this",
                                 Content::kFloat32),
                           Input("v_scale", op.v_scale, "The same for v", Content::kFloat32),
                           PageLayoutChoice(op.page_layout)};
  for (Field& field : fields) field.needs_cache = true;
  return fields;
}

OpRow AppendRow(AppendKv& op) {
  return {
      .name = AppendKv::kName,
      .summary = "Write k and v after the tokens that resident caches hold already",
      .fields =
          Fields{Input("k", op.k, "[B, T, Hkv, D], or [T, Hkv, D] with cu_seqlens_q").Required()} +
          CacheFields(op, /*required=*/true),
      .positional = {"k_cache", "v_cache", "k", "v"},
      .always_in_metrics = true};
}

OpRow MergeRow(MergeAttention& op) {
  return {.name = MergeAttention::kName,
          .summary = "Join the results of attention over disjoint keys",
          .fields = {Input("outs", op.outs, "1 to 16 results, of one shape and dtype").Required(),
                     Input("lses", op.lses, "The log-sum-exp of each").Required(),
                     Output("out", op.out, "Like each of outs"),
                     Output("lse", op.lse, "Like each of lses"),
                     LayoutChoice(op.layout, "Default thd for 3 dimensions, and otherwise bshd")},
          .positional = {"outs", "lses"},
          .always_in_metrics = true};
}

OpRow RopeRow(Rope& op) {
  return {
      .name = Rope::kName,
      .summary = "Rotary position embedding",
      .fields =
          Fields{Input("x", op.x, "[B, T, H, D] or [T, H, D]").Required(kHeads),
                 Indices("positions", op.positions, "[B, T], or [T] for every sequence")
                     .Required("int32:512"),
                 Input("cos", op.cos, "[positions, R / 2]; without it, the angles come from theta"),
                 Input("sin", op.sin, "Like cos"),
                 Input("k", op.append.k,
                       "Like x, with heads of its own; it is turned into k_out or k_cache")} +
          CacheFields(op.append, /*required=*/false) +
          Fields{Attribute("theta", op.theta, "Default 10000"),
                 Attribute("rotary_dim", op.rotary_dim,
                           "R, the channels that turn; default twice cos's width, or D"),
                 Attribute("interleaved", op.interleaved,
                           "Pair neighbours, not channels n and n + R / 2"),
                 Output("out", op.out, "Like x"),
                 Output("k_out", op.k_out, "Like k, if there is no cache")},
      .positional = {"x", "positions"},
      .example = "--x=float16:1x16x8x64 --k=float16:1x16x2x64 --positions=int32:16 --theta=500000",
      .always_in_metrics = true};
}

}  // namespace

void AddAttentionOps(OpTable& table) {
  table.Add(Attention(), AttentionRow);
  table.Add(AttentionBackward(), BackwardRow);
  table.Add(AppendKv(), AppendRow);
  table.Add(MergeAttention(), MergeRow);
  table.Add(Rope(), RopeRow);
}

}  // namespace kernelserve
