#include "kernels/cpu/query_tile.h"

#include "kernels/cpu/head_rows.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/target.h"

namespace kernelserve {

QueryTile::QueryTile(const AttentionParams& params, const Sequence& sequence,
                     const Tiling::Tile& tile)
    : first_head_(params, sequence, tile.batch, tile.kv_head * (params.q_heads / params.kv_heads)) {
  const int64_t group = params.q_heads / params.kv_heads;
  const auto rows_of = [&](int queries) {
    return static_cast<int>(std::clamp<int64_t>(queries * group - tile.first_row, 0, kTileRows));
  };
  rows_ = rows_of(sequence.q.length);
  owned_ = rows_of(sequence.q.owned);
  lanes_ = RoundUp(rows_, kVectorFloats);
  for (int row = 0; row < owned_; ++row) {
    queries_[row] = static_cast<int>((tile.first_row + row) / group);
    heads_[row] = first_head_.head + static_cast<int>((tile.first_row + row) % group);
  }
}

void QueryTile::Load(const HeadsView& view, int channels, float* rows, int64_t stride,
                     float* columns) const {
  for (int row = 0; row < rows_; ++row) {
    LoadRow(view, head(row).QueryRow(view, query(row)), channels, rows + row * stride);
  }
  if (rows_ < lanes_) std::fill_n(columns, lanes_ * channels, 0.0F);
  LoadBlock({.data = rows,
             .dtype = DType::kFloat32,
             .row_stride = 1,
             .column_stride = stride,
             .rows = channels,
             .columns = rows_},
            columns, lanes_);
}

void QueryTile::Store(float* columns, const float* factors, const HeadsView& view, int channels,
                      float* staging) const {
  ScaleColumns(columns, channels, lanes_, factors);
  LoadBlock({.data = columns,
             .dtype = DType::kFloat32,
             .row_stride = 1,
             .column_stride = lanes_,
             .rows = rows_,
             .columns = channels},
            staging, channels);
  for (int row = 0; row < owned_; ++row) {
    float* values = staging + int64_t{row} * channels;
    if (row >= rows_ || factors[row] == 0) std::fill_n(values, channels, 0.0F);
    StoreRow(values, channels, view, head(row).QueryRow(view, query(row)));
  }
}

bool QueryTile::SeesAll(KeySpan keys) const {
  if (first_head_.p.mask.present() || first_head_.p.block_mask.present()) return false;
  const Sequence& sequence = first_head_.sequence;
  return keys.end() <= sequence.prefix || (keys.first >= sequence.KeyBegin(queries_[rows_ - 1]) &&
                                           keys.end() <= sequence.KeyEnd(queries_[0]));
}

KeySpan QueryTile::WithoutOffBlocks(KeySpan keys) const {
  if (!first_head_.p.block_mask.present()) return keys;
  const int block_keys = first_head_.p.block_keys;
  const int first = FirstOnKey(keys.first, keys.end());
  int end = keys.end();
  while (end > first && !BlockIsOn((end - 1) / block_keys)) {
    end = (end - 1) / block_keys * block_keys;
  }
  return {first, std::max(end - first, 0)};
}

bool QueryTile::BlockIsOn(int key_block) const {
  for (int row = 0; row < rows_; ++row) {
    if (head(row).BlockIsOn(query(row) / first_head_.p.block_queries, key_block)) return true;
  }
  return false;
}

int QueryTile::FirstOnKey(int begin, int end) const {
  if (!first_head_.p.block_mask.present()) return begin;
  const int block_keys = first_head_.p.block_keys;
  while (begin < end && !BlockIsOn(begin / block_keys)) {
    begin = (begin / block_keys + 1) * block_keys;
  }
  return begin;
}

}  // namespace kernelserve
