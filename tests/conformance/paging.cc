#include "tests/conformance/paging.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

namespace kernelserve {

Dims HeadsShape(const Axes& axes, DType dtype, int64_t batch, int64_t tokens, int64_t heads,
                int64_t channels) {
  Dims shape(axes.rank, channels);
  if (axes.batch != Axes::kAbsent) shape[axes.batch] = batch;
  shape[axes.token] = tokens;
  shape[axes.head] = heads;
  if (axes.run != Axes::kAbsent) {
    shape.back() = 32 / ElementBytes(dtype);
    shape[axes.run] = channels / shape.back();
  }
  return shape;
}

Tensor AddIndices(Case& test, const std::vector<int64_t>& values, const Storage& storage) {
  Tensor tensor = test.AddOutput(DType::kInt32, {std::ssize(values)}, storage);
  Assign(tensor, [&](const Dims& index) { return values[index[0]]; });
  return tensor;
}

std::vector<int64_t> Offsets(const std::vector<int64_t>& counts) {
  std::vector<int64_t> offsets = {0};
  for (const int64_t count : counts) offsets.push_back(offsets.back() + count);
  return offsets;
}

PageTable AddPageTable(Case& test, const std::vector<int64_t>& tokens, int64_t page_size,
                       const Storage& storage) {
  int64_t pages = 1;
  for (const int64_t count : tokens) pages += CeilDiv(count, page_size);
  std::vector<int64_t> ids(pages);
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::shuffle(ids, std::mt19937_64(pages));
  const std::array<int64_t, 5> garbage = {-1, INT32_MAX, ids.back(), pages, INT32_MIN};

  // By turns, the longest sequence fills its row of the table or leaves two entries.
  const int64_t width = CeilDiv(std::ranges::max(tokens), page_size) + 2 * (pages % 2);
  const Tensor table = test.AddOutput(DType::kInt32, {std::ssize(tokens), width}, storage);
  auto next = ids.begin();
  Assign(table, [&](const Dims& index) {
    const bool needed = index[1] * page_size < tokens[index[0]];
    return needed ? *next++ : garbage[(index[0] + index[1]) % garbage.size()];
  });
  return {table, pages};
}

Tensor AddScale(Case& test, CacheScales scales, int64_t heads, const Storage& storage,
                int64_t batch) {
  if (scales == CacheScales::kNone) return {};
  Dims shape = scales == CacheScales::kScalar ? Dims() : Dims{heads};
  if (scales == CacheScales::kPerSequence) shape = {batch, heads};
  Tensor scale = test.AddOutput(DType::kFloat32, shape, storage);
  double factor = 0.5 + 0.1 * static_cast<double>(test.buffers.size() % 4);
  Assign(scale, [&](const Dims& /*index*/) { return (factor += 0.17) / kStoredPerUnit; });
  return scale;
}

}  // namespace kernelserve
