#include "client/kernelctl/load/report.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/kernelctl/json.h"
#include "client/kernelctl/text.h"

namespace kernelserve::ctl {
namespace {

// Named durations, in seconds.
using Times = std::vector<std::pair<std::string, double>>;

Times Latencies(const Tally& tally) {
  return {{"p50", Percentile(tally.latencies, 50)},
          {"p90", Percentile(tally.latencies, 90)},
          {"p99", Percentile(tally.latencies, 99)},
          {"max", Percentile(tally.latencies, 100)}};
}

Times Means(const Tally& tally) {
  const auto calls = static_cast<double>(std::max<size_t>(tally.latencies.size(), 1));
  return {{"queue", tally.queue / calls},
          {"transfer", tally.transfer / calls},
          {"kernel", tally.kernel / calls},
          {"total", std::reduce(tally.latencies.begin(), tally.latencies.end()) / calls}};
}

double CallsPerSecond(const LoadReport& report) {
  return static_cast<double>(report.tally.latencies.size()) / report.seconds;
}

std::string AsText(const Times& times) {
  return absl::StrJoin(times, ", ", [](std::string* text, const auto& time) {
    absl::StrAppend(text, time.first, " ", FormatSeconds(time.second));
  });
}

Json AsJson(const Times& times) {
  Json json;
  for (const auto& [name, seconds] : times) json[name + "_seconds"] = seconds;
  return json;
}

}  // namespace

void PrintAsText(const LoadReport& report) {
  const Tally& tally = report.tally;
  const double rate = CallsPerSecond(report);
  const double flops = rate * report.flops_per_call;
  Table table = {
      {"load", absl::StrFormat("concurrency %d for %s, on %s, transport %s", report.concurrency,
                               FormatSeconds(report.seconds), report.device, report.transport)},
      {"throughput",
       absl::StrFormat("%.1f calls/s, %.1f %cFLOP/s", rate, flops / (flops < 1e12 ? 1e9 : 1e12),
                       flops < 1e12 ? 'G' : 'T')},
      {"latency", AsText(Latencies(tally))},
      {"mean", AsText(Means(tally))}};
  for (const auto& [backend, count] : tally.backends) {
    table.push_back({"backend", absl::StrCat(backend, " answered ", count)});
  }
  for (const auto& [code, errors] : tally.errors) {
    table.push_back(
        {"errors", absl::StrCat(errors.count, " ", code, ", such as: ", errors.example)});
  }
  if (tally.errors.empty()) table.push_back({"errors", "none"});
  table.push_back({"checked", absl::StrFormat("%d of %d answers; %d wrong", report.checks.checked,
                                              tally.latencies.size(), report.checks.wrong)});
  if (report.checks.wrong > 0) table.push_back({"wrong answer", report.checks.first_wrong});
  PrintLine(report.summary);
  PrintTable(table);
}

void PrintAsJson(const LoadReport& report) {
  const Tally& tally = report.tally;
  Json json = {{"op", report.op},
               {"device", report.device},
               {"transport", report.transport},
               {"concurrency", report.concurrency},
               {"seconds", report.seconds},
               {"calls", tally.latencies.size()},
               {"calls_per_second", CallsPerSecond(report)},
               {"flops_per_second", CallsPerSecond(report) * report.flops_per_call},
               {"latency", AsJson(Latencies(tally))},
               {"timing", AsJson(Means(tally))},
               {"backends", tally.backends},
               {"errors", Json::object()},
               {"checked", report.checks.checked},
               {"wrong", report.checks.wrong}};
  for (const auto& [code, errors] : tally.errors) {
    json["errors"][code] = {{"count", errors.count}, {"example", errors.example}};
  }
  if (report.checks.wrong > 0) json["first_wrong"] = report.checks.first_wrong;
  PrintJson(json);
}

}  // namespace kernelserve::ctl
