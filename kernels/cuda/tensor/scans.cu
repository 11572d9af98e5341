// A dense line goes to a warp or a part of one, in runs, and any other line to a thread. Too few
// lines to fill the card are cut into parts: one pass totals each part, a small kernel scans the
// totals, and a second pass starts from those. So every run gives the same bits.
#include <limits>

#include "kernels/common/numeric/arithmetic.h"
#include "kernels/cuda/tensor/columns.cuh"
#include "kernels/cuda/tensor/scans.h"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kLargestStateBytes = 16, kMostParts = 1 << 14;

// Each state has Neutral, an element that changes no total which comes after it.
template <typename T>
struct Total {
  static constexpr bool kHasPlace = false;
  T value;

  static __device__ __forceinline__ T Neutral(const Scan& p) {
    return p.kind == Scan::kProduct ? 1 : static_cast<T>(-0.0F);
  }
  static __device__ __forceinline__ Total Of(T x, int /*place*/) { return {x}; }
  __device__ __forceinline__ Total Then(const Scan& p, const Total& next) const {
    return {static_cast<T>(p.kind == Scan::kProduct ? Modular(value) * Modular(next.value)
                                                    : Modular(value) + Modular(next.value))};
  }
  __device__ __forceinline__ T Result() const { return value; }
};

template <typename T>
struct Extreme {
  static constexpr bool kHasPlace = true;
  T value;
  std::conditional_t<std::is_integral_v<T>, int64_t, int> place;

  static __device__ __forceinline__ T Neutral(const Scan& p) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_integral_v<T>)
      return p.kind == Scan::kLargest ? Limits::min() : Limits::max();
    return p.kind == Scan::kLargest ? -Limits::infinity() : Limits::infinity();
  }
  static __device__ __forceinline__ Extreme Of(T x, int at) { return {x, at}; }
  __device__ __forceinline__ Extreme Then(const Scan& p, const Extreme& next) const {
    const bool wins = p.kind == Scan::kLargest ? next.value >= value : next.value <= value;
    return wins || next.value != next.value ? next : *this;
  }
  __device__ __forceinline__ T Result() const { return value; }
};

struct LogTotal {
  static constexpr bool kHasPlace = false;
  float largest, sum;

  static __device__ __forceinline__ float Neutral(const Scan& /*p*/) { return -kInf; }
  static __device__ __forceinline__ LogTotal Of(float x, int /*place*/) {
    return {fminf(fmaxf(x, -FLT_MAX), FLT_MAX), x == -kInf ? 0 : isfinite(x) ? 1 : x};
  }
  __device__ __forceinline__ LogTotal Then(const Scan& /*p*/, const LogTotal& next) const {
    const ExpSum both = ExpSum::Merge({largest, sum}, {next.largest, next.sum});
    return {both.largest, both.sum};
  }
  __device__ __forceinline__ float Result() const { return ExpSum{largest, sum}.Logarithm(); }
};

template <typename Element>
inline constexpr int kWidth = sizeof(Element) == 8 ? 1 : kRun<Element>;

constexpr int kRunsInFlight = 4;

// States are kept as [outer, parts, inner].
struct Cut {
  explicit Cut(const Scan& p) : columns(p.shape, 1), part_length(p.shape.length) {
    const LineShape& shape = p.shape;
    int least_length = 64, threads = shape.lines();
    if (shape.inner == 1) {
      const int width = p.x.dtype == DType::kInt64 ? 1 : 128 / ElementBits(p.x.dtype);
      // A row that starts inside a run takes that whole run.
      if (shape.length % width != 0 && shape.outer > 1) part_length += width - 1;
      teams = Teams::For(part_length, width, kWarpSize);
      least_length = 4 * kRunsInFlight * teams.size() * width;
      threads = static_cast<int>(std::min<int64_t>(int64_t{threads} * teams.size(), INT32_MAX));
    }
    const int whole = part_length;
    if (threads < kThreadsAtOnce / 8) {
      const int wanted = std::min(kThreadsAtOnce / threads, kMostParts);
      part_length = std::min(RoundUp(CeilDiv(whole, wanted), least_length), whole);
    }
    columns.parts = CeilDiv(whole, part_length);
    columns.by_parts = Divisor(columns.parts);
  }

  Columns columns;
  int part_length;
  Teams teams;
  bool only_totals = false;
};

template <typename State>
__device__ __forceinline__ State StartOf(const Scan& p, const Cut& cut, int item, int part) {
  static_assert(sizeof(State) <= kLargestStateBytes);
  return part > 0 && !cut.only_totals ? static_cast<const State*>(p.workspace)[item - p.shape.inner]
                                      : State::Of(State::Neutral(p), 0);
}

template <typename Element, typename Value>
__device__ __forceinline__ void StoreOne(const Scan& p, int offset, Value value) {
  Element* const to = static_cast<Element*>(p.out) + offset;
  if constexpr (sizeof(Element) == 8) {
    *to = value;
  } else {
    Store(p.x.dtype, to, Floats<1>{value});
  }
}

// Writes the results of a run that starts at `offset`, and at `column` of its row.
template <typename Element, typename State, size_t kCount>
__device__ __forceinline__ void WriteRun(const Scan& p, int offset, int column,
                                         const std::array<State, kCount>& states) {
  if constexpr (kCount > 1) {
    if (column >= 0 && column + static_cast<int>(kCount) <= p.shape.length) {
      Floats<kCount> results;
#pragma unroll
      for (size_t i = 0; i < kCount; ++i) results[i] = states[i].Result();
      Store(p.x.dtype, static_cast<Element*>(p.out) + offset, results);
      if constexpr (State::kHasPlace) {
#pragma unroll
        for (size_t i = 0; i < kCount; i += 2)
          *reinterpret_cast<longlong2*>(p.places + offset + i) = {states[i].place,
                                                                  states[i + 1].place};
      }
      return;
    }
  }
#pragma unroll
  for (int i = 0; i < static_cast<int>(kCount); ++i) {
    if (static_cast<unsigned>(column + i) >= static_cast<unsigned>(p.shape.length)) continue;
    StoreOne<Element>(p, offset + i, states[i].Result());
    if constexpr (State::kHasPlace) p.places[offset + i] = states[i].place;
  }
}

// Runs are aligned in memory, so a row's first and last may hold a few of its neighbours' elements.
template <typename State, typename Element>
__global__ void __launch_bounds__(kBlock)
    ScanRows(const __grid_constant__ Scan p, const __grid_constant__ Cut cut,
             const int* /*refused*/) {
  constexpr int kCount = kWidth<Element>;
  constexpr int kInFlight = std::is_same_v<State, Total<float>> || kCount == 1 ? kRunsInFlight : 1;
  using Raw = std::conditional_t<kCount == 1, Element, uint4>;
  const int item = cut.teams.item(), lanes = cut.teams.size(), lane = cut.teams.lane();
  const bool is_real = item < cut.columns.threads();
  const Columns::Place at = cut.columns.PlaceOf(is_real ? item : 0);
  const int start = at.outer * p.shape.length, step = lanes * kCount;
  const int first = at.part * cut.part_length - start % kCount + lane * kCount;
  const int end = is_real ? p.shape.length : INT32_MIN;
  const Element* const x = static_cast<const Element*>(p.x.data) + start;
  State carry = StartOf<State>(p, cut, item, at.part);
#pragma unroll 1
  for (int done = 0; done < cut.part_length; done += kInFlight * step) {
    Raw runs[kInFlight];
#pragma unroll
    for (int run = 0; run < kInFlight; ++run) {
      const int column = first + done + run * step;
      runs[run] = column < end ? *reinterpret_cast<const Raw*>(x + column) : Raw{};
    }
#pragma unroll
    for (int run = 0; run < kInFlight; ++run) {
      if (done + run * step >= cut.part_length) break;
      const int column = first + done + run * step;
      std::array<State, kCount> states;
      if constexpr (kCount == 1) {
        states[0] = State::Of(runs[run], column);
      } else {
        Floats<kCount> values = WidenRun<Element>(p.x.dtype, runs[run]);
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          states[i] = State::Of(column + i < 0 ? State::Neutral(p) : values[i], column + i);
          if (i > 0) states[i] = states[i - 1].Then(p, states[i]);
        }
      }
      State so_far = states.back();
      const auto from_below = [&](int distance) {
        return ShuffleWords(so_far, [&](uint32_t word) {
          return __shfl_up_sync(kWholeWarp, word, distance, lanes);
        });
      };
#pragma unroll
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const State below = from_below(distance);
        if (lane >= distance) so_far = below.Then(p, so_far);
      }
      so_far = carry.Then(p, so_far);
      const State below = from_below(1), before = lane > 0 ? below : carry;
      carry = ShuffleWords(
          so_far, [&](uint32_t word) { return __shfl_sync(kWholeWarp, word, lanes - 1, lanes); });
      if (cut.only_totals || column >= end) continue;
#pragma unroll
      for (State& state : states) state = before.Then(p, state);
      WriteRun<Element>(p, start + column, column, states);
    }
  }
  if (cut.only_totals && is_real && lane == 0) static_cast<State*>(p.workspace)[item] = carry;
}

template <typename State, typename Element>
__global__ void __launch_bounds__(kBlock)
    ScanColumns(const __grid_constant__ Scan p, const __grid_constant__ Cut cut,
                const int* /*refused*/) {
  constexpr int kBatch = std::is_same_v<State, Total<float>> ? 16 : 8;
  const auto thread = static_cast<int>(ThreadInGrid());
  if (thread >= cut.columns.threads()) return;
  const Columns::Place at = cut.columns.PlaceOf(thread);
  const int first = at.part * cut.part_length, end = min(first + cut.part_length, p.shape.length);
  State state = StartOf<State>(p, cut, thread, at.part);
#pragma unroll 1
  for (int row = first; row < end; row += kBatch) {
    const int offset = cut.columns.Offset(at, row);
    Element elements[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row + i < end)
        elements[i] = static_cast<const Element*>(p.x.data)[offset + i * p.shape.inner];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row + i >= end) break;
      state = state.Then(p, State::Of(Widen(p.x.dtype, elements[i]), row + i));
      if (cut.only_totals) continue;
      StoreOne<Element>(p, offset + i * p.shape.inner, state.Result());
      if constexpr (State::kHasPlace) p.places[offset + i * p.shape.inner] = state.place;
    }
  }
  if (cut.only_totals) static_cast<State*>(p.workspace)[thread] = state;
}

// A team scans one line's totals in place. Each thread takes a stretch of them.
template <typename State>
__global__ void __launch_bounds__(kLargestTeam)
    ScanTotals(const __grid_constant__ Scan p, int parts, Teams teams, const int* /*refused*/) {
  __shared__ State of_threads[kLargestTeam];
  const int line = teams.item(), inner = p.shape.inner, each = CeilDiv(parts, teams.size());
  const int first = teams.lane() * each,
            end = line < p.shape.lines() ? min(first + each, parts) : 0;
  State* const totals =
      static_cast<State*>(p.workspace) + line / inner * parts * inner + line % inner;
  const State neutral = State::Of(State::Neutral(p), 0);
  State state = neutral;
#pragma unroll 4
  for (int part = first; part < end; ++part) state = state.Then(p, totals[part * inner]);
  for (int distance = 1;; distance *= 2) {
    of_threads[threadIdx.x] = state;
    __syncthreads();
    if (distance == teams.size()) break;
    if (teams.lane() >= distance) state = of_threads[threadIdx.x - distance].Then(p, state);
    __syncthreads();
  }
  state = teams.lane() > 0 ? of_threads[threadIdx.x - 1] : neutral;
  for (int part = first; part < end; ++part)
    totals[part * inner] = state = state.Then(p, totals[part * inner]);
}

template <typename State, typename Element>
cudaError_t Run(const Scan& p, const LaunchOn& on) {
  Cut cut(p);
  const auto pass = [&] {
    return Start(p.shape.inner == 1 ? ScanRows<State, Element> : ScanColumns<State, Element>,
                 cut.teams.blocks(cut.columns.threads()), kBlock, on, p, cut);
  };
  if (cut.columns.parts == 1) return pass();
  cut.only_totals = true;
  cudaError_t error = pass();
  if (error != cudaSuccess) return error;
  const Teams teams = Teams::For(cut.columns.parts, 2);
  error = Start(ScanTotals<State>, teams.blocks(p.shape.lines()), teams.threads(), on, p,
                cut.columns.parts, teams);
  cut.only_totals = false;
  return error != cudaSuccess ? error : pass();
}

template <typename State>
cudaError_t RunOnFloats(const Scan& p, const LaunchOn& on) {
  return p.x.dtype == DType::kFloat32 ? Run<State, float>(p, on) : Run<State, Half>(p, on);
}

template <template <typename> typename State>
cudaError_t RunOnAny(const Scan& p, const LaunchOn& on) {
  return p.x.dtype == DType::kInt64 ? Run<State<int64_t>, int64_t>(p, on)
                                    : RunOnFloats<State<float>>(p, on);
}

}  // namespace

int64_t WorkspaceBytes(const Scan& scan) {
  const Columns columns = Cut(scan).columns;
  return columns.parts == 1 ? 0 : int64_t{columns.threads()} * kLargestStateBytes;
}

cudaError_t LaunchScan(const Scan& p, const LaunchOn& on) {
  if (p.kind == Scan::kLogSumExp) return RunOnFloats<LogTotal>(p, on);
  return p.kind <= Scan::kProduct ? RunOnAny<Total>(p, on) : RunOnAny<Extreme>(p, on);
}

}  // namespace kernelserve::tensor_ops
