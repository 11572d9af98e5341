#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/params/attention_head.h"
#include "kernels/cpu/tiling.h"

namespace kernelserve {

// One tile of Tiling::OfQueries: whose rows it holds, and which keys they see. Kernels lay the rows
// across vector lanes, as the columns of [channels or keys, lanes()] blocks.
class QueryTile {
 public:
  QueryTile(const AttentionParams& params, const Sequence& sequence, const Tiling::Tile& tile);

  int rows() const { return rows_; }    // In use.
  int owned() const { return owned_; }  // With the padding after them.
  int lanes() const { return lanes_; }  // rows(), rounded up to whole vectors.

  // For rows below owned().
  int query(int row) const { return queries_[row]; }
  AttentionHead head(int row) const {
    AttentionHead head = first_head_;
    head.head = heads_[row];
    return head;
  }

  // Sets rows[row * stride + channel] and columns[channel * lanes() + row] from the rows in use.
  // Spare lanes are 0.
  void Load(const HeadsView& view, int channels, float* rows, int64_t stride, float* columns) const;

  // Writes each owned row as its column times its factor. Padding, and a row whose factor is 0,
  // become 0 whatever the column holds. `staging` takes [owned(), channels].
  void Store(float* columns, const float* factors, const HeadsView& view, int channels,
             float* staging) const;

  // The rest need a row in use.

  // Whether no row has any of the keys hidden.
  bool SeesAll(KeySpan keys) const;

  // `keys`, less those at either end that the block mask hides from every row.
  KeySpan WithoutOffBlocks(KeySpan keys) const;

  // Calls visit(KeySpan), with up to kTileKeys at a time, to cover the keys that any row sees.
  template <typename Visit>
  void ForEachKeySpan(const Visit& visit) const {
    const auto cover = [&](int begin, int end) {
      for (begin = FirstOnKey(begin, end); begin < end;) {
        const KeySpan keys{begin, std::min(kTileKeys, end - begin)};
        visit(WithoutOffBlocks(keys));
        begin = FirstOnKey(keys.end(), end);
      }
    };
    const Sequence& sequence = first_head_.sequence;
    cover(sequence.first_key, sequence.prefix);
    cover(std::max(sequence.KeyBegin(queries_[0]), sequence.prefix),
          sequence.KeyEnd(queries_[rows_ - 1]));
  }

 private:
  bool BlockIsOn(int key_block) const;       // For any row.
  int FirstOnKey(int begin, int end) const;  // At or past `end` if there is none.

  AttentionHead first_head_;
  int rows_, owned_, lanes_;
  std::array<int, kTileRows> queries_, heads_;
};

}  // namespace kernelserve
