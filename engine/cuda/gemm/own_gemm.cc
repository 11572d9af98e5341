#include "engine/cuda/gemm/own_gemm.h"

#include <algorithm>
#include <bit>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

constexpr int64_t kLargestSide = int64_t{1} << 26;
constexpr int64_t kMostRowsToStream = 64;

void AddStreaming(const GemmParams& p, const DeviceInfo& device, std::vector<Recipe>& recipes) {
  const int usual = DefaultStreamingWarps(p, device.multiprocessors);
  recipes.push_back({Recipe::kStreaming, kStreamingRows, usual});
  for (const int warps : {4, 8, 16}) {
    if (warps != usual) recipes.push_back({Recipe::kStreaming, kStreamingRows, warps});
  }
}

void AddTiles(const GemmParams& p, const DeviceInfo& device, std::vector<Recipe>& recipes) {
  const auto padded = [&](int64_t height) {
    return p.m / height * height +
           (p.m % height == 0 ? 0 : std::max<int64_t>(RoundUp<int64_t>(p.m % height, 64), 128));
  };
  const int wide = padded(128) * 9 < padded(kWideTileRows) * 8 ? 128 : kWideTileRows;
  const int height = p.m <= kNarrowTileRows ? kNarrowTileRows : wide;
  const int64_t blocks =
      CeilDiv<int64_t>(p.m, height) * CeilDiv<int64_t>(p.n, HopperGemmBlockColumns(p));
  const auto usual = static_cast<int>(
      std::clamp<int64_t>(std::min(device.multiprocessors / blocks, p.k / 512), 1, 16));
  recipes.push_back({Recipe::kTiles, height, usual});
  if (blocks < int64_t{2} * device.multiprocessors && p.k >= int64_t{512} * usual)
    recipes.push_back({Recipe::kTiles, height, 2 * usual});
  if (usual > 1) recipes.push_back({Recipe::kTiles, height, usual / 2});
  if (p.m > 128) recipes.push_back({Recipe::kTiles, height == 128 ? kWideTileRows : 128, usual});
}

}  // namespace

std::string Recipe::Name() const {
  if (kernel == kLibrary) return "library";
  return absl::StrCat(kernel == kStreaming ? "streaming " : "tiles ", height, "/", parts,
                      weight_rows > 0 ? absl::StrCat(" by ", weight_rows) : "");
}

absl::Status CheckOwnGemm(const GemmParams& p, DType dtype, const DeviceInfo& device) {
  if (device.sm < 80)
    return absl::OutOfRangeError(absl::StrCat("needs sm_80 or later, got sm_", device.sm));
  if (ElementBits(dtype) != 16)
    return Invalid("needs a in float16 or bfloat16, got ", kernelserve::Name(p.a.dtype));
  if (p.batch != 1) return Invalid("needs one matrix, or evenly spaced rows, got ", p.batch);
  if (std::min({p.m, p.n, p.k}) == 0 || std::max({p.m, p.n, p.k}) > kLargestSide)
    return Invalid("needs sizes from 1 to 2^26, got ", ToString({p.m, p.n, p.k}));
  if (p.packed.present() && !HasCodec(p.packed.layout, dtype))
    return Invalid(
        "needs codes of 2 to 8 bits in even groups of a multiple of 32, or of a's dtype");
  return absl::OkStatus();
}

std::vector<Recipe> OwnRecipes(const GemmParams& p, const DeviceInfo& device) {
  std::vector<Recipe> recipes;
  const bool streams_first = device.sm != 90;
  if (streams_first && p.m <= int64_t{kMostStreamingTiles} * kStreamingRows)
    AddStreaming(p, device, recipes);
  if (device.sm == 90) AddTiles(p, device, recipes);
  if (!streams_first && p.m <= kMostRowsToStream) AddStreaming(p, device, recipes);
  return recipes;
}

Recipe Pick(const std::vector<Recipe>& recipes, absl::string_view name) {
  for (const Recipe& recipe : recipes) {
    if (!name.empty() && recipe.Name() == name) return recipe;
  }
  return recipes.front();
}

std::vector<std::string> NamesOf(const std::vector<Recipe>& recipes) {
  std::vector<std::string> names;
  names.reserve(recipes.size());
  for (const Recipe& recipe : recipes) names.push_back(recipe.Name());
  return names;
}

std::string ClassOf(const GemmParams& p, int experts) {
  const WeightLayout& layout = p.packed.layout;
  return absl::StrCat(experts > 0 ? "grouped " : "quantized ", Name(p.a.dtype), " ",
                      Name(p.b.dtype), " code ", static_cast<int>(layout.code), " record ",
                      static_cast<int>(layout.record), " span ", int{layout.span_shift},
                      " experts ", experts, " m ", std::bit_ceil(static_cast<uint64_t>(p.m)), " n ",
                      p.n, " k ", p.k);
}

absl::Status RunOwnGemm(const GemmParams& params, const Recipe& recipe, const RowTiles& tiles,
                        int experts, const LaunchContext& context, Pass& pass) {
  const FusedGemmParams alone{params};
  if (recipe.kernel == Recipe::kStreaming)
    return pass.Queue(LaunchStreamingGemm, alone, tiles, recipe.parts);
  auto* const partials =
      pass.Take<float>(recipe.parts > 1 ? recipe.parts * params.m * params.n : 0);
  return pass.measures()
             ? absl::OkStatus()
             : ToStatus(LaunchHopperGemm(params, tiles, experts, recipe.parts, partials, context));
}

}  // namespace kernelserve
