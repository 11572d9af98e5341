// Where few ranks are wanted, rounds of selection first cut each row down to that many candidates.
// What is left is sorted: the shortest rows by counting, rows that fit in a block by a radix sort
// there, and the rest across the card. The radix sorts take many rows at once, as one list whose
// keys start with the row's number, 32 bits of the key at a time.
#include <cub/block/block_radix_sort.cuh>
#include <optional>
#include <vector>

#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/tensor/radix_sort.h"
#include "kernels/cuda/tensor/sorting.h"
#include "kernels/cuda/tensor/words.cuh"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kItems = 16, kTile = kBlock * kItems, kLargestChunk = kLargestTeam * kItems;

// The entries of each row that are still in the running, in the row's order.
struct Entries {
  explicit Entries(const Ranking& ranking)
      : p(ranking), order(ranking.x.dtype, ranking.descending), size(ranking.length) {}

  __device__ __forceinline__ int PlaceOf(int row, int entry) const {
    return places != nullptr ? places[row * size + entry] : entry;
  }
  template <typename Bits>
  __device__ __forceinline__ Bits BitsAt(int row, int place) const {
    return LoadBits<Bits>(order.bytes, p.x.data, row * p.length + place);
  }
  __device__ __forceinline__ uint64_t Key(int row, int entry) const {
    return order.KeyOf(BitsAt<uint64_t>(row, PlaceOf(row, entry)));
  }

  // Bits `low` and up, of the key that starts with `prefix`.
  __device__ __forceinline__ uint32_t Word(int row, int entry, int prefix, int low) const {
    const int bits = 8 * order.bytes;
    if (low >= bits) return prefix >> (low - bits);
    const auto word = static_cast<uint32_t>(Key(row, entry) >> low);
    return bits < 32 ? word | prefix << bits : word;
  }

  // `key` may spare a read of the value.
  __device__ __forceinline__ void Write(int row, int rank, int entry,
                                        const uint32_t* key = nullptr) const {
    if (rank < p.first || rank >= p.first + p.count) return;
    const int place = PlaceOf(row, entry), to = row * p.count + rank - p.first;
    p.places[to] = place;
    if (p.values == nullptr) return;
    uint64_t bits = 0;
    if (key == nullptr || !order.Decode(*key, bits)) bits = BitsAt<uint64_t>(row, place);
    StoreBits(order.bytes, p.values, to, bits);
  }

  int KeyBits(int rows) const {
    return 8 * order.bytes + static_cast<int>(std::bit_width(static_cast<unsigned>(rows - 1)));
  }

  Ranking p;
  KeyOrder order;
  int size;
  Divisor by_size;
  const int* places = nullptr;  // Null while all are.
};

// A round of selection. Each chunk of a row keeps its `kept` first in rank.
struct Round {
  int chunks, chunk_length, kept;
  int size;     // What each row has left.
  int* places;  // Null if the last that is kept is the op's result.
};

__device__ __forceinline__ int AcrossLanes(int count) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, count);
#else
  return SumOverLanes<kWarpSize>(count);
#endif
}

// The total of a block's counts, or with `before` of those in earlier warps. Lanes of a warp agree.
__device__ __forceinline__ int AcrossWarps(int count, int* of_warps, bool before = false) {
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  if (blockDim.x == kWarpSize) return before ? 0 : count;
  if (lane == 0) of_warps[warp] = count;
  __syncthreads();
  return AcrossLanes(lane < (before ? warp : blockDim.x / kWarpSize) ? of_warps[lane] : 0);
}

// A block holds its chunk's keys, and finds the limit of those that are kept bit by bit.
__global__ void __launch_bounds__(kLargestTeam)
    Select(const __grid_constant__ Entries entries, const Round round, const int* /*refused*/) {
  __shared__ int of_warps[4][kWarpSize];
  const int row = blockIdx.x / round.chunks, chunk = blockIdx.x % round.chunks;
  const int lane = threadIdx.x % kWarpSize, start = chunk * round.chunk_length;
  const int end = min(start + round.chunk_length, entries.size),
            kept = min(round.kept, end - start);
  const int first = start + (threadIdx.x - lane) * kItems + lane;
  uint32_t keys[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i)
    keys[i] = entries.PlaceOf(row, min(first + i * kWarpSize, end - 1));
  const auto load = [&](auto element) {
    const auto* x =
        static_cast<const decltype(element)*>(entries.p.x.data) + row * entries.p.length;
#pragma unroll
    for (uint32_t& key : keys) key = x[key];
  };
  entries.order.bytes == 2 ? load(uint16_t{}) : load(uint32_t{});
#pragma unroll
  for (int i = 0; i < kItems; ++i)
    keys[i] = first + i * kWarpSize < end ? entries.order.KeyOf(keys[i]) : ~0U;

  // At most `kept` keys lie below the limit. The rest that are kept equal it.
  uint32_t limit = 0;
  int below = 0;
  const int most_below = round.places != nullptr ? kept : kept - 1;
  for (int bit = 8 * entries.order.bytes - 1; bit >= 0 && below < kept; --bit) {
    const uint32_t trial = limit | 1U << bit;
    int count = 0;
#pragma unroll
    for (const uint32_t key : keys) count += key < trial ? 1 : 0;
    count = AcrossWarps(AcrossLanes(count), of_warps[bit % 2]);
    if (count <= most_below) limit = trial, below = count;
  }

  int lower = 0, equal = 0;
#pragma unroll
  for (const uint32_t key : keys) {
    lower += key < limit ? 1 : 0;
    equal += key == limit ? 1 : 0;
  }
  lower = AcrossWarps(AcrossLanes(lower), of_warps[2], /*before=*/true);
  equal = AcrossWarps(AcrossLanes(equal), of_warps[3], /*before=*/true);
  const int ties = kept - below;
  const unsigned earlier = (1U << lane) - 1;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (!__any_sync(kWholeWarp, keys[i] <= limit)) continue;
    const unsigned are_lower = __ballot_sync(kWholeWarp, keys[i] < limit);
    const unsigned are_equal = __ballot_sync(kWholeWarp, keys[i] == limit);
    const int tie = equal + __popc(are_equal & earlier), entry = first + i * kWarpSize;
    if (round.places == nullptr) {
      if (keys[i] == limit && tie == ties - 1) entries.Write(row, entries.p.first, entry);
    } else if (keys[i] < limit || (keys[i] == limit && tie < ties)) {
      const int slot = lower + __popc(are_lower & earlier) + min(tie, ties);
      round.places[row * round.size + chunk * round.kept + slot] = entries.PlaceOf(row, entry);
    }
    lower += __popc(are_lower);
    equal += __popc(are_equal);
  }
}

// A thread counts the entries of its row that come before its own.
__global__ void __launch_bounds__(kBlock)
    RankByCounting(const __grid_constant__ Entries entries, const int* /*refused*/) {
  __shared__ uint64_t keys[kBlock];
  const int rows = kBlock / entries.size, in_block = entries.by_size.Divide(threadIdx.x);
  const int row = blockIdx.x * rows + in_block, entry = threadIdx.x - in_block * entries.size;
  const bool is_real = in_block < rows && row < entries.p.rows, is_wide = entries.order.bytes == 8;
  uint64_t key = is_real ? entries.Key(row, entry) : 0;
  if (!is_wide) key = key << 32 | entry;
  keys[threadIdx.x] = key;
  __syncthreads();
  if (!is_real) return;
  const uint64_t* const of_row = keys + in_block * entries.size;
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < entries.size; ++other) rank += of_row[other] < key ? 1 : 0;
  for (int other = 0; is_wide && other < entry; ++other) rank += of_row[other] == key ? 1 : 0;
  entries.Write(row, rank, entry);
}

__global__ void __launch_bounds__(kBlock, 2)
    SortInBlock(const __grid_constant__ Entries entries, int rows, int key_bits,
                const int* /*refused*/) {
  using Sorter = cub::BlockRadixSort<uint32_t, kBlock, kItems, int, /*RADIX_BITS=*/5>;
  __shared__ union {
    Sorter::TempStorage sorter;
    uint32_t words[kTile + kTile / kWarpSize];
  } shared;
  const auto word_at = [&](int i) -> uint32_t& { return shared.words[i + i / kWarpSize]; };
  const int first_row = blockIdx.x * rows;
  const int count = min(rows, entries.p.rows - first_row) * entries.size;
  uint32_t keys[kItems];
  int sources[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) sources[i] = threadIdx.x * kItems + i;
#pragma unroll 1
  for (int low = 0; low < key_bits; low += 32) {
#pragma unroll 4
    for (int i = threadIdx.x; i < kTile; i += kBlock) {
      const int row = entries.by_size.Divide(i);
      word_at(i) =
          i < count ? entries.Word(first_row + row, i - row * entries.size, row, low) : ~0U;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = word_at(sources[i]);
    __syncthreads();
    Sorter(shared.sorter).Sort(keys, sources, 0, min(key_bits - low, 32));
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) word_at(threadIdx.x * kItems + i) = sources[i];
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kBlock) {
    const int row = entries.by_size.Divide(i), start = row * entries.size;
    entries.Write(first_row + row, i - start, word_at(i) - start);
  }
}

constexpr int kListBatch = 4;

template <typename Visit>
__device__ __forceinline__ void ForEachListed(const Entries& entries, Visit visit) {
#pragma unroll
  for (int n = 0; n < kListBatch; ++n) {
    const int i = (blockIdx.x * kListBatch + n) * kBlock + threadIdx.x;
    if (i < entries.p.rows * entries.size) visit(i);
  }
}

__global__ void __launch_bounds__(kBlock)
    ListWords(const __grid_constant__ Entries entries, int low, uint32_t* __restrict__ keys,
              int* __restrict__ sources, const int* /*refused*/) {
  ForEachListed(entries, [&](int i) {
    const int source = low == 0 ? (sources[i] = i) : sources[i],
              row = entries.by_size.Divide(source);
    keys[i] = entries.Word(row, source - row * entries.size, row, low);
  });
}

__global__ void __launch_bounds__(kBlock)
    WriteListed(const __grid_constant__ Entries entries, const uint32_t* __restrict__ keys,
                const int* __restrict__ sources, const int* /*refused*/) {
  ForEachListed(entries, [&](int i) {
    const int row = entries.by_size.Divide(i), start = row * entries.size;
    entries.Write(row, i - start, sources[i] - start, keys != nullptr ? keys + i : nullptr);
  });
}

struct Plan {
  explicit Plan(const Ranking& p) : allocator(p.workspace), size(p.length) {
    constexpr int kLeastToSelect = 64;
    const int kept = p.first + p.count, bits = ElementBits(p.x.dtype);
    const bool selects = (bits == 16 || bits == 32) && size > kLeastToSelect;
    if (selects && p.count == 1 && size <= kLargestChunk) {
      rounds.push_back({1, size, kept, 0, nullptr});
      size = 0;
    }
    while (selects && size >= 4 * int64_t{kept} && 4 * int64_t{kept} <= kLargestChunk) {
      // Small blocks wait less for their slowest warp.
      const int64_t longest = std::clamp<int64_t>(32 * int64_t{kept}, kTile, kLargestChunk);
      const auto chunks = static_cast<int>(size <= 2 * kTile ? 1 : CeilDiv<int64_t>(size, longest));
      const int chunk_length = CeilDiv(size, chunks), whole = (size - 1) / chunk_length;
      size = whole * kept + std::min(kept, size - whole * chunk_length);
      rounds.push_back(
          {whole + 1, chunk_length, kept, size, allocator.Take<int>(int64_t{p.rows} * size)});
    }
    if (size > kTile) sorter.emplace(p.rows * size, allocator);
  }

  WorkspaceAllocator allocator;
  int size;
  std::vector<Round> rounds;
  std::optional<PairSorter> sorter;
};

cudaError_t SortAcrossCard(const Entries& entries, PairSorter& sorter, const LaunchOn& on) {
  const unsigned blocks = BlocksFor(CeilDiv(entries.p.rows * entries.size, kListBatch));
  const int key_bits = entries.KeyBits(entries.p.rows);
  for (int low = 0; low < key_bits; low += 32) {
    cudaError_t error =
        Start(ListWords, blocks, kBlock, on, entries, low, sorter.keys(), sorter.values());
    if (error == cudaSuccess) error = sorter.Sort(std::min(key_bits - low, 32), on.stream);
    if (error != cudaSuccess) return error;
  }
  return Start(WriteListed, blocks, kBlock, on, entries, key_bits <= 32 ? sorter.keys() : nullptr,
               sorter.values());
}

}  // namespace

int64_t WorkspaceBytes(const Ranking& ranking) { return Plan(ranking).allocator.bytes(); }

cudaError_t LaunchRanking(const Ranking& p, const LaunchOn& on) {
  Plan plan(p);
  Entries entries(p);
  for (const Round& round : plan.rounds) {
    const int threads = RoundUp(CeilDiv(round.chunk_length, kItems), kWarpSize);
    const cudaError_t error = Start(Select, p.rows * round.chunks, threads, on, entries, round);
    if (error != cudaSuccess || round.places == nullptr) return error;
    entries.size = round.size;
    entries.places = round.places;
  }
  entries.by_size = Divisor(entries.size);
  if (plan.sorter) return SortAcrossCard(entries, *plan.sorter, on);
  const bool is_small = p.rows * entries.size <= kThreadsAtOnce;
  if (entries.size <= (is_small ? kBlock : 64))
    return Start(RankByCounting, CeilDiv(p.rows, kBlock / entries.size), kBlock, on, entries);
  const int rows = std::min(kTile / entries.size, p.rows);
  return Start(SortInBlock, CeilDiv(p.rows, rows), kBlock, on, entries, rows,
               entries.KeyBits(rows));
}

}  // namespace kernelserve::tensor_ops
