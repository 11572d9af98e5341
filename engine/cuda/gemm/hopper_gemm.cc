#include "engine/cuda/gemm/hopper_gemm.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "engine/core/status.h"
#include "engine/cuda/gemm/dense_tilings.h"
#include "engine/cuda/gemm/library_gemm.h"
#include "engine/ops/gemm/fused_grouped.h"
#include "kernels/cuda/gemm/weigh_slots.h"

namespace kernelserve {
namespace {

constexpr int64_t kLargestSide = int64_t{1} << 24, kMostRewrittenBytes = int64_t{4} << 30;

// With scales in blocks, cuBLASLt takes only multiples of this many rows.
constexpr int64_t kLibraryRows = 4;

DenseGemmParams DenseParamsOf(const FusedGemmParams& fused) {
  DenseGemmParams params{.product = {.gemm = fused.gemm}, .gates = fused.gates, .gate = fused.gate};
  ViewBytesAsB(params.product.gemm);
  return params;
}
DenseGemmParams DenseParamsOf(const Gemm& op) { return DenseParamsOf({op.Params()}); }
DenseGemmParams DenseParamsOf(const FusedGemm& op) { return DenseParamsOf(op.Params()); }
DenseGemmParams DenseParamsOf(const GroupedGemm& op) { return {op.Params()}; }
DenseGemmParams DenseParamsOf(const FusedGroupedGemm& op) {
  return {.product = op.Params().product, .gates = true, .gate = op.gate};
}

bool HasWholeBytes(const GemmParams& p) { return p.k * ElementBytes(p.a.dtype) % 16 == 0; }
bool IsInBlocks(const GemmParams& p) {
  return p.a_scale.varies_with_k() || p.b_scale.varies_with_k();
}

Verdict CheckProduct(const DenseGemmParams& params) {
  const GemmParams& p = params.product.gemm;
  const auto suits = [](const ScaleView& scale) {
    return !scale.varies_with_k() ||
           (scale.column_shift == kScaleBlockShift && std::abs(scale.column_stride) <= INT32_MAX);
  };
  const bool is_float8 = p.a.dtype == DType::kFloat8E4M3 && p.b.dtype == p.a.dtype;
  if (is_float8 ? !suits(p.a_scale) || !suits(p.b_scale)
                : !p.IsPlain() || p.a.dtype == DType::kFloat32)
    return Unsuited("needs a and b both in float16, bfloat16, or float8_e4m3fn with its scales");
  if (p.batch != 1) return Unsuited("needs one matrix, or evenly spaced rows, got ", p.batch);
  if (std::min({p.m, p.n, p.k}) == 0 || std::max({p.m, p.n, p.k}) > kLargestSide ||
      p.m * p.n > kLargestSide * 4096)
    return Unsuited("needs sizes from 1 to 2^24, got ", ToString({p.m, p.n, p.k}));
  if (params.gates ? p.activation != Activation::kNone || params.gate == Activation::kNone ||
                         !HasDenseActivation(params.gate)
                   : !HasDenseActivation(p.activation))
    return Unsuited("has no activation but one of silu and gelu_tanh");
  if (p.out.column_stride != 1) return Unsuited("needs out in whole rows");
  return Accept();
}

Verdict CheckGroups(const GroupedParams& groups) {
  const GemmParams& p = groups.gemm;
  const int64_t between = p.b.batch_strides[0];
  if (!HasWholeBytes(p) || !AIsAligned(p) || !BIsAlignedAlongK(p) || between % 16 != 0 ||
      (between <= 0 && groups.experts > 1))
    return Unsuited("needs a and the experts in aligned rising rows along k");
  if (groups.experts > kMostDenseExperts || p.m > kMostDenseSlots)
    return Unsuited("is for up to ", kMostDenseExperts, " experts and ", kMostDenseSlots, " rows");
  if (groups.weights.present() &&
      (p.n % 8 != 0 || !HasAlignedLines(p.out, 1, p.out.row_stride, p.n)))
    return Unsuited("needs out in aligned runs of 8, with weights");
  return Accept();
}

// cuBLASLt has the better kernels for large products, but only if every row is aligned, and only
// for some numbers of rows if scales come in blocks.
bool BeatsLibrary(const DenseGemmParams& params) {
  constexpr int64_t kMostFloat8Rows = 160, kMostScaledRows = 256, kMostHalfRows = 128;
  constexpr int64_t kFewestWeights = 1 << 20;
  const GemmParams& p = params.product.gemm;
  if (p.n * p.k < kFewestWeights && !IsInBlocks(p)) return false;
  const auto is_aligned = [](const MatrixView& view) {
    return HasAlignedLines(view, std::min(view.row_stride, view.column_stride),
                           std::max(view.row_stride, view.column_stride), 1);
  };
  if (IsFloat8(p.a.dtype)) {
    if (p.m <= kMostFloat8Rows || !is_aligned(p.out)) return true;
    if (IsInBlocks(p)) return p.m % kLibraryRows != 0;
    return p.m <= kMostScaledRows && (p.a_scale.row_stride != 0 || p.b_scale.row_stride != 0);
  }
  if (p.m <= kMostHalfRows) return HasWholeBytes(p) && BIsAlignedAlongK(p);
  return !is_aligned(p.a) || !is_aligned(p.b) || !is_aligned(p.out);
}

template <typename OpType>
class HopperGemm final : public CudaBackend<OpType> {
 public:
  explicit HopperGemm(const CudaDevice& device) : CudaBackend<OpType>(device), library_(device) {}
  absl::string_view name() const override { return "hopper"; }

  std::string TuningClass(const Op& op) const override {
    return ClassOf(DenseParamsOf(Get<OpType>(op)));
  }
  std::vector<std::string> Candidates(const Op& op) const override {
    std::vector<std::string> names;
    for (const DenseTiling& tiling : Tilings(DenseParamsOf(Get<OpType>(op))))
      names.push_back(NameOf(tiling));
    return names;
  }

 private:
  static std::string ClassOf(const DenseGemmParams& params) {
    const GemmParams& p = params.product.gemm;
    return absl::StrCat("hopper ", Name(p.a.dtype), IsInBlocks(p) ? " blocks" : "",
                        params.gates ? " gate" : "", " experts ", params.product.experts, " m ",
                        std::bit_ceil(static_cast<uint64_t>(p.m)), " n ", p.n, " k ", p.k);
  }

  std::vector<DenseTiling> Tilings(const DenseGemmParams& params) const {
    return DenseTilings(params, this->device().info().multiprocessors);
  }

  DenseTiling Pick(const DenseGemmParams& params) const {
    const std::vector<DenseTiling> tilings = Tilings(params);
    const absl::string_view name = this->device().choices().Find(ClassOf(params));
    const auto tuned = name.empty() ? tilings.end() : std::ranges::find(tilings, name, NameOf);
    return tuned != tilings.end() ? *tuned : tilings.front();
  }

  Verdict CheckOp(const OpType& op, const CheckContext& context) const override {
    if (context.device.sm != 90) return Unsuited("needs sm_90, got sm_", context.device.sm);
    if constexpr (std::is_same_v<OpType, FusedGemm>) {
      if (op.norm_eps) return Unsuited("has no norm");
    }
    const DenseGemmParams params = DenseParamsOf(op);
    if (Verdict verdict = CheckProduct(params); !verdict.accepted()) return verdict;
    if (params.product.experts > 0) return CheckGroups(params.product);
    if (!context.pinned && !BeatsLibrary(params))
      return Unsuited("is for few rows, scales in blocks or unaligned rows, unless pinned");
    if (WorkspaceFor(op) <= kMostRewrittenBytes) return Accept();
    return Unsuited("rewrites at most ", kMostRewrittenBytes, " bytes of unaligned operands");
  }

  int64_t WorkspaceFor(const OpType& op) const override {
    Pass pass;
    return Walk(DenseParamsOf(op), pass).ok() ? pass.bytes() : 0;
  }

  absl::Status RunOp(const OpType& op, const RunContext& context) override {
    DenseGemmParams params = DenseParamsOf(op);
    params.errors = context.errors;
    Pass pass(context.workspace, this->stream());
    return Walk(params, pass);
  }

  absl::Status Walk(DenseGemmParams params, Pass& pass) const {
    const GroupedParams given = params.product;
    GemmParams& p = params.product.gemm;
    if (given.experts > 0) {
      params.refused = pass.Take<int>(1);
    } else {
      if (!params.gates) KS_RETURN_IF_ERROR(LeaveOnlyLastRows(p, pass));
      KS_RETURN_IF_ERROR(AlignOperands(p, pass));
    }
    if (given.weights.present()) {
      // float16 could overflow before the weights bring it down.
      const DType dtype = p.out.dtype == DType::kBFloat16 ? p.out.dtype : DType::kFloat32;
      p.out = {pass.Take<char>(p.m * p.n * ElementBytes(dtype)), dtype, {}, p.n, 1};
    }
    if (pass.measures()) return absl::OkStatus();
    KS_RETURN_IF_ERROR(pass.Queue(LaunchDenseGemm, params, Pick(params)));
    return given.weights.present() ? pass.Queue(LaunchWeighSlots, given, p.out, params.refused)
                                   : absl::OkStatus();
  }

  // Past some hundreds of rows it pays to read the weight again for the few that the library lacks.
  absl::Status LeaveOnlyLastRows(GemmParams& p, Pass& pass) const {
    constexpr int64_t kFewestRows = 256;
    GemmParams most = p;
    most.m -= p.m % kLibraryRows;
    if (!IsInBlocks(p) || p.m < kFewestRows || most.m == p.m || p.a_scale.row_shift != 0 ||
        p.n % kScaleBlock != 0 || p.k % kScaleBlock != 0 || library_.PlanOf(most) == nullptr)
      return absl::OkStatus();
    for (MatrixView* view : std::array<MatrixView*, 4>{&p.a, &p.a_scale, &p.c, &p.out})
      view->Advance(most.m * view->row_stride);
    p.m -= most.m;
    return library_.Run(most, pass);
  }

  // The copy engine fills in the end of a row, but needs each to start on a multiple of 16 bytes.
  static absl::Status AlignOperands(GemmParams& p, Pass& pass) {
    GemmParams unscaled = p;
    unscaled.a_scale = unscaled.b_scale = {};
    const auto width = RoundUp<int64_t>(p.k, 16);
    if (!AIsAligned(p)) {
      KS_ASSIGN_OR_RETURN(p.a, pass.Expand(unscaled, {}, p.a.dtype, width));
    }
    if (!BIsAlignedAlongK(p)) {
      KS_ASSIGN_OR_RETURN(p.b, pass.Expand(unscaled, {.of_b = true}, p.b.dtype, width));
    }
    return absl::OkStatus();
  }

  mutable LibraryGemm library_;
};

}  // namespace

std::unique_ptr<AnyBackend> MakeHopperGemm(const CudaDevice& device) {
  return std::make_unique<HopperGemm<Gemm>>(device);
}

std::unique_ptr<AnyBackend> MakeHopperFusedGemm(const CudaDevice& device) {
  return std::make_unique<HopperGemm<FusedGemm>>(device);
}

std::unique_ptr<AnyBackend> MakeHopperGroupedGemm(const CudaDevice& device) {
  return std::make_unique<HopperGemm<GroupedGemm>>(device);
}

std::unique_ptr<AnyBackend> MakeHopperFusedGroupedGemm(const CudaDevice& device) {
  return std::make_unique<HopperGemm<FusedGroupedGemm>>(device);
}

}  // namespace kernelserve
