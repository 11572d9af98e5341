#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>

#include "kernels/common/params/value_error.h"
#include "kernels/common/params/views.h"

namespace kernelserve {

// What is wrong with an index. A report's item is the entry times kSequenceFaults, plus this.
enum class SequenceFault : uint8_t { kOffset, kStateRow, kRepeatedStateRow };
inline constexpr int kSequenceFaults = 3;

// Up to `size` consecutive tokens of one sequence. `first` counts from the sequence's start.
struct Chunk {
  int sequence = 0, first = 0, size = 0;
};

// Where the sequences of a dense or packed batch lie, and which states they have. Token t of
// sequence b is at view.Offset(b, head, Start(b) + t), since a packed view has no batch stride.
struct Sequences {
  static constexpr int kNoRow = -1;

  int count = 0;
  int tokens = 0;  // Of each sequence or, if they are packed, of the whole tensor.
  IndexView offsets;

  int state_rows = 0;
  IndexView state_indices;
  TableView<const uint8_t> has_initial_state;  // Its stride is in bytes.

  KS_HOST_DEVICE bool packed() const { return offsets.present(); }
  KS_HOST_DEVICE int Start(int b) const { return packed() ? offsets[b] : 0; }
  KS_HOST_DEVICE int Length(int b) const { return packed() ? offsets[b + 1] - offsets[b] : tokens; }
  KS_HOST_DEVICE int StateRow(int b) const { return state_indices.ValueOr(b, b); }

  // Whether it goes on from the values in its row of the pool.
  KS_HOST_DEVICE bool Continues(int b) const {
    if (!has_initial_state.present()) return state_rows > 0;
    bool any_bit = false;
    for (int byte = 0; byte < ElementBits(has_initial_state.dtype) / 8; ++byte)
      any_bit |= (&has_initial_state[b])[byte] != 0;
    return any_bit;
  }

  // The rows of the tensors, and the first of a sequence's among them.
  KS_HOST_DEVICE int64_t Rows() const { return int64_t{packed() ? 1 : count} * tokens; }
  KS_HOST_DEVICE int64_t FirstRow(int b) const {
    return packed() ? offsets[b] : int64_t{b} * tokens;
  }

  // Sequences cut into chunks of `size` tokens give each chunk a slot, with no table to build. A
  // packed sequence may leave one slot empty.
  KS_HOST_DEVICE int64_t Slots(int size) const {
    return packed() ? tokens / size + count : int64_t{count} * CeilDiv(tokens, size);
  }
  KS_HOST_DEVICE int64_t FirstSlot(int b, int size) const {
    return packed() ? offsets[b] / size + b : int64_t{b} * CeilDiv(tokens, size);
  }
  KS_HOST_DEVICE Chunk ChunkIn(int64_t slot, int size) const {
    if (count == 0) return {};
    int b = 0;
    if (packed()) {
      for (int end = count; end - b > 1;) {
        const int middle = b + (end - b) / 2;
        (FirstSlot(middle, size) <= slot ? b : end) = middle;
      }
    } else {
      b = static_cast<int>(slot / CeilDiv(tokens, size));
    }
    const int first = static_cast<int>(slot - FirstSlot(b, size)) * size;
    return {b, first, std::clamp(Length(b) - first, 0, size)};
  }

  KS_HOST_DEVICE bool NeedsCheck() const { return packed() || state_indices.present(); }

  // Reports bad indices, and says whether this lane found none. `owners` has room for state_rows.
  template <typename Team>
  KS_HOST_DEVICE bool Check(Team team, int* owners, ErrorRecord& errors) const {
    bool sound = true;
    const auto report = [&](SequenceFault fault, int entry, int value) {
      errors.Report(ValueError::kBadItem, entry * kSequenceFaults + static_cast<int>(fault), value);
      sound = false;
    };
    for (int b = team.lane(); packed() && b <= count; b += team.size()) {
      if (b == 0 ? offsets[0] != 0 : offsets[b] < offsets[b - 1] || offsets[b] > tokens)
        report(SequenceFault::kOffset, b, offsets[b]);
    }
    if (!state_indices.present()) return sound;
    const auto for_each_row = [&](auto visit) {
      for (int b = team.lane(); b < count; b += team.size()) {
        const int row = state_indices[b];
        if (row >= 0 && row < state_rows) {
          visit(b, row);
        } else if (row != kNoRow || (packed() ? offsets[b + 1] != offsets[b] : tokens > 0)) {
          report(SequenceFault::kStateRow, b, row);
        }
      }
      team.Sync();
    };
    for_each_row([&](int /*b*/, int row) { owners[row] = INT_MAX; });
    for_each_row([&](int b, int row) { Lower(owners[row], b); });
    for_each_row([&](int b, int row) {
      if (owners[row] != b) report(SequenceFault::kRepeatedStateRow, b, row);
    });
    return sound;
  }

 private:
  static KS_HOST_DEVICE void Lower(int& least, int value) {
#ifdef __CUDA_ARCH__
    atomicMin(&least, value);
#else
    least = std::min(least, value);
#endif
  }
};

}  // namespace kernelserve
