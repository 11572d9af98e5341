#include "client/kernelctl/load/options.h"

#include "absl/strings/str_split.h"

namespace kernelserve::ctl {
namespace {

constexpr int kMostCallers = 1024;  // Each is a thread.
constexpr int kMostSweepSteps = 20;
constexpr int kClosedLoopCallers = 4;
constexpr int kOpenLoopCallers = 32;

// Values between commas. `element_into` makes the parser for one.
template <typename T, typename MakeParser>
Parser ListInto(std::vector<T>& list, MakeParser element_into) {
  return [&list, element_into](const std::string& text) {
    list.clear();
    for (const absl::string_view part : absl::StrSplit(text, ',')) {
      KS_RETURN_IF_ERROR(element_into(list.emplace_back())(std::string(part)));
    }
    return absl::OkStatus();
  };
}

}  // namespace

std::vector<int> LoadOptions::Concurrencies() const {
  if (!concurrencies.empty()) return concurrencies;
  return {open_loop() ? kOpenLoopCallers : kClosedLoopCallers};
}

absl::Status LoadOptions::Validate() const {
  if (sweep && objectives.empty()) return Invalid("--sweep needs an --objective, such as p99:20ms");
  if (sweep && !rates.empty()) return Invalid("--sweep picks its own rates; leave out --rate");
  if (open_loop() && concurrencies.size() > 1) {
    return Invalid("with --rate or --sweep, --concurrency is one number: the most calls in flight");
  }
  return absl::OkStatus();
}

std::vector<LoadFlag> LoadFlags(LoadOptions& options) {
  const LoadOptions defaults;
  return {
      {"--concurrency", "N,...",
       absl::StrCat("Calls in flight on each server, a step for each N; default ",
                    kClosedLoopCallers, ". In an open loop, the most; default ", kOpenLoopCallers),
       ListInto(options.concurrencies, [](int& count) { return CountInto(count, kMostCallers); })},
      {"--rate", "R,...", "Open loop: send R calls a second, a step for each R",
       ListInto(options.rates, [](double& rate) { return AmountInto(rate, "calls a second"); })},
      {"--duration", "SECONDS", absl::StrCat("Of each step; default ", defaults.duration_seconds),
       AmountInto(options.duration_seconds, "seconds")},
      {"--warm_up_seconds", "SECONDS", "Uncounted load before the first step; default 0",
       AmountInto(options.warm_up_seconds, "seconds", /*may_be_zero=*/true)},
      {"--objective", "pN:TIME,...", "Latency limits such as p99:20ms; a miss exits with 3",
       [&options](const std::string& text) {
         KS_ASSIGN_OR_RETURN(options.objectives, ParseObjectives(text));
         return absl::OkStatus();
       }},
      {"--sweep_steps", "N",
       absl::StrCat("Rates that --sweep tries; default ", defaults.sweep_steps),
       CountInto(options.sweep_steps, kMostSweepSteps)},
      {"--check_every", "N", absl::StrCat("Check one answer in N; default ", defaults.check_every),
       CountInto(options.check_every, kMostCount)},
      {"--html", "FILE", "Also write a report with plots, as one file",
       [&options](const std::string& text) {
         options.html_path = text;
         return text.empty() ? Invalid("it is empty") : absl::OkStatus();
       }}};
}

}  // namespace kernelserve::ctl
