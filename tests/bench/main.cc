#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "engine/core/status.h"
#include "engine/cpu/cpu_platform.h"
#include "engine/cuda/cuda_platform.h"
#include "tests/bench/cases.h"
#include "tests/bench/contest.h"
#include "tests/bench/features.h"

ABSL_FLAG(std::string, device, "auto", "cuda:N, cpu, or auto for the first GPU if there is one.");
ABSL_FLAG(std::vector<std::string>, suite,
          std::vector<std::string>({"attention", "attention_backward", "gemm", "sample"}),
          "The built-in cases to run.");
ABSL_FLAG(std::vector<std::string>, cases, {},
          "Cases to run instead, such as 'attention b=4 h=32 hkv=8 s=4096 d=128 causal=1', "
          "'gemm m=16 n=4096 k=4096 dtype=float16' or 'sample b=32 v=128256 top_k=50'. '-' reads "
          "them from standard input, one to a line.");
ABSL_FLAG(std::vector<std::string>, backends, {},
          "Which to time; the default is all but reference.");
ABSL_FLAG(uint16_t, rounds, 9, "Turns that each backend takes; the median is reported.");
ABSL_FLAG(bool, features, false,
          "Time nothing, and print which backend takes which attention option.");
ABSL_FLAG(bool, json, false, "Print one JSON object for each case, on a line of its own.");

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

void PrintRows(const std::string& line, const Contest& contest, const std::vector<Score>& scores) {
  const Score* first = nullptr;
  for (const Score& score : scores) {
    absl::PrintF("%-52s %-9s ", &score == scores.data() ? line : "", score.backend);
    if (!score.declined.empty()) {
      absl::PrintF("declined: %s\n", score.declined);
      continue;
    }
    if (first == nullptr) first = &score;
    const double median = score.median();
    absl::PrintF("%11.1f %6.1f%% %8.2f %7.0f %7.2fx\n", median * 1e6,
                 (score.seconds.back() - score.seconds.front()) / median * 100,
                 contest.flops() / median * 1e-12, contest.bytes() / median * 1e-9,
                 first->median() / median);
  }
}

void PrintJson(const std::string& line, const DeviceInfo& device, const Contest& contest,
               const std::vector<Score>& scores) {
  nlohmann::json report = {{"case", line},
                           {"device", device.description},
                           {"flops", contest.flops()},
                           {"bytes", contest.bytes()}};
  for (const Score& score : scores) {
    report["backends"][score.backend] =
        score.declined.empty()
            ? nlohmann::json{{"median_seconds", score.median()}, {"seconds", score.seconds}}
            : nlohmann::json{{"declined", score.declined}};
  }
  std::cout << report << '\n';
}

class Bench {
 public:
  explicit Bench(const Platform& platform) : platform_(platform) {}

  // A case that repeats the last one is only timed again, so that a script can take turns with it.
  absl::Status Run(const std::string& line) {
    if (contest_ == nullptr || line != line_) {
      contest_ = nullptr;
      KS_ASSIGN_OR_RETURN(const Op op, ParseCase(line));
      KS_ASSIGN_OR_RETURN(contest_, Contest::Prepare(platform_, op, absl::GetFlag(FLAGS_backends)));
      line_ = line;
    }
    KS_ASSIGN_OR_RETURN(const std::vector<Score> scores,
                        contest_->Race(absl::GetFlag(FLAGS_rounds)));
    if (absl::GetFlag(FLAGS_json)) {
      PrintJson(line, platform_.device->info(), *contest_, scores);
    } else {
      PrintRows(line, *contest_, scores);
    }
    std::cout.flush();
    return absl::OkStatus();
  }

 private:
  const Platform& platform_;
  std::string line_;
  std::unique_ptr<Contest> contest_;
};

absl::Status RunBenchmarks() {
  if (absl::GetFlag(FLAGS_rounds) == 0) return Invalid("--rounds must be above 0");
  KS_ASSIGN_OR_RETURN(const Platform platform, OpenPlatform(absl::GetFlag(FLAGS_device)));
  if (absl::GetFlag(FLAGS_features)) {
    KS_ASSIGN_OR_RETURN(const std::string table, FeatureTable(platform));
    std::cout << table;
    return absl::OkStatus();
  }
  const DeviceInfo& device = platform.device->info();
  std::vector<std::string> lines = absl::GetFlag(FLAGS_cases);
  if (lines.empty()) {
    for (const std::string& name : absl::GetFlag(FLAGS_suite)) {
      KS_ASSIGN_OR_RETURN(const std::vector<std::string> suite, Suite(name, device.place));
      lines.insert(lines.end(), suite.begin(), suite.end());
    }
  }
  if (!absl::GetFlag(FLAGS_json)) {
    absl::PrintF("%s: %s\n%-52s %-9s %11s %7s %8s %7s %8s\n", device.name, device.description,
                 "case", "backend", "median us", "spread", "TFLOP/s", "GB/s", "speed");
  }
  Bench bench(platform);
  for (std::string& line : lines) {
    if (line != "-") {
      KS_RETURN_IF_ERROR(WithContext(Quoted(line), bench.Run(line)));
      continue;
    }
    while (std::getline(std::cin, line))
      KS_RETURN_IF_ERROR(WithContext(Quoted(line), bench.Run(line)));
  }
  return absl::OkStatus();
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
