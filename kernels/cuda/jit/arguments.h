#pragma once

// What the host and a kernel that is compiled at run time both know.
#include <cstdint>

#include "kernels/common/numeric/dtype.h"

namespace kernelserve::jit {

// How a kernel shares out a loop nest. It is fixed when the kernel is compiled, and holds no size.
// Dimensions are numbered as a tensor's are, and sets of them are bits.
//
// An item is `width` neighbours along the last dimension, and a thread works on `chunks` items at a
// time. With a reduction, the `lanes` threads of a team share the items that reduce to one result.
struct Tiling {
  int rank = 1;
  unsigned reduced = 0;
  int across = -1;  // If set, a thread's items are neighbours along this dimension.
  int width = 1, chunks = 1, threads = 256, lanes = 1;
  bool ragged = false;  // The last item of a row may be short.
  bool wide = false;    // Offsets need 64 bits.
  bool loops = false;   // A team has more items than it holds, so each pass reads them again.
  bool splits = false;  // Teams in several blocks share one result.

  constexpr int last() const { return rank - 1; }
  constexpr bool reduces_last() const { return (reduced >> last() & 1) != 0; }
  constexpr int teams() const { return threads / lanes; }
};

// With `across`, a block's threads form a square of this side.
inline constexpr int kTileSide = 16;

// How a thread reaches a tensor's elements.
enum class Access : uint8_t {
  kUniform,  // An item's elements are all one.
  kVector,   // They are adjacent, and aligned.
  kAcross,   // Those of neighbouring items are.
  kStrided,
};

// A dimension's size in items or in tiles, and the constants that divide by it.
struct Extent {
  int64_t size = 1;
  uint32_t multiplier = 1, shift = 0;
};

struct View {
  void* data = nullptr;
  int64_t strides[kMaxRank] = {};
};

struct Arguments {
  static constexpr int kMostViews = 24, kMostNumbers = 64;

  Extent extents[kMaxRank];
  int64_t length = 0, length_across = 0;  // Of the last dimension and of `across`, in elements.
  int64_t kept_items = 0, reduced_items = 0, items_per_part = 0;
  double reduced_elements = 0;
  uint64_t* partial_totals = nullptr;
  unsigned* arrivals = nullptr;  // A counter for each column of the grid, found and left at 0.
  uint64_t numbers[kMostNumbers] = {};  // Bits.
  View views[kMostViews];               // The inputs, and then the outputs.
};

}  // namespace kernelserve::jit
