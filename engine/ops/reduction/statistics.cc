// The reductions whose running state is more than one number.
#include <algorithm>

#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/host/call.h"
#include "engine/ops/host/maths.h"
#include "engine/ops/reduction/dimensions.h"
#include "engine/ops/reduction/statistics.h"

namespace kernelserve::host {
namespace {

Described Reduced(const Call& call, DType dtype) {
  return Out(dtype, ReducedShape(call.first().shape, ReducedAxes(call), call.flag("keepdim")));
}

// Calls `reduce` with each line of the input, the output, and the line's place in that.
void ForEachLine(const Call& call, ForEach for_each,
                 absl::FunctionRef<void(const Line&, const Line&, int64_t)> reduce) {
  const Lines lines(call.first(), ReducedAxes(call));
  const Line out(call["out"]);
  for_each(lines.count(), lines.length(), [&](int64_t i) { reduce(lines[i], out, i); });
}

Described DescribeArgmax(const Call& call) {
  if (call.integers("dim").size() > 1)
    return Invalid("dim is ", ToString(call.integers("dim")), "; name at most one dimension");
  KS_RETURN_IF_ERROR(RequireElements("input", call.first().shape, ReducedAxes(call)));
  return Reduced(call, DType::kInt64);
}

template <typename T>
int64_t PlaceOfExtreme(const Line& x, bool largest) {
  int64_t place = 0;
  T best = x.Get<T>(0);
  for (int64_t i = 1; i < x.size() && !IsNotANumber(best); ++i) {
    const T value = x.Get<T>(i);
    if (!IsNotANumber(value) && !(largest ? value > best : value < best)) continue;
    best = value;
    place = i;
  }
  return place;
}

void RunArgmax(const Call& call, ForEach for_each) {
  const bool largest = call.name() == "argmax";
  const auto find =
      IsInteger(call.first().dtype) ? PlaceOfExtreme<int64_t> : PlaceOfExtreme<double>;
  ForEachLine(call, for_each,
              [&](const Line& x, const Line& out, int64_t at) { out.Set(at, find(x, largest)); });
}

Described DescribeVariance(const Call& call) {
  if (call.has("unbiased") && call.has("correction"))
    return Invalid("unbiased and correction are both set; give one");
  return Reduced(call, RealPartOf(call.first().dtype));
}

void RunVariance(const Call& call, ForEach for_each) {
  const double correction = CorrectionOf(call);
  const bool takes_root = call.name() == "std";
  ForEachLine(call, for_each, [&](const Line& x, const Line& out, int64_t at) {
    const auto count = static_cast<double>(x.size());
    std::complex<double> mean;
    for (int64_t i = 0; i < x.size(); ++i) mean += ToStd(x.Get<Complex>(i));
    mean /= count;
    double squares = x.size() == 0 ? kNan : 0;
    for (int64_t i = 0; i < x.size(); ++i) squares += std::norm(ToStd(x.Get<Complex>(i)) - mean);
    const double variance = squares / std::max(count - correction, 0.0);
    out.Set(at, takes_root ? std::sqrt(variance) : variance);
  });
}

Described DescribeLogSumExp(const Call& call) {
  const DType dtype = call.first().dtype;
  return Reduced(call, KindOf(dtype) <= DTypeKind::kInteger ? DType::kFloat32 : dtype);
}

void RunLogSumExp(const Call& call, ForEach for_each) {
  ForEachLine(call, for_each, [&](const Line& x, const Line& out, int64_t at) {
    double shift = -kInfinity;
    for (int64_t i = 0; i < x.size(); ++i) shift = Larger(shift, x[i]);
    if (std::isinf(shift)) shift = 0;
    Complex sum;
    for (int64_t i = 0; i < x.size(); ++i) sum = sum + exp(x.Get<Complex>(i) - Complex{shift});
    out.Set(at, FromStd(std::log(ToStd(sum)) + shift));
  });
}

constexpr Argument kDims{Argument::kDimensions, "dim",
                         "The dimensions to reduce; if negative, from the end; default all"};
constexpr Argument kOut = Result("out", "The input's shape, without what was reduced");

constexpr std::initializer_list<Argument> kArgmaxArguments = {
    kInput.Of(kReals),
    Argument{Argument::kDimensions, "dim", "One dimension; by default the input is flattened"}
        .Example("1"),
    kKeepdim, Result("out", "int64, in the input's shape without that dimension")};

constexpr std::initializer_list<Argument> kVarianceArguments = {
    kInput.Of(kFloats | kComplexes),
    kDims.Example("1"),
    {Argument::kBool, "unbiased", "False is a correction of 0"},
    kKeepdim,
    Real("correction", "Taken from the count that the squares are divided by; default 1"),
    kOut};

constexpr Spec kSpecs[] = {
    {"argmax", "The place of the first largest element, or of the first NaN", kArgmaxArguments,
     DescribeArgmax, RunArgmax},
    {"argmin", "The place of the first smallest element, or of the first NaN", kArgmaxArguments,
     DescribeArgmax, RunArgmax},
    {"var", "The variance over some dimensions, or over all", kVarianceArguments, DescribeVariance,
     RunVariance},
    {"std", "The standard deviation over some dimensions, or over all", kVarianceArguments,
     DescribeVariance, RunVariance},
    {"logsumexp",
     "log(sum(exp(x))), with no early overflow",
     {kInput, kDims.Example("1"), kKeepdim, kOut},
     DescribeLogSumExp,
     RunLogSumExp},
};

}  // namespace

unsigned ReducedAxes(const Call& call) {
  return call.has("dim") ? MaskOf(call.integers("dim"), call.first().rank()) : kEveryAxis;
}

double CorrectionOf(const Call& call) {
  if (call.has("correction")) return call.real("correction");
  return call.has("unbiased") && !call.flag("unbiased") ? 0 : 1;
}

std::span<const Spec> StatisticSpecs() { return kSpecs; }

}  // namespace kernelserve::host
