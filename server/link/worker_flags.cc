#include "server/link/worker_flags.h"

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/time/time.h"
#include "engine/core/status.h"

ABSL_FLAG(absl::Duration, breaker_delay, absl::Seconds(30),
          "How long a tripped breaker stays open before its self-test; doubles with each trip.");
ABSL_FLAG(absl::Duration, breaker_max_delay, absl::Minutes(30),
          "The longest that the delay grows.");
ABSL_FLAG(absl::Duration, breaker_healthy_period, absl::Minutes(5),
          "Each stretch of this length with no trip takes one doubling back.");
ABSL_FLAG(int64_t, max_scratch_bytes, kernelserve::EngineOptions().max_scratch_bytes,
          "Memory that one op may use for copies of its tensors and for workspace.");
ABSL_FLAG(uint16_t, cpu_threads, 0, "Threads in each CPU worker; 0 is one for each core.");

namespace kernelserve {

absl::StatusOr<EngineOptions> EngineOptionsFromFlags() {
  const auto duration = [](const absl::Flag<absl::Duration>& flag) {
    return absl::ToChronoNanoseconds(std::min(absl::GetFlag(flag), absl::Hours(24 * 365)));
  };
  const EngineOptions options{.breaker = {.first_delay = duration(FLAGS_breaker_delay),
                                          .max_delay = duration(FLAGS_breaker_max_delay),
                                          .healthy_period = duration(FLAGS_breaker_healthy_period)},
                              .max_scratch_bytes = absl::GetFlag(FLAGS_max_scratch_bytes)};
  const BreakerPolicy& breaker = options.breaker;
  if (std::min({breaker.first_delay, breaker.max_delay, breaker.healthy_period}) <= Duration()) {
    return Invalid(
        "--breaker_delay, --breaker_max_delay and --breaker_healthy_period must be above 0");
  }
  if (options.max_scratch_bytes <= 0) return Invalid("--max_scratch_bytes must be above 0");
  return options;
}

int CpuThreadsFromFlags() { return absl::GetFlag(FLAGS_cpu_threads); }

std::vector<std::string> WorkerArguments() {
  std::vector<std::string> arguments;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (flag->Filename() == absl::GetFlagReflectionHandle(FLAGS_cpu_threads).Filename()) {
      arguments.push_back(absl::StrCat("--", name, "=", flag->CurrentValue()));
    }
  }
  return arguments;
}

}  // namespace kernelserve
