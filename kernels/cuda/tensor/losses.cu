// A total is taken in two steps, in a fixed order: each block adds up its own terms, and then one
// block adds up those sums.
#include "kernels/cuda/tensor/losses.h"
#include "kernels/cuda/tensor/runs.cuh"

namespace kernelserve::tensor_ops {
namespace {

constexpr int kMostBlocks = 8192, kRunsAtOnce = 2;

__device__ __forceinline__ double2 SumOfBlock(double2 sums) {
  return Teams{__ffs(blockDim.x) - 1}.Reduce(
      sums, [](double2 a, double2 b) { return double2{a.x + b.x, a.y + b.y}; });
}

__device__ __forceinline__ void WriteTotal(const LossTerms& p, double2 sums) {
  StoreFloat(p.out.dtype, p.out.data, 0,
             OnTheWayTo(p.out.dtype, sums.x / (p.divides_by_weights ? sums.y : p.divisor)));
}

// Calls `visit` with the kind as a constant, so that the choice is made once for a run.
template <int kKind = PointwiseLoss::kGiven, typename Visit>
__device__ __forceinline__ void WithKind(PointwiseLoss::Kind kind, Visit visit) {
  if (kind == kKind) return visit(static_cast<PointwiseLoss::Kind>(kKind));
  if constexpr (kKind < PointwiseLoss::kHinge) WithKind<kKind + 1>(kind, visit);
}

// The last run may reach past the end, but not past its own 16 bytes.
template <typename Element>
__global__ void __launch_bounds__(kBlock)
    Terms(const __grid_constant__ LossTerms p, const int* refused) {
  constexpr int kCount = kRun<Element>;
  if (IsSet(refused)) return;
  const int64_t step = int64_t{gridDim.x} * kBlock * kCount;
  const auto run_at = [&](const void* from, int64_t first) {
    return from != nullptr && first < p.count ? LoadRun(static_cast<const Element*>(from) + first)
                                              : uint4{};
  };
  float2 sums = {};
  int64_t first = ThreadInGrid() * kCount;
  uint4 next_x = run_at(p.x, first), next_y = run_at(p.y, first);
#pragma unroll 1
  for (; first < p.count; first += step) {
    Floats<kCount> terms = WidenRun<Element>(p.dtype, next_x), z;
    const Floats<kCount> y = WidenRun<Element>(p.dtype, next_y);
    const uint4 raw_weights = run_at(p.weight, first);
    next_x = run_at(p.x, first + step);
    next_y = run_at(p.y, first + step);
#pragma unroll
    for (float& value : z) value = p.fixed_z;
    if (p.z != nullptr) z = WidenRun<Element>(p.dtype, run_at(p.z, first));
    WithKind(p.loss.kind, [&](PointwiseLoss::Kind kind) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) terms[i] = p.loss.Term(kind, terms[i], y[i], z[i]);
    });
    const auto left = static_cast<int>(p.count - first);
    if (p.weight != nullptr) {
      const Floats<kCount> weights = WidenRun<Element>(p.dtype, raw_weights);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (p.loss.kind != PointwiseLoss::kGiven) terms[i] *= weights[i];
        if (i < left) sums.y += weights[i];
      }
    }
    if (!p.is_total) {
      StoreSome(p.dtype, static_cast<Element*>(p.out.data) + first, left, terms);
      continue;
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < left) sum += terms[i];
    }
    sums.x += sum;
  }
  if (!p.is_total) return;
  const double2 total = SumOfBlock({sums.x, sums.y});
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) return WriteTotal(p, total);
  static_cast<double2*>(p.workspace)[blockIdx.x] = total;
}

__global__ void __launch_bounds__(kLargestTeam)
    AddBlocks(const __grid_constant__ LossTerms p, int blocks, const int* refused) {
  if (IsSet(refused)) return;
  double2 sums = {};
#pragma unroll 4
  for (int block = threadIdx.x; block < blocks; block += kLargestTeam) {
    const double2 more = static_cast<const double2*>(p.workspace)[block];
    sums = {sums.x + more.x, sums.y + more.y};
  }
  sums = SumOfBlock(sums);
  if (threadIdx.x == 0) WriteTotal(p, sums);
}

int BlocksOf(const LossTerms& p) {
  const int runs = CeilDiv(p.count, 128 / ElementBits(p.dtype));
  if (!p.is_total) return CeilDiv(runs, kBlock * kRunsAtOnce);
  return std::min(CeilDiv(runs, kBlock * 8), kMostBlocks);
}

// Each gives a row's term to all of its team.
class RowTerm {
 public:
  __device__ __forceinline__ RowTerm(const RowLoss& p, Teams team)
      : p_(p), team_(team), row_(min(team.item(), p.rows - 1)), start_(row_ * p.length) {}

  __device__ __forceinline__ float Cosine() const {
    constexpr float kEps = 1e-12F;
    const Floats<3> sums = Sums([&](int i) {
      const float a = At(p_.x, i), b = At(p_.y, i);
      return Floats<3>{a * b, a * a, b * b};
    });
    const float cosine = sums[0] / (sqrtf(sums[1] + kEps) * sqrtf(sums[2] + kEps));
    const float target = FloatOr(p_.target, row_, 0);
    return target == 1 ? 1 - cosine : target == -1 ? Hinged(cosine - p_.margin) : 0;
  }

  __device__ __forceinline__ float Triplet() const {
    const auto distances = [&](auto power, auto root) {
      const Floats<3> sums = Sums([&](int i) {
        const float a = At(p_.x, i), b = At(p_.y, i), c = At(p_.z, i);
        return Floats<3>{power(a - b + p_.eps), power(a - c + p_.eps), power(b - c + p_.eps)};
      });
      return Floats<3>{root(sums[0]), root(sums[1]), root(sums[2])};
    };
    const Floats<3> d =
        p_.power == 2 ? distances([](float x) { return x * x; }, [](float x) { return sqrtf(x); })
                      : distances([&](float x) { return Power(fabsf(x), p_.power); },
                                  [&](float x) { return Power(x, 1 / p_.power); });
    return Hinged(p_.margin + d[0] - (p_.swaps && (d[2] < d[1] || isnan(d[2])) ? d[2] : d[1]));
  }

  __device__ __forceinline__ float MultiMargin() const {
    const auto target = static_cast<int>(IndexAt(p_.target, row_));
    const float wanted = p_.margin - At(p_.x, target), weight = FloatOr(p_.weight, target, 1);
    return Mean([&](int i) {
      const float short_by = wanted + At(p_.x, i);
      return i != target && short_by > 0 ? weight * short_by * (p_.power == 2 ? short_by : 1) : 0;
    });
  }

  __device__ __forceinline__ float MultilabelMargin() const {
    const auto label_at = [&](int i) { return static_cast<int>(IndexAt(p_.target, start_ + i)); };
    const bool writes = team_.item() < p_.rows;
    int count = p_.length;
    for (int i = team_.lane(); i < p_.length; i += team_.size()) {
      if (writes) p_.is_label[start_ + i] = false;
      if (label_at(i) < 0) count = min(count, i);
    }
    count = team_.Reduce(count, [](int a, int b) { return min(a, b); });
    __syncthreads();
    for (int i = team_.lane(); writes && i < count; i += team_.size())
      p_.is_label[start_ + label_at(i)] = true;
    __syncthreads();
    return Mean([&](int i) {
      const float score = At(p_.x, i);
      float sum = 0;
#pragma unroll 1
      for (int label = p_.is_label[start_ + i] ? count : 0; label < count; ++label)
        sum += fmaxf(score - (At(p_.x, label_at(label)) - 1), 0);
      return sum;
    });
  }

  __device__ __forceinline__ float SoftMargin() const {
    return Mean([&](int i) {
      const float x = At(p_.x, i), y = At(p_.y, i), rest = log1pf(expf(-fabsf(x)));
      return FloatOr(p_.z, start_ + i, 1) *
             (y * (Hinged(-x) + rest) + (1 - y) * (Hinged(x) + rest));
    });
  }

 private:
  static __device__ __noinline__ float Power(float x, float power) {
    return power == 1 ? x : powf(x, power);
  }
  static __device__ __forceinline__ float Hinged(float x) {
    return PointwiseLoss::AtLeast(x, 0.0F);
  }

  __device__ __forceinline__ float At(const Elements& from, int i) const {
    return LoadFloat(from.dtype, from.data, start_ + i);
  }

  template <typename Term>
  __device__ __forceinline__ auto Sums(Term term) const {
    decltype(term(0)) sums = {};
#pragma unroll 4
    for (int i = team_.lane(); i < p_.length; i += team_.size()) {
      const auto terms = term(i);
#pragma unroll
      for (size_t n = 0; n < sums.size(); ++n) sums[n] += terms[n];
    }
    return team_.Sum(sums);
  }

  template <typename Term>
  __device__ __forceinline__ float Mean(Term term) const {
    return Sums([&](int i) { return Floats<1>{term(i)}; })[0] / static_cast<float>(p_.length);
  }

  const RowLoss& p_;
  Teams team_;
  int row_, start_;
};

__global__ void __launch_bounds__(kBlock)
    RowTerms(const __grid_constant__ RowLoss p, Teams teams, const int* refused) {
  if (IsSet(refused)) return;
  const RowTerm row(p, teams);
  const float term = p.kind == RowLoss::kCosine             ? row.Cosine()
                     : p.kind == RowLoss::kTriplet          ? row.Triplet()
                     : p.kind == RowLoss::kMultiMargin      ? row.MultiMargin()
                     : p.kind == RowLoss::kMultilabelMargin ? row.MultilabelMargin()
                                                            : row.SoftMargin();
  if (teams.item() < p.rows && teams.lane() == 0)
    StoreFloat(p.terms.dtype, p.terms.data, teams.item(), term);
}

// A block takes a sequence. Its states are the labels, with a blank before, between and after them.
__global__ void __launch_bounds__(kLargestTeam)
    Ctc(const __grid_constant__ CtcLoss p, const int* refused) {
  extern __shared__ float both_rows[];
  if (IsSet(refused)) return;
  const int sequence = blockIdx.x;
  const auto steps = static_cast<int>(IndexAt(p.input_lengths, sequence));
  const auto labels = static_cast<int>(IndexAt(p.target_lengths, sequence));
  int start = sequence * p.target_stride;
  for (int n = 0; p.target_stride == 0 && n < sequence; ++n)
    start += static_cast<int>(IndexAt(p.target_lengths, n));
  const int states = labels <= steps ? 2 * labels + 1 : 0;
  const auto class_of = [&](int state) {
    return state % 2 == 0 ? p.blank : static_cast<int>(IndexAt(p.targets, start + state / 2));
  };
  const auto log_sum = [](const Floats<3>& terms) {
    ExpSum total;
    total.Add(terms);
    return total.Logarithm();
  };
  float *reached = both_rows, *next = both_rows + states;
  for (int s = threadIdx.x; s < states; s += blockDim.x) reached[s] = s == 0 ? 0 : -kInf;
  __syncthreads();
  for (int step = 0; step < steps; ++step) {
    const int scores = (step * p.batch + sequence) * p.classes;
    for (int s = threadIdx.x; s < states; s += blockDim.x) {
      const int own = class_of(s);
      const bool skips = s > 1 && own != class_of(s - 2);
      next[s] =
          FloatOr(p.log_probs, scores + own, 0) +
          log_sum({reached[s], s > 0 ? reached[s - 1] : -kInf, skips ? reached[s - 2] : -kInf});
    }
    __syncthreads();
    float* const done = reached;
    reached = next;
    next = done;
  }
  if (threadIdx.x != 0) return;
  float loss =
      states == 0
          ? kInf
          : -log_sum({reached[states - 1], labels > 0 ? reached[states - 2] : -kInf, -kInf});
  if (p.zero_infinity && loss == kInf) loss = 0;
  StoreFloat(p.terms.dtype, p.terms.data, sequence,
             p.averages ? loss / static_cast<float>(max(labels, 1)) : loss);
}

}  // namespace

int64_t WorkspaceBytes(const LossTerms& p) {
  return p.is_total ? BlocksOf(p) * sizeof(double2) : 0;
}

cudaError_t LaunchLossTerms(const LossTerms& p, const LaunchOn& on) {
  const int blocks = BlocksOf(p);
  const cudaError_t error =
      Start(p.dtype == DType::kFloat32 ? Terms<float> : Terms<Half>, blocks, kBlock, on, p);
  if (error != cudaSuccess || !p.is_total || blocks == 1) return error;
  return Start(AddBlocks, 1, kLargestTeam, on, p, blocks);
}

cudaError_t LaunchRowLoss(const RowLoss& p, const LaunchOn& on) {
  const Teams teams{
      std::max(Teams::For(p.length, 16, kBlock).bits, Teams::For(p.length, 1, 16).bits)};
  return Start(RowTerms, teams.blocks(p.rows), teams.threads(), on, p, teams);
}

cudaError_t LaunchCtcLoss(const CtcLoss& p, const LaunchOn& on) {
  const int states = 2 * p.most_labels + 1;
  Ctc<<<p.batch, std::min(RoundUp(states, kWarpSize), kLargestTeam), 2 * sizeof(float) * states,
        on.stream>>>(p, on.refused);
  return cudaGetLastError();
}

}  // namespace kernelserve::tensor_ops
