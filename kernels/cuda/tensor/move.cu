// The destination is cut into rows along its last axis, and each row into pieces. A team takes a
// piece: it works out the row's offsets once, and each thread moves a few words, which are as wide
// as the views allow. A copy whose source runs across the rows goes through shared memory instead.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/common/reduction/params.h"
#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/tensor/move.h"
#include "kernels/cuda/tensor/runs.cuh"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kTile = 64;

struct Plan : Move {
  explicit Plan(const Move& move) : Move(move) {}

  Divisor divisors[kMostAxes];
  Teams teams;
  int pieces = 1, items = 0;
  Divisor by_pieces;
  uint4 fill_bits = {};
};

constexpr int WordsPerThread(int word_bytes) { return word_bytes <= 4 ? 8 : 4; }

// -1 where the destination is filled.
__device__ __forceinline__ int SourceOf(const MoveAxis& axis, int i) {
  const int at = i - axis.shift, size = axis.from_size;
  if (axis.edge == Edge::kNever || static_cast<unsigned>(at) < static_cast<unsigned>(size))
    return at;
  if (axis.edge == Edge::kFill) return -1;
  if (axis.edge == Edge::kWrap) return at < 0 ? at + size : at - size;
  if (axis.edge == Edge::kReflect) return at < 0 ? -at : 2 * (size - 1) - at;
  return at < 0 ? 0 : size - 1;
}

struct Row {
  int64_t to = 0, from = 0, index = 0;
  int begin = 0, end = 0;  // The columns outside these are filled.

  // Counts through the first `axes`.
  __device__ __forceinline__ Row(const Plan& p, int number, int axes) {
    end = p.from.present() ? p.axes[p.rank - 1].size : 0;
    for (int dim = axes - 1; dim >= 0; --dim) {
      const MoveAxis& axis = p.axes[dim];
      const int rest = p.divisors[dim].Divide(number), i = number - rest * axis.size;
      const int source = SourceOf(axis, i);
      number = rest;
      to += i * axis.to_stride;
      from += source * axis.from_stride;
      index += i * axis.index_stride;
      if (source < 0) end = 0;
      if (p.side == 0 || dim != axes - 1) continue;
      const auto edge = static_cast<int>(
          std::clamp<int64_t>(int64_t{i} + p.diagonal + (p.side < 0 ? 1 : 0), 0, end));
      (p.side > 0 ? begin : end) = edge;
    }
  }
};

template <typename Word, bool kGathers>
__global__ void __launch_bounds__(kBlock)
    MoveWords(const __grid_constant__ Plan p, const int* refused) {
  constexpr int kWords = WordsPerThread(sizeof(Word));
  const int item = p.teams.item();
  if (item >= p.items || IsSet(refused)) return;
  const int number = p.by_pieces.Divide(item), lanes = p.teams.size();
  const int first = (item - number * p.pieces) * kWords * lanes + p.teams.lane();
  const Row row(p, number, p.rank - 1);
  const MoveAxis& axis = p.axes[p.rank - 1];
  const Word* const from = static_cast<const Word*>(p.from.data) + row.from;
  const Word fill = reinterpret_cast<const Word&>(p.fill_bits);
  Word words[kWords];
  if constexpr (kGathers) {
    int steps[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int column = min(first + i * lanes, axis.size - 1);
      steps[i] = static_cast<int>(IndexAt(p.index, row.index + column * axis.index_stride));
    }
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int column = min(first + i * lanes, axis.size - 1);
      words[i] =
          from[column * axis.from_stride + (steps[i] + (steps[i] < 0 ? p.steps : 0)) * p.step];
    }
  } else if (const int last = first + (kWords - 1) * lanes;
             first >= row.begin && last < row.end &&
             (axis.edge == Edge::kNever ||
              (first >= axis.shift && last - axis.shift < axis.from_size))) {
    const Word* const inside = from + (first - axis.shift) * axis.from_stride;
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = inside[i * (lanes * axis.from_stride)];
  } else {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int column = first + i * lanes, source = SourceOf(axis, column);
      words[i] = fill;
      if (column >= row.begin && column < row.end && source >= 0)
        words[i] = from[source * axis.from_stride];
    }
  }
  Word* const to = static_cast<Word*>(p.to.data) + row.to + first * axis.to_stride;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if (first + i * lanes < axis.size) to[i * (lanes * axis.to_stride)] = words[i];
  }
}

// For short rows. A piece runs on through them, within a plane of the last two axes.
template <typename Word>
__global__ void __launch_bounds__(kBlock)
    MovePlanes(const __grid_constant__ Plan p, const int* refused) {
  constexpr int kWords = WordsPerThread(sizeof(Word));
  const int item = p.teams.item();
  if (item >= p.items || IsSet(refused)) return;
  const int number = p.by_pieces.Divide(item), lanes = p.teams.size();
  const int first = (item - number * p.pieces) * kWords * lanes + p.teams.lane();
  const Row plane(p, number, p.rank - 2);
  const MoveAxis &down = p.axes[p.rank - 2], &across = p.axes[p.rank - 1];
  const Word* const from = static_cast<const Word*>(p.from.data) + plane.from;
  const int size = down.size * across.size, end = plane.end > 0 ? size : 0;
  const auto row_step = static_cast<int>(down.from_stride),
             column_step = static_cast<int>(across.from_stride);
  Word words[kWords];
  const auto read = [&](auto source_of) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int place = first + i * lanes, row = p.divisors[p.rank - 1].Divide(place);
      int source_row = row, source_column = place - row * across.size;
      words[i] = reinterpret_cast<const Word&>(p.fill_bits);
      if (source_of(down, source_row) & source_of(across, source_column) & place < end)
        words[i] = from[source_row * row_step + source_column * column_step];
    }
  };
  if (down.edge <= Edge::kFill && across.edge <= Edge::kFill) {
    read([](const MoveAxis& axis, int& i) {
      i -= axis.shift;
      return static_cast<unsigned>(i) <
             static_cast<unsigned>(axis.edge == Edge::kFill ? axis.from_size : axis.size);
    });
  } else {
    read([](const MoveAxis& axis, int& i) { return (i = SourceOf(axis, i)) >= 0; });
  }
  Word* const to = static_cast<Word*>(p.to.data) + plane.to + first;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if (first + i * lanes < size) to[i * lanes] = words[i];
  }
}

// The source runs along the last axis but one. A block takes a tile of the last two.
template <typename Word>
__global__ void __launch_bounds__(kBlock)
    Transpose(const __grid_constant__ Plan p, const int* refused) {
  __shared__ Word tile[kTile][kTile + std::max<int>(4 / sizeof(Word), 1)];
  if (IsSet(refused)) return;
  const MoveAxis &down = p.axes[p.rank - 2], &across = p.axes[p.rank - 1];
  const int number = p.by_pieces.Divide(blockIdx.x), piece = blockIdx.x - number * p.pieces;
  const int tiles_across = CeilDiv(across.size, kTile);
  const int top = piece / tiles_across * kTile, left = piece % tiles_across * kTile;
  const Row matrix(p, number, p.rank - 2);
  const Word* const from = static_cast<const Word*>(p.from.data) + matrix.from;
  Word* const to = static_cast<Word*>(p.to.data) + matrix.to;
  const int near = threadIdx.x % kTile;
#pragma unroll
  for (int i = 0; i < kTile; i += kBlock / kTile) {
    const int far = i + threadIdx.x / kTile;
    if (top + near < down.size && left + far < across.size)
      tile[far][near] = from[top + near + (left + far) * across.from_stride];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTile; i += kBlock / kTile) {
    const int far = i + threadIdx.x / kTile;
    if (top + far < down.size && left + near < across.size)
      to[(top + far) * down.to_stride + (left + near) * across.to_stride] = tile[near][far];
  }
}

__device__ __forceinline__ bool IsPlainFloat(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

__device__ __noinline__ void CastAny(Elements from, int64_t source, Elements to, int64_t place) {
  if (ArithmeticOf(to.dtype) == Arithmetic::kInt64) {
    const auto value = LoadCast<int64_t>(from.dtype, from.data, source, to.dtype);
    StoreAs(to.dtype, to.data, place, Wrapped(to.dtype, value));
  } else {
    StoreAs(to.dtype, to.data, place, LoadAs<Complex>(from.dtype, from.data, source));
  }
}

__global__ void __launch_bounds__(kBlock) Cast(const __grid_constant__ Plan p, const int* refused) {
  constexpr int kWords = WordsPerThread(1);
  const int item = p.teams.item();
  if (item >= p.items || IsSet(refused)) return;
  const int number = p.by_pieces.Divide(item), lanes = p.teams.size();
  const int first = (item - number * p.pieces) * kWords * lanes + p.teams.lane();
  const Row row(p, number, p.rank - 1);
  const MoveAxis& axis = p.axes[p.rank - 1];
  if (!IsPlainFloat(p.from.dtype) || !IsPlainFloat(p.to.dtype)) {
    for (int column = first; column < min(first + kWords * lanes, axis.size); column += lanes)
      CastAny(p.from, row.from + column * axis.from_stride, p.to, row.to + column * axis.to_stride);
    return;
  }
  Floats<kWords> values;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    const int column = min(first + i * lanes, axis.size - 1);
    values[i] = LoadFloat(p.from.dtype, p.from.data, row.from + column * axis.from_stride);
  }
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    const int column = first + i * lanes;
    if (column < axis.size)
      StoreFloat(p.to.dtype, p.to.data, row.to + column * axis.to_stride, values[i]);
  }
}

constexpr int kRangeBatch = 4;

__global__ void __launch_bounds__(kBlock) WriteRange(const Range p, const int* /*refused*/) {
  const DType dtype = p.out.dtype;
  const int first = blockIdx.x * kBlock * kRangeBatch + threadIdx.x;
  const auto for_each = [&](auto write) {
#pragma unroll 1
    for (int i = first; i < min(first + kBlock * kRangeBatch, p.count); i += kBlock) write(i);
  };
  const auto whole = [&](int i) {
    return static_cast<int64_t>(Modular(p.start.integer) + Modular(p.step.integer) * i);
  };
  const auto real = [&](int i) {
    return __dadd_rn(p.start.As<double>(), __dmul_rn(p.step.As<double>(), i));
  };
  if (dtype == DType::kInt64) {
    for_each([&](int i) { static_cast<int64_t*>(p.out.data)[i] = whole(i); });
  } else if (dtype == DType::kFloat32) {
    for_each([&](int i) { static_cast<float*>(p.out.data)[i] = static_cast<float>(real(i)); });
  } else if (IsInteger(dtype)) {
    for_each([&](int i) { StoreAs(dtype, p.out.data, i, Wrapped(dtype, whole(i))); });
  } else {
    for_each([&](int i) { StoreAs(dtype, p.out.data, i, real(i)); });
  }
}

// Orders the axes as the destination does, drops those with one entry, and joins neighbours.
void Simplify(Move& p) {
  const int free_axes = p.side != 0 ? p.rank - 2 : p.rank;
  std::stable_sort(p.axes.begin(), p.axes.begin() + free_axes, [](const auto& a, const auto& b) {
    return std::abs(a.to_stride) > std::abs(b.to_stride);
  });
  int kept = 0;
  for (int dim = 0; dim < p.rank; ++dim) {
    MoveAxis axis = p.axes[dim];
    const bool is_plain = dim < free_axes && axis.edge == Edge::kNever;
    if (is_plain && axis.size == 1) continue;
    const MoveAxis& outer = p.axes[std::max(kept - 1, 0)];
    if (is_plain && kept > 0 && outer.to_stride == axis.to_stride * axis.size &&
        outer.from_stride == axis.from_stride * axis.size &&
        outer.index_stride == axis.index_stride * axis.size &&
        (outer.edge == Edge::kNever ||
         ((outer.edge == Edge::kFill || outer.edge == Edge::kWrap) &&
          (int64_t{std::abs(outer.shift)} + outer.size + outer.from_size) * axis.size <
              INT32_MAX))) {
      axis.edge = outer.edge;
      axis.shift = outer.shift * axis.size;
      axis.from_size = outer.from_size * axis.size;
      axis.size *= outer.size;
      --kept;
    }
    p.axes[kept++] = axis;
  }
  if (kept == 0) p.axes[kept++] = {};
  p.rank = kept;
}

// Joins pairs of neighbouring words, if both views keep them together and aligned.
bool Widen(Move& p, int& word_bytes) {
  MoveAxis& last = p.axes[p.rank - 1];
  if (word_bytes == 16 || p.side != 0 || last.to_stride != 1 || last.index_stride != 0 ||
      (p.from.present() && last.from_stride != 1) || last.edge == Edge::kReflect ||
      last.edge == Edge::kReplicate)
    return false;
  int64_t odd = last.size | last.shift | last.from_size | p.step;
  for (int dim = 0; dim + 1 < p.rank; ++dim) odd |= p.axes[dim].to_stride | p.axes[dim].from_stride;
  const auto addresses =
      reinterpret_cast<uintptr_t>(p.from.data) | reinterpret_cast<uintptr_t>(p.to.data);
  if (odd % 2 != 0 || addresses % (2 * word_bytes) != 0) return false;
  for (int dim = 0; dim + 1 < p.rank; ++dim) {
    p.axes[dim].to_stride /= 2;
    p.axes[dim].from_stride /= 2;
  }
  last.size /= 2;
  last.shift /= 2;
  last.from_size /= 2;
  p.step /= 2;
  word_bytes *= 2;
  return true;
}

// If the move is a transposition, puts the axis that the source runs along last but one.
bool LineUpTransposition(Move& p) {
  constexpr int kLeastSize = 16;
  const auto first = p.axes.begin(), last = first + p.rank - 1;
  if (p.index.present() || p.side != 0 || std::abs(last->from_stride) <= 1 ||
      last->size < kLeastSize ||
      std::any_of(first, last + 1, [](const auto& axis) { return axis.edge != Edge::kNever; }))
    return false;
  const auto along = std::find_if(first, last, [](const MoveAxis& axis) {
    return axis.from_stride == 1 && axis.size >= kLeastSize;
  });
  if (along == last) return false;
  std::iter_swap(along, last - 1);
  return true;
}

// Whether the rows are too short for a warp, and lie end to end in the destination.
bool GoesByPlanes(const Move& p, int words_per_thread) {
  if (p.rank < 2 || p.index.present() || p.side != 0) return false;
  const MoveAxis &down = p.axes[p.rank - 2], &across = p.axes[p.rank - 1];
  const auto reach = [](const MoveAxis& axis) {
    return std::max(axis.size, axis.from_size) * static_cast<double>(std::abs(axis.from_stride));
  };
  return across.size < words_per_thread * kWarpSize && across.to_stride == 1 &&
         down.to_stride == across.size && reach(down) + reach(across) < kMostElements;
}

uint4 RepeatedBits(const Number& number, DType dtype) {
  uint4 bits = {};
  for (int i = 0; number.present() && i < 128 / ElementBits(dtype); ++i) {
    if (ArithmeticOf(dtype) == Arithmetic::kInt64) {
      StoreAs(dtype, &bits, i, Wrapped(dtype, number.As<int64_t>()));
    } else {
      StoreAs(dtype, &bits, i, number.As<Complex>());
    }
  }
  return bits;
}

// Calls `visit` with a word of that size.
template <typename Visit>
auto WithWord(int bytes, Visit visit) {
  if (bytes <= 2) return bytes == 1 ? visit(uint8_t{}) : visit(uint16_t{});
  return bytes == 4 ? visit(uint32_t{}) : bytes == 8 ? visit(uint2{}) : visit(uint4{});
}

// The product of the first sizes.
int CountRows(Plan& p, int axes) {
  int rows = 1;
  for (int dim = 0; dim < axes; ++dim) {
    p.divisors[dim] = Divisor(p.axes[dim].size);
    rows *= p.axes[dim].size;
  }
  return rows;
}

}  // namespace

cudaError_t LaunchMove(const Move& given, const LaunchOn& on) {
  Move move = given;
  const bool casts = move.from.present() && move.from.dtype != move.to.dtype;
  int word_bytes = ElementBits(move.to.dtype) / 8;
  Simplify(move);
  while (!casts && Widen(move, word_bytes)) {
  }
  const bool transposes = !casts && word_bytes >= 2 && word_bytes <= 8 && LineUpTransposition(move);
  Plan p(move);
  int length = p.axes[p.rank - 1].size;
  if (transposes) {
    p.pieces = CeilDiv(p.axes[p.rank - 2].size, kTile) * CeilDiv(length, kTile);
    p.by_pieces = Divisor(p.pieces);
    const int tiles = CountRows(p, p.rank - 2) * p.pieces;
    return Start(word_bytes == 2   ? Transpose<uint16_t>
                 : word_bytes == 4 ? Transpose<uint32_t>
                                   : Transpose<uint2>,
                 tiles, kBlock, on, p);
  }
  const int words = WordsPerThread(casts ? 1 : word_bytes);
  const bool by_planes = !casts && GoesByPlanes(p, words);
  p.divisors[p.rank - 1] = Divisor(length);
  if (by_planes) length *= p.axes[p.rank - 2].size;
  // A team writes at least 64 bytes at a time, if its row has them.
  p.teams.bits = std::max(Teams::For(length, words, kWarpSize).bits,
                          Teams::For(length, 1, std::min(64 / word_bytes, kWarpSize)).bits);
  p.pieces = CeilDiv(length, words * p.teams.size());
  p.by_pieces = Divisor(p.pieces);
  p.items = CountRows(p, p.rank - (by_planes ? 2 : 1)) * p.pieces;
  p.fill_bits = RepeatedBits(p.fill, p.to.dtype);
  const auto kernel = casts ? Cast : WithWord(word_bytes, [&]<typename Word>(Word /*word*/) {
    if (by_planes) return MovePlanes<Word>;
    return p.index.present() ? MoveWords<Word, true> : MoveWords<Word, false>;
  });
  return Start(kernel, p.teams.blocks(p.items), kBlock, on, p);
}

cudaError_t LaunchRange(const Range& range, const LaunchOn& on) {
  return Start(WriteRange, BlocksFor(CeilDiv(range.count, kRangeBatch)), kBlock, on, range);
}

}  // namespace kernelserve::tensor_ops
