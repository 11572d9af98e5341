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

// Rough times on Hopper, in cycles, which only put recipes in order.
class Estimate {
 public:
  Estimate(const FusedGemmParams& params, const DeviceInfo& device)
      : params_(params),
        p_(params.gemm),
        layout_(p_.packed.layout),
        device_(device),
        steps_(static_cast<double>(CeilDiv<int64_t>(p_.k, kWeightBlock))) {}

  double Of(const Recipe& recipe) const {
    const double memory = static_cast<double>(PackedBytes(layout_)) / kMemoryBytes;
    return recipe.kernel == Recipe::kStreaming ? OfStreaming(recipe, memory)
                                               : OfTiles(recipe, memory);
  }

 private:
  // In a cycle: from memory, from the L2 cache, and into one multiprocessor.
  static constexpr double kMemoryBytes = 2200, kCacheBytes = 3200, kOwnBytes = 48;

  // For a block of 128 rows by 128 columns.
  double DecodingCycles(int64_t tokens) const {
    const bool scales_sums =
        layout_.code == Code::kUInt4 && layout_.span_shift >= 7 && tokens <= 32;
    return scales_sums ? 400 : layout_.bits() == 4 ? 620 : 800;
  }

  double LoadingCycles(double bytes, int blocks) const {
    return bytes / std::min(kOwnBytes, kCacheBytes / blocks);
  }

  double OfStreaming(const Recipe& recipe, double memory) const {
    const StreamingPlan plan = PlanStreaming(params_, recipe, 0, device_);
    const auto tokens = static_cast<double>(std::min<int64_t>(p_.m, recipe.height));
    const auto rounds = static_cast<double>(CeilDiv<int64_t>(p_.m, recipe.height));
    const int blocks = std::min(plan.blocks, device_.multiprocessors);
    const auto tiles = static_cast<double>(CeilDiv<int64_t>(p_.n, int64_t{16} * blocks));
    const double token_bytes = tokens * steps_ * 2 * kWeightBlock;
    const double staged = std::min<double>(token_bytes, plan.shared_bytes - plan.tokens_offset);
    const double each = tiles * steps_ / 8 * (DecodingCycles(p_.m) + (tokens > 8 ? 200 : 50)) +
                        LoadingCycles(staged + tiles * (token_bytes - staged), blocks);
    return 2500 + std::max(memory, rounds * each);
  }

  double OfTiles(const Recipe& recipe, double memory) const {
    const RowTiles tiles = RowTiles::Even(p_.m, recipe.height);
    const TilePlan plan = PlanTiles(p_, recipe, tiles.most, device_.multiprocessors);
    const int width = PackedTileWidth(tiles.height);
    const double teams = plan.weight_rows / 128.0;
    const double step = std::max(
        {teams * DecodingCycles(width), teams * 9.0 * width,
         LoadingCycles(plan.weight_rows * 16.0 * layout_.bits() + 256.0 * width, plan.blocks)});
    const double store = 500 + 15.0 * width * teams;
    double cycles = CeilDiv(plan.whole_tiles, plan.blocks) * (steps_ * step + store);
    if (plan.shared_tiles == 0) return 5000 + std::max(memory, cycles);
    cycles += plan.shared_steps * step + (recipe.parts == kEvenly ? 2 : 1) * store;
    const int parts = plan.blocks + (recipe.parts == kEvenly ? plan.shared_tiles : 0);
    return 8000 + std::max(memory, cycles) +
           2 * 4.0 * parts * tiles.height * plan.weight_rows / kCacheBytes;
  }

  const FusedGemmParams& params_;
  const GemmParams& p_;
  const WeightLayout& layout_;
  const DeviceInfo& device_;
  double steps_;
};

void AddStreaming(const FusedGemmParams& params, int experts, const DeviceInfo& device,
                  std::vector<Recipe>& recipes) {
  if (params.gemm.m / kStreamingRows + experts >= kMostStreamingTiles) return;
  for (const int warps : experts > 0 ? std::array{8, 4, 16} : std::array{16, 8, 4}) {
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
  const int rows = m <= int64_t{16} * experts ? 128 : 256;
  const std::array tiles = {Recipe{Recipe::kTiles, usual, kWhole, rows},
                            Recipe{Recipe::kTiles, usual, kWhole, 128 + 256 - rows},
                            Recipe{Recipe::kTiles, 64 + kPackedTileRows - usual, kWhole, rows}};
  recipes.insert(m <= int64_t{2} * experts ? recipes.end() : recipes.begin(), tiles.begin(),
                 tiles.end());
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
