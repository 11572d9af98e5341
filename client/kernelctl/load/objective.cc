#include "client/kernelctl/load/objective.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {

std::string Objective::Name() const { return percent == 100 ? "max" : absl::StrCat("p", percent); }

absl::StatusOr<std::vector<Objective>> ParseObjectives(absl::string_view text) {
  std::vector<Objective> objectives;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(part, absl::MaxSplits(':', 1));
    double percent = 100;
    absl::Duration limit;
    const bool named = sides.first == "max" || (absl::ConsumePrefix(&sides.first, "p") &&
                                                absl::SimpleAtod(sides.first, &percent));
    if (!named || !(percent > 0 && percent <= 100) || !absl::ParseDuration(sides.second, &limit) ||
        limit <= absl::ZeroDuration() || limit == absl::InfiniteDuration()) {
      return Invalid("expected a percentile and a time with its unit, such as p99:20ms or max:1s, ",
                     "but got ", Quoted(part));
    }
    objectives.push_back({percent, absl::ToDoubleSeconds(limit)});
  }
  return objectives;
}

}  // namespace kernelserve::ctl
