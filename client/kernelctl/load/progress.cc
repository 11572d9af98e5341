#include "client/kernelctl/load/progress.h"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/kernelctl/text.h"

namespace kernelserve::ctl {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress(std::string title, const Pace& pace, bool quiet)
    : title_(std::move(title)),
      seconds_(pace.seconds),
      quiet_(quiet),
      on_terminal_(isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (on_terminal_ && !quiet_) std::cerr << kEraseLine;
}

void Progress::CountSuccess(Duration latency) {
  calls_.fetch_add(1, std::memory_order_relaxed);
  latency_.fetch_add(latency.count(), std::memory_order_relaxed);
}

void Progress::Show() {
  const Reading now{.calls = calls_, .latency = latency_};
  const double interval = ToSeconds(now.time - shown_.time);
  if (quiet_ || interval < (on_terminal_ ? 0.5 : 2)) return;
  const auto calls = static_cast<double>(now.calls - shown_.calls);
  const double latency = ToSeconds(Duration(now.latency - shown_.latency));
  const std::string line = absl::StrFormat(
      "%s: %.0f of %g s, %.0f calls/s, mean %s, %d errors", title_, ToSeconds(now.time - start_),
      seconds_, calls / interval, calls > 0 ? FormatSeconds(latency / calls) : "-", errors_.load());
  shown_ = now;
  if (on_terminal_) {
    std::cerr << kEraseLine << line;
  } else {
    PrintNote(line);
  }
}

}  // namespace kernelserve::ctl
