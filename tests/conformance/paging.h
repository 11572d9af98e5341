#pragma once

#include <cstdint>
#include <vector>

#include "tests/conformance/case.h"

// The makings of KV caches, which attention and append cases share.
namespace kernelserve {

// In a pool, `batch` counts pages and `tokens` the slots of one.
Dims HeadsShape(const Axes& axes, DType dtype, int64_t batch, int64_t tokens, int64_t heads,
                int64_t channels);

Tensor AddIndices(Case& test, const std::vector<int64_t>& values, const Storage& storage);

// The running sums of `counts`, from 0.
std::vector<int64_t> Offsets(const std::vector<int64_t>& counts);

struct PageTable {
  Tensor table;
  int64_t pages = 0;  // In the pool, of which one belongs to no sequence.
};

// Shuffled pages for `tokens[b]` tokens of each sequence, and garbage in every other entry.
PageTable AddPageTable(Case& test, const std::vector<int64_t>& tokens, int64_t page_size,
                       const Storage& storage);

enum class CacheScales : uint8_t { kNone, kScalar, kPerHead, kPerSequence };

// With scales, stored values are about this many times what they stand for: most of int8's range.
inline constexpr float kStoredPerUnit = 40;

// Absent for kNone. No two tensors or heads get the same scale.
Tensor AddScale(Case& test, CacheScales scales, int64_t heads, const Storage& storage,
                int64_t batch = 1);

}  // namespace kernelserve
