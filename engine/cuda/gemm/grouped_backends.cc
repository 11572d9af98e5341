// Grouped GEMM on a GPU: check the indices, gather a, multiply, and scatter.
#include <algorithm>

#include "engine/core/status.h"
#include "engine/cuda/gemm/own_gemm.h"
#include "engine/cuda/gemm/packed_recipes.h"
#include "kernels/cuda/gemm/packed.h"

namespace kernelserve {
namespace {

using Multiply = absl::FunctionRef<absl::Status(const GemmParams& inner, const RowTiles& tiles)>;

// a is rewritten in `dtype`, unless that is unset.
absl::Status RunGroups(const GroupedParams& p, DType dtype, int height, Pass& pass,
                       ErrorRecord* errors, Multiply multiply) {
  const GemmParams& all = p.gemm;
  const int64_t most = std::min(all.m, all.m / height + p.experts);
  const RowTiles tiles{static_cast<int>(std::min<int64_t>(height, all.m)), static_cast<int>(most),
                       pass.Take<RowTile>(most), pass.Take<int>(1)};
  int* const rows = pass.Take<int>(p.order.present() ? all.m : 0);
  auto* const products = pass.Take<float>(p.weights.present() ? all.m * all.n : 0);
  KS_RETURN_IF_ERROR(pass.Queue(LaunchPlanGroups, p, tiles, rows, errors));
  MatrixView staged;
  if (dtype != DType::kNone) {
    const Expansion gather{.whole_scale = true,
                           .order = p.gathers ? p.order : IndexView(),
                           .top_k = p.top_k,
                           .tile_count = tiles.count,
                           .offsets = p.offsets};
    KS_ASSIGN_OR_RETURN(staged, pass.Expand(all, gather, dtype, RoundUp<int64_t>(all.k, 8)));
  }
  GemmParams inner = p.Inner(staged, products);
  // Staging has put the columns in the weight's order.
  if (staged.present() && all.packed.layout.columns == Columns::kPermuted)
    inner.packed.layout.columns = Columns::kPlain;
  KS_RETURN_IF_ERROR(multiply(inner, tiles));
  return p.weights.present() ? pass.Queue(LaunchScatter, p, products, rows, tiles.count)
                             : absl::OkStatus();
}

class GenericGrouped final : public PassBackend<GroupedGemm> {
 public:
  using PassBackend::PassBackend;
  absl::string_view name() const override { return "generic"; }
  Speed speed() const override { return Speed::kGeneric; }

 private:
  absl::Status Walk(const GroupedGemm& op, Pass& pass, ErrorRecord* errors) const override {
    const GroupedParams p = op.Params();
    const bool stages = p.gathers || p.gemm.a_scale.present();
    return RunGroups(p, stages ? DType::kFloat32 : DType::kNone, kGenericGemmRows, pass, errors,
                     [&](const GemmParams& inner, const RowTiles& tiles) {
                       return pass.Queue(LaunchGenericGemm, inner, tiles);
                     });
  }
};

class Grouped final : public PassBackend<GroupedGemm> {
 public:
  using PassBackend::PassBackend;
  absl::string_view name() const override { return "grouped"; }

  std::string TuningClass(const Op& op) const override {
    const GroupedParams p = Get<GroupedGemm>(op).Params();
    return ClassOf(p.gemm, p.experts);
  }
  std::vector<std::string> Candidates(const Op& op) const override {
    return NamesOf(Recipes(Get<GroupedGemm>(op).Params()));
  }

 private:
  std::vector<Recipe> Recipes(const GroupedParams& p) const {
    GemmParams decoded = p.gemm;
    if (Pass unused; IsQuantized(decoded.b.dtype))
      ViewAsPacked(decoded, p.experts, unused).IgnoreError();
    if (IsDecoded(decoded)) return PackedRecipes({decoded}, p.experts, device().info());
    std::vector<Recipe> recipes;
    const bool small = p.gemm.m <= int64_t{32} * p.experts;
    if (device().info().sm == 90) {
      recipes.push_back({Recipe::kTiles, small ? kNarrowTileRows : kWideTileRows, 1});
      recipes.push_back({Recipe::kTiles, small ? kWideTileRows : kNarrowTileRows, 1});
    }
    if ((p.gemm.packed.present() || BIsAlignedAlongK(p.gemm)) &&
        p.gemm.m / kStreamingRows + p.experts <= kMostStreamingTiles)
      recipes.push_back({Recipe::kStreaming, kStreamingRows, 4});
    return recipes;
  }

  static absl::Status CheckExperts(const GroupedParams& p, DType dtype) {
    const GemmParams& all = p.gemm;
    if (dtype == DType::kFloat16 && all.a_scale.present())
      return Invalid("takes no a_scale in float16");
    if (all.packed.present()) return absl::OkStatus();
    const bool along_n = all.b.dtype == dtype &&
                         HasAlignedLines(all.b, all.b.column_stride, all.b.row_stride, all.n);
    const int64_t between = all.b.batch_strides[0];
    if ((!along_n && (!BIsAlignedAlongK(all) || all.k % 32 != 0)) || between % 16 != 0 ||
        (between <= 0 && p.experts > 1))
      return Invalid(
          "needs b in aligned rising rows, along k in multiples of 32 or, in a's dtype, along n");
    if (all.b.dtype == dtype)
      return all.b_scale.present() ? Invalid("takes no b_scale for float experts")
                                   : absl::OkStatus();
    if (!IsQuantized(all.b.dtype) || dtype != DType::kBFloat16 ||
        (all.b_scale.varies_with_k() && all.b_scale.column_shift == 0))
      return Invalid(
          "needs unpacked quantised experts to be bytes, scaled by rows or blocks, with a not in "
          "float16");
    return absl::OkStatus();
  }

  // Bytes and their scales are a packed weight but for the order of the scales.
  static absl::Status ViewAsPacked(GemmParams& p, int experts, Pass& pass) {
    WeightLayout layout{.experts = experts, .n = p.n, .k = p.k, .code = CodeOf(p.b.dtype)};
    if (p.b_scale.varies_with_k()) {
      layout.span_shift = kScaleBlockShift;
      layout.spans = CeilDiv(p.k, kScaleBlock);
    }
    const ScaleTable table{.data = pass.Take<float>(experts * layout.spans * layout.padded_n()),
                           .matrices = experts,
                           .blocks = layout.spans,
                           .rows = layout.padded_n(),
                           .real_rows = p.n,
                           .block_stride = layout.padded_n()};
    p.packed = {layout, static_cast<uint8_t*>(p.b.data), p.b.column_stride, p.b.batch_strides[0],
                reinterpret_cast<uint32_t*>(table.data)};
    return pass.Queue(LaunchTabulateScales, std::exchange(p.b_scale, {}), table);
  }

  absl::Status Walk(const GroupedGemm& op, Pass& pass, ErrorRecord* errors) const override {
    GroupedParams p = op.Params();
    GemmParams& all = p.gemm;
    const DType dtype = IsFloat8(all.a.dtype) ? DType::kBFloat16 : all.a.dtype;
    KS_RETURN_IF_ERROR(CheckOwnGemm(all, dtype, device().info()));
    KS_RETURN_IF_ERROR(CheckExperts(p, dtype));
    const std::vector<Recipe> recipes = Recipes(p);
    if (recipes.empty()) return Invalid("needs sm_90 for so many rows, or for b along n");
    const Recipe recipe = Pick(recipes, device().choices().Find(ClassOf(all, p.experts)));
    if (IsQuantized(all.b.dtype)) KS_RETURN_IF_ERROR(ViewAsPacked(all, p.experts, pass));
    const bool stages = p.gathers || all.a_scale.present() || all.a.dtype != dtype ||
                        !AIsAligned(all) || all.k % 8 != 0 ||
                        all.packed.layout.columns == Columns::kPermuted;
    return RunGroups(p, stages ? dtype : DType::kNone, recipe.height, pass, errors,
                     [&](const GemmParams& inner, const RowTiles& tiles) {
                       if (IsDecoded(inner))
                         return RunPackedGemm({inner}, recipe, tiles, p.experts, device().info(),
                                              pass);
                       return RunOwnGemm(inner, recipe, tiles, p.experts, launch_context(), pass);
                     });
  }
};

}  // namespace

std::unique_ptr<AnyBackend> MakeGroupedGemm(const CudaDevice& device) {
  return std::make_unique<Grouped>(device);
}

std::unique_ptr<AnyBackend> MakeGenericGroupedGemm(const CudaDevice& device) {
  return std::make_unique<GenericGrouped>(device);
}

}  // namespace kernelserve
