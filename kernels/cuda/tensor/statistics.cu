// A dense line goes to a team, in runs. Other lines go to threads, which take every so many of a
// line's elements. Where there are too few lines to fill the card they are cut into parts, whose
// states a second kernel merges in a fixed order.
#include <limits>

#include "kernels/cuda/tensor/columns.cuh"
#include "kernels/cuda/tensor/statistics.h"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kLargestStateBytes = 16;

// So that equal values are their own mean.
template <size_t kCount>
__device__ __forceinline__ float SumInPairs(const float* x) {
  if constexpr (kCount == 1) {
    return x[0];
  } else {
    return SumInPairs<kCount / 2>(x) + SumInPairs<kCount / 2>(x + kCount / 2);
  }
}

// Each batch's own mean and squares are merged in (Chan et al., 1979), which does not cancel.
struct Moments {
  float count = 0, mean = 0, squares = 0;

  template <size_t kCount>
  __device__ __forceinline__ void Add(const Statistic& /*p*/, const std::array<float, kCount>& x,
                                      int /*first*/, int /*step*/) {
    Moments batch{kCount, SumInPairs<kCount>(x.data()) / kCount};
#pragma unroll
    for (const float value : x) batch.squares += (value - batch.mean) * (value - batch.mean);
    *this = Merge(*this, batch);
  }

  static __device__ __forceinline__ Moments Merge(const Moments& a, const Moments& b) {
    const float count = a.count + b.count, gap = b.mean - a.mean;
    const float share = a.count == 0 ? 1 : __fdividef(b.count, count);
    // An infinite mean stays so, and its squares are NaN already.
    return {count, isinf(a.mean) ? a.mean + b.mean : a.mean + gap * share,
            a.squares + b.squares + gap * (gap * (a.count * share))};
  }

  __device__ __forceinline__ void Finish(const Statistic& p, int line) const {
    const float total = static_cast<float>(p.shape.length) * static_cast<float>(p.groups);
    const float variance = squares / fmaxf(total - p.correction, 0);
    if (p.kind == Statistic::kMoments) {
      static_cast<float2*>(p.out.data)[line] = {mean, variance};
    } else {
      StoreFloat(p.out.dtype, p.out.data, line,
                 p.kind == Statistic::kDeviation ? sqrtf(variance) : variance);
    }
  }
};

struct Exponentials {
  ExpSum total;

  template <size_t kCount>
  __device__ __forceinline__ void Add(const Statistic& /*p*/, const std::array<float, kCount>& x,
                                      int /*first*/, int /*step*/) {
    total.Add(x);
  }

  static __device__ __forceinline__ Exponentials Merge(const Exponentials& a,
                                                       const Exponentials& b) {
    return {ExpSum::Merge(a.total, b.total)};
  }

  __device__ __forceinline__ void Finish(const Statistic& p, int line) const {
    if (p.kind == Statistic::kSoftmaxTerms) {
      static_cast<float2*>(p.out.data)[line] = {total.largest, total.LogOfSum()};
    } else {
      StoreFloat(p.out.dtype, p.out.data, line, total.Logarithm());
    }
  }
};

// The first largest, or the first NaN. For argmin the order of the values is reversed.
template <typename T>
struct Peak {
  T best = std::is_integral_v<T> ? std::numeric_limits<T>::min() : static_cast<T>(-kInf);
  std::conditional_t<std::is_integral_v<T>, int64_t, int> place = 0;

  __device__ __forceinline__ bool LosesTo(T value) const { return !(value <= best) & best == best; }

  template <size_t kCount>
  __device__ __forceinline__ void Add(const Statistic& p, const std::array<T, kCount>& x, int first,
                                      int step) {
    const T sign = p.kind == Statistic::kArgmin ? -1 : std::is_integral_v<T> ? 0 : 1;
    int found = -1;
#pragma unroll
    for (int i = 0; i < static_cast<int>(kCount); ++i) {
      T value = x[i];
      if constexpr (std::is_integral_v<T>) {
        value ^= sign;
      } else {
        value *= sign;
      }
      const bool wins = LosesTo(value);
      found = wins ? i : found;
      best = wins ? value : best;
    }
    if (found >= 0) place = first + found * step;
  }

  static __device__ __forceinline__ Peak Merge(const Peak& a, const Peak& b) {
    return a.LosesTo(b.best) || (!b.LosesTo(a.best) && b.place < a.place) ? b : a;
  }

  __device__ __forceinline__ void Finish(const Statistic& p, int line) const {
    static_cast<int64_t*>(p.out.data)[line] = place;
  }
};

// How the lines are shared out. States are kept as [groups, outer, parts, inner].
struct Cut {
  explicit Cut(const Statistic& p)
      : is_by_row(p.shape.inner == 1 && p.x.dtype != DType::kInt64),
        columns({p.groups * p.shape.outer, p.shape.length, p.shape.inner}, 32),
        parts(columns.parts) {
    if (!is_by_row) return;
    // A team that reads on while it can needs no second pass, so it may be small.
    const int rows = columns.shape.outer, length = p.shape.length;
    teams = Teams::ForRow(length, p.x.dtype, kBlock);
    while (teams.size() > kWarpSize && int64_t{rows} * teams.size() > 2 * kThreadsAtOnce)
      --teams.bits;
    const int stride = teams.size() * 4 * 128 / ElementBits(p.x.dtype);
    const int wanted = std::max(2 * kThreadsAtOnce / teams.size() / rows, 1);
    part_length = RoundUp(CeilDiv(length, wanted), stride);
    if (rows * int64_t{teams.size()} >= kThreadsAtOnce / 2 || length <= 4 * stride)
      part_length = length;
    parts = CeilDiv(length, part_length);
  }

  KS_HOST_DEVICE int states() const { return columns.shape.lines() * parts; }

  bool is_by_row;
  Columns columns;
  int parts, part_length = 0;
  Teams teams;
};

template <typename State>
__device__ __forceinline__ void Deliver(const Statistic& p, const Cut& cut, const State& state,
                                        int item) {
  static_assert(sizeof(State) <= kLargestStateBytes);
  if (cut.parts == 1 && p.groups == 1) return state.Finish(p, item);
  static_cast<State*>(p.workspace)[item] = state;
}

template <typename State, typename Element>
__global__ void __launch_bounds__(kBlock)
    ReduceRows(const __grid_constant__ Statistic p, const __grid_constant__ Cut cut,
               const int* /*refused*/) {
  const int item = cut.teams.item(), row = item / cut.parts;
  const int first = (item - row * cut.parts) * cut.part_length;
  const bool is_real = item < cut.states();
  const Element* const x =
      static_cast<const Element*>(p.x.data) + int64_t{row} * p.shape.length + first;
  State state;
  ForEachRun<1, Element>(p.x.dtype, cut.teams, {x},
                         is_real ? min(cut.part_length, p.shape.length - first) : 0,
                         [&](int column, const auto& values, const auto& /*same*/) {
                           state.Add(p, values, first + column, 1);
                         });
  state = cut.teams.Reduce(state, State::Merge);
  if (is_real && cut.teams.lane() == 0) Deliver(p, cut, state, item);
}

template <typename State, typename Element>
__global__ void __launch_bounds__(kBlock)
    ReduceColumns(const __grid_constant__ Statistic p, const __grid_constant__ Cut cut,
                  const int* /*refused*/) {
  constexpr int kBatch = sizeof(Element) == 2 ? 16 : 8;
  using Value = decltype(Widen(p.x.dtype, Element{}));
  const auto thread = static_cast<int>(ThreadInGrid());
  if (thread >= cut.states()) return;
  const Columns::Place at = cut.columns.PlaceOf(thread);
  const Element* x = static_cast<const Element*>(p.x.data) + cut.columns.Offset(at, at.part);
  const int step = cut.parts * p.shape.inner;
  State state;
  int row = at.part;
  const auto add = [&]<size_t kCount>(std::array<Element, kCount> elements) {
#pragma unroll 1
    for (; row + static_cast<int>(kCount - 1) * cut.parts < p.shape.length;
         row += kCount * cut.parts) {
      std::array<Value, kCount> values;
#pragma unroll
      for (size_t i = 0; i < kCount; ++i, x += step) elements[i] = *x;
#pragma unroll
      for (size_t i = 0; i < kCount; ++i) values[i] = Widen(p.x.dtype, elements[i]);
      state.Add(p, values, row, cut.parts);
    }
  };
  add(std::array<Element, kBatch>{});
  add(std::array<Element, 4>{});
  add(std::array<Element, 1>{});
  Deliver(p, cut, state, thread);
}

template <typename State>
__global__ void __launch_bounds__(kLargestTeam)
    MergeParts(const __grid_constant__ Statistic p, int parts, Teams teams,
               const int* /*refused*/) {
  const int line = teams.item(), outer = line / p.shape.inner, inner = line % p.shape.inner;
  const bool is_real = line < p.shape.lines();
  State state;
#pragma unroll 4
  for (int i = teams.lane(); i < (is_real ? p.groups * parts : 0); i += teams.size()) {
    const int row = i / parts * p.shape.outer + outer;
    state = State::Merge(
        state,
        static_cast<const State*>(p.workspace)[(row * parts + i % parts) * p.shape.inner + inner]);
  }
  state = teams.Reduce(state, State::Merge);
  if (is_real && teams.lane() == 0) state.Finish(p, line);
}

template <typename State, typename Element>
cudaError_t Reduce(const Statistic& p, const LaunchOn& on) {
  const Cut cut(p);
  cudaError_t error = cudaSuccess;
  if (!cut.is_by_row) {
    error = Start(ReduceColumns<State, Element>, BlocksFor(cut.states()), kBlock, on, p, cut);
  } else if constexpr (sizeof(Element) <= 4) {
    error = Start(ReduceRows<State, Element>, cut.teams.blocks(cut.states()), cut.teams.threads(),
                  on, p, cut);
  }
  if (error != cudaSuccess || cut.parts * p.groups == 1) return error;
  const Teams teams = Teams::For(cut.parts * p.groups, 4);
  return Start(MergeParts<State>, teams.blocks(p.shape.lines()), teams.threads(), on, p, cut.parts,
               teams);
}

template <typename State>
cudaError_t ReduceFloats(const Statistic& p, const LaunchOn& on) {
  return p.x.dtype == DType::kFloat32 ? Reduce<State, float>(p, on) : Reduce<State, Half>(p, on);
}

struct Affine {
  float centre, scale, shift;

  __device__ __forceinline__ Affine(const Standardization& p, int line) {
    if (p.softmax_terms != nullptr) {
      const float2 terms = p.softmax_terms[line];
      centre = terms.x, scale = 1, shift = -terms.y;
      return;
    }
    const int channel = line % p.channels;
    const float2 moments = p.moments != nullptr ? p.moments[line / p.sharing % p.sets]
                                                : float2{FloatOr(p.running_mean, channel, 0),
                                                         FloatOr(p.running_var, channel, 1)};
    centre = moments.x;
    scale = FloatOr(p.weight, channel, 1) / sqrtf(moments.y + p.eps);
    shift = FloatOr(p.bias, channel, 0);
  }

  __device__ __forceinline__ float operator()(float x) const {
    return (x - centre) * scale + shift;
  }
};

template <typename Element>
__global__ void __launch_bounds__(kBlock)
    StandardizeRows(const __grid_constant__ Standardization p, Teams teams, int pieces,
                    const int* /*refused*/) {
  const int piece_length = teams.size() * 4 * kRun<Element>;
  const int row = teams.item() / pieces, first = teams.item() % pieces * piece_length;
  if (row >= p.shape.outer) return;
  const int64_t start = int64_t{row} * p.shape.length + first;
  const Affine affine(p, row);
  ForEachRun<1, Element>(p.x.dtype, teams, {static_cast<const Element*>(p.x.data) + start},
                         min(piece_length, p.shape.length - first),
                         [&](int column, auto values, const auto& /*same*/) {
#pragma unroll
                           for (float& value : values) value = affine(value);
                           Store(p.x.dtype, static_cast<Element*>(p.out) + start + column, values);
                         });
}

template <typename Element>
__global__ void __launch_bounds__(kBlock)
    StandardizeColumns(const __grid_constant__ Standardization p, const Columns columns,
                       const int* /*refused*/) {
  constexpr int kBatch = 32 / sizeof(Element);
  const auto thread = static_cast<int>(ThreadInGrid());
  if (thread >= columns.threads()) return;
  const Columns::Place at = columns.PlaceOf(thread);
  const Affine affine(p, columns.LineOf(at));
  const int step = columns.parts * p.shape.inner;
#pragma unroll 1
  for (int row = at.part; row < p.shape.length; row += kBatch * columns.parts) {
    const Element* const x = static_cast<const Element*>(p.x.data) + columns.Offset(at, row);
    Element* const out = static_cast<Element*>(p.out) + columns.Offset(at, row);
    const int count = columns.by_parts.DivideUp(p.shape.length - row);
    Element elements[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i < count) elements[i] = x[i * step];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i < count)
        Store(p.x.dtype, out + i * step, Floats<1>{affine(Widen(p.x.dtype, elements[i]))});
    }
  }
}

__global__ void __launch_bounds__(kBlock)
    UpdateRunning(const RunningUpdate p, const int* /*refused*/) {
  const auto channel = static_cast<int>(ThreadInGrid());
  if (channel >= p.channels) return;
  float2 sum = {};
  for (int sample = 0; sample < p.samples; ++sample) {
    sum.x += p.moments[sample * p.channels + channel].x;
    sum.y += p.moments[sample * p.channels + channel].y;
  }
  const auto move = [&](const Elements& from, float total, const Elements& to) {
    const float old = FloatOr(from, channel, 0), toward = total / static_cast<float>(p.samples);
    StoreFloat(to.dtype, to.data, channel,
               p.momentum == 0 ? old : (1 - p.momentum) * old + p.momentum * toward);
  };
  move(p.mean, sum.x, p.new_mean);
  move(p.variance, sum.y * p.unbiasing, p.new_variance);
}

}  // namespace

int64_t WorkspaceBytes(const Statistic& statistic) {
  const Cut cut(statistic);
  return cut.parts * statistic.groups == 1 ? 0 : int64_t{cut.states()} * kLargestStateBytes;
}

cudaError_t LaunchStatistic(const Statistic& p, const LaunchOn& on) {
  if (p.kind <= Statistic::kMoments) return ReduceFloats<Moments>(p, on);
  if (p.kind <= Statistic::kSoftmaxTerms) return ReduceFloats<Exponentials>(p, on);
  return p.x.dtype == DType::kInt64 ? Reduce<Peak<int64_t>, int64_t>(p, on)
                                    : ReduceFloats<Peak<float>>(p, on);
}

cudaError_t LaunchStandardization(const Standardization& p, const LaunchOn& on) {
  const bool is_wide = p.x.dtype == DType::kFloat32;
  if (p.shape.inner > 1) {
    const Columns columns(p.shape, 32, 8 * kThreadsAtOnce);
    return Start(is_wide ? StandardizeColumns<float> : StandardizeColumns<Half>,
                 BlocksFor(columns.threads()), kBlock, on, p, columns);
  }
  const Teams teams = Teams::ForRow(p.shape.length, p.x.dtype, kWarpSize);
  const int pieces = CeilDiv(p.shape.length, teams.size() * 4 * (is_wide ? 4 : 8));
  return Start(is_wide ? StandardizeRows<float> : StandardizeRows<Half>,
               teams.blocks(int64_t{p.shape.outer} * pieces), kBlock, on, p, teams, pieces);
}

cudaError_t LaunchRunningUpdate(const RunningUpdate& p, const LaunchOn& on) {
  return Start(UpdateRunning, BlocksFor(p.channels), kBlock, on, p);
}

}  // namespace kernelserve::tensor_ops
