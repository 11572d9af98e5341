#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"

namespace kernelserve::ctl {

// The flags that every command takes.
struct Common {
  std::string server = "127.0.0.1:50051";
  double timeout_seconds = 120;
  bool json = false;
};

// A command prints its own report. An error means that it has none to print. The values are
// exit statuses.
enum class Verdict : uint8_t { kPassed = 0, kFailed = 1, kMissedObjective = 3 };
using Command = std::function<absl::StatusOr<Verdict>()>;

enum class Placement : uint8_t { kAuto, kShm, kInline, kResident };

absl::StatusOr<client::Client> Connect(const Common& common,
                                       Placement placement = Placement::kAuto);

// Runs the command, reports its error, and returns the process's exit status.
int RunCommand(const Common& common, const Command& command);

}  // namespace kernelserve::ctl
