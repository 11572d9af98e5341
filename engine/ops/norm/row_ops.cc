// Ops that map each row along one dimension.
#include <algorithm>
#include <functional>
#include <vector>

#include "engine/ops/host/call.h"
#include "engine/ops/host/maths.h"
#include "engine/ops/norm/row_ops.h"

namespace kernelserve::host {
namespace {

// Reads each row in the output's dtype, and writes what `map` leaves in it.
void MapRows(const Call& call, int axis, ForEach for_each, void (*map)(std::vector<double>&)) {
  const Lines inputs = Lines::Along(call.first(), axis);
  const Lines outputs = Lines::Along(call["out"], axis);
  for_each(inputs.count(), inputs.length(), [&](int64_t r) {
    const Line x = inputs[r];
    const Line out = outputs[r];
    std::vector<double> row(x.size());
    for (int64_t i = 0; i < x.size(); ++i) row[i] = x.Cast<double>(i, out.dtype());
    map(row);
    for (int64_t i = 0; i < out.size(); ++i) out.Set(i, row[i]);
  });
}

Described DescribeLogSoftmax(const Call& call) {
  const DType dtype = call.dtype_or(call.first().dtype);
  if (!IsFloat(dtype) && dtype != DType::kFloat64)
    return Invalid("input.dtype is ", Name(dtype), "; send floats, or give a dtype");
  return Out(dtype, call.first().shape);
}

void RunLogSoftmax(const Call& call, ForEach for_each) {
  MapRows(call, SoftmaxAxis(call), for_each, [](std::vector<double>& row) {
    const LogSoftmax log_softmax(row, std::ssize(row));
    for (double& x : row) x = log_softmax(x);
  });
}

// The result is max(x - cut, 0), for the cut that makes it sum to 1. The entries above the cut are
// the largest few, so it is found by taking them in falling order.
void ProjectOntoSimplex(std::vector<double>& row) {
  double largest = -kInfinity;
  for (const double x : row) largest = Larger(largest, x);
  if (!std::isfinite(largest)) return std::fill(row.begin(), row.end(), kNan);
  for (double& x : row) x -= largest;
  std::vector<double> falling = row;
  std::ranges::sort(falling, std::greater());
  double sum = 0;
  double cut = -kInfinity;
  for (size_t kept = 0; kept < falling.size() && falling[kept] > cut; ++kept) {
    sum += falling[kept];
    cut = (sum - 1) / static_cast<double>(kept + 1);
  }
  for (double& x : row) x = std::max(x - cut, 0.0);
}

void RunSparsemax(const Call& call, ForEach for_each) {
  MapRows(call, call.axis(), for_each, ProjectOntoSimplex);
}

Described DescribeGlu(const Call& call) {
  if (SizeOf(call.first(), call.axis()) % 2 != 0)
    return BadShape(call, "input", "its size along dim must be even");
  Dims shape = call.first().shape;
  shape[call.axis()] /= 2;
  return Out(call.first().dtype, shape);
}

void RunGlu(const Call& call, ForEach for_each) {
  const int64_t half = call["out"].shape[call.axis()];
  const Line values(Slice(call.first(), call.axis(), 0, half));
  const Line gates(Slice(call.first(), call.axis(), half, half));
  const Line out(call["out"]);
  for_each(out.size(), 1, [&](int64_t i) { out.Set(i, values[i] / (1 + std::exp(-gates[i]))); });
}

constexpr Spec kSpecs[] = {
    {"log_softmax",
     "log(softmax(x)) along one dimension, with no early underflow",
     {kInput.Of(kBools | kReals),
      Argument{Argument::kDimension, "dim",
               "If negative, from the end; default 0 for 1 or 3 dimensions, and otherwise 1"}
          .Example("1"),
      DTypeOption("Cast to this float dtype first").Of(kFloats),
      Result("out", "In the input's shape")},
     DescribeLogSoftmax,
     RunLogSoftmax},
    {"sparsemax",
     "The nearest point to each row whose entries are 0 or more and sum to 1",
     {kInput.Of(kFloats), kDim.Default(-1), kOutLikeInput},
     OutLikeFirst,
     RunSparsemax},
    {"glu",
     "a * sigmoid(b), where a and b are the halves of one dimension",
     {kInput.Of(kFloats), kDim.Default(-1), Result("out", "Like one half")},
     DescribeGlu,
     RunGlu},
};

}  // namespace

int SoftmaxAxis(const Call& call) {
  const int rank = call.first().rank();
  return call.has("dim") ? call.axis() : rank <= 1 || rank == 3 ? 0 : 1;
}

std::span<const Spec> RowSpecs() { return kSpecs; }

}  // namespace kernelserve::host
