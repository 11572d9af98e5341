#include "client/kernelctl/commands/command.h"

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <new>
#include <system_error>

#include "client/kernelctl/json.h"
#include "client/kernelctl/text.h"

namespace kernelserve::ctl {
namespace {

absl::StatusOr<Verdict> CatchExhaustion(const Command& command) {
  try {
    return command();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::system_error& error) {  // A thread could not start.
    return absl::ResourceExhaustedError(error.what());
  }
}

}  // namespace

absl::StatusOr<client::Client> Connect(const Common& common, Placement placement) {
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(common.timeout_seconds));
  client::Options options{.timeout = timeout};
  options.connect_timeout = std::min(options.connect_timeout, timeout);
  if (placement == Placement::kShm) options.transport = client::Transport::kShm;
  if (placement == Placement::kInline) options.transport = client::Transport::kInline;
  return client::Client::Connect(common.server, options);
}

int RunCommand(const Common& common, const Command& command) {
  const absl::StatusOr<Verdict> verdict = CatchExhaustion(command);
  if (!verdict.ok()) {
    PrintNote(verdict.status().ToString());
    if (common.json) PrintJson({{"error", ToJson(verdict.status())}});
    return EXIT_FAILURE;
  }
  if (!std::cout.flush()) {
    PrintNote("cannot write to standard output");
    return EXIT_FAILURE;
  }
  return static_cast<int>(*verdict);
}

}  // namespace kernelserve::ctl
