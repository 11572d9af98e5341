#include "engine/cuda/gemm/dense_tilings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kernelserve {
namespace {

constexpr size_t kMostTilings = 7;
constexpr int64_t kStageRowBytes = 128;

// What a cycle gets done on an H100 or H200, roughly.
constexpr double kMemoryBytes = 2400, kCacheBytes = 5500;                 // For the whole card.
constexpr double kLoadedBytes = 56, kSumsOfStage = 32, kStoredSums = 12;  // For a multiprocessor.
constexpr double kCyclesOfSplit = 1200;

// A cluster lies within one of the card's partitions, whose sizes leave some room unused.
int64_t Usable(int64_t room, int splits) { return splits <= 2 ? room : room - room / 11; }

class Estimator {
 public:
  Estimator(const DenseGemmParams& params, int multiprocessors)
      : multiprocessors_(multiprocessors),
        n_(params.product.gemm.n),
        steps_(CeilDiv(params.product.gemm.k * ElementBits(params.product.gemm.a.dtype) / 8,
                       kStageRowBytes)),
        groups_(std::clamp<int64_t>(params.product.experts, 1, params.product.gemm.m)),
        rows_(CeilDiv(params.product.gemm.m, groups_)) {
    // Groups differ in size about as a Poisson variable does.
    if (groups_ > 1) rows_ += std::lround(std::sqrt(rows_));
  }

  int64_t Items(DenseTile tile) const {
    return groups_ * CeilDiv<int64_t>(rows_, tile.tokens) * CeilDiv<int64_t>(n_, tile.rows);
  }
  int64_t steps() const { return steps_; }

  double Cycles(const DenseTiling& tiling) const {
    const DenseTile tile = tiling.tile;
    const int64_t items = Items(tile) * tiling.splits;
    const int64_t turns = tiling.splits > 1 ? 1 : CeilDiv<int64_t>(items, tiling.blocks);
    const int64_t blocks = CeilDiv(items, turns),
                  sharers = CeilDiv(blocks, Usable(multiprocessors_, tiling.splits));
    const int64_t tokens = std::min<int64_t>(tile.tokens, rows_);
    const auto bytes = static_cast<double>((tile.rows + tokens) * kStageRowBytes);
    const double stage =
        std::max({static_cast<double>(sharers * tile.tokens * tile.rows) / kSumsOfStage,
                  static_cast<double>(sharers) * bytes / kLoadedBytes,
                  static_cast<double>(blocks) * bytes / kCacheBytes});
    const double own = static_cast<double>(turns * CeilDiv<int64_t>(steps_, tiling.splits)) * stage;
    const double memory =
        static_cast<double>(groups_ * n_ * steps_ * kStageRowBytes) / kMemoryBytes;
    // The lesser of the two is never wholly hidden.
    return std::max(own, memory) + std::min(own, memory) / 8 +
           static_cast<double>(turns * tokens * tile.rows) / kStoredSums +
           (tiling.splits > 1 ? kCyclesOfSplit : 0);
  }

 private:
  int64_t multiprocessors_, n_, steps_, groups_, rows_;
};

}  // namespace

std::vector<DenseTiling> DenseTilings(const DenseGemmParams& params, int multiprocessors) {
  const bool float8 = IsFloat8(params.product.gemm.a.dtype);
  const Estimator estimator(params, multiprocessors);
  std::vector<DenseTiling> tilings;
  for (const DenseTile tile : float8 ? kFloat8Tiles : kHalfTiles) {
    const int room = multiprocessors * (SharesMultiprocessor(tile, float8) ? 2 : 1);
    tilings.push_back({tile, 1, multiprocessors});
    if (room > multiprocessors && estimator.Items(tile) > multiprocessors)
      tilings.push_back({tile, 1, room});
    for (const int splits : {2, 3, 4, 8}) {
      if (estimator.Items(tile) * splits <= Usable(room, splits) &&
          estimator.steps() >= int64_t{2} * splits)
        tilings.push_back({tile, splits, room});
    }
  }
  std::ranges::stable_sort(tilings, {},
                           [&](const DenseTiling& tiling) { return estimator.Cycles(tiling); });
  tilings.resize(std::min(tilings.size(), kMostTilings));
  return tilings;
}

std::string NameOf(const DenseTiling& tiling) {
  return absl::StrCat(tiling.tile.tokens, "x", tiling.tile.rows, "/", tiling.splits, " on ",
                      tiling.blocks);
}

}  // namespace kernelserve
