#include "engine/cuda/gemm/packed_recipes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/core/status.h"
#include "kernels/cuda/gemm/packed.h"

namespace kernelserve {
namespace {

// A Recipe's `parts` for tiles: what becomes of those that are left after the last full round.
enum Sharing : uint8_t {
  kWhole = 1,
  kEqualParts,  // Each is split among the same number of blocks.
  kEvenly       // Every block gets as many steps, even across two tiles.
};

constexpr int kFewestSharedSteps = 2, kMostParts = 16;
constexpr int64_t kMostRowsToStream = 32;

TilePlan PlanTiles(const GemmParams& p, const Recipe& recipe, int row_tiles, int multiprocessors) {
  const auto steps = static_cast<int>(CeilDiv<int64_t>(p.k, kWeightBlock));
  const auto tiles = static_cast<int>(row_tiles * CeilDiv<int64_t>(p.n, recipe.weight_rows));
  TilePlan plan{recipe.weight_rows, std::min(tiles, multiprocessors), tiles};
  const int left = tiles % multiprocessors;
  if (recipe.parts == kWhole || left == 0) return plan;
  const int share = std::max({recipe.parts == kEvenly ? CeilDiv(left * steps, multiprocessors)
                                                      : CeilDiv(steps, multiprocessors / left),
                              kFewestSharedSteps, CeilDiv(steps, kMostParts)});
  if (share >= steps) return plan;
  plan.whole_tiles -= left;
  plan.shared_tiles = left;
  plan.shared_steps = share;
  if (plan.whole_tiles == 0) plan.blocks = CeilDiv(left * steps, share);
  return plan;
}

StreamingPlan PlanStreaming(const FusedGemmParams& params, const Recipe& recipe, int experts,
                            const DeviceInfo& device) {
  return PlanPackedStreaming(params, RowTiles::Even(params.gemm.m, recipe.height), recipe.parts,
                             experts > 0, device.multiprocessors, device.shared_memory_per_block);
}

// Rough times in microseconds, fitted on an H200, which only put recipes in order.
class Estimate {
 public:
  Estimate(const FusedGemmParams& params, const DeviceInfo& device)
      : params_(params),
        p_(params.gemm),
        layout_(p_.packed.layout),
        device_(device),
        steps_(static_cast<double>(CeilDiv<int64_t>(p_.k, kWeightBlock))),
        reading_(static_cast<double>(PackedBytes(layout_)) / kMemoryBytes) {}

  double Of(const Recipe& recipe) const {
    if (recipe.kernel == Recipe::kLibrary) return OfLibrary();
    return recipe.kernel == Recipe::kStreaming ? OfStreaming(recipe) : OfTiles(recipe);
  }

 private:
  // In a microsecond: from memory, into one multiprocessor, and on the library's tensor cores.
  static constexpr double kMemoryBytes = 3.9e6, kOwnBytes = 6e4, kProducts = 3.9e8;
  static constexpr double kLaunch = 2.5;

  // For 128 rows by 128 columns, on one multiprocessor.
  double Decoding(int64_t tokens) const {
    const bool scales_sums =
        layout_.code == Code::kUInt4 && layout_.span_shift >= 7 && tokens <= 32;
    return scales_sums ? 0.38 : layout_.bits() == 4 && layout_.code != Code::kTable4 ? 0.48 : 0.6;
  }

  double OfLibrary() const {
    const auto weights = static_cast<double>(p_.n * p_.k), sums = static_cast<double>(p_.m * p_.n);
    const double writing = 2 * weights / kMemoryBytes;
    const double product = std::max(writing, sums * static_cast<double>(p_.k) / kProducts);
    // The rows' factors in float16, an activation, or a gate each need another pass over the sums.
    const bool passes_again = p_.a.dtype == DType::kFloat16 || p_.activation != Activation::kNone;
    return 2 * kLaunch + reading_ + writing + product +
           (passes_again ? kLaunch + 10 * sums / kMemoryBytes : 0) +
           (params_.gates ? kLaunch + 3 * sums / kMemoryBytes : 0);
  }

  double OfStreaming(const Recipe& recipe) const {
    const StreamingPlan plan = PlanStreaming(params_, recipe, 0, device_);
    const int64_t tokens = std::min<int64_t>(p_.m, recipe.height);
    const int64_t rounds = CeilDiv<int64_t>(CeilDiv<int64_t>(p_.m, recipe.height) * plan.blocks,
                                            device_.multiprocessors);
    const auto tiles = static_cast<double>(CeilDiv<int64_t>(p_.n, int64_t{16} * plan.blocks));
    const double token_bytes = static_cast<double>(tokens) * steps_ * 2 * kWeightBlock;
    const double staged = std::min<double>(token_bytes, plan.shared_bytes - plan.tokens_offset);
    const double stalls = 0.7 + 4.0 / recipe.parts;
    const double each = 1 +
                        tiles * steps_ / 8 * stalls * (Decoding(tokens) + (tokens > 8 ? 0.14 : 0)) +
                        (staged + tiles * (token_bytes - staged)) / kOwnBytes;
    return kLaunch + std::max(reading_ + each / 8, static_cast<double>(rounds) * each) - 0.5;
  }

  double OfTiles(const Recipe& recipe) const {
    const RowTiles tiles = RowTiles::Even(p_.m, recipe.height);
    const TilePlan plan = PlanTiles(p_, recipe, tiles.most, device_.multiprocessors);
    const int width = PackedTileWidth(tiles.height);
    const bool tall = plan.weight_rows > 128, wide = width == kPackedTileRows;
    const double step =
        (Decoding(width) + (width - 16) * 0.0023) * (tall ? 1.8 : 1) * (wide ? 1.08 : 1);
    const double store = tiles.height * plan.weight_rows * 1.2e-4;
    const double whole = CeilDiv(plan.whole_tiles, plan.blocks) * (steps_ * step + store);
    if (plan.shared_tiles == 0) return kLaunch + 1 + std::max(reading_, whole);
    const bool straddles = recipe.parts == kEvenly;
    const double parts =
        plan.shared_tiles * steps_ / plan.shared_steps + (straddles ? plan.shared_tiles : 0);
    const double shared =
        plan.shared_steps * step + (straddles ? 2 * store + 1 : store) + (tall ? store : 0);
    const double adding = 4.0 * parts * tiles.height * plan.weight_rows / (kMemoryBytes / 2);
    return 2 * kLaunch + 0.5 + std::max(reading_, whole + shared) + adding;
  }

  const FusedGemmParams& params_;
  const GemmParams& p_;
  const WeightLayout& layout_;
  const DeviceInfo& device_;
  double steps_, reading_;
};

void AddStreaming(const FusedGemmParams& params, int experts, const DeviceInfo& device,
                  std::vector<Recipe>& recipes) {
  if (params.gemm.m / kStreamingRows + experts >= kMostStreamingTiles) return;
  for (const int warps : experts > 0 ? std::array{4, 8, 16} : std::array{16, 8, 4}) {
    const Recipe recipe{Recipe::kStreaming, kStreamingRows, warps};
    if (PlanStreaming(params, recipe, experts, device).fits) recipes.push_back(recipe);
  }
}

bool HasTiles(const FusedGemmParams& params, int experts, const DeviceInfo& device) {
  const GemmParams& p = params.gemm;
  return device.sm == 90 && !params.normalizes && (!params.gates || FinishesInRuns(params)) &&
         (p.m / 64 + experts + 1) * CeilDiv<int64_t>(p.n, 128) < INT32_MAX / 2;
}

void AddTiles(const GemmParams& p, const DeviceInfo& device, std::vector<Recipe>& recipes) {
  const int row_tiles = RowTiles::Even(p.m, kPackedTileRows).most;
  for (const int weight_rows : {128, 256}) {
    int last_share = -1;
    for (const Sharing sharing : {kWhole, kEqualParts, kEvenly}) {
      const Recipe recipe{Recipe::kTiles, kPackedTileRows, sharing, weight_rows};
      const int share = PlanTiles(p, recipe, row_tiles, device.multiprocessors).shared_steps;
      if (std::exchange(last_share, share) != share) recipes.push_back(recipe);
    }
  }
}

std::vector<Recipe> GroupedRecipes(const FusedGemmParams& params, int experts,
                                   const DeviceInfo& device) {
  const int64_t m = params.gemm.m;
  std::vector<Recipe> recipes;
  AddStreaming(params, experts, device, recipes);
  if (!HasTiles(params, experts, device)) return recipes;
  const int usual = m <= int64_t{32} * experts ? 64 : kPackedTileRows;
  const bool few_tiles = m <= 16;
  const int rows = few_tiles ? 128 : 256;
  const std::array tiles = {Recipe{Recipe::kTiles, usual, kWhole, rows},
                            Recipe{Recipe::kTiles, usual, kWhole, 128 + 256 - rows},
                            Recipe{Recipe::kTiles, 64 + kPackedTileRows - usual, kWhole, rows}};
  recipes.insert(!few_tiles && m <= int64_t{2} * experts ? recipes.end() : recipes.begin(),
                 tiles.begin(), tiles.end());
  return recipes;
}

}  // namespace

std::vector<Recipe> PackedRecipes(const FusedGemmParams& params, int experts,
                                  const DeviceInfo& device) {
  if (experts > 0) return GroupedRecipes(params, experts, device);
  const bool has_tiles = HasTiles(params, experts, device);
  std::vector<Recipe> recipes;
  if (!has_tiles || params.gemm.m <= kMostRowsToStream)
    AddStreaming(params, experts, device, recipes);
  if (!has_tiles) return recipes;
  AddTiles(params.gemm, device, recipes);
  const Estimate estimate(params, device);
  std::ranges::stable_sort(recipes, {}, [&](const Recipe& recipe) { return estimate.Of(recipe); });
  return recipes;
}

bool LibraryIsFaster(const FusedGemmParams& params, const Recipe& recipe,
                     const DeviceInfo& device) {
  constexpr int64_t kMostRowsWithoutTiles = 64;
  if (params.gemm.m <= kStreamingRows) return false;
  if (device.sm != 90) return params.gemm.m > kMostRowsWithoutTiles;
  const Estimate estimate(params, device);
  return estimate.Of({Recipe::kLibrary}) < estimate.Of(recipe);
}

absl::Status RunPackedGemm(const FusedGemmParams& params, const Recipe& recipe,
                           const RowTiles& tiles, int experts, const DeviceInfo& device,
                           Pass& pass) {
  if (recipe.kernel == Recipe::kStreaming)
    return pass.Queue(LaunchPackedStreaming, params, tiles,
                      PlanStreaming(params, recipe, experts, device));
  const TilePlan plan = PlanTiles(params.gemm, recipe, tiles.most, device.multiprocessors);
  return pass.Queue(LaunchPackedTiles, params, tiles, plan,
                    pass.Take<float>(plan.PartialFloats(tiles.height)));
}

}  // namespace kernelserve
