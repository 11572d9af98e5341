// A team takes a row and passes over it two or three times. It is sized so that the later passes
// find the row in the cache.
#include "kernels/common/workspace_allocator.h"
#include "kernels/cuda/tensor/columns.cuh"
#include "kernels/cuda/tensor/rows.h"

namespace kernelserve::tensor_ops {
namespace {

template <typename Values>
inline constexpr int kCountOf = std::tuple_size_v<std::remove_cvref_t<Values>>;

// A team's row. One that is past the last has no elements, but still joins the reductions.
template <typename Element>
struct TeamRow {
  __device__ __forceinline__ TeamRow(DType row_dtype, Teams teams, int rows, int row_length,
                                     int stride)
      : dtype(row_dtype),
        team(teams),
        number(teams.item()),
        length(number < rows ? row_length : 0),
        start(int64_t{number} * stride) {}

  __device__ __forceinline__ const Element* In(const void* tensor) const {
    return static_cast<const Element*>(tensor) + start;
  }

  template <typename Visit>
  __device__ __forceinline__ void Pass(const void* x, Visit visit) const {
    ForEachRun<1, Element>(
        dtype, team, {In(x)}, length,
        [&](int column, const auto& values, const auto& /*same*/) { visit(column, values); },
        in_runs);
  }
  template <typename Visit>
  __device__ __forceinline__ void Pass(const void* x, const void* y, Visit visit) const {
    ForEachRun<2, Element>(dtype, team, {In(x), In(y)}, length, visit, in_runs);
  }

  template <typename Values>
  __device__ __forceinline__ void Write(void* out, int column, const Values& values) const {
    Store(dtype, static_cast<Element*>(out) + start + column, values);
  }

  __device__ __forceinline__ ExpSum SumExponentials(const void* x) const {
    ExpSum total;
    Pass(x, [&](int /*column*/, const auto& values) { total.Add(values); });
    return team.Reduce(total, ExpSum::Merge);
  }

  DType dtype;
  Teams team;
  int number, length;
  int64_t start;
  bool in_runs = true;
};

template <typename Element>
__global__ void __launch_bounds__(kLargestTeam)
    LogSoftmax(const SoftmaxRows p, Teams teams, const int* /*refused*/) {
  const TeamRow<Element> row(p.dtype, teams, p.rows, p.length, p.length);
  const ExpSum total = row.SumExponentials(p.x);
  const float log_sum = total.LogOfSum();
  row.Pass(p.x, [&](int column, auto values) {
#pragma unroll
    for (float& value : values) value = value - total.largest - log_sum;
    row.Write(p.out, column, values);
  });
}

// A softmax, or 1 at the first largest element.
__global__ void __launch_bounds__(kLargestTeam)
    Softmax(const SoftmaxRows p, Teams teams, const int* /*refused*/) {
  const TeamRow<float> row(p.dtype, teams, p.rows, p.length, p.length);
  const ExpSum total = row.SumExponentials(p.x);
  const float log_sum = total.LogOfSum();
  const bool is_hard = p.kind == SoftmaxRows::kHardSoftmax;
  int best = INT32_MAX;
  if (is_hard) {
    row.Pass(p.x, [&](int column, const auto& values) {
#pragma unroll
      for (int i = 0; i < kCountOf<decltype(values)>; ++i)
        best = values[i] == total.largest ? min(best, column + i) : best;
    });
    best = teams.Reduce(best, [](int a, int b) { return min(a, b); });
  }
  row.Pass(p.x, [&](int column, auto values) {
#pragma unroll
    for (int i = 0; i < kCountOf<decltype(values)>; ++i) {
      const float share = QuickExp(values[i] - total.largest - log_sum);
      values[i] = !is_hard || isnan(share) ? share : column + i == best ? 1 : 0;
    }
    row.Write(p.out, column, values);
  });
}

// The result is max(x - cut, 0). Each round raises the cut to what it would be if all that are
// above it stayed so (Michelot, 1986), until no more fall out.
template <typename Element>
__global__ void __launch_bounds__(kLargestTeam)
    Sparsemax(const SoftmaxRows p, Teams teams, const int* /*refused*/) {
  const TeamRow<Element> row(p.dtype, teams, p.rows, p.length, p.length);
  float largest = -kInf;
  row.Pass(p.x, [&](int /*column*/, const auto& values) {
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, isnan(value) ? kInf : value);
  });
  largest = teams.Reduce(largest, [](float a, float b) { return fmaxf(a, b); });
  float cut = -1, kept = kInf;
  for (bool has_shrunk = true; __any_sync(kWholeWarp, has_shrunk);) {
    Floats<2> above = {};
    row.Pass(p.x, [&](int /*column*/, const auto& values) {
#pragma unroll
      for (const float value : values) {
        above[0] += value - largest > cut ? value - largest : 0;
        above[1] += value - largest > cut ? 1 : 0;
      }
    });
    above = teams.Sum(above);
    has_shrunk = above[1] < kept && above[1] > 0;
    if (has_shrunk) cut = (above[0] - 1) / (kept = above[1]);
  }
  row.Pass(p.x, [&](int column, auto values) {
#pragma unroll
    for (float& value : values) value = isinf(largest) ? NAN : fmaxf(value - largest - cut, 0);
    row.Write(p.out, column, values);
  });
}

template <typename Element>
__global__ void __launch_bounds__(kLargestTeam)
    SoftmaxBackward(const SoftmaxRows p, Teams teams, const int* /*refused*/) {
  const TeamRow<Element> row(p.dtype, teams, p.rows, p.length, p.length);
  const bool is_log = p.kind == SoftmaxRows::kLogSoftmaxBackward;
  float sum = 0;
  row.Pass(p.x, p.dout, [&](int /*column*/, const auto& y, const auto& dout) {
#pragma unroll
    for (int i = 0; i < kCountOf<decltype(y)>; ++i) sum += dout[i] * (is_log ? 1 : y[i]);
  });
  sum = teams.Sum(sum);
  row.Pass(p.x, p.dout, [&](int column, auto y, const auto& dout) {
#pragma unroll
    for (int i = 0; i < kCountOf<decltype(y)>; ++i)
      y[i] = is_log ? dout[i] - QuickExp(y[i]) * sum : y[i] * (dout[i] - sum);
    row.Write(p.out, column, y);
  });
}

// `weight` is in float32 or in the rows' dtype, and aligned as they are.
template <int kCount, typename Element>
__device__ __forceinline__ Floats<kCount> WeightsAt(const Elements& weight, int column) {
  Floats<kCount> values;
  if (!weight.present()) {
#pragma unroll
    for (float& value : values) value = 1;
  } else if (sizeof(Element) == 4 || weight.dtype != DType::kFloat32) {
    values = Load<kCount>(weight.dtype, static_cast<const Element*>(weight.data) + column);
  } else {
    struct alignas(kCount == 1 ? 4 : 16) Aligned {
      Floats<kCount> values;
    };
    values =
        reinterpret_cast<const Aligned*>(static_cast<const float*>(weight.data) + column)->values;
  }
  return values;
}

// With n = (x - mean) * scale and g = dout * weight, dx = (g - mean(g) - n * mean(g * n)) * scale.
template <typename Element>
__global__ void __launch_bounds__(kLargestTeam)
    NormRowsBackward(const NormBackward p, Teams teams, float2* means_and_scales,
                     const int* /*refused*/) {
  TeamRow<Element> row(p.dtype, teams, p.rows, p.length, p.length);
  row.in_runs = p.length % kRun<Element> == 0;
  const float share = 1 / static_cast<float>(p.length);
  float mean = 0;
  if (p.centres) {
    row.Pass(p.x, p.dout, [&](int /*column*/, const auto& x, const auto& /*dout*/) {
#pragma unroll
      for (const float value : x) mean += value;
    });
    mean = teams.Sum(mean) / static_cast<float>(p.length);
  }
  Floats<3> sums = {};
  row.Pass(p.x, p.dout, [&](int column, const auto& x, const auto& dout) {
    const auto weights = WeightsAt<kCountOf<decltype(x)>, Element>(p.weight, column);
#pragma unroll
    for (int i = 0; i < kCountOf<decltype(x)>; ++i) {
      const float centred = x[i] - mean, g = dout[i] * weights[i];
      sums = {sums[0] + centred * centred, sums[1] + g, sums[2] + g * centred};
    }
  });
  sums = teams.Sum(sums);
  const float scale = 1 / sqrtf(sums[0] * share + p.eps);
  const float mean_g = p.centres ? sums[1] * share : 0, slope = sums[2] * scale * share * scale;
  if (row.length > 0 && teams.lane() == 0) means_and_scales[row.number] = {mean, scale};
  row.Pass(p.x, p.dout, [&](int column, auto x, const auto& dout) {
    const auto weights = WeightsAt<kCountOf<decltype(x)>, Element>(p.weight, column);
#pragma unroll
    for (int i = 0; i < kCountOf<decltype(x)>; ++i)
      x[i] = (dout[i] * weights[i] - mean_g - (x[i] - mean) * slope) * scale;
    row.Write(p.dx, column, x);
  });
}

// A thread adds up a part of some columns, from the last rows, which may still be in the cache.
template <typename Element, int kCount>
__global__ void __launch_bounds__(kBlock)
    SumNormColumns(const NormBackward p, const Columns columns, const float2* means_and_scales,
                   float2* partial_sums, const int* /*refused*/) {
  const auto thread = static_cast<int>(ThreadInGrid());
  if (thread >= columns.threads()) return;
  const Columns::Place at = columns.PlaceOf(thread);
  float2 sums[kCount] = {};
#pragma unroll 4
  for (int row = p.rows - 1 - at.part; row >= 0; row -= columns.parts) {
    const int64_t offset = int64_t{row} * p.length + at.inner * kCount;
    const auto x = Load<kCount>(p.dtype, static_cast<const Element*>(p.x) + offset);
    const auto dout = Load<kCount>(p.dtype, static_cast<const Element*>(p.dout) + offset);
    const float2 of_row = means_and_scales[row];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      sums[i] = {sums[i].x + dout[i] * ((x[i] - of_row.x) * of_row.y), sums[i].y + dout[i]};
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) partial_sums[thread * kCount + i] = sums[i];
}

// A block takes 8 columns.
__global__ void __launch_bounds__(kBlock)
    FinishNormColumns(const NormBackward p, int parts, const float2* partial_sums,
                      const int* /*refused*/) {
  constexpr int kColumns = kBlock / kWarpSize;
  __shared__ float2 of_threads[kBlock];
  float2 sum = {};
  const int read = blockIdx.x * kColumns + threadIdx.x % kColumns;
#pragma unroll 8
  for (int part = threadIdx.x / kColumns; part < parts && read < p.length; part += kWarpSize) {
    const float2 more = partial_sums[int64_t{part} * p.length + read];
    sum = {sum.x + more.x, sum.y + more.y};
  }
  of_threads[threadIdx.x] = sum;
  __syncthreads();
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  sum = of_threads[lane * kColumns + warp];
  sum = {SumOverLanes<kWarpSize>(sum.x), SumOverLanes<kWarpSize>(sum.y)};
  const int column = blockIdx.x * kColumns + warp;
  if (lane != 0 || column >= p.length) return;
  StoreFloat(p.dweight.dtype, p.dweight.data, column, sum.x);
  StoreFloat(p.dbias.dtype, p.dbias.data, column, sum.y);
}

struct NormPlan {
  explicit NormPlan(const NormBackward& p)
      : run(p.length % (128 / ElementBits(p.dtype)) == 0 ? 128 / ElementBits(p.dtype) : 1),
        columns({1, p.rows, p.length / run}, 8, run == 1 ? kThreadsAtOnce : kThreadsAtOnce / 3),
        allocator(p.workspace),
        means_and_scales(allocator.Take<float2>(p.rows)),
        partial_sums(allocator.Take<float2>(int64_t{columns.parts} * p.length)) {}

  int run;
  Columns columns;
  WorkspaceAllocator allocator;
  float2 *means_and_scales, *partial_sums;
};

template <typename Element>
cudaError_t StartNormBackward(const NormBackward& p, const LaunchOn& on) {
  const NormPlan plan(p);
  const Teams teams = Teams::ForRow(p.length, p.dtype);
  cudaError_t error = Start(NormRowsBackward<Element>, teams.blocks(p.rows), teams.threads(), on, p,
                            teams, plan.means_and_scales);
  if (error != cudaSuccess) return error;
  error = Start(plan.run == 1 ? SumNormColumns<Element, 1> : SumNormColumns<Element, kRun<Element>>,
                BlocksFor(plan.columns.threads()), kBlock, on, p, plan.columns,
                plan.means_and_scales, plan.partial_sums);
  if (error != cudaSuccess) return error;
  return Start(FinishNormColumns, BlocksFor(int64_t{p.length} * kWarpSize), kBlock, on, p,
               plan.columns.parts, plan.partial_sums);
}

// -1 if it is ignored.
__device__ __forceinline__ int ClassOf(const ClassTargets& targets, int sample) {
  const int64_t target = IndexAt(targets.classes, sample);
  return target == targets.ignored ? -1 : static_cast<int>(target);
}

__global__ void __launch_bounds__(kBlock) PickClasses(const ClassPicks p, const int* refused) {
  const auto sample = static_cast<int>(ThreadInGrid());
  if (sample >= p.shape.lines() || IsSet(refused)) return;
  const int target = ClassOf(p.targets, sample);
  const float weight = target < 0 ? 0 : FloatOr(p.targets.weight, target, 1);
  if (p.weights != nullptr) p.weights[sample] = weight;
  if (!p.terms.present()) return;
  float term = 0;
  if (target >= 0) {
    const int64_t row = int64_t{sample / p.shape.inner} * p.shape.length + target;
    const float2 terms = p.softmax_terms != nullptr ? p.softmax_terms[sample] : float2{};
    const float score = FloatOr(p.scores, row * p.shape.inner + sample % p.shape.inner, 0);
    term = -weight * (score - terms.x - terms.y);
  }
  StoreFloat(p.terms.dtype, p.terms.data, sample, term);
}

// Class c costs q(c) for each unit of minus its log-probability. The gradient of its logit is its
// probability times the sum of all q, less its own.
template <typename Element>
__global__ void __launch_bounds__(kLargestTeam)
    CrossEntropy(const __grid_constant__ CrossEntropyRows p, Teams teams, const int* refused) {
  const ClassTargets& targets = p.targets;
  TeamRow<Element> row(p.logits.dtype, teams, p.rows, p.length, p.stride);
  const bool is_refused = IsSet(refused), is_real = row.length > 0;
  if (is_refused && !p.zeroes_if_refused) return;
  const bool has_class = targets.classes.present() && is_real && !is_refused;
  const int target = has_class ? ClassOf(targets, row.number) : -1;
  const bool counts = target >= 0 || (targets.shares.present() && !is_refused);
  if (!counts) row.length = 0;
  const float kept = 1 - targets.smoothing, spread = targets.smoothing / p.length;
  const float at_target = target < 0 ? 0 : kept * FloatOr(targets.weight, target, 1);
  const float target_logit = target < 0 ? 0 : Widen(row.dtype, row.In(p.logits.data)[target]);
  const ExpSum total = row.SumExponentials(p.logits.data);
  const float log_sum = total.LogOfSum();
  __syncwarp();  // The gradient may replace the target's logit.

  // q, apart from what the target alone has.
  const bool is_spread = targets.shares.present() || targets.smoothing > 0;
  const auto costs = [&]<size_t kCount>(int column, std::array<float, kCount> q) {
    const auto* shares = static_cast<const Element*>(targets.shares.data);
    if (targets.shares.present()) {
      shares += int64_t{row.number} * p.length + column;
      if constexpr (kCount == 1) {
        q = Load<1>(row.dtype, shares);
      } else {
        q = LoadSome(row.dtype, shares, kCount);
      }
    }
#pragma unroll
    for (float& cost : q) cost = targets.shares.present() ? cost * kept + spread : spread;
    if (!is_spread || !targets.weight.present()) return q;
#pragma unroll
    for (size_t i = 0; i < kCount; ++i)
      q[i] *= static_cast<const float*>(targets.weight.data)[column + i];
    return q;
  };
  Floats<2> sums = {};
  if (is_spread) {
    row.Pass(p.logits.data, [&](int column, const auto& logits) {
      const auto q = costs(column, logits);
#pragma unroll
      for (int i = 0; i < kCountOf<decltype(q)>; ++i)
        sums = {sums[0] + q[i], sums[1] - q[i] * (logits[i] - total.largest - log_sum)};
    });
    sums = teams.Sum(sums);
  }
  if (!is_real) return;
  if (target >= 0) sums[1] -= at_target * (target_logit - total.largest - log_sum);
  if (teams.lane() == 0 && !is_refused)
    StoreFloat(p.terms.dtype, p.terms.data, row.number, sums[1]);
  if (p.gradient == nullptr) return;

  const float scale = FloatOr(p.dout, p.has_dout_by_row ? row.number : 0, 1) * p.scale /
                      (p.divisor != nullptr ? *p.divisor : 1);
  const float factor = isnan(log_sum) ? NAN : (sums[0] + at_target) / total.sum;
  row.length = p.length;
  row.Pass(p.logits.data, [&](int column, auto values) {
    const auto q = costs(column, values);
#pragma unroll
    for (int i = 0; i < kCountOf<decltype(q)>; ++i) {
      const float cost = q[i] + (i == target - column ? at_target : 0);
      values[i] = counts ? (QuickExp(values[i] - total.largest) * factor - cost) * scale : 0;
    }
    row.Write(p.gradient, column, values);
  });
}

template <typename Element>
auto KernelOf(SoftmaxRows::Kind kind) {
  if (kind == SoftmaxRows::kLogSoftmax) return LogSoftmax<Element>;
  if (kind == SoftmaxRows::kSoftmax || kind == SoftmaxRows::kHardSoftmax) return Softmax;
  return kind == SoftmaxRows::kSparsemax ? Sparsemax<Element> : SoftmaxBackward<Element>;
}

}  // namespace

cudaError_t LaunchSoftmaxRows(const SoftmaxRows& p, const LaunchOn& on) {
  const Teams teams = Teams::ForRow(p.length, p.dtype);
  return Start(p.dtype == DType::kFloat32 ? KernelOf<float>(p.kind) : KernelOf<Half>(p.kind),
               teams.blocks(p.rows), teams.threads(), on, p, teams);
}

int64_t WorkspaceBytes(const NormBackward& p) { return NormPlan(p).allocator.bytes(); }

cudaError_t LaunchNormBackward(const NormBackward& p, const LaunchOn& on) {
  return p.dtype == DType::kFloat32 ? StartNormBackward<float>(p, on)
                                    : StartNormBackward<Half>(p, on);
}

cudaError_t LaunchClassPicks(const ClassPicks& p, const LaunchOn& on) {
  return Start(PickClasses, BlocksFor(p.shape.lines()), kBlock, on, p);
}

cudaError_t LaunchCrossEntropyRows(const CrossEntropyRows& p, const LaunchOn& on) {
  const Teams teams = Teams::ForRow(p.length, p.logits.dtype);
  return Start(p.logits.dtype == DType::kFloat32 ? CrossEntropy<float> : CrossEntropy<Half>,
               teams.blocks(p.rows), teams.threads(), on, p, teams);
}

}  // namespace kernelserve::tensor_ops
