#pragma once

#include <cstdint>

// Float32 products of blocks that fit in cache.
namespace kernelserve {

// The most rows and columns of c that are held in registers at once. Multiples of them run fastest.
inline constexpr int kRegisterRows = 6;
inline constexpr int kRegisterColumns = 64;

// c[rows, columns] = a[rows, depth] @ b[depth, columns]. Rows of b and c are contiguous.
struct BlockProduct {
  const float* a = nullptr;
  int64_t a_row_stride = 0, a_depth_stride = 1;
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;
  int rows = 0, depth = 0;
  int columns = 0;          // A multiple of kVectorFloats.
  bool accumulate = false;  // Adds to c.
};

void Multiply(const BlockProduct& product);

// The sum of left[i] * right[i].
float Dot(const float* left, const float* right, int count);

// values[i] += factor * addend[i]. `count` is a multiple of kVectorFloats.
void AddScaled(float* values, float factor, const float* addend, int count);

// Multiplies column j of a block by factors[j]. `columns` is a multiple of kVectorFloats, and is
// also the block's stride.
void ScaleColumns(float* block, int rows, int columns, const float* factors);

}  // namespace kernelserve
