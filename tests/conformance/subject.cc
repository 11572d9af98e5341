#include "tests/conformance/subject.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace kernelserve {
namespace {

constexpr int64_t kLargestGrid = 65535;

// Dense, aligned and not empty, with the results in the inputs' 16-bit dtype.
bool IsPlainHalf(const Op& op) {
  const OperandList operands = Operands(op);
  const DType dtype = operands.front().tensor->dtype;
  return dtype != DType::kFloat32 && std::ranges::all_of(operands, [&](const Operand& operand) {
           const Tensor& tensor = *operand.tensor;
           return tensor.elements() > 0 && tensor.strides == DenseStrides(tensor.shape) &&
                  reinterpret_cast<uintptr_t>(tensor.data) % 256 == 0 &&
                  (tensor.dtype == dtype || operand.name == "lse");
         });
}

const Attention& ForwardOf(const Op& op) {
  const auto* backward = std::get_if<AttentionBackward>(&op);
  return backward != nullptr ? backward->forward : std::get<Attention>(op);
}

bool IsBeyondDense(const Op& op) { return !ForwardOf(op).Params().IsPlain(); }

// Full or square causal attention at the head sizes that models use.
bool IsCoreAttention(const Op& any) {
  const Attention& op = ForwardOf(any);
  const AttentionParams p = op.Params();
  return IsPlainHalf(any) && p.IsPlain() &&
         (p.head_dim == 64 || p.head_dim == 128 || p.head_dim == 256) &&
         p.value_dim == p.head_dim && !op.scale && (!op.causal || p.q_len == p.kv_len) &&
         op.window.left == Window::kUnbounded && op.window.right == Window::kUnbounded &&
         p.batch <= kLargestGrid && p.q_heads <= kLargestGrid;
}

bool IsCoreBackward(const Op& op) {
  const AttentionParams p = ForwardOf(op).Params();
  return IsCoreAttention(op) && p.head_dim <= 128 && std::min(p.q_len, p.kv_len) >= 64;
}

bool HasAlignedRows(const Tensor& tensor) {
  return tensor.strides.back() == 1 && reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 &&
         std::all_of(tensor.strides.begin(), tensor.strides.end() - 1,
                     [&](int64_t stride) { return stride * ElementBytes(tensor.dtype) % 16 == 0; });
}

// With any options at all.
bool SuitsFlash(const Op& any) {
  const Attention& op = ForwardOf(any);
  const AttentionParams p = op.Params();
  const int multiple = IsQuantized(op.k.dtype) ? 16 : 8;
  return (op.q.dtype == DType::kFloat16 || op.q.dtype == DType::kBFloat16) &&
         p.head_dim % multiple == 0 && p.value_dim % multiple == 0 &&
         std::max(p.head_dim, p.value_dim) <= 256 && std::abs(p.scale) <= 1e30F &&
         std::ranges::all_of(std::array{op.q, op.k, op.v, op.out}, HasAlignedRows);
}

bool SuitsFlashBackward(const Op& any) {
  const auto& op = std::get<AttentionBackward>(any);
  return SuitsFlash(any) && op.forward.out.dtype == op.forward.q.dtype &&
         std::ranges::all_of(std::array{op.dout, op.dq, op.dk, op.dv}, HasAlignedRows);
}

bool SuitsTuring(const Op& op) {
  const AttentionParams p = ForwardOf(op).Params();
  return SuitsFlash(op) && p.q.dtype == DType::kFloat16 && std::max(p.head_dim, p.value_dim) <= 128;
}

// A product with no epilogue, in sizes that tensor cores take.
bool IsCoreGemm(const Op& any) {
  const auto& op = std::get<Gemm>(any);
  const GemmParams p = op.Params();
  return IsPlainHalf(any) && p.n % 8 == 0 && p.k % 8 == 0 && (!op.trans_a || p.m % 8 == 0) &&
         p.batch_rank <= 1 && p.batch <= kLargestGrid && !op.c.present() && !op.bias.present() &&
         op.activation == Activation::kNone;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Subject& subject) {
  return stream << subject.device << "_" << subject.backend;
}

std::vector<Subject> Subjects() {
  return {
      {"cpu", Attention::kName, "cpu"},
      {"cpu", Attention::kName, "reference"},
      {"cpu", Gemm::kName, "cpu"},
      {"cpu", Gemm::kName, "reference"},
      {"cpu", Sample::kName, "cpu"},
      {"cpu", Sample::kName, "reference"},
      {"cpu", AttentionBackward::kName, "cpu"},
      {"cpu", AttentionBackward::kName, "reference"},
      {"cpu", AppendKv::kName, "cpu"},
      {"cpu", AppendKv::kName, "reference"},
      {"cpu", MergeAttention::kName, "cpu"},
      {"cpu", MergeAttention::kName, "reference"},
      {"cuda", Attention::kName, "turing", SuitsTuring},
      {"cuda", Attention::kName, "cudnn", IsCoreAttention, IsBeyondDense, /*slow_to_prepare=*/true},
      {"cuda", Attention::kName, "flash", SuitsFlash},
      {"cuda", Attention::kName, "generic"},
      {"cuda", Attention::kName, "reference"},
      {"cuda", Gemm::kName, "cublaslt", IsCoreGemm},
      {"cuda", Gemm::kName, "generic"},
      {"cuda", Gemm::kName, "reference"},
      {"cuda", Sample::kName, "generic"},
      {"cuda", Sample::kName, "reference"},
      {"cuda", AttentionBackward::kName, "cudnn", IsCoreBackward, IsBeyondDense,
       /*slow_to_prepare=*/true},
      {"cuda", AttentionBackward::kName, "flash", SuitsFlashBackward},
      {"cuda", AttentionBackward::kName, "generic"},
      {"cuda", AttentionBackward::kName, "reference"},
      {"cuda", AppendKv::kName, "generic"},
      {"cuda", AppendKv::kName, "reference"},
      {"cuda", MergeAttention::kName, "generic"},
      {"cuda", MergeAttention::kName, "reference"},
  };
}

std::vector<Subject> SubjectsFor(absl::string_view op) {
  std::vector<Subject> subjects = Subjects();
  std::erase_if(subjects, [&](const Subject& subject) { return subject.op != op; });
  return subjects;
}

}  // namespace kernelserve
