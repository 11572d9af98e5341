// The GEMM chain on a GPU.
#include <algorithm>

#include "engine/core/status.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/gemm/library_gemm.h"
#include "engine/cuda/gemm/own_gemm.h"
#include "kernels/cuda/gemm/sm90/skinny.h"

namespace kernelserve {
namespace {

class CublasLtGemm final : public PassBackend<Gemm> {
 public:
  explicit CublasLtGemm(const CudaDevice& device) : PassBackend(device), library_(device) {}
  absl::string_view name() const override { return "cublaslt"; }

  std::string TuningClass(const Op& op) const override {
    const std::shared_ptr<MatmulPlan> plan = library_.PlanOf(Get<Gemm>(op).Params());
    return plan != nullptr ? plan->shape_class() : "";
  }
  std::vector<std::string> Candidates(const Op& op) const override {
    return library_.PlanOf(Get<Gemm>(op).Params())->names();
  }

 private:
  absl::Status Walk(const Gemm& op, Pass& pass, ErrorRecord* /*errors*/) const override {
    if (op.a.dtype == DType::kFloat64) return absl::OutOfRangeError("is not for float64");
    return library_.Run(op.Params(), pass);
  }

  mutable LibraryGemm library_;
};

// For products on which the library would spend longer than the launch takes.
class TinyGemm final : public CudaBackend<Gemm> {
 public:
  using CudaBackend::CudaBackend;
  absl::string_view name() const override { return "tiny"; }

 private:
  Verdict CheckOp(const Gemm& op, const CheckContext& /*context*/) const override {
    constexpr int64_t kMostDepth = 128, kMostProducts = 1 << 14;
    if (op.depth() > kMostDepth ||
        op.out.elements() > kMostProducts / std::max<int64_t>(op.depth(), 1)) {
      return Unsuited("is for up to ", kMostProducts, " products in sums of up to ", kMostDepth,
                      ", got ", op.out.elements(), " sums of ", op.depth());
    }
    const GemmParams p = op.Params();
    if (!p.IsPlain()) return Unsuited("needs float operands with no scales");
    return p.batch == 1 ? Accept() : Unsuited("needs one matrix, got ", p.batch);
  }

  absl::Status RunOp(const Gemm& op, const RunContext& /*context*/) override {
    return ToStatus(LaunchTinyGemm(op.Params(), stream()));
  }
};

Verdict CheckSkinny(const GemmParams& p, const CheckContext& context) {
  if (!p.IsPlain()) return Unsuited("needs float operands with no scales");
  if (const absl::Status status = CheckOwnGemm(p, p.a.dtype, context.device); !status.ok())
    return Unsuited(status.message());
  if (p.m > kStreamingRows) return Unsuited("is for up to ", kStreamingRows, " rows, got ", p.m);
  if (!AIsAligned(p) || !BIsAlignedAlongK(p) || p.k % 8 != 0)
    return Unsuited("needs a and b in aligned rows along k, as weights are");
  if (!context.pinned && p.m > 8 && p.n > int64_t{32} * context.device.multiprocessors)
    return Unsuited("is slower than the library for over 8 rows by a wide weight, got ", p.m,
                    " by ", p.n);
  if (!context.pinned && context.device.sm == 90 && p.m > 2 && p.n * p.k >= 1 << 24)
    return Unsuited("is slower than hopper for over 2 rows by a large weight, got ", p.m);
  // Each block reads all of k, so a few of them cannot fill the memory's bandwidth.
  if (!context.pinned && p.n < int64_t{8} * context.device.multiprocessors && p.k > 4096)
    return Unsuited("is for wide or shallow weights unless pinned, got ", p.n, " by ", p.k);
  return Accept();
}

// For a few rows by a 16-bit weight, alone or fused.
template <typename OpType>
class SkinnyGemm final : public CudaBackend<OpType> {
 public:
  using CudaBackend<OpType>::CudaBackend;
  absl::string_view name() const override { return "skinny"; }

 private:
  Verdict CheckOp(const OpType& op, const CheckContext& context) const override {
    const FusedGemmParams fused{op.Params()};
    const GemmParams& p = fused.gemm;
    if (Verdict verdict = CheckSkinny(p, context); !verdict.accepted() || !fused.normalizes)
      return verdict;
    // Every block repeats the norm.
    if (p.m > 4 || p.m * p.k > kMostNormalizedElements)
      return Unsuited("normalises only a few short rows, got ", p.m, " of ", p.k);
    const MatrixView& weight = fused.norm_weight;
    if (weight.present() &&
        (weight.dtype != p.a.dtype || !HasAlignedLines(weight, weight.column_stride, p.k, p.k)))
      return Unsuited("needs an aligned norm weight of a's dtype");
    return Accept();
  }

  absl::Status RunOp(const OpType& op, const RunContext& /*context*/) override {
    const FusedGemmParams fused{op.Params()};
    if (this->device().info().sm == 90)
      return ToStatus(LaunchHopperSkinnyGemm(fused, this->launch_context()));
    return ToStatus(LaunchStreamingGemm(
        fused, RowTiles::Even(fused.gemm.m, kStreamingRows),
        DefaultStreamingWarps(fused.gemm, this->device().info().multiprocessors), this->stream()));
  }
};

}  // namespace

std::unique_ptr<AnyBackend> MakeCublasLtGemm(const CudaDevice& device) {
  return std::make_unique<CublasLtGemm>(device);
}

std::unique_ptr<AnyBackend> MakeTinyGemm(const CudaDevice& device) {
  return std::make_unique<TinyGemm>(device);
}

std::unique_ptr<AnyBackend> MakeSkinnyGemm(const CudaDevice& device) {
  return std::make_unique<SkinnyGemm<Gemm>>(device);
}

std::unique_ptr<AnyBackend> MakeSkinnyFusedGemm(const CudaDevice& device) {
  return std::make_unique<SkinnyGemm<FusedGemm>>(device);
}

}  // namespace kernelserve
