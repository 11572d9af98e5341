#include "server/wire/options.h"

#include <algorithm>
#include <vector>

#include "server/wire/tensor.h"

namespace kernelserve {
namespace {

template <typename T>
std::vector<T> ToVector(const google::protobuf::RepeatedField<T>& values) {
  return {values.begin(), values.end()};
}

Layout Convert(v1::Layout layout) {
  if (layout == v1::LAYOUT_THD) return Layout::kThd;
  return layout == v1::LAYOUT_BHSD ? Layout::kBhsd : Layout::kBshd;
}

PageLayout Convert(v1::PageLayout layout) {
  if (layout == v1::PAGE_LAYOUT_NZ) return PageLayout::kNz;
  return layout == v1::PAGE_LAYOUT_HND ? PageLayout::kHnd : PageLayout::kNhd;
}

// The options that the forward and backward passes share.
template <typename Message>
Attention ScoreOptions(const Message& message) {
  Attention op{
      .layout = Convert(message.layout()),
      .causal = message.causal(),
      .align = message.align() == v1::ALIGN_TOP_LEFT ? Align::kTopLeft : Align::kBottomRight,
      .softcap = message.softcap(),
      .block_size = ToVector(message.block_size()),
      .dropout = message.dropout()};
  if (message.has_scale()) op.scale = message.scale();
  if (message.window().has_left()) op.window.left = message.window().left();
  if (message.window().has_right()) op.window.right = message.window().right();
  if (message.has_seed()) op.seed = message.seed();
  return op;
}

Attention Convert(const v1::AttentionOp& message) {
  Attention op = ScoreOptions(message);
  op.return_lse = message.return_lse();
  op.return_stats = message.return_stats();
  op.batch_invariant = message.batch_invariant();
  op.out_dtype = FromWire(message.out_dtype());
  op.page_layout = Convert(message.page_layout());
  return op;
}

MergeAttention Convert(const v1::MergeAttentionOp& message) {
  // One part too many is enough for Describe to refuse.
  const auto slots = [](int count) {
    return std::vector<Tensor>(std::min(count, kMaxMergeParts + 1));
  };
  MergeAttention op{.outs = slots(message.outs_size()), .lses = slots(message.lses_size())};
  if (message.layout() != v1::LAYOUT_UNSPECIFIED) op.layout = Convert(message.layout());
  return op;
}

Activation Convert(v1::Activation activation) {
  switch (activation) {
    case v1::ACTIVATION_RELU:
      return Activation::kRelu;
    case v1::ACTIVATION_SILU:
      return Activation::kSilu;
    case v1::ACTIVATION_GELU:
      return Activation::kGelu;
    case v1::ACTIVATION_GELU_TANH:
      return Activation::kGeluTanh;
    default:
      return Activation::kNone;
  }
}

Gemm Convert(const v1::GemmOp& message) {
  Gemm op{.trans_a = message.trans_a(),
          .trans_b = message.trans_b(),
          .activation = Convert(message.activation()),
          .out_dtype = FromWire(message.out_dtype())};
  if (message.has_alpha()) op.alpha = message.alpha();
  if (message.has_beta()) op.beta = message.beta();
  return op;
}

Sample Convert(const v1::SampleOp& message) {
  return {.temperature = ToVector(message.temperature()),
          .top_k = ToVector(message.top_k()),
          .top_p = ToVector(message.top_p()),
          .min_p = ToVector(message.min_p()),
          .seed = ToVector(message.seed()),
          .offset = ToVector(message.offset()),
          .repetition_penalty = ToVector(message.repetition_penalty()),
          .frequency_penalty = ToVector(message.frequency_penalty()),
          .presence_penalty = ToVector(message.presence_penalty()),
          .top_logprobs = message.top_logprobs()};
}

}  // namespace

Op OptionsFromWire(const v1::Op& message) {
  switch (message.kind_case()) {
    case v1::Op::kAttention:
      return Convert(message.attention());
    case v1::Op::kGemm:
      return Convert(message.gemm());
    case v1::Op::kSample:
      return Convert(message.sample());
    case v1::Op::kAttentionBackward:
      return AttentionBackward{.forward = ScoreOptions(message.attention_backward())};
    case v1::Op::kAppendKv:
      return AppendKv{.page_layout = Convert(message.append_kv().page_layout())};
    case v1::Op::kMergeAttention:
      return Convert(message.merge_attention());
    case v1::Op::KIND_NOT_SET:
      break;
  }
  return {};
}

int64_t MissingSeeds(const Op& op) {
  if (const auto* attention = std::get_if<Attention>(&op)) {
    return attention->dropout > 0 && !attention->seed ? 1 : 0;
  }
  const auto* sample = std::get_if<Sample>(&op);
  return sample != nullptr && sample->seed.empty() ? sample->logits.shape[0] : 0;
}

void SetSeeds(const google::protobuf::RepeatedField<uint64_t>& seeds, v1::Op& message) {
  if (message.has_attention()) {
    message.mutable_attention()->set_seed(seeds[0]);
  } else {
    *message.mutable_sample()->mutable_seed() = seeds;
  }
}

}  // namespace kernelserve
