// 16-bit activations by a packed weight, alone or with a norm before and a gate after.
#include "engine/core/status.h"
#include "engine/cuda/backends.h"
#include "engine/cuda/gemm/library_gemm.h"
#include "engine/cuda/gemm/packed_recipes.h"
#include "kernels/cuda/gemm/packed.h"

namespace kernelserve {
namespace {

absl::Status CheckProduct(const GemmParams& p, const DeviceInfo& device) {
  if (p.a_scale.present()) return Invalid("takes no a_scale");
  return CheckOwnGemm(p, p.a.dtype, device);
}

bool ReadsAsItIs(const GemmParams& p) {
  return AIsAligned(p) && p.k % 8 == 0 && p.packed.layout.columns != Columns::kPermuted;
}

absl::Status Multiply(FusedGemmParams params, const Recipe& recipe, const CudaDevice& device,
                      Pass& pass) {
  GemmParams& p = params.gemm;
  if (!ReadsAsItIs(p)) {
    KS_ASSIGN_OR_RETURN(p.a, pass.Expand(p, {}, p.a.dtype, RoundUp<int64_t>(p.k, 8)));
  }
  const RowTiles tiles = RowTiles::Even(p.m, recipe.height);
  return IsDecoded(p) ? RunPackedGemm(params, recipe, tiles, 0, device.info(), pass)
                      : RunOwnGemm(p, recipe, tiles, 1, device.launch_context(), pass);
}

class QuantizedGemm final : public PassBackend<Gemm> {
 public:
  explicit QuantizedGemm(const CudaDevice& device) : PassBackend(device), library_(device) {}
  absl::string_view name() const override { return "quantized"; }

  std::string TuningClass(const Op& op) const override {
    return ClassOf(Get<Gemm>(op).Params(), 0);
  }
  std::vector<std::string> Candidates(const Op& op) const override {
    return NamesOf(Recipes(Get<Gemm>(op).Params()));
  }

 private:
  std::vector<Recipe> KernelRecipes(const GemmParams& p) const {
    return IsDecoded(p) ? PackedRecipes({p}, 0, device().info()) : OwnRecipes(p, device().info());
  }

  std::vector<Recipe> Recipes(const GemmParams& p) const {
    std::vector<Recipe> recipes = KernelRecipes(p);
    if (recipes.empty()) return {{Recipe::kLibrary}};
    if (p.m <= kStreamingRows) return recipes;
    constexpr int64_t kMostRowsOfPlainWeight = 1024;
    const bool hopper = device().info().sm == 90;
    const bool library_first = IsDecoded(p) || !hopper
                                   ? LibraryIsFaster({p}, recipes.front(), device().info())
                                   : p.m > kMostRowsOfPlainWeight && p.a.dtype == DType::kBFloat16;
    recipes.insert(library_first ? recipes.begin() : recipes.end(), {Recipe::kLibrary});
    return recipes;
  }

  absl::Status Walk(const Gemm& op, Pass& pass, ErrorRecord* /*errors*/) const override {
    if (!op.packed) return absl::OutOfRangeError("is for packed weights");
    const GemmParams p = op.Params();
    KS_RETURN_IF_ERROR(CheckProduct(p, device().info()));
    Recipe recipe = Pick(Recipes(p), device().choices().Find(ClassOf(p, 0)));
    if (recipe.kernel == Recipe::kLibrary) {
      // The library declines some views and sizes that our kernels take.
      const std::vector<Recipe> own = KernelRecipes(p);
      if (own.empty() || library_.PlanOf(p) != nullptr) return library_.Run(p, pass);
      recipe = own.front();
    }
    return Multiply({p}, recipe, device(), pass);
  }

  mutable LibraryGemm library_;
};

// What it leaves to the parts is no fault, so every refusal is OUT_OF_RANGE.
class QuantizedFusedGemm final : public PassBackend<FusedGemm> {
 public:
  using PassBackend::PassBackend;
  absl::string_view name() const override { return "quantized"; }

  std::string TuningClass(const Op& op) const override {
    return FusedClass(Get<FusedGemm>(op).Params());
  }
  std::vector<std::string> Candidates(const Op& op) const override {
    return NamesOf(PackedRecipes(Get<FusedGemm>(op).Params(), 0, device().info()));
  }

 private:
  static std::string FusedClass(const FusedGemmParams& params) {
    return absl::StrCat(ClassOf(params.gemm, 0), params.normalizes ? " norm" : "",
                        params.gates ? " gate" : "");
  }

  static absl::Status CheckNorm(const FusedGemmParams& params) {
    // Every block repeats the norm.
    constexpr int64_t kMostRows = 4, kMostElements = 32768;
    const GemmParams& p = params.gemm;
    if (p.m > kMostRows || p.m * p.k > kMostElements)
      return Invalid("normalises only a few short rows, got ", p.m, " of ", p.k);
    if (!ReadsAsItIs(p))
      return Invalid("normalises only aligned rows, for a weight without act-order");
    const MatrixView& weight = params.norm_weight;
    if (weight.present() &&
        (weight.dtype != p.a.dtype || !HasAlignedLines(weight, weight.column_stride, p.k, p.k)))
      return Invalid("needs an aligned norm weight of a's dtype");
    return absl::OkStatus();
  }

  absl::StatusOr<Recipe> RecipeFor(const FusedGemmParams& params) const {
    const GemmParams& p = params.gemm;
    if (!IsDecoded(p)) return Invalid("is for packed weights of up to 8 bits");
    KS_RETURN_IF_ERROR(CheckProduct(p, device().info()));
    if (params.normalizes) KS_RETURN_IF_ERROR(CheckNorm(params));
    if (params.gates && p.n % 16 != 0)
      return Invalid("gates only a multiple of 16 outputs, got ", p.n);
    const std::vector<Recipe> recipes = PackedRecipes(params, 0, device().info());
    if (recipes.empty() || LibraryIsFaster(params, recipes.front(), device().info()))
      return Invalid("is slower than its parts for ", p.m, " rows");
    return Pick(recipes, device().choices().Find(FusedClass(params)));
  }

  absl::Status Walk(const FusedGemm& op, Pass& pass, ErrorRecord* /*errors*/) const override {
    const FusedGemmParams params = op.Params();
    const absl::StatusOr<Recipe> recipe = RecipeFor(params);
    if (!recipe.ok()) return absl::OutOfRangeError(recipe.status().message());
    return Multiply(params, *recipe, device(), pass);
  }
};

}  // namespace

std::unique_ptr<AnyBackend> MakeQuantizedGemm(const CudaDevice& device) {
  return std::make_unique<QuantizedGemm>(device);
}

std::unique_ptr<AnyBackend> MakeQuantizedFusedGemm(const CudaDevice& device) {
  return std::make_unique<QuantizedFusedGemm>(device);
}

}  // namespace kernelserve
