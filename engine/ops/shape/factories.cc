// Ops that make a tensor from numbers.
#include <cmath>

#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/host/call.h"
#include "engine/ops/shape/shapes.h"

namespace kernelserve::host {
namespace {

Described DescribeFull(const Call& call) {
  Promotion own;
  own.Add({call["fill_value"], call.number("fill_value")});
  const DType dtype = call.dtype_or(own.result());
  KS_RETURN_IF_ERROR(RequireScalar(call, "fill_value", dtype));
  return Out(dtype, call.integers("size"));
}

void RunFull(const Call& call, ForEach for_each) {
  const Line out(call["out"]);
  const Number value = call.scalar("fill_value", out.dtype());
  for_each(out.size(), 1, [&](int64_t i) { out.Set(i, value); });
}

// long double holds any int64, and the difference of two.
long double Exact(const Number& number) {
  return number.dtype == DType::kFloat64 ? number.value.real
                                         : static_cast<long double>(number.integer);
}

Described DescribeArange(const Call& call) {
  bool is_whole = true;
  for (const char* name : {"start", "end", "step"}) {
    const Number& number = call.number(name);
    if (call[name].present() || IsComplex(number.dtype) || !std::isfinite(number.value.real))
      return Invalid(name, " must be a finite real number, since the result's size depends on it");
    is_whole &= number.dtype != DType::kFloat64;
  }
  auto [start, end, step] = RangeOf(call);
  if (!end.present()) return Invalid("end is required");
  const DType dtype = call.dtype_or(is_whole ? DType::kInt64 : DType::kFloat32);
  if (Exact(step) == 0) return Invalid("step is 0");
  const long double steps = is_whole ? (Exact(end) - Exact(start)) / Exact(step)
                                     : (end.As<double>() - start.As<double>()) / step.As<double>();
  if (steps < 0) return Invalid("step is ", step.As<double>(), ", which leads away from end");
  if (steps > kLargestSize)
    return Invalid("step is ", step.As<double>(), ", which makes too many elements");
  return Out(dtype, {static_cast<int64_t>(std::ceil(steps))});
}

void RunArange(const Call& call, ForEach for_each) {
  const Line out(call["out"]);
  const Range range = RangeOf(call);
  const Number start = CastNumber(range.start, out.dtype());
  const Number step = CastNumber(range.step, out.dtype());
  for_each(out.size(), 1, [&](int64_t i) {
    if (IsInteger(out.dtype())) {
      out.Set(i, static_cast<int64_t>(Modular(start.integer) + Modular(step.integer) * i));
    } else {
      out.Set(i, start.As<double>() + step.As<double>() * static_cast<double>(i));
    }
  });
}

constexpr Spec kSpecs[] = {
    {"full",
     "A tensor that holds one value throughout",
     {Sizes("size", "Its shape").Required("4,256"),
      Scalar("fill_value", "One value").Required("1.5"),
      DTypeOption("By default the value's kind says: bool, int64, float32 or complex64"),
      Result("out", "In that shape")},
     DescribeFull,
     RunFull},
    {"arange",
     "start, start + step and so on, up to but not including end",
     {Scalar("start", "A number; default 0. Given alone, it is the end.").Example("2"),
      Scalar("end", "A number").Example("100"), Scalar("step", "A number; default 1"),
      DTypeOption("Default int64, or float32 if any of the numbers is a float").Of(kReals),
      Result("out", "One dimension")},
     DescribeArange,
     RunArange},
};

}  // namespace

// As in Python, one number alone is the end.
Range RangeOf(const Call& call) {
  Range range{.end = call.number(call.has("end") ? "end" : "start")};
  if (call.has("end") && call.has("start")) range.start = call.number("start");
  if (call.has("step")) range.step = call.number("step");
  // PyTorch counts the steps between the truncated numbers for int64, and for no other dtype.
  if (call.dtype_or(DType::kNone) != DType::kInt64 || !range.end.present()) return range;
  for (Number* number : {&range.start, &range.end, &range.step})
    *number = CastNumber(*number, DType::kInt64);
  return range;
}

std::span<const Spec> FactorySpecs() { return kSpecs; }

}  // namespace kernelserve::host
