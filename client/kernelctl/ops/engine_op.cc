#include "client/kernelctl/ops/engine_op.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/kernelctl/text.h"

namespace kernelserve::ctl {
namespace {

DType EngineDType(v1::Dtype dtype) { return DTypeNamed(ShortName(dtype)).value_or(DType::kNone); }

Activation EngineActivation(v1::Activation activation) {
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

Attention Options(const v1::AttentionOp& op) {
  const v1::Window& window = op.window();
  return {.layout = op.layout() == v1::LAYOUT_BHSD ? Layout::kBhsd : Layout::kBshd,
          .scale = op.has_scale() ? std::optional(op.scale()) : std::nullopt,
          .causal = op.causal(),
          .align = op.align() == v1::ALIGN_TOP_LEFT ? Align::kTopLeft : Align::kBottomRight,
          .window = {.left = window.has_left() ? window.left() : Window::kUnbounded,
                     .right = window.has_right() ? window.right() : Window::kUnbounded},
          .return_lse = op.return_lse(),
          .out_dtype = EngineDType(op.out_dtype())};
}

Gemm Options(const v1::GemmOp& op) {
  return {.trans_a = op.trans_a(),
          .trans_b = op.trans_b(),
          .alpha = op.has_alpha() ? op.alpha() : 1,
          .beta = op.has_beta() ? std::optional(op.beta()) : std::nullopt,
          .activation = EngineActivation(op.activation()),
          .out_dtype = EngineDType(op.out_dtype())};
}

template <typename T>
std::vector<T> List(const google::protobuf::RepeatedField<T>& values) {
  return {values.begin(), values.end()};
}

Sample Options(const v1::SampleOp& op) {
  return {.temperature = List(op.temperature()),
          .top_k = List(op.top_k()),
          .top_p = List(op.top_p()),
          .min_p = List(op.min_p()),
          .seed = List(op.seed()),
          .offset = List(op.offset())};
}

}  // namespace

Op EngineOptions(const v1::Op& op) {
  switch (op.kind_case()) {
    case v1::Op::kAttention:
      return Options(op.attention());
    case v1::Op::kGemm:
      return Options(op.gemm());
    case v1::Op::kSample:
      return Options(op.sample());
    case v1::Op::KIND_NOT_SET:
      break;
  }
  std::abort();
}

v1::Dtype WireDtype(DType dtype) {
  v1::Dtype wire = v1::DTYPE_UNSPECIFIED;
  v1::Dtype_Parse(absl::StrCat("DTYPE_", absl::AsciiStrToUpper(Name(dtype))), &wire);
  return wire;
}

}  // namespace kernelserve::ctl
