#include "tests/conformance/subject.h"

#include <algorithm>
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

// Full or square causal attention at the head sizes that models use.
bool IsCoreAttention(const Op& any) {
  const auto& op = std::get<Attention>(any);
  const AttentionParams p = op.Params();
  return IsPlainHalf(any) && (p.head_dim == 64 || p.head_dim == 128 || p.head_dim == 256) &&
         p.value_dim == p.head_dim && !op.scale && (!op.causal || p.q_len == p.kv_len) &&
         op.window.left == Window::kUnbounded && op.window.right == Window::kUnbounded &&
         p.batch <= kLargestGrid && p.q_heads <= kLargestGrid;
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
      {"cuda", Attention::kName, "cudnn", IsCoreAttention, /*slow_to_prepare=*/true},
      {"cuda", Attention::kName, "flash", IsCoreAttention},
      {"cuda", Attention::kName, "generic"},
      {"cuda", Attention::kName, "reference"},
      {"cuda", Gemm::kName, "cublaslt", IsCoreGemm},
      {"cuda", Gemm::kName, "generic"},
      {"cuda", Gemm::kName, "reference"},
      {"cuda", Sample::kName, "generic"},
      {"cuda", Sample::kName, "reference"},
  };
}

std::vector<Subject> SubjectsFor(absl::string_view op) {
  std::vector<Subject> subjects = Subjects();
  std::erase_if(subjects, [&](const Subject& subject) { return subject.op != op; });
  return subjects;
}

}  // namespace kernelserve
