#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/unique_fd.h"

namespace kernelserve {

// The folder that holds kernelserve and kernelctl: ../bin, from the running test program.
std::filesystem::path ProgramFolder();

// A real kernelserve with its workers, on free loopback ports. Destroying it stops the server.
class ServerProcess {
 public:
  // `flags` follow, and so override, --devices=cpu and --allow_fault_injection. Waits for the ready
  // line; if the server exits instead, the error holds its exit status and its log.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Start(
      const std::vector<std::string>& flags = {},
      const std::filesystem::path& programs = ProgramFolder());
  ~ServerProcess();

  const std::string& address() const { return address_; }
  const std::string& metrics_address() const { return metrics_address_; }
  pid_t pid() const { return pid_; }

  // All that it has written to standard error.
  std::string Log() const;

  // Sends `signal` and waits. Returns the exit status, or 128 plus the signal that ended it;
  // or -1 if its teardown stalled, which the server's own status of 0 would hide.
  int Stop(int signal);

 private:
  ServerProcess() = default;

  pid_t pid_ = 0;
  UniqueFd log_;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace kernelserve
