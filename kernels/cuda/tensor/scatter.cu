// Atomic sums would come in any order, so the indices are sorted, and one thread totals each run of
// equal ones. Lest a common index keep it for long, aligned stretches of 16, 256 and so on that lie
// within one run are totalled beforehand.
#include "kernels/common/numeric/arithmetic.h"
#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/tensor/radix_sort.h"
#include "kernels/cuda/tensor/scatter.h"
#include "kernels/cuda/tensor/words.cuh"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kFanBits = 4, kFan = 1 << kFanBits, kMostLevels = 7;

struct Sorted {
  const uint32_t* keys = nullptr;
  const int* order = nullptr;

  // Level n is [outer, count >> kFanBits * n, inner], in float32 or int64. Level 0 is the source.
  int levels = 0;
  std::array<void*, kMostLevels + 1> totals = {};

  int runs = 1;  // In a slice.
  Divisor by_runs, by_count;
};

struct Places {
  Divisor by_size[kMaxRank];
};

__global__ void __launch_bounds__(kBlock)
    ListSlices(const __grid_constant__ Scatter p, const __grid_constant__ Places places,
               uint32_t* keys, int* order, const int* /*refused*/) {
  const auto i = static_cast<int>(ThreadInGrid());
  if (i >= p.count) return;
  uint32_t key = static_cast<uint32_t>(IndexAt(p.index, i)) * p.step;
  for (int dim = p.rank - 1, rest = i; dim >= 0; --dim) {
    key += places.by_size[dim].Remainder(rest) * p.strides[dim];
    rest = places.by_size[dim].Divide(rest);
  }
  keys[i] = key;
  order[i] = i;
}

// A thread's place in [outer, count, runs].
struct Item {
  __device__ __forceinline__ Item(const Sorted& sorted, int count) {
    const auto thread = static_cast<int>(ThreadInGrid());
    const int rest = sorted.by_runs.Divide(thread);
    run = thread - rest * sorted.runs;
    outer = sorted.by_count.Divide(rest);
    entry = rest - outer * count;
  }

  int outer, entry, run;
};

// With a level of 0 it writes the results, and otherwise that level's totals.
template <typename Element, int kCount>
__global__ void __launch_bounds__(kBlock)
    Total(const __grid_constant__ Scatter p, const __grid_constant__ Sorted sorted, int level,
          const int* refused) {
  using Value = decltype(Widen(DType::kNone, Element{}));
  using Values = std::array<Value, kCount>;
  struct alignas(std::min<int>(sizeof(Values), 16)) Stored {
    Values values;
  };
  const Item item(sorted, p.count >> kFanBits * level);
  if (item.outer >= p.outer || IsSet(refused)) return;
  const auto element_at = [&](void* data, int slices, int slice) {
    return static_cast<Element*>(data) + (item.outer * slices + slice) * p.inner +
           item.run * kCount;
  };
  const auto load = [&](const Element* from) -> Values {
    if constexpr (std::is_integral_v<Value>) {
      return {*from};
    } else {
      return Load<kCount>(p.source.dtype, from);
    }
  };
  const auto total_at = [&](int of_level, int entry) {
    const int slice =
        item.outer * (p.count >> kFanBits * of_level) + (entry >> kFanBits * of_level);
    return static_cast<Stored*>(sorted.totals[of_level]) + slice * sorted.runs + item.run;
  };
  const auto read = [&](int of_level, int entry) {
    return of_level > 0 ? total_at(of_level, entry)->values
                        : load(element_at(p.source.data, p.count, sorted.order[entry]));
  };
  const auto combine = [&](Values& total, const Values& more, Value factor = 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto term = Modular(more[i]) * Modular(factor);
      total[i] = p.combiner == Combiner::kAdd ? Modular(total[i]) + term : Modular(total[i]) * term;
    }
  };

  int entry = item.entry << kFanBits * level;
  const uint32_t key = sorted.keys[entry];
  const auto lies_in_run = [&](int of_level) {
    const int length = 1 << kFanBits * of_level;
    return entry % length == 0 && length <= p.count - entry &&
           sorted.keys[entry + length - 1] == key;
  };
  if (level > 0) {
    if (!lies_in_run(level)) return;
    Values total = read(level - 1, entry);
#pragma unroll 5
    for (int i = 1; i < kFan; ++i)
      combine(total, read(level - 1, entry + (i << kFanBits * (level - 1))));
    total_at(level, entry)->values = total;
    return;
  }
  if (entry > 0 && sorted.keys[entry - 1] == key) return;
  Element* const out = element_at(p.out, p.size, static_cast<int>(key));
  Values total = load(out);
  const auto factor = p.factor.As<Value>();
  do {
    int longest = 0;
    while (longest < sorted.levels && lies_in_run(longest + 1)) ++longest;
    combine(total, read(longest, entry), factor);
    entry += 1 << kFanBits * longest;
  } while (entry < p.count && sorted.keys[entry] == key);
  if constexpr (std::is_integral_v<Value>) {
    *out = total[0];
  } else {
    Store(p.source.dtype, out, total);
  }
}

__global__ void __launch_bounds__(kBlock)
    Replace(const __grid_constant__ Scatter p, const __grid_constant__ Sorted sorted,
            int word_bytes, const int* refused) {
  const Item item(sorted, p.count);
  if (item.outer >= p.outer || IsSet(refused)) return;
  const uint32_t key = sorted.keys[item.entry];
  if (item.entry + 1 < p.count && sorted.keys[item.entry + 1] == key) return;
  const int from = (item.outer * p.count + sorted.order[item.entry]) * sorted.runs + item.run;
  const int to = (item.outer * p.size + static_cast<int>(key)) * sorted.runs + item.run;
  if (word_bytes == 16) {
    static_cast<uint4*>(p.out)[to] = static_cast<const uint4*>(p.source.data)[from];
  } else {
    StoreBits(word_bytes, p.out, to, LoadBits<uint64_t>(word_bytes, p.source.data, from));
  }
}

struct Plan {
  explicit Plan(const Scatter& p) : allocator(p.workspace), sorter(p.count, allocator) {
    const int value_bytes = p.source.dtype == DType::kInt64 ? 8 : 4;
    while (p.combiner != Combiner::kReplace && p.count >> kFanBits * (sorted.levels + 1) >= 4) {
      const int64_t slices = int64_t{p.outer} * (p.count >> kFanBits * ++sorted.levels);
      sorted.totals[sorted.levels] = allocator.Take<char>(slices * p.inner * value_bytes);
    }
  }

  WorkspaceAllocator allocator;
  PairSorter sorter;
  Sorted sorted;
};

// A warp holds its row in shared memory, and takes the indices 32 at a time, in order.
template <typename Element>
__global__ void __launch_bounds__(kBlock)
    ScatterInRow(const __grid_constant__ RowScatter p, const int* refused) {
  constexpr int kBatch = 8;
  extern __shared__ float rows[];
  const Teams warps{5};
  const int row = warps.item(), lane = warps.lane();
  if (row >= p.rows || IsSet(refused)) return;
  float* const totals = rows + threadIdx.x / kWarpSize * p.size;
  const DType dtype = p.source.dtype;
  const Element* const input = static_cast<const Element*>(p.input) + row * p.size;
  const Element* const source = static_cast<const Element*>(p.source.data) + row * p.count;
  ForEachRun<1, Element>(dtype, warps, {input}, p.size,
                         [&](int column, const auto& values, const auto& /*same*/) {
#pragma unroll
                           for (size_t i = 0; i < values.size(); ++i)
                             totals[column + i] = values[i];
                         });
  __syncwarp();
  for (int first = 0; first < p.count; first += kBatch * kWarpSize) {
    int places[kBatch];
    Element elements[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int entry = min(first + i * kWarpSize + lane, p.count - 1);
      places[i] = static_cast<int>(IndexAt(p.index, row * p.count + entry));
      elements[i] = source[entry];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kWarpSize >= p.count) break;
      const bool is_real = first + i * kWarpSize + lane < p.count;
      const unsigned peers = __match_any_sync(kWholeWarp, is_real ? places[i] : -1 - lane);
      const float value = Widen(dtype, elements[i]);
      float& total = totals[places[i]];
      for (int turn = is_real ? __popc(peers & ((1U << lane) - 1)) : -1;
           __any_sync(kWholeWarp, turn >= 0); --turn) {
        if (turn == 0) {
          total = p.combiner == Combiner::kReplace ? value
                  : p.combiner == Combiner::kAdd   ? total + value
                                                   : total * value;
        }
        __syncwarp();
      }
    }
  }
#pragma unroll 4
  for (int column = lane; column < p.size; column += kWarpSize)
    Store(dtype, static_cast<Element*>(p.out) + row * p.size + column, Floats<1>{totals[column]});
}

__global__ void __launch_bounds__(kBlock) WriteOnes(const OneHot p, const int* refused) {
  const auto row = static_cast<int>(ThreadInGrid());
  if (row < p.rows && !IsSet(refused)) p.out[int64_t{row} * p.length + IndexAt(p.classes, row)] = 1;
}

// A team takes a run of one segment's columns. It has more than one thread only for lone columns.
template <typename Element, int kCount>
__global__ void __launch_bounds__(kLargestTeam)
    ReduceSegments(const __grid_constant__ Segments p, Teams teams, const int* refused) {
  constexpr int kBatch = 4;
  struct State {
    Floats<kCount> values;
    float count;
  };
  if (IsSet(refused)) return;
  const int runs = p.inner / kCount, column = teams.item() % runs * kCount;
  const int slice = teams.item() / runs, outer = slice / p.count, segment = slice % p.count;
  const auto bound = [&](int i) {
    if (!p.bounds.present()) return i * (p.entries / p.count);
    i += p.first_bound;
    return i < 0                ? 0
           : i >= p.bound_count ? p.entries
                                : static_cast<int>(IndexAt(p.bounds, outer * p.bound_count + i));
  };
  const bool is_real = outer < p.outer;
  const int begin = is_real ? bound(segment) : 0, end = is_real ? bound(segment + 1) : 0;
  const auto merge = [&](State a, const State& b) {
    const auto with = [&](auto combine) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) a.values[i] = combine(a.values[i], b.values[i]);
    };
    if (p.kind <= Segments::kMean) with([](float x, float y) { return x + y; });
    if (p.kind == Segments::kProduct) with([](float x, float y) { return x * y; });
    if (p.kind == Segments::kLargest)
      with([](float x, float y) { return isnan(y) || y > x ? y : x; });
    if (p.kind == Segments::kSmallest)
      with([](float x, float y) { return isnan(y) || y < x ? y : x; });
    a.count += b.count;
    return a;
  };
  const float neutral = p.kind == Segments::kLargest    ? -kInf
                        : p.kind == Segments::kSmallest ? kInf
                        : p.kind == Segments::kProduct  ? 1
                                                        : 0;
  State state{};
#pragma unroll
  for (float& value : state.values)
    value = p.has_initial && teams.lane() == 0 ? p.initial : neutral;
  const Element* const table = static_cast<const Element*>(p.table.data) + column;
  for (int first = begin + teams.lane(); first < end; first += kBatch * teams.size()) {
    int rows[kBatch];
    using Raw = std::conditional_t<kCount == 1, Element, uint4>;
    Raw raw[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int entry = min(first + i * teams.size(), end - 1);
      rows[i] = p.ids.present() ? static_cast<int>(IndexAt(p.ids, entry)) : entry;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      raw[i] = *reinterpret_cast<const Raw*>(table + (int64_t{outer} * p.size + rows[i]) * p.inner);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int entry = first + i * teams.size();
      if (entry >= end || rows[i] == p.padding) continue;
      State more{Load<kCount>(p.table.dtype, reinterpret_cast<const Element*>(&raw[i])), 1};
      const float factor = FloatOr(p.factors, entry, 1);
#pragma unroll
      for (float& value : more.values) value *= factor;
      state = merge(state, more);
    }
  }
  if constexpr (kCount == 1) state = teams.Reduce(state, merge);
  if (!is_real || teams.lane() != 0) return;
  const bool divides = p.kind == Segments::kMean && (state.count > 0 || !p.has_initial);
  const float count = p.padding < 0 ? static_cast<float>(end - begin) : state.count;
#pragma unroll
  for (float& value : state.values)
    value = p.ids.present() && count == 0 ? 0 : divides ? value / count : value;
  Store(p.table.dtype, static_cast<Element*>(p.out) + slice * p.inner + column, state.values);
}

// 1 unless the slices are whole runs of floats.
int RunOf(DType dtype, int inner) {
  const int run = 128 / ElementBits(dtype);
  return dtype != DType::kInt64 && inner % run == 0 ? run : 1;
}

}  // namespace

int64_t WorkspaceBytes(const Scatter& scatter) { return Plan(scatter).allocator.bytes(); }

cudaError_t LaunchScatter(const Scatter& p, const LaunchOn& on) {
  Plan plan(p);
  Places places;
  for (int dim = 0; dim < p.rank; ++dim) places.by_size[dim] = Divisor(p.shape[dim]);
  cudaError_t error = Start(ListSlices, BlocksFor(p.count), kBlock, on, p, places,
                            plan.sorter.keys(), plan.sorter.values());
  if (error != cudaSuccess) return error;
  error = plan.sorter.Sort(std::bit_width(static_cast<unsigned>(p.size - 1) | 1), on.stream);
  Sorted& sorted = plan.sorted;
  sorted.keys = plan.sorter.keys();
  sorted.order = plan.sorter.values();
  const auto start = [&](auto kernel, int count, int detail) {
    sorted.by_runs = Divisor(sorted.runs);
    sorted.by_count = Divisor(count);
    if (error == cudaSuccess)
      error =
          Start(kernel, BlocksFor(p.outer * count * sorted.runs), kBlock, on, p, sorted, detail);
  };
  const DType dtype = p.source.dtype;
  if (p.combiner == Combiner::kReplace) {
    const int64_t bytes = int64_t{p.inner} * ElementBits(dtype) / 8;
    const auto word_bytes = static_cast<int>(std::min<int64_t>(bytes & -bytes, 16));
    sorted.runs = static_cast<int>(bytes / word_bytes);
    start(Replace, p.count, word_bytes);
    return error;
  }
  const int run = RunOf(dtype, p.inner);
  sorted.runs = p.inner / run;
  const auto kernel = dtype == DType::kInt64     ? Total<int64_t, 1>
                      : dtype == DType::kFloat32 ? (run == 1 ? Total<float, 1> : Total<float, 4>)
                                                 : (run == 1 ? Total<Half, 1> : Total<Half, 8>);
  for (int level = 1; level <= sorted.levels; ++level)
    start(kernel, p.count >> kFanBits * level, level);
  start(kernel, p.count, 0);
  return error;
}

cudaError_t LaunchRowScatter(const RowScatter& p, const LaunchOn& on) {
  const int warps = std::clamp(RowScatter::kLongest / 4 / p.size, 1, kBlock / kWarpSize);
  const auto kernel = p.source.dtype == DType::kFloat32 ? ScatterInRow<float> : ScatterInRow<Half>;
  kernel<<<CeilDiv(p.rows, warps), warps * kWarpSize, sizeof(float) * warps * p.size, on.stream>>>(
      p, on.refused);
  return cudaGetLastError();
}

cudaError_t LaunchOneHot(const OneHot& p, const LaunchOn& on) {
  return Start(WriteOnes, BlocksFor(p.rows), kBlock, on, p);
}

cudaError_t LaunchSegments(const Segments& p, const LaunchOn& on) {
  const int run = RunOf(p.table.dtype, p.inner), items = p.outer * p.count * (p.inner / run);
  const Teams teams = p.inner == 1 ? Teams::For(p.entries / p.count, 8) : Teams();
  const auto kernel = p.table.dtype == DType::kFloat32
                          ? (run == 1 ? ReduceSegments<float, 1> : ReduceSegments<float, 4>)
                          : (run == 1 ? ReduceSegments<Half, 1> : ReduceSegments<Half, 8>);
  return Start(kernel, teams.blocks(items), teams.threads(), on, p, teams);
}

}  // namespace kernelserve::tensor_ops
