#include "kernels/cpu/elementwise.h"

#include <atomic>
#include <vector>

#include "kernels/common/elementwise/formulas.h"
#include "kernels/common/elementwise/ranges.h"
#include "kernels/common/params/gather_params.h"
#include "kernels/cpu/for_each.h"
#include "kernels/cpu/lines.h"

namespace kernelserve {
namespace {

// Looks ahead, so that nothing is written if an integer would be divided by 0.
void CheckDivisors(const ElementwiseParams& p, ThreadPool& pool, ErrorRecord& errors) {
  bool divides = false;
  VisitFormula<ElementwiseFormulas>(p.formula, [&]<typename Formula>(Formula /*formula*/) {
    divides = DividesIntegers<Formula>;
  });
  const StridedView& divisors = p.loop.inputs[1];
  if (!divides || divisors.dtype == DType::kNone) return;
  ForEach(pool, p.loop.Runs(), StridedLoop::kRun, [&](int64_t run) {
    const auto place = p.loop.Locate<2>(run);
    for (int i = 0; i < p.loop.Length(place); ++i) {
      const int64_t divisor =
          LoadInteger(divisors.dtype, divisors.data, p.loop.Offset(place, 1, i));
      if (Wrapped(p.common, divisor) == 0) errors.Report(ValueError::kDivisionByZero, 0);
    }
  });
}

void Raise(uint32_t* word, uint32_t bits) {
  const std::atomic_ref so_far(*word);
  for (uint32_t seen = so_far.load(); bits > seen && !so_far.compare_exchange_weak(seen, bits);) {
  }
}

void FindRanges(const QuantizeParams& p, ThreadPool& pool) {
  ForEach(pool, p.scales.Runs(), StridedLoop::kRun, [&](int64_t run) { SetRanges(p, run, true); });
  ForEach(pool, p.divide.loop.Runs(), StridedLoop::kRun,
          [&](int64_t run) { WidenRanges(p, run, Raise); });
  ForEach(pool, p.scales.Runs(), StridedLoop::kRun, [&](int64_t run) { SetRanges(p, run, false); });
}

}  // namespace

void RunOnCpu(const ElementwiseParams& p, ThreadPool& pool, ErrorRecord& errors) {
  if (RunInLines(p, pool)) return;
  if (p.arithmetic == Arithmetic::kInt64) CheckDivisors(p, pool, errors);
  if (!errors.clear()) return;
  WithType(p.arithmetic, [&]<typename T>(T /*type*/) {
    const auto compute = IsInEveryKernel(p.formula) ? ComputeRun<T, true> : ComputeRun<T, false>;
    ForEach(pool, p.loop.Runs(), StridedLoop::kRun, [&](int64_t run) { compute(p, run, errors); });
  });
}

void RunOnCpu(const QuantizeParams& p, ThreadPool& pool, ErrorRecord& errors) {
  const auto set_scales = [&](bool clear) {
    ForEach(pool, p.scales.Runs(), StridedLoop::kRun,
            [&](int64_t run) { p.SetScales(run, clear); });
  };
  if (p.limit != 0) {
    set_scales(/*clear=*/true);
    ForEach(pool, p.divide.loop.Runs(), StridedLoop::kRun, [&](int64_t run) {
      const auto place = p.divide.loop.Locate<2>(run);
      Raise(p.LargestSoFar(place), p.LargestIn(place));
    });
    set_scales(/*clear=*/false);
  }
  if (p.range.most != 0) FindRanges(p, pool);
  RunOnCpu(p.divide, pool, errors);
}

void RunOnCpu(const GatherParams& p, ThreadPool& pool, ErrorRecord& errors) {
  ForEach(pool, p.loop.Runs(), StridedLoop::kRun, [&](int64_t run) { p.Do(run, errors); });
}

void RunOnCpu(const ReductionParams& p, ThreadPool& pool, ErrorRecord& /*errors*/) {
  if (RunInLines(p, pool)) return;
  // The parts depend on the shape alone, so that any number of threads gives the same bits.
  constexpr int64_t kPartLength = 1 << 16;
  const int64_t length = p.reduced.count;
  const int64_t parts = CeilDiv(length, kPartLength);
  const ReductionRule& rule = p.rule;
  p.WithType([&]<typename T>(T /*type*/) {
    if (parts <= 1) {
      return ForEach(pool, p.kept.count, length, [&](int64_t output) {
        p.Store(rule, output, p.Fold<T>(rule, output, 0, length, 1));
      });
    }
    std::vector<T> totals(parts);
    for (int64_t output = 0; output < p.kept.count; ++output) {
      ForEach(pool, parts, kPartLength, [&](int64_t part) {
        const int64_t first = part * kPartLength;
        totals[part] = p.Fold<T>(rule, output, first, std::min(first + kPartLength, length), 1);
      });
      T total = rule.Identity<T>();
      for (const T& part : totals) total = rule.Combine(total, part);
      p.Store(rule, output, total);
    }
  });
}

}  // namespace kernelserve
