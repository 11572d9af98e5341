// Convolution as an implicit GEMM. One task computes up to 192 rows by 64 columns of one group.
//
// Columns   Pixels, with the taps as the depth; for the filter's gradient, the other way round.
// Depth     It passes in slices of 128, each gathered from the source into a strip that stays in
//           the L1 cache while all the rows use it.
#include "kernels/cpu/convolution.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/for_each.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/target.h"

namespace kernelserve {
namespace {

using image::Convolution;

constexpr int64_t kRows = int64_t{32} * kRegisterRows;
constexpr int64_t kColumns = kRegisterColumns;
constexpr int64_t kDepth = 128;

struct alignas(64) Scratch {
  std::array<float, kRows * kColumns> sums;
  std::array<float, kRows * kDepth> features;
  std::array<float, kDepth * kColumns> strip;
  std::array<Convolution::Pixel, kDepth> pixels;
};

struct Tile {
  int group, first_row, rows;
  int64_t first_column;
  int columns;
};

class ImplicitGemm {
 public:
  ImplicitGemm(const Convolution& convolution, ThreadPool& pool)
      : c_(convolution), pool_(pool), taps_(c_.taps()) {
    for (int k = 0; k < c_.taps(); ++k) taps_[k] = c_.TapAt(k);
  }

  void Run() {
    const bool makes_filter = c_.pass == Convolution::kFilter;
    if (!makes_filter) PackFilter();
    const int64_t columns = makes_filter ? c_.taps() : c_.pixels();
    const int64_t column_tiles = CeilDiv(columns, kColumns);
    const auto row_tiles = CeilDiv<int64_t>(c_.rows(), kRows);
    const int64_t tasks = c_.groups * row_tiles * column_tiles;
    // Gathering an element takes about as long as 32 rows' use of it.
    const double flops =
        2.0 * c_.groups * (c_.rows() + 32) * c_.taps() * static_cast<double>(c_.pixels());
    const int threads = pool_.ThreadsFor(tasks, flops);
    std::vector<Scratch> scratch(threads);
    pool_.Run(tasks, threads, [&](int64_t task, int thread) {
      const int64_t column = task % column_tiles * kColumns;
      const int64_t row = task / column_tiles % row_tiles * kRows;
      const Tile tile{static_cast<int>(task / column_tiles / row_tiles), static_cast<int>(row),
                      static_cast<int>(std::min(kRows, c_.rows() - row)), column,
                      static_cast<int>(std::min(kColumns, columns - column))};
      std::fill_n(scratch[thread].sums.data(), tile.rows * kColumns, 0.0F);
      makes_filter ? SumOverPixels(tile, scratch[thread]) : SumOverTaps(tile, scratch[thread]);
    });
  }

 private:
  void PackFilter() {
    const auto depth = std::ssize(taps_);
    filter_.resize(c_.target().channels * depth);
    ForEach(pool_, c_.target().channels, depth / 8, [&](int64_t channel) {
      const int64_t offset = c_.FilterOffset(static_cast<int>(channel / c_.rows()),
                                             static_cast<int>(channel % c_.rows()));
      for (int64_t k = 0; k < depth; ++k)
        filter_[channel * depth + k] =
            LoadFloat(c_.filter.dtype, c_.filter.data, offset + taps_[k].filter);
    });
  }

  static void AddSlice(const float* a, int64_t a_stride, const Tile& tile, int depth, Scratch& s) {
    Multiply({.a = a,
              .a_row_stride = a_stride,
              .b = s.strip.data(),
              .b_stride = kColumns,
              .c = s.sums.data(),
              .c_stride = kColumns,
              .rows = tile.rows,
              .depth = depth,
              .columns = RoundUp(tile.columns, kVectorFloats),
              .accumulate = true});
  }

  void SumOverTaps(const Tile& tile, Scratch& s) const {
    const Convolution c = c_;  // A copy, which the compiler knows that no store changes.
    const auto all = std::ssize(taps_);
    for (int i = 0; i < tile.columns; ++i)
      s.pixels[i] = c.PixelAt(tile.group, tile.first_column + i);
    const float* const rows = filter_.data() + (tile.group * c.rows() + tile.first_row) * all;
    for (int64_t first = 0; first < all; first += kDepth) {
      const auto depth = static_cast<int>(std::min(kDepth, all - first));
      for (int k = 0; k < depth; ++k) {
        const Convolution::Tap tap = taps_[first + k];
        for (int i = 0; i < tile.columns; ++i)
          s.strip[k * kColumns + i] = c.SourceAt(s.pixels[i], tap);
      }
      AddSlice(rows + first, all, tile, depth, s);
    }
    for (int row = 0; row < tile.rows; ++row) {
      for (int i = 0; i < tile.columns; ++i)
        c.Finish<image::OneFloat>(s.pixels[i], tile.first_row + row, s.sums[row * kColumns + i]);
    }
  }

  void SumOverPixels(const Tile& tile, Scratch& s) const {
    const Convolution c = c_;
    const Convolution::Tap* const taps = taps_.data() + tile.first_column;
    for (int64_t first = 0; first < c.pixels(); first += kDepth) {
      const auto depth = static_cast<int>(std::min(kDepth, c.pixels() - first));
      for (int k = 0; k < depth; ++k) {
        const Convolution::Pixel pixel = c.PixelAt(tile.group, first + k);
        for (int i = 0; i < tile.columns; ++i)
          s.strip[k * kColumns + i] = c.SourceAt(pixel, taps[i]);
        for (int row = 0; row < tile.rows; ++row) {
          s.features[row * kDepth + k] = LoadFloat(c.features.dtype, c.features.data,
                                                   c.TargetOffset(pixel, tile.first_row + row));
        }
      }
      AddSlice(s.features.data(), kDepth, tile, depth, s);
    }
    for (int row = 0; row < tile.rows; ++row) {
      const int64_t offset = c.FilterOffset(tile.group, tile.first_row + row);
      for (int i = 0; i < tile.columns; ++i)
        StoreFloat(c.filter.dtype, c.filter.data, offset + taps[i].filter,
                   s.sums[row * kColumns + i]);
    }
  }

  const Convolution& c_;
  ThreadPool& pool_;
  std::vector<Convolution::Tap> taps_;
  std::vector<float> filter_;  // [groups, rows, taps]
};

}  // namespace

void RunOnCpu(const Convolution& convolution, ThreadPool& pool) {
  ImplicitGemm(convolution, pool).Run();
}

}  // namespace kernelserve
