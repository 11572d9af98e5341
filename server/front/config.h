#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chain/breaker.h"
#include "engine/core/clock.h"
#include "server/front/observability/log.h"

namespace kernelserve {

// Each member of these structs holds the flag of the same name; see config.cc.
struct Limits {
  int64_t max_message_bytes, max_items, max_rank, max_tensor_bytes;
  double max_op_flops;
  int64_t max_calls, max_queued_bytes, max_calls_per_lease, max_queued_bytes_per_lease;
  int64_t max_streams, max_leases, max_buffers, max_tensors;
  int64_t max_shared_bytes, max_resident_bytes, max_program_bytes;
  Duration default_lease_ttl, max_lease_ttl;
  int64_t max_leases_per_user;
  Duration max_client_pause;
  int64_t max_publications, max_handles, max_rings;
  int64_t max_scratch_bytes;  // Workers enforce it.
};

struct Security {
  std::string tls_cert, tls_key, tls_client_ca, token_file, admin_token_file;
  bool allow_insecure = false;

  bool authenticates_clients() const { return !token_file.empty() || !tls_client_ca.empty(); }
};

struct Config {
  std::string listen, metrics_listen, devices;
  bool allow_fault_injection;
  Duration watchdog, shutdown_delay, shutdown_grace;
  LogFormat log_format;
  bool log_every_call;
  Security security;
  Limits limits;
  BreakerPolicy breaker;
  std::vector<std::string> worker_arguments;
};

// Parses the command line. Exits for --help, --version and a flag that is unknown or malformed.
absl::StatusOr<Config> ParseConfig(int argc, char** argv);

absl::string_view Version();

}  // namespace kernelserve
