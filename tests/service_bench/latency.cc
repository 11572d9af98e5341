#include "tests/service_bench/measurements.h"

namespace kernelserve::service_bench {

// The two kinds of call alternate, so that both meet the same conditions.
std::vector<Row> MeasureRoundTrip(const Rig& rig) {
  const TinyGemm gemm(rig.client());
  std::vector<double> tiny;
  std::vector<double> empty;
  const Time end = Clock::now() + FromSeconds(rig.settings().seconds);
  do {
    tiny.push_back(SecondsFor([&] { gemm.Run(); }));
    empty.push_back(SecondsFor([&] { Must(rig.client().Execute({})); }));
  } while (Clock::now() < end);
  gemm.CheckAnswer();
  return {{"Round trip of a tiny op on resident tensors", "us", Median(tiny) * 1e6,
           "a call with no ops", Median(empty) * 1e6}};
}

}  // namespace kernelserve::service_bench
