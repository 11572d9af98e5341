#include <algorithm>

#include "engine/ops/gemm/fused_grouped.h"
#include "engine/ops/gemm/weights.h"
#include "engine/ops/table.h"

namespace kernelserve {
namespace {

constexpr Content kMatrix = Content::kFloatsOrQuantized;

Fields GemmFields(Gemm& op) {
  return {
      Input("a", op.a, "[..., M, K]", kMatrix).Required("float16:512x512"),
      Input("b", op.b, "[..., K, N], or a quantised weight [N, K]", kMatrix)
          .Required("float16:512x512"),
      Input("c", op.c, "Broadcasts to out"),
      Input("bias", op.bias, "[N]"),
      Input("a_scale", op.a_scale, "Multiplies a: one value, [M], or one for each block of 128",
            Content::kFloat32),
      Input("b_scale", op.b_scale, "The same for b, with [N]", Content::kFloat32),
      Output("out", op.out, "[..., M, N]"),
      Attribute("trans_a", op.trans_a, "a is [..., K, M]"),
      Attribute("trans_b", op.trans_b, "b is [..., N, K]"),
      Attribute("alpha", op.alpha, "Default 1"),
      Attribute("beta", op.beta, "Default 1 with c, else 0"),
      ActivationChoice(op.activation, "Default none"),
      DTypeChoice("out_dtype", op.out_dtype, "Default a's, if that is a float of 16 bits or more")};
}

OpRow GemmRow(Gemm& op) {
  return {.name = Gemm::kName,
          .summary = "out = activation(alpha * (a @ b) + beta * c + bias)",
          .fields = GemmFields(op),
          .positional = {"a", "b"},
          .example = "--a=float16:64x768 --b=model.safetensors:fc.weight --trans_b --dtype=float16",
          .always_in_metrics = true};
}

OpRow FusedRow(FusedGemm& op) {
  return {.name = FusedGemm::kName,
          .summary = "A GEMM with an RMS norm before it, or a gated activation after it",
          .fields = GemmFields(op.gemm) + Fields{Input("norm_weight", op.norm_weight, "[K]")},
          .always_in_metrics = true,
          .is_fusion = true};
}

OpRow GroupedRow(GroupedGemm& op) {
  Gemm& gemm = op.gemm;
  return {.name = GroupedGemm::kName,
          .summary = "Multiply each expert's rows by its own matrix",
          .fields = {Input("a", gemm.a, "[M, K], or [T, K] with gather", kMatrix)
                         .Required("float16:512x512"),
                     Input("b", gemm.b, "[E, K, N], or a quantised weight [E, N, K]", kMatrix)
                         .Required("float16:8x512x512"),
                     Input("bias", gemm.bias, "[E, N]"),
                     Input("a_scale", gemm.a_scale, "As in gemm", Content::kFloat32),
                     Input("b_scale", gemm.b_scale, "One value, or as in gemm for each expert",
                           Content::kFloat32),
                     Indices("offsets", op.offsets, "[E + 1]: where each expert's rows start")
                         .Required("int32:9"),
                     Indices("order", op.order, "[M], from moe_route; for gather or weights"),
                     Input("weights", op.weights, "[T, M / T]: sum each token's rows, times these"),
                     Output("out", gemm.out, "[M, N], or [T, N] with weights"),
                     Attribute("trans_b", gemm.trans_b, "b is [E, N, K]"),
                     Attribute("gather", op.gather, "Take each row from its token's row of a"),
                     ActivationChoice(gemm.activation, "Default none"),
                     DTypeChoice("out_dtype", gemm.out_dtype, "As in gemm")},
          .positional = {"a", "b", "offsets"},
          .example = "--a=float16:32x64 --b=float16:4x64x16 --offsets=int32:5",
          .always_in_metrics = true};
}

OpRow FusedGroupedRow(FusedGroupedGemm& op) {
  return {.name = FusedGroupedGemm::kName,
          .summary = "A grouped GEMM with a gated activation after it",
          .fields = GroupedRow(op.grouped).fields,
          .is_fusion = true};
}

OpRow RouteRow(MoeRoute& op) {
  return {
      .name = MoeRoute::kName,
      .summary = "Pick each token's top_k experts, and sort the choices by expert",
      .fields = {Input("logits", op.logits, "[T, E]").Required("float32:512x64"),
                 Attribute("top_k", op.top_k, "From 1 to E").Required(),
                 Attribute("renormalize", op.renormalize,
                           "Divide the chosen scores by their sum; default true"),
                 Choice("scoring", op.scoring, {"softmax", "sigmoid"}, "Default softmax"),
                 Input("bias", op.bias, "[E]: added to the scores, for the choice only",
                       Content::kAsStored),
                 Attribute("groups", op.groups, "Equal runs of experts; default 1"),
                 Attribute("top_groups", op.top_groups, "How many may be chosen from; default all"),
                 Attribute("scale", op.scale, "Multiplies the weights; default 1"),
                 Output("experts", op.experts, "[T, top_k]"),
                 Output("weights", op.weights, "[T, top_k]"),
                 Output("mask", op.mask, "[T, E]: 1 where chosen"),
                 Output("counts", op.counts, "[E]"),
                 Output("offsets", op.offsets, "[E + 1]: the running sum of counts"),
                 Output("order", op.order, "[T * top_k]: the choices, sorted by expert")},
      .positional = {"logits", "top_k"},
      .example = "--logits=float32:16x8 --top_k=2",
      .always_in_metrics = true};
}

// The wire has one enum where the op has a format and, for GGUF, a type.
Field FormatChoice(PackWeight& op) {
  return {.name = "format",
          .help = "The checkpoint's format",
          .kind = Field::Kind::kAttribute,
          .member = &op,
          .required = true,
          .set =
              [](void* to, AttributeValues values) {
                const int64_t choice = std::get<int64_t>(values.front());
                const int64_t format = std::min(choice, static_cast<int64_t>(WeightFormat::kGguf));
                static_cast<PackWeight*>(to)->format = static_cast<WeightFormat>(format);
                static_cast<PackWeight*>(to)->gguf = static_cast<GgufType>(choice - format);
              },
          .choices = {"",          "gptq",      "awq",         "nf4",         "mxfp4",
                      "int8",      "fp8",       "int4",        "binary",      "sparse_2_4",
                      "nvfp4",     "gguf_q4_0", "gguf_q4_1",   "gguf_q5_0",   "gguf_q5_1",
                      "gguf_q8_0", "gguf_q2_k", "gguf_q3_k",   "gguf_q4_k",   "gguf_q5_k",
                      "gguf_q6_k", "gguf_q8_k", "gguf_iq4_nl", "gguf_iq4_xs", "gguf_mxfp4",
                      "gguf_nvfp4"}};
}

OpRow PackRow(PackWeight& op) {
  const auto stored = [](absl::string_view name, Tensor& member, absl::string_view formats) {
    return Input(name, member, absl::StrCat("For ", formats), Content::kAsStored);
  };
  return {.name = PackWeight::kName,
          .summary = "Turn a checkpoint's own tensors into a packed weight",
          .fields = {stored("qweight", op.qweight, "gptq and awq"),
                     stored("qzeros", op.qzeros, "gptq and awq, and int4 with zero points"),
                     stored("scales", op.scales, "gptq, awq and mxfp4"),
                     Indices("g_idx", op.g_idx, "Each column's group"),
                     stored("weight", op.weight, "nf4, int8, fp8, binary and nvfp4"),
                     stored("absmax", op.absmax, "nf4"),
                     stored("quant_map", op.quant_map, "nf4"),
                     stored("nested_absmax", op.nested_absmax, "nested nf4"),
                     stored("nested_quant_map", op.nested_quant_map, "nested nf4"),
                     stored("blocks", op.blocks, "mxfp4"),
                     stored("data", op.data, "the GGUF formats"),
                     stored("weight_scale", op.weight_scale,
                            "int8, fp8, int4, binary, sparse_2_4, mxfp4 and nvfp4"),
                     stored("weight_scale_inv", op.weight_scale_inv, "fp8 in blocks of 128 x 128"),
                     stored("weight_packed", op.weight_packed, "int4, mxfp4 and nvfp4"),
                     stored("compressed", op.compressed, "sparse_2_4"),
                     stored("bitmask", op.bitmask, "sparse_2_4"),
                     stored("weight_zero_point", op.weight_zero_point, "int8 and int4"),
                     stored("weight_global_scale", op.weight_global_scale, "nvfp4; it divides"),
                     stored("weight_scale_2", op.weight_scale_2, "nvfp4; it multiplies"),
                     Output("packed", op.packed, "The server's own"),
                     FormatChoice(op),
                     Attribute("shape", op.shape, "[n, k], or [experts, n, k]").Required(),
                     Attribute("bits", op.bits, "For gptq and awq"),
                     Attribute("group_size", op.group_size,
                               "For gptq, awq, int4, int8 and fp8; -1 means k"),
                     Attribute("blocksize", op.blocksize, "For nf4"),
                     Attribute("nested_blocksize", op.nested_blocksize, "For nested nf4"),
                     Attribute("nested_offset", op.nested_offset, "For nested nf4"),
                     Choice("checkpoint_format", op.gptq_v2, {"gptq", "gptq_v2"}, "Default gptq"),
                     Choice("group_order", op.columns, {"rising", "shuffled", "any"},
                            "What g_idx holds; by default the server finds out")},
          .positional = {"format", "shape"},
          .always_in_metrics = true};
}

OpRow UnpackRow(UnpackWeight& op) {
  return {.name = UnpackWeight::kName,
          .summary = "The matrix that a quantised weight stands for",
          .fields = {Input("weight", op.weight,
                           "A packed weight, or for kernelctl a quantised layer of a file")
                         .Required(),
                     DTypeChoice("out_dtype", op.out_dtype, "Default float32"),
                     Output("out", op.out, "[n, k] or [experts, n, k]")},
          .positional = {"weight"},
          .example = "--weight=model.gguf:blk.0.ffn_up.weight --out=weight.npy",
          .always_in_metrics = true};
}

}  // namespace

void AddGemmOps(OpTable& table) {
  table.Add(Gemm(), GemmRow);
  table.Add(FusedGemm(), FusedRow);
  table.Add(GroupedGemm(), GroupedRow);
  table.Add(FusedGroupedGemm(), FusedGroupedRow);
  table.Add(MoeRoute(), RouteRow);
  table.Add(PackWeight(), PackRow);
  table.Add(UnpackWeight(), UnpackRow);
}

}  // namespace kernelserve
