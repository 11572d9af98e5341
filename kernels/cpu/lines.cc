#include "kernels/cpu/lines.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/for_each.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/formulas.h"

namespace kernelserve {
namespace {

// An op's lines fit the L1 cache together.
constexpr int kLineLength = 1024, kShortestLine = 16;
using LineBuffer = std::array<float, kLineLength>;

// For ForEach, which counts in elements of scalar code.
int64_t Cost(int64_t elements) { return CeilDiv<int64_t>(elements, 8); }

bool IsNarrowFloat(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

// In the tensor itself, or else in `buffer`.
const float* AsFloats(const void* data, DType dtype, int64_t offset, int64_t stride, int count,
                      LineBuffer& buffer) {
  if (stride == 0) {
    std::fill_n(buffer.begin(), count, LoadAny(dtype, data, offset));
  } else if (dtype == DType::kBool) {
    const uint8_t* const flags = static_cast<const uint8_t*>(data) + offset;
    for (int i = 0; i < count; ++i) buffer[i] = std::min<uint8_t>(flags[i * stride], 1);
  } else if (dtype == DType::kFloat32 && stride == 1) {
    return static_cast<const float*>(data) + offset;
  } else {
    LoadBlock({data, dtype, offset, 0, stride, 1, count}, buffer.data(), 0);
  }
  return buffer.data();
}

bool FitsLines(const ElementwiseParams& p) {
  const StridedLoop& loop = p.loop;
  const auto fits = [&](const StridedView& input) {
    const bool needs_rounding =
        p.common != DType::kNone && p.common != DType::kFloat32 && input.dtype != p.common;
    return input.dtype == DType::kNone || input.dtype == DType::kBool ||
           (IsNarrowFloat(input.dtype) && !needs_rounding);
  };
  return p.arithmetic == Arithmetic::kFloat && loop.shape[0] >= kShortestLine &&
         (IsNarrowFloat(loop.out.dtype) ||
          (loop.out.dtype == DType::kBool && loop.out.strides[0] == 1)) &&
         std::all_of(loop.inputs.begin(), loop.inputs.begin() + p.inputs, fits);
}

void ComputeLine(const ElementwiseParams& p, LineFormula formula, const float* attributes,
                 int64_t first_run) {
  const StridedLoop& loop = p.loop;
  const auto place = loop.Locate<kMostElementwiseInputs>(first_run);
  const auto count = static_cast<int>(std::min<int64_t>(loop.shape[0] - place.column, kLineLength));
  std::array<LineBuffer, kMostElementwiseInputs + 1> buffers;
  std::array<const float*, kMostElementwiseInputs> inputs = {};
  for (int i = 0; i < p.inputs; ++i) {
    const StridedView& view = loop.inputs[i];
    const auto number = p.numbers[i].As<float>();
    inputs[i] = view.dtype == DType::kNone
                    ? AsFloats(&number, DType::kFloat32, 0, 0, count, buffers[i])
                    : AsFloats(view.data, view.dtype, loop.Offset(place, i), view.strides[0], count,
                               buffers[i]);
  }
  const StridedView& out = loop.out;
  void* const to = Advanced(out.data, out.dtype, loop.OutOffset(place));
  const bool is_direct = out.dtype == DType::kFloat32 && out.strides[0] == 1;
  formula(inputs.data(), attributes, is_direct ? static_cast<float*>(to) : buffers.back().data(),
          count);
  if (out.strides[0] != 1) {
    StoreLine(buffers.back().data(), {to, out.dtype, 0, out.strides[0], count});
  } else if (!is_direct) {
    NarrowLine(buffers.back().data(), out.dtype, to, count);
  }
}

// One output's reduced elements from `first` to `end`, which lie in lines.
double ReduceAlongLines(const ReductionParams& p, LineReduction reduce, int64_t output,
                        int64_t first, int64_t end) {
  constexpr int kTotals = 32;  // Whatever the width of a vector, so the order of sums is too.
  std::array<double, kTotals> totals;
  totals.fill(p.rule.Identity<double>());
  LineBuffer buffer;
  const int64_t start = p.kept.Offset(p.kept.input_strides, output);
  const ReductionAxes& axes = p.reduced;
  while (first < end) {
    const auto count = static_cast<int>(
        std::min({int64_t{kLineLength}, end - first, axes.shape[0] - first % axes.shape[0]}));
    const float* values =
        AsFloats(p.input, p.input_dtype, start + axes.Offset(axes.input_strides, first),
                 axes.input_strides[0], count, buffer);
    reduce(values, count / kTotals, kTotals, totals.data());
    reduce(values + (count - count % kTotals), 1, count % kTotals, totals.data());
    first += count;
  }
  for (int half = kTotals / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) totals[i] = p.rule.Combine(totals[i], totals[i + half]);
  }
  return totals[0];
}

// The same for `count` neighbouring outputs, whose elements do.
void ReduceAcrossLines(const ReductionParams& p, LineReduction reduce, int64_t output, int count,
                       int64_t first, int64_t end, double* totals) {
  std::fill_n(totals, count, p.rule.Identity<double>());
  LineBuffer buffer;
  const int64_t start = p.kept.Offset(p.kept.input_strides, output);
  for (; first < end; ++first) {
    const int64_t offset = start + p.reduced.Offset(p.reduced.input_strides, first);
    reduce(AsFloats(p.input, p.input_dtype, offset, 1, count, buffer), 1, count, totals);
  }
}

}  // namespace

bool RunInLines(const ElementwiseParams& p, ThreadPool& pool) {
  const LineFormula formula = FitsLines(p) ? FindLineFormula(p.formula) : nullptr;
  if (formula == nullptr) return false;
  std::array<float, kMostElementwiseAttributes> attributes;
  std::ranges::transform(p.attributes, attributes.begin(), Convert<float, double>);
  const int64_t length = p.loop.shape[0];
  const auto row_runs = CeilDiv<int64_t>(length, StridedLoop::kRun);
  const auto row_lines = CeilDiv<int64_t>(length, kLineLength);
  ForEach(pool, p.loop.Runs() / row_runs * row_lines, Cost(length / row_lines), [&](int64_t line) {
    ComputeLine(p, formula, attributes.data(),
                line / row_lines * row_runs + line % row_lines * (kLineLength / StridedLoop::kRun));
  });
  return true;
}

bool RunInLines(const ReductionParams& p, ThreadPool& pool) {
  const auto lies_in_lines = [](const ReductionAxes& axes) {
    return axes.rank > 0 && axes.shape[0] >= kShortestLine && axes.input_strides[0] == 1;
  };
  const bool is_along = lies_in_lines(p.reduced);
  const bool keeps_values = p.out_dtype == p.input_dtype || p.out_dtype == DType::kFloat32 ||
                            p.out_dtype == DType::kFloat64;
  const LineReduction reduce = FindLineReduction(p.rule);
  if (reduce == nullptr || !IsNarrowFloat(p.input_dtype) || !keeps_values ||
      !(is_along || lies_in_lines(p.kept)) || p.reduced.count == 0 || p.kept.count == 0)
    return false;

  // A group is the outputs that one task works on. With few, their elements are cut into parts, by
  // the shape alone, so that any number of threads gives the same bits.
  constexpr int64_t kTasksWanted = 128, kFewestElementsInAPart = 1 << 16;
  const int64_t row = is_along ? 1 : p.kept.shape[0];
  const auto row_groups = CeilDiv<int64_t>(row, kLineLength);
  const int64_t groups = p.kept.count / row * row_groups;
  const int64_t elements = p.reduced.count * (row / row_groups);
  const int64_t parts = std::clamp<int64_t>(
      std::min(kTasksWanted / groups, elements / kFewestElementsInAPart), 1, p.reduced.count);
  const int64_t part_length = CeilDiv(p.reduced.count, parts);
  std::vector<double> saved(parts > 1 ? parts * p.kept.count : 0);
  ForEach(pool, groups * parts, Cost(elements / parts), [&](int64_t task) {
    const int64_t part = task / groups;
    const int64_t column = task % row_groups * kLineLength;
    const int64_t output = task % groups / row_groups * row + column;
    const auto count = static_cast<int>(std::min<int64_t>(row - column, kLineLength));
    const int64_t first = part * part_length;
    const int64_t end = std::min(first + part_length, p.reduced.count);
    std::array<double, kLineLength> totals;
    if (is_along) {
      totals[0] = ReduceAlongLines(p, reduce, output, first, end);
    } else {
      ReduceAcrossLines(p, reduce, output, count, first, end, totals.data());
    }
    if (parts > 1) std::copy_n(totals.begin(), count, &saved[part * p.kept.count + output]);
    for (int i = 0; parts == 1 && i < count; ++i) p.Store(p.rule, output + i, totals[i]);
  });
  for (int64_t output = 0; parts > 1 && output < p.kept.count; ++output) {
    double total = saved[output];
    for (int64_t part = 1; part < parts; ++part)
      total = p.rule.Combine(total, saved[part * p.kept.count + output]);
    p.Store(p.rule, output, total);
  }
  return true;
}

}  // namespace kernelserve
