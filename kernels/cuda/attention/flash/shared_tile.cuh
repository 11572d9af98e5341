#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/common/params/views.h"
#include "kernels/cuda/attention/flash/mma.cuh"
#include "kernels/cuda/primitives/warp.cuh"

namespace kernelserve {

// Rows of 16-bit elements in shared memory, at an address aligned to 128 bytes. The 16-byte chunk c
// of row r is stored at chunk c ^ (r % 8), so any 8 rows of one chunk lie in different banks.
template <int kRows, int kChannels>
struct SharedTile {
  static constexpr int kPitch = kChannels * 2, kChunks = kPitch / 16, kBytes = kRows * kPitch;
  static_assert(kChunks % 8 == 0 && kRows % 16 == 0);

  uint32_t address;

  __device__ __forceinline__ uint32_t Chunk(int row, int chunk) const {
    return address + row * kPitch + (chunk ^ (row % 8)) * 16;
  }

  // Given the address of a chunk under 2, that of the chunk `block` * 2 further along and `down` *
  // 16 rows down. With constant arguments it takes four registers for all blocks, and an immediate.
  static __device__ __forceinline__ uint32_t Step(uint32_t chunk, int down, int block) {
    return (chunk ^ (block % 4 * 32)) + block / 4 * 128 + down * 16 * kPitch;
  }

  // A lane's first chunk for loading 16 x 16 blocks, with the four matrices ordered down, then
  // across (an A operand, or a transposed B), or across, then down (two B operands).
  __device__ __forceinline__ uint32_t DownThenAcross(int first_row, int lane) const {
    return Chunk(first_row + lane % 16, lane / 16);
  }
  __device__ __forceinline__ uint32_t AcrossThenDown(int first_row, int lane) const {
    return Chunk(first_row + lane / 16 * 8 + lane % 8, lane / 8 % 2);
  }
};

// A thread's share of copying tiles of one head from global memory. Rows and channels past the
// head's edge become zeros.
template <typename Tile, int kThreads>
class TileLoader {
 public:
  // `head` is the head's first row.
  __device__ __forceinline__ TileLoader(Tile tile, const void* head, int64_t token_stride,
                                        int channels)
      : row_bytes_(token_stride * 2),
        from_(static_cast<const std::byte*>(head) + Row() * row_bytes_ + Column() * 16),
        tile_(tile),
        has_channels_(Column() * 8 < channels) {}

  // Rows before `token_begin` become zeros too.
  __device__ __forceinline__ void Start(int first_token, int token_begin, int token_end) const {
    const std::byte* from = from_ + first_token * row_bytes_;
    const unsigned past_begin = first_token + Row() - token_begin;
    const unsigned rows = has_channels_ ? max(token_end - token_begin, 0) : 0;
#pragma unroll
    for (int row = 0; row < Tile::kBytes / Tile::kPitch; row += kRowsPerPass) {
      CopyAsync(Target(row), from, past_begin + row < rows);
      from += kRowsPerPass * row_bytes_;
    }
  }

  __device__ __forceinline__ void Start(int first_token, int token_end) const {
    const std::byte* from = from_ + first_token * row_bytes_;
    const int rows_left = has_channels_ ? token_end - first_token - Row() : 0;
#pragma unroll
    for (int row = 0; row < Tile::kBytes / Tile::kPitch; row += kRowsPerPass) {
      CopyAsync(Target(row), from, row < rows_left);
      from += kRowsPerPass * row_bytes_;
    }
  }

 private:
  static_assert(kThreads % Tile::kChunks == 0);
  static constexpr int kRowsPerPass = kThreads / Tile::kChunks;
  static __device__ __forceinline__ int Row() { return threadIdx.x / Tile::kChunks; }
  static __device__ __forceinline__ int Column() { return threadIdx.x % Tile::kChunks; }

  // Rows that are a multiple of 8 apart swizzle alike.
  __device__ __forceinline__ uint32_t Target(int row) const {
    return tile_.Chunk(Row() + row % 8, Column()) + row / 8 * 8 * Tile::kPitch;
  }

  int64_t row_bytes_;
  const std::byte* from_;
  Tile tile_;
  bool has_channels_;
};

// `head` is the offset of the head's first row. A float32 is copied as two 16-bit elements.
template <int kThreads, int kElementBytes = 2, typename Tile>
__device__ __forceinline__ TileLoader<Tile, kThreads> LoaderOf(Tile tile, const HeadsView& view,
                                                               int64_t head, int channels) {
  constexpr int kHalves = kElementBytes / 2;
  return {tile, static_cast<const uint16_t*>(view.data) + head * kHalves,
          view.token_stride * kHalves, channels * kHalves};
}

}  // namespace kernelserve
