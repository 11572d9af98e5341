#include "server/wire/options.h"

#include <vector>

#include "server/wire/tensor.h"

namespace kernelserve {
namespace {

template <typename T>
std::vector<T> ToVector(const google::protobuf::RepeatedField<T>& values) {
  return {values.begin(), values.end()};
}

Attention Convert(const v1::AttentionOp& message) {
  Attention op{
      .layout = message.layout() == v1::LAYOUT_BHSD ? Layout::kBhsd : Layout::kBshd,
      .causal = message.causal(),
      .align = message.align() == v1::ALIGN_TOP_LEFT ? Align::kTopLeft : Align::kBottomRight,
      .return_lse = message.return_lse(),
      .out_dtype = FromWire(message.out_dtype())};
  if (message.has_scale()) op.scale = message.scale();
  if (message.window().has_left()) op.window.left = message.window().left();
  if (message.window().has_right()) op.window.right = message.window().right();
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
          .offset = ToVector(message.offset())};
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
    case v1::Op::KIND_NOT_SET:
      break;
  }
  return {};
}

int64_t MissingSeeds(const Op& op) {
  const auto* sample = std::get_if<Sample>(&op);
  return sample != nullptr && sample->seed.empty() ? sample->logits.shape[0] : 0;
}

void SetSeeds(const google::protobuf::RepeatedField<uint64_t>& seeds, v1::Op& message) {
  *message.mutable_sample()->mutable_seed() = seeds;
}

}  // namespace kernelserve
