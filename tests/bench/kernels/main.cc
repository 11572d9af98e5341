#include <algorithm>
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/core/status.h"
#include "engine/cpu/cpu_platform.h"
#include "engine/cuda/cuda_platform.h"
#include "tests/bench/kernels/bench.h"
#include "tests/bench/kernels/features.h"
#include "tests/bench/kernels/suites.h"

ABSL_FLAG(std::string, device, "auto", "cuda:N, cpu, or auto for the first GPU if there is one.");
ABSL_FLAG(std::vector<std::string>, suite, kernelserve::SuiteNames(), "The built-in cases to run.");
ABSL_FLAG(std::vector<std::string>, cases, {},
          "Cases to run instead, such as 'attention b=4 h=32 hkv=8 s=4096 d=128 causal=1', "
          "'attention s=32 skv=4096 page=16 mask=tree decodes=31', "
          "'gemm m=16 n=4096 k=4096 weight=gptq' or 'sample b=32 v=128256 top_k=50'. Each "
          "'with SETTINGS' after a case adds a variant, timed in turns with it. '-' reads cases "
          "from standard input, one to a line.");
ABSL_FLAG(std::vector<std::string>, backends, {},
          "Which to time. The default leaves out generic, turing and reference, unless the chain "
          "picks them.");
ABSL_FLAG(uint16_t, rounds, 9, "Turns that each backend takes; the median is reported.");
ABSL_FLAG(uint16_t, turn_ms, 10, "About how long a turn lasts. It has from 1 to 500 launches.");
ABSL_FLAG(bool, graphs, true, "On a GPU, replay each turn as a CUDA graph.");
ABSL_FLAG(bool, candidates, false,
          "Also time each other way that autotuning could pick. It needs --graphs.");
ABSL_FLAG(bool, floor, true,
          "Measure the device's bandwidth and matrix rate, and print shares of the floor that they "
          "set.");
ABSL_FLAG(uint64_t, seed, 1, "Draws the shapes of the random suites.");
ABSL_FLAG(bool, features, false,
          "Time nothing, and print which backend takes which attention option.");
ABSL_FLAG(bool, json, false,
          "Print a line of JSON for the ceilings, for each case and for each suite's summary.");

namespace kernelserve {
namespace {

absl::StatusOr<Platform> OpenPlatform(absl::string_view name) {
  if (name == "cpu" || name == "cpu:0") return OpenCpuPlatform();
  if (name == "auto") {
    absl::StatusOr<Platform> gpu = OpenCudaPlatform();
    if (gpu.ok()) return gpu;
    return OpenCpuPlatform();
  }
  int index = 0;
  if (!absl::StartsWith(name, "cuda:") || !absl::SimpleAtoi(name.substr(5), &index) || index < 0) {
    return Invalid("--device is ", Quoted(name), "; give auto, cpu or cuda:N");
  }
  return OpenCudaPlatform(index);
}

absl::Status CheckBackendNames(const Platform& platform, const std::vector<std::string>& names) {
  const auto is_named = [&](const std::unique_ptr<AnyBackend>& backend) {
    return std::ranges::find(names, backend->name()) != names.end();
  };
  if (names.empty() || std::ranges::any_of(platform.backends, is_named)) return absl::OkStatus();
  return Invalid(platform.device->info().name, " has none of the backends in --backends");
}

absl::Status RunCases(Bench& bench, const DeviceInfo& device) {
  const std::vector<std::string> cases = absl::GetFlag(FLAGS_cases);
  if (cases == std::vector<std::string>{"-"}) {
    for (std::string line; std::getline(std::cin, line);) KS_RETURN_IF_ERROR(bench.RunLine(line));
    return absl::OkStatus();
  }
  if (!cases.empty()) return bench.RunSuite("cases", cases);
  std::vector<std::pair<std::string, std::vector<std::string>>> suites;
  for (const std::string& name : absl::GetFlag(FLAGS_suite)) {
    KS_ASSIGN_OR_RETURN(auto lines, Suite(name, device.place, absl::GetFlag(FLAGS_seed)));
    suites.emplace_back(name, std::move(lines));
  }
  for (const auto& [name, lines] : suites) KS_RETURN_IF_ERROR(bench.RunSuite(name, lines));
  return absl::OkStatus();
}

absl::Status RunBenchmarks() {
  const Rules rules{.backends = absl::GetFlag(FLAGS_backends),
                    .rounds = absl::GetFlag(FLAGS_rounds),
                    .seconds_per_turn = absl::GetFlag(FLAGS_turn_ms) * 1e-3,
                    .graphs = absl::GetFlag(FLAGS_graphs),
                    .candidates = absl::GetFlag(FLAGS_candidates) && absl::GetFlag(FLAGS_graphs)};
  if (rules.rounds == 0) return Invalid("--rounds must be above 0");
  KS_ASSIGN_OR_RETURN(const Platform platform, OpenPlatform(absl::GetFlag(FLAGS_device)));
  if (absl::GetFlag(FLAGS_features)) {
    KS_ASSIGN_OR_RETURN(const std::string table, FeatureTable(platform));
    std::cout << table;
    return absl::OkStatus();
  }
  KS_RETURN_IF_ERROR(CheckBackendNames(platform, rules.backends));
  const DeviceInfo& device = platform.device->info();
  const std::unique_ptr<Report> report =
      absl::GetFlag(FLAGS_json) ? MakeJsonReport(device) : MakeTextReport(device);
  Bench bench(platform, rules, *report);
  if (absl::GetFlag(FLAGS_floor)) KS_RETURN_IF_ERROR(bench.MeasureCeilings());
  KS_RETURN_IF_ERROR(RunCases(bench, device));
  return bench.failed() ? absl::InternalError("a backend failed or gave a wrong answer")
                        : absl::OkStatus();
}

}  // namespace
}  // namespace kernelserve

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("times backends side by side, and checks what they compute.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::StrContains(file, "bench/");
  };
  absl::SetFlagsUsageConfig(usage);
  const bool has_arguments = absl::ParseCommandLine(argc, argv).size() > 1;
  const absl::Status status = has_arguments
                                  ? kernelserve::Invalid("it takes only flags; see --help")
                                  : kernelserve::RunBenchmarks();
  if (!status.ok()) std::cerr << "kernelserve-bench: " << status.message() << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
