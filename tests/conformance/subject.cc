#include "tests/conformance/subject.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "engine/ops/elementwise/fused.h"
#include "engine/ops/elementwise/fused_quantize.h"
#include "engine/ops/gemm/fused_grouped.h"
#include "engine/ops/host/call.h"
#include "kernels/common/elementwise/row.h"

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
  const auto* backward = GetIf<AttentionBackward>(&op);
  return backward != nullptr ? backward->forward : Get<Attention>(op);
}

bool IsBeyondDense(const Op& op) {
  return !ForwardOf(op).Params().IsPlain() || ForwardOf(op).batch_invariant;
}

// Full or square causal attention at the head sizes that models use.
bool IsCoreAttention(const Op& any) {
  const Attention& op = ForwardOf(any);
  const AttentionParams p = op.Params();
  return IsPlainHalf(any) && !IsBeyondDense(any) &&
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

bool SuitsTensorCores(const Attention& op, int max_head_dim, int max_value_dim) {
  const AttentionParams p = op.Params();
  const int multiple = IsQuantized(op.k.dtype) ? 16 : 8;
  return (op.q.dtype == DType::kFloat16 || op.q.dtype == DType::kBFloat16) &&
         p.head_dim % multiple == 0 && p.value_dim % multiple == 0 && p.head_dim <= max_head_dim &&
         p.value_dim <= max_value_dim && std::abs(p.scale) <= 1e30F &&
         std::ranges::all_of(std::array{op.q, op.k, op.v, op.out}, HasAlignedRows);
}

// With any options at all.
bool SuitsFlash(const Op& any) { return SuitsTensorCores(ForwardOf(any), 256, 256); }

bool SuitsFlashBackward(const Op& any) {
  const auto& op = Get<AttentionBackward>(any);
  return SuitsFlash(any) && op.forward.out.dtype == op.forward.q.dtype &&
         std::ranges::all_of(std::array{op.dout, op.dq, op.dk, op.dv}, HasAlignedRows);
}

bool SuitsTuring(const Op& op) {
  const AttentionParams p = ForwardOf(op).Params();
  return SuitsFlash(op) && p.q.dtype == DType::kFloat16 && std::max(p.head_dim, p.value_dim) <= 128;
}

bool SuitsTf32x3(const Op& any) {
  const Attention& op = ForwardOf(any);
  return std::abs(op.Params().scale) <= 1e30F && op.page_layout != PageLayout::kNz &&
         std::ranges::all_of(std::array{op.q, op.k, op.v, op.out}, [](const Tensor& tensor) {
           return tensor.dtype == DType::kFloat32 && HasAlignedRows(tensor) &&
                  tensor.shape.back() % 4 == 0 && tensor.shape.back() <= 128;
         });
}

bool IsBeyondTf32x3(const Op& op) { return ForwardOf(op).k.dtype != DType::kFloat32; }

bool SuitsTf32x3Backward(const Op& any) {
  const auto& op = Get<AttentionBackward>(any);
  return SuitsTf32x3(any) &&
         std::ranges::all_of(std::array{op.dout, op.dq, op.dk, op.dv}, HasAlignedRows);
}

bool IsBeyondDecode(const Op& any) {
  const Attention& op = ForwardOf(any);
  const AttentionParams p = op.Params();
  return (op.prefix_lens.present() && (op.window.left != Window::kUnbounded || op.chunk != 0)) ||
         op.block_mask.present() ||
         (p.HasPerScoreOptions() && std::max(p.head_dim, p.value_dim) > 256);
}

bool SuitsDecode(const Op& any) {
  const Attention& op = ForwardOf(any);
  return SuitsTensorCores(op, 576, 512) && !IsBeyondDecode(any);
}

bool Rises(const Tensor& tensor) {
  return tensor.elements() > 0 && std::ranges::min(tensor.strides) > 0;
}

bool HasUsualSoftcap(const Attention& op) {
  return op.softcap <= 256 && (op.softcap == 0 || op.softcap >= 1e-3F);
}

bool SuitsHopper(const Op& any) {
  const Attention& op = ForwardOf(any);
  const AttentionParams p = op.Params();
  const bool is_float8 = op.q.dtype == DType::kFloat8E4M3 && op.k.dtype == op.q.dtype &&
                         !p.paging.present() && !p.HasPerScoreOptions() && op.chunk == 0 &&
                         !(op.kv_start.present() && op.block_mask.present()) &&
                         !op.prefix_lens.present() && !op.return_stats &&
                         std::max(p.head_dim, p.value_dim) <= 128 && p.head_dim % 16 == 0 &&
                         p.value_dim % 16 == 0 && std::abs(p.scale) <= 1e30F &&
                         std::ranges::all_of(std::array{op.q, op.k, op.v, op.out}, HasAlignedRows);
  const bool has_usual_bias =
      !op.bias.present() ||
      (p.bias.key_stride == 1 && (p.bias.dtype == DType::kFloat32 || p.bias.dtype == p.q.dtype));
  return (SuitsFlash(any) || is_float8) &&
         std::ranges::all_of(std::array{op.q, op.k, op.v}, Rises) && p.kv_len > 0 &&
         has_usual_bias && HasUsualSoftcap(op) && p.block_queries % 128 == 0 &&
         p.block_keys % 128 == 0;
}

bool SuitsHopperBackward(const Op& any) {
  const Attention& op = ForwardOf(any);
  const Tensor& dout = Get<AttentionBackward>(any).dout;
  return SuitsFlashBackward(any) && SuitsTensorCores(op, 128, 128) && HasUsualSoftcap(op) &&
         !op.block_mask.present() &&
         std::ranges::all_of(std::array{op.q, op.k, op.v, op.out, dout}, Rises);
}

bool SuitsTiny(const Op& any) {
  const auto& op = Get<Gemm>(any);
  return op.Params().IsPlain() && op.out.rank() == 2 && op.depth() <= 128 &&
         op.out.elements() * std::max<int64_t>(op.depth(), 1) <= 1 << 14;
}

bool SuitsSkinny(const Op& any) {
  const auto& op = Get<Gemm>(any);
  return op.Params().IsPlain() && op.a.dtype != DType::kFloat32 && op.a.rank() == 2 &&
         op.b.rank() == 2 && !op.trans_a && op.trans_b && op.a.shape[0] <= 16 &&
         op.depth() % 8 == 0 && op.out.elements() * op.depth() > 0 &&
         std::ranges::all_of(std::array{op.a, op.b}, [&](const Tensor& matrix) {
           return HasAlignedRows(matrix) && matrix.strides[0] >= op.depth();
         });
}

bool IsBeyondHopperGemm(const Op& any) {
  const Gemm& op = Is<Gemm>(any) ? Get<Gemm>(any) : Get<GroupedGemm>(any).gemm;
  return op.a.dtype != DType::kFloat8E4M3 &&
         (op.a.dtype != op.b.dtype || ElementBits(op.a.dtype) != 16);
}

bool SuitsHopperGemm(const Op& any) {
  const Gemm& op = Is<Gemm>(any) ? Get<Gemm>(any) : Get<GroupedGemm>(any).gemm;
  const auto is_usual = [](const Tensor& matrix) {
    return matrix.elements() > 0 && matrix.shape.back() % 16 == 0 && matrix.IsDense() &&
           HasAlignedRows(matrix);
  };
  return op.a.dtype == op.b.dtype && !IsBeyondHopperGemm(any) && op.trans_b && op.out.rank() == 2 &&
         op.activation == Activation::kNone && !op.a_scale.present() && !op.b_scale.present() &&
         std::ranges::all_of(std::array{op.a, op.b, op.out}, is_usual);
}

bool HasUsualWeight(const Gemm& op) {
  return op.packed && ElementBits(op.a.dtype) == 16 && op.a.elements() > 0 &&
         !op.a_scale.present() && op.packed->bits() >= 2 && op.packed->bits() <= 8 &&
         op.packed->span_shift >= 5;
}

bool SuitsQuantized(const Op& op) { return HasUsualWeight(Get<Gemm>(op)); }

bool SuitsQuantizedFusion(const Op& any) {
  const auto& op = Get<FusedGemm>(any);
  return HasUsualWeight(op.gemm) && op.gemm.a.shape[0] <= 16 &&
         !(op.norm_eps && op.gemm.packed && op.gemm.packed->columns != Columns::kPlain);
}

bool SuitsGrouped(const Op& any) {
  const Gemm& op = Get<GroupedGemm>(any).gemm;
  const bool takes_experts =
      op.b.dtype == op.a.dtype || (op.a.dtype == DType::kBFloat16 && IsFloat8(op.b.dtype));
  return HasUsualWeight(op) || (takes_experts && op.a.dtype != DType::kFloat32 && op.trans_b &&
                                op.depth() % 32 == 0 && op.a.elements() > 0);
}

// Floats in dense rows of a multiple of 16.
bool SuitsVectors(const Op& op) {
  if (const auto* rows = GetIf<Normalize>(&op); rows != nullptr && rows->dim != -1) return false;
  return std::ranges::all_of(Operands(op), [](const Operand& operand) {
    const Tensor& tensor = *operand.tensor;
    return IsFloat(tensor.dtype) && tensor.rank() > 0 && tensor.shape.back() % 16 == 0 &&
           HasAlignedRows(tensor) && tensor.IsDense();
  });
}

// A product with no epilogue, in sizes that tensor cores take.
bool IsCoreGemm(const Op& any) {
  const auto& op = Get<Gemm>(any);
  const GemmParams p = op.Params();
  if (!p.IsPlain()) return p.n % 8 == 0 && op.a.IsDense();
  return IsPlainHalf(any) && p.n % 8 == 0 && p.k % 8 == 0 && (!op.trans_a || p.m % 8 == 0) &&
         p.batch_rank <= 1 && p.batch <= kLargestGrid && !op.c.present() && !op.bias.present() &&
         op.activation == Activation::kNone;
}

bool IsReal(const Op& op) { return !IsComplex(Get<Elementwise>(op).common_dtype()); }

// Floats, with no blocks of scales, and more than one for each of a reduction's results.
bool SuitsJit(const Op& op) {
  const auto* reduction = GetIf<Reduction>(&op);
  const OperandList operands = Operands(op);
  return !Is<Dequantize>(op) && operands.size() > 1 &&
         (reduction == nullptr || reduction->Params().reduced.count > 1) &&
         (!Is<Elementwise>(op) || IsReal(op)) &&
         std::ranges::all_of(operands, [](const Operand& operand) {
           return IsFloat(operand.tensor->dtype) && operand.tensor->elements() > 0;
         });
}

// The subjects of an op that runs on the kernels which only move memory.
void AddIfSmall(const OpDefinition& op, std::vector<Subject>& subjects) {
  const bool has_vectors = op.RunsOn<ElementwiseParams>() || op.RunsOn<QuantizeParams>() ||
                           op.RunsOn<GatherParams>() || op.RunsOn<RowParams>() ||
                           op.RunsOn<RopeParams>();
  if (!has_vectors && !op.RunsOn<ReductionParams>()) return;
  subjects.insert(subjects.end(), {{"cpu", op.name(), "cpu"}, {"cpu", op.name(), "reference"}});
  const bool has_one_kernel =
      op.HasState<Elementwise>() && !Get<Elementwise>(op.Prototype()).row().in_every_kernel;
  if (op.RunsOn<ElementwiseParams>() || op.RunsOn<ReductionParams>())
    subjects.push_back({"cuda", op.name(), "jit", SuitsJit, nullptr, /*slow_to_prepare=*/true});
  if (has_vectors && !has_one_kernel && op.name() != "fake_quantize")
    subjects.push_back({"cuda", op.name(), "fused", SuitsVectors});
  if (has_one_kernel) {
    subjects.push_back(
        {"cuda", op.name(), "generic", IsReal, [](const Op& any) { return !IsReal(any); }});
  } else {
    subjects.push_back({"cuda", op.name(), "generic"});
  }
  subjects.push_back({"cuda", op.name(), "reference"});
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Subject& subject) {
  return stream << subject.device << "_" << subject.backend;
}

bool RunsOn(const Subject& subject, int sm) {
  constexpr std::array kFromAmpereOn = {"decode",    "cudnn",  "flash",  "tf32x3",
                                        "quantized", "skinny", "grouped"};
  if (subject.backend == "hopper") return sm == 90;
  return sm >= 80 || std::ranges::count(kFromAmpereOn, subject.backend) == 0;
}

std::vector<Subject> SmallOpSubjects() {
  std::vector<Subject> subjects = {{"cuda", FusedGemm::kName, "skinny"}};
  for (const OpDefinition* op : AllOps()) {
    if (!op->HasState<Elementwise>() && !op->HasState<Reduction>()) AddIfSmall(*op, subjects);
  }
  return subjects;
}

std::vector<Subject> ElementwiseSubjects() {
  std::vector<Subject> subjects;
  for (const OpDefinition* op : AllOps()) {
    if (op->HasState<Elementwise>() || op->HasState<Reduction>()) AddIfSmall(*op, subjects);
  }
  return subjects;
}

std::vector<Subject> Subjects() {
  std::vector<Subject> subjects = {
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
      {"cuda", Attention::kName, "decode", SuitsDecode, IsBeyondDecode},
      {"cuda", Attention::kName, "hopper", SuitsHopper},
      {"cuda", Attention::kName, "turing", SuitsTuring},
      {"cuda", Attention::kName, "cudnn", IsCoreAttention, IsBeyondDense, /*slow_to_prepare=*/true},
      {"cuda", Attention::kName, "flash", SuitsFlash},
      {"cuda", Attention::kName, "tf32x3", SuitsTf32x3, IsBeyondTf32x3},
      {"cuda", Attention::kName, "generic"},
      {"cuda", Attention::kName, "reference"},
      {"cuda", Gemm::kName, "tiny", SuitsTiny},
      {"cuda", Gemm::kName, "quantized", SuitsQuantized},
      {"cuda", Gemm::kName, "skinny", SuitsSkinny},
      {"cuda", Gemm::kName, "hopper", SuitsHopperGemm, IsBeyondHopperGemm},
      {"cuda", Gemm::kName, "cublaslt", IsCoreGemm},
      {"cuda", Gemm::kName, "generic"},
      {"cuda", Gemm::kName, "reference"},
      {"cuda", Sample::kName, "fused"},
      {"cuda", Sample::kName, "generic"},
      {"cuda", Sample::kName, "reference"},
      {"cuda", AttentionBackward::kName, "hopper", SuitsHopperBackward},
      {"cuda", AttentionBackward::kName, "cudnn", IsCoreBackward, IsBeyondDense,
       /*slow_to_prepare=*/true},
      {"cuda", AttentionBackward::kName, "flash", SuitsFlashBackward},
      {"cuda", AttentionBackward::kName, "tf32x3", SuitsTf32x3Backward, IsBeyondTf32x3},
      {"cuda", AttentionBackward::kName, "generic"},
      {"cuda", AttentionBackward::kName, "reference"},
      {"cuda", AppendKv::kName, "generic"},
      {"cuda", AppendKv::kName, "reference"},
      {"cuda", MergeAttention::kName, "generic"},
      {"cuda", MergeAttention::kName, "reference"},
      {"cuda", GroupedGemm::kName, "hopper", SuitsHopperGemm, IsBeyondHopperGemm},
      {"cuda", GroupedGemm::kName, "grouped", SuitsGrouped},
  };
  for (const absl::string_view op : {GroupedGemm::kName, MoeRoute::kName, PackWeight::kName,
                                     UnpackWeight::kName, CopyPages::kName})
    subjects.insert(subjects.end(), {{"cpu", op, "cpu"},
                                     {"cpu", op, "reference"},
                                     {"cuda", op, "generic"},
                                     {"cuda", op, "reference"}});
  // A host op is its own reference, so it is tested against PyTorch, in tests/python/pytorch.
  for (const OpDefinition* op : AllOps()) {
    if (!op->HasState<host::Call>()) continue;
    subjects.insert(subjects.end(), {{"cpu", op->name(), "cpu"},
                                     {"cpu", op->name(), "reference"},
                                     {"cuda", op->name(), "reference"}});
  }
  std::ranges::copy(SmallOpSubjects(), std::back_inserter(subjects));
  std::ranges::copy(ElementwiseSubjects(), std::back_inserter(subjects));
  // Each of these fusions has tests of its own.
  subjects.insert(subjects.end(), {{"cuda", FusedGemm::kName, "quantized", SuitsQuantizedFusion},
                                   {"cuda", FusedGemm::kName, "hopper"},
                                   {"cuda", FusedGroupedGemm::kName, "hopper"},
                                   {"cuda", FusedQuantize::kName, "fused"},
                                   {"cuda", FusedElementwise::kName, "jit"}});
  return subjects;
}

std::vector<Subject> SubjectsFor(absl::string_view op) { return SubjectsBut(op, {}); }

std::vector<Subject> SubjectsOnly(absl::string_view op,
                                  std::initializer_list<absl::string_view> backends) {
  std::vector<Subject> subjects = SubjectsFor(op);
  std::erase_if(subjects, [&](const Subject& subject) {
    return std::ranges::count(backends, subject.backend) == 0;
  });
  return subjects;
}

std::vector<Subject> SubjectsBut(absl::string_view op,
                                 std::initializer_list<absl::string_view> backends) {
  std::vector<Subject> subjects = Subjects();
  std::erase_if(subjects, [&](const Subject& subject) {
    return subject.op != op || std::ranges::count(backends, subject.backend) > 0;
  });
  return subjects;
}

}  // namespace kernelserve
