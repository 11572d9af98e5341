// One thread moves four elements of a line. Where the two sides are dense along different
// dimensions, a warp covers a patch of both, so that neither wastes most of each sector.
#include <cstdlib>

#include "kernels/common/numeric/typed_element.h"
#include "kernels/cuda/library/launch.h"
#include "kernels/cuda/primitives/divisor.h"
#include "kernels/cuda/primitives/team.cuh"

namespace kernelserve {
namespace {

constexpr int kPatch = 4, kEach = 4;

// The dimensions of `to` in the order in which threads walk them, from the fastest.
struct Order {
  explicit Order(const Rearrangement& p) {
    for (int dim = p.rank - 1; dim >= 0; --dim) {
      if (p.to.shape[dim] > 1) dims[rank++] = dim;
    }
    if (rank == 0) dims[rank++] = p.rank - 1;
    const auto by = [](const Rearrangement::Side& side) {
      return [&](int a, int b) { return std::abs(side.strides[a]) < std::abs(side.strides[b]); };
    };
    std::stable_sort(dims.begin(), dims.begin() + rank, by(p.to));
    const auto densest = std::min_element(dims.begin(), dims.begin() + rank, by(p.from));
    if (densest != dims.begin()) {
      std::rotate(dims.begin() + 1, densest, densest + 1);
      patch = kPatch;
    }
    items = patch;
    for (int i = 0; i < rank; ++i) {
      counts[i] = static_cast<int>(CeilDiv<int64_t>(p.to.shape[dims[i]], i == 0   ? kEach
                                                                         : i == 1 ? patch
                                                                                  : 1));
      divisors[i] = Divisor(counts[i]);
      items *= counts[i];
    }
  }

  int rank = 0;
  int patch = 1;  // Neighbouring threads take this many steps along the second dimension.
  std::array<int, kMaxRank> dims = {}, counts = {};
  std::array<Divisor, kMaxRank> divisors;
  int64_t items;
};

template <typename Real>
struct alignas(2 * sizeof(Real)) Pair {
  Real real, imaginary;
};

template <typename Real>
constexpr DType kRealDType = sizeof(Real) == 4 ? DType::kFloat32 : DType::kFloat64;

template <typename Real>
__device__ __forceinline__ Pair<Real> Load(const Rearrangement::Side& side, int64_t offset) {
  if (IsComplex(side.dtype)) return static_cast<const Pair<Real>*>(side.data)[offset];
  if (side.dtype == kRealDType<Real>) return {static_cast<const Real*>(side.data)[offset], 0};
  return {static_cast<Real>(LoadInteger(side.dtype, side.data, offset)), 0};
}

// Where an element lies, as far as the dimensions that have been stepped along say.
struct Place {
  __device__ __forceinline__ void Step(const Rearrangement& p, int dim, int index) {
    const auto size = static_cast<int>(p.to.shape[dim]);
    const bool negates = dim >= p.rank - p.mirrored_dimensions && index > 0;
    exists &= index < size;
    is_past |= index >= p.from.shape[dim];
    from += index * p.from.strides[dim];
    mirrored += (negates ? size - index : index) * p.from.strides[dim];
    to += index * p.to.strides[dim];
    if (dim == p.rank - 1) row = index;
    if (dim == p.rank - 2) column = index;
  }

  int64_t from = 0, mirrored = 0, to = 0;
  int row = 0, column = 0;
  bool exists = true, is_past = false;
};

template <typename Real>
__device__ __forceinline__ void Store(const Rearrangement& p, const Place& place,
                                      Pair<Real> value) {
  const auto scale = static_cast<Real>(p.scale);
  value = {value.real * scale, value.imaginary * (p.conjugates != place.is_past ? -scale : scale)};
  if (p.real_length != 0 && (place.row == 0 || 2 * int64_t{place.row} == p.real_length))
    value.imaginary = 0;
  if (p.errors != nullptr && !(isfinite(value.real) && isfinite(value.imaginary))) {
    const auto entries = static_cast<int>(p.to.shape[p.rank - 1] * p.to.shape[p.rank - 2]);
    p.errors->Report(ValueError::kBadItem, static_cast<int>(place.to) / entries);
    value = {};
  }
  if (IsComplex(p.to.dtype)) {
    static_cast<Pair<Real>*>(p.to.data)[place.to] = value;
  } else if (p.to.dtype == DType::kInt32) {
    static_cast<int32_t*>(p.to.data)[place.to] = static_cast<int32_t>(value.real);
  } else {
    static_cast<Real*>(p.to.data)[place.to] = value.real;
  }
}

template <typename Real>
__global__ void __launch_bounds__(kThreadLoopThreads, 2)
    Rearrange(const __grid_constant__ Rearrangement p, const __grid_constant__ Order order) {
  const int64_t item = int64_t{blockIdx.x} * kThreadLoopThreads + threadIdx.x;
  if (item >= order.items) return;
  const auto start = static_cast<int>(order.patch == 1 ? item : item / kPatch);
  int rest = order.divisors[0].Divide(start);
  const int first = start - rest * order.counts[0];
  Place line;
#pragma unroll 1
  for (int i = 1; i < order.rank; ++i) {
    const int outer = order.divisors[i].Divide(rest), index = rest - outer * order.counts[i];
    line.Step(p, order.dims[i],
              i == 1 && order.patch > 1 ? index * kPatch + threadIdx.x % kPatch : index);
    rest = outer;
  }
  std::array<Place, kEach> places;
  std::array<Pair<Real>, kEach> values = {};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    Place& place = places[i] = line;
    place.Step(p, order.dims[0], first + i * order.counts[0]);
    const bool is_dropped = p.part == Rearrangement::kLower
                                ? place.row < place.column
                                : p.part == Rearrangement::kUpper && place.row > place.column;
    if (place.exists && !is_dropped && (!place.is_past || p.mirrored_dimensions > 0))
      values[i] = Load<Real>(p.from, place.is_past ? place.mirrored : place.from);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (places[i].exists) Store(p, places[i], values[i]);
  }
}

__global__ void FillPointers(void** pointers, int count, char* first, int64_t stride) {
  ForEachThreadItem(count, [&](int64_t i) { pointers[i] = first + i * stride; });
}

__global__ void FillPivots(int* pivots, int count, int length) {
  ForEachThreadItem(count, [&](int i) { pivots[i] = i % length + 1; });
}

__global__ void ReportInfo(const int* info, int count, ErrorRecord* errors) {
  ForEachThreadItem(count, [&](int64_t i) {
    if (info[i] != 0) errors->Report(ValueError::kBadItem, i, info[i]);
  });
}

}  // namespace

cudaError_t LaunchRearrangement(const Rearrangement& params, cudaStream_t stream) {
  const Order order(params);
  const bool is_single = params.to.dtype == DType::kFloat32 || params.to.dtype == DType::kComplex64;
  const auto blocks = static_cast<unsigned>(CeilDiv<int64_t>(order.items, kThreadLoopThreads));
  (is_single ? Rearrange<float> : Rearrange<double>)<<<blocks, kThreadLoopThreads, 0, stream>>>(
      params, order);
  return cudaGetLastError();
}

cudaError_t LaunchFillPointers(void** pointers, int count, void* first, int64_t stride,
                               cudaStream_t stream) {
  FillPointers<<<ThreadLoopGrid(count), kThreadLoopThreads, 0, stream>>>(
      pointers, count, static_cast<char*>(first), stride);
  return cudaGetLastError();
}

cudaError_t LaunchFillPivots(int* pivots, int count, int length, cudaStream_t stream) {
  FillPivots<<<ThreadLoopGrid(count), kThreadLoopThreads, 0, stream>>>(pivots, count, length);
  return cudaGetLastError();
}

cudaError_t LaunchReportInfo(const int* info, int count, ErrorRecord* errors, cudaStream_t stream) {
  ReportInfo<<<ThreadLoopGrid(count), kThreadLoopThreads, 0, stream>>>(info, count, errors);
  return cudaGetLastError();
}

}  // namespace kernelserve
