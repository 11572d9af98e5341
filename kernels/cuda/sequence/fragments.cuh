#pragma once

#include <cstdint>

#include "kernels/cuda/attention/flash/shared_tile.cuh"
#include "kernels/cuda/sequence/common.cuh"

// A warp's arithmetic on matrices of 16 x 16. A lane holds four pairs of neighbouring columns.
namespace kernelserve::sequence {

__device__ __forceinline__ int PairRow(int pair) { return WarpTeam::lane() / 4 + pair % 2 * 8; }
__device__ __forceinline__ int PairColumn(int pair) {
  return WarpTeam::lane() % 4 * 2 + pair / 2 * 8;
}

// In 16 bits.
struct Fragment {
  uint32_t pairs[4];

  // For memory, in the order in which the right side of a product wants its registers.
  __device__ __forceinline__ uint4 Stored() const {
    return {pairs[0], pairs[2], pairs[1], pairs[3]};
  }
  static __device__ __forceinline__ Fragment From(uint4 stored) {
    return {{stored.x, stored.z, stored.y, stored.w}};
  }

  __device__ __forceinline__ Fragment Transposed() const {
    Fragment result;
    Unrolled<4>([&](int i) {
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                   : "=r"(result.pairs[i])
                   : "r"(pairs[i % 2 * 2 + i / 2]));
    });
    return result;
  }
};

// In float32.
struct Block {
  float halves[2][4];

  __device__ __forceinline__ float& At(int pair, int side) {
    return halves[pair / 2][pair % 2 * 2 + side];
  }
  __device__ __forceinline__ float At(int pair, int side) const {
    return halves[pair / 2][pair % 2 * 2 + side];
  }

  // Calls `visit` with each entry's pair and side.
  template <typename Visit>
  static __device__ __forceinline__ void ForEach(Visit visit) {
    Unrolled<8>([&](int i) { visit(i / 2, i % 2); });
  }

  template <typename T>
  static __device__ __forceinline__ Block Widened(const Fragment& fragment) {
    Block block;
    Unrolled<4>([&](int i) {
      const float2 pair = Unpack<T>(fragment.pairs[i]);
      block.At(i, 0) = pair.x, block.At(i, 1) = pair.y;
    });
    return block;
  }

  template <typename T>
  __device__ __forceinline__ Fragment Rounded() const {
    Fragment fragment;
    Unrolled<4>([&](int i) { fragment.pairs[i] = Pack<T>(At(i, 0), At(i, 1)); });
    return fragment;
  }

  // Adds left times the transpose of right.
  template <typename T>
  __device__ __forceinline__ void AddProduct(const Fragment& left, const Fragment& right) {
    Unrolled<2>(
        [&](int i) { Mma<T, false>(halves[i], left.pairs, right.pairs[i], right.pairs[i + 2]); });
  }

  __device__ __forceinline__ void AddScaled(float factor, const Block& other) {
    ForEach([&](int pair, int side) { At(pair, side) += factor * other.At(pair, side); });
  }

  // `factors` has 16, and is aligned to 8 bytes.
  __device__ __forceinline__ Block TimesColumns(const float* factors) const {
    Block block;
    Unrolled<4>([&](int i) {
      const float2 pair = *reinterpret_cast<const float2*>(factors + PairColumn(i));
      block.At(i, 0) = At(i, 0) * pair.x, block.At(i, 1) = At(i, 1) * pair.y;
    });
    return block;
  }
};

enum class Side : uint8_t { kLeft, kRight };

// Block (`row`, `column`) of a tile, or its transpose. The side of the product that it is for only
// decides which registers it lands in.
template <Side kSide, bool kTransposed = false, typename Tile>
__device__ __forceinline__ Fragment LoadFragment(Tile tile, int row, int column) {
  const int lane = WarpTeam::lane();
  const uint32_t first = (kSide == Side::kLeft) != kTransposed ? tile.DownThenAcross(0, lane)
                                                               : tile.AcrossThenDown(0, lane);
  uint32_t r[4];
  kTransposed ? LoadMatricesTransposed(r, Tile::Step(first, row, column))
              : LoadMatrices(r, Tile::Step(first, row, column));
  return kSide == Side::kLeft ? Fragment{{r[0], r[1], r[2], r[3]}}
                              : Fragment{{r[0], r[2], r[1], r[3]}};
}

template <typename Tile>
__device__ __forceinline__ void StoreFragment(Tile tile, int row, int column,
                                              const Fragment& fragment) {
  Unrolled<4>([&](int i) {
    SharedAt<uint32_t>(tile.Chunk(row * 16 + PairRow(i), column * 2 + i / 2) +
                       WarpTeam::lane() % 4 * 4) = fragment.pairs[i];
  });
}

// Block (`row`, `column`) of left times the transpose of right.
template <typename T, typename Tile>
__device__ __forceinline__ Block ProductOfRows(Tile left, int row, Tile right, int column) {
  Block product = {};
  Unrolled<Tile::kChunks / 2>([&](int i) {
    product.AddProduct<T>(LoadFragment<Side::kLeft>(left, row, i),
                          LoadFragment<Side::kRight>(right, column, i));
  });
  return product;
}

}  // namespace kernelserve::sequence
