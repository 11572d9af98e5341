#include "server/front/config.h"

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "engine/core/memory.h"
#include "engine/core/status.h"
#include "server/link/worker_flags.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:50051",
          "Where to serve gRPC: HOST:PORT or unix:PATH. Port 0 picks a free port.");
ABSL_FLAG(std::string, metrics_listen, "127.0.0.1:9551",
          "Where to serve /metrics, /healthz and /readyz: HOST:PORT. Port 0 picks a free port.");
ABSL_FLAG(std::string, devices, "auto",
          "A list such as cuda:0,cuda:1 or cpu; the first is the default device. auto is every "
          "GPU, then the CPU.");
ABSL_FLAG(bool, allow_fault_injection, false, "Let Admin.InjectFault break backends, for drills.");
ABSL_FLAG(absl::Duration, watchdog, absl::Seconds(30),
          "Replace a worker that is silent for this long beyond what its op could need.");
ABSL_FLAG(absl::Duration, shutdown_delay, absl::ZeroDuration(),
          "How long to go on taking calls after SIGTERM or SIGINT, while health says NOT_SERVING, "
          "so that a load balancer can notice.");
ABSL_FLAG(absl::Duration, shutdown_grace, absl::Seconds(5),
          "How long running calls may go on after --shutdown_delay.");
ABSL_FLAG(std::string, log_format, "text", "text, or json for one object on each line.");
ABSL_FLAG(bool, log_every_call, false, "Log all calls, not only failed and traced ones.");

ABSL_FLAG(std::string, tls_cert, "",
          "A PEM file with the server's certificate chain; turns on TLS.");
ABSL_FLAG(std::string, tls_key, "", "A PEM file with that certificate's private key.");
ABSL_FLAG(std::string, tls_client_ca, "",
          "A PEM file of authorities; each client must show a certificate that one has signed.");
ABSL_FLAG(std::string, token_file, "",
          "A file of bearer tokens, one on each line; each call must carry one.");
ABSL_FLAG(std::string, admin_token_file, "", "A file of the tokens that may also call Admin.");
ABSL_FLAG(bool, allow_insecure, false,
          "Let --listen go beyond loopback without both TLS and a check of who calls.");

ABSL_FLAG(int64_t, max_message_bytes, int64_t{256} << 20,
          "The largest request, and the most inline output in a reply. At most 1 GiB.");
ABSL_FLAG(int64_t, max_items, 16384, "The most ops in one call or program.");
ABSL_FLAG(int64_t, max_rank, kernelserve::kMaxRank, "The most dimensions in a tensor. At most 8.");
ABSL_FLAG(int64_t, max_tensor_bytes, int64_t{64} << 30,
          "The largest tensor, counting broadcast elements as if they were stored.");
ABSL_FLAG(double, max_op_flops, 1e15, "The most arithmetic in one op.");
ABSL_FLAG(int64_t, max_calls, 1024, "The most calls that may be queued or running.");
ABSL_FLAG(int64_t, max_queued_bytes, int64_t{4} << 30, "The most bytes in those calls' requests.");
ABSL_FLAG(int64_t, max_calls_per_lease, 256,
          "--max_calls for one lease, or for one connection's calls that have none.");
ABSL_FLAG(int64_t, max_queued_bytes_per_lease, int64_t{1} << 30,
          "--max_queued_bytes for one lease, or for one connection's calls that have none.");
ABSL_FLAG(int64_t, max_streams, 1024, "The most open streams.");
ABSL_FLAG(
    int64_t, max_rings, 1024,
    "The most connections through shared memory, of 132 KiB each. Past it, clients use gRPC.");
ABSL_FLAG(int64_t, max_leases, 1024, "The most leases.");
ABSL_FLAG(int64_t, max_leases_per_user, 0,
          "The most leases of one user of this machine, other than root and the server's own; 0 is "
          "a quarter of --max_leases.");
ABSL_FLAG(int64_t, max_buffers, 4096, "The most shared buffers, over all leases.");
ABSL_FLAG(int64_t, max_tensors, 262144, "The most resident tensors on each device.");
ABSL_FLAG(int64_t, max_publications, 1024, "The most names that tensors are published under.");
ABSL_FLAG(int64_t, max_handles, 1048576,
          "The most references to published tensors: one for each key of a publication, and one "
          "more for each time that it is opened.");
ABSL_FLAG(int64_t, max_shared_bytes, 0,
          "The most bytes in shared buffers; 0 is a quarter of the host's memory.");
ABSL_FLAG(int64_t, max_resident_bytes, 0,
          "The most memory held for resident tensors on each device; 0 is 90% of a GPU's memory, "
          "or half of the host's.");
ABSL_FLAG(int64_t, max_program_bytes, int64_t{4} << 30,
          "The most host memory for stored programs, over all leases; an op takes about 16 KiB.");
ABSL_FLAG(absl::Duration, default_lease_ttl, absl::Seconds(60),
          "How long a lease lasts with no sign of its client, unless that asks for another time.");
ABSL_FLAG(absl::Duration, max_lease_ttl, absl::Hours(24), "The longest that a client may ask for.");
ABSL_FLAG(absl::Duration, max_client_pause, absl::Hours(1),
          "Close a connection whose client answers no ping for this long.");

namespace kernelserve {
namespace {

// Reads flags, and remembers the first that is out of range.
class FlagReader {
 public:
  template <typename T>
  T InRange(const absl::Flag<T>& flag, T least, T most) {
    const T value = absl::GetFlag(flag);
    if (!(value >= least && value <= most)) {
      status_.Update(Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " is ",
                             absl::UnparseFlag<T>(value), "; it must be from ",
                             absl::UnparseFlag<T>(least), " to ", absl::UnparseFlag<T>(most)));
    }
    return value;
  }

  int64_t Count(const absl::Flag<int64_t>& flag, int64_t least = 1, int64_t most = kHuge) {
    return InRange(flag, least, most);
  }

  // Under 2^32 milliseconds, which is how the wire carries a lease's time.
  Duration Span(const absl::Flag<absl::Duration>& flag,
                absl::Duration least = absl::Milliseconds(1)) {
    return absl::ToChronoNanoseconds(InRange(flag, least, absl::Hours(1000)));
  }

  const absl::Status& status() const { return status_; }

 private:
  static constexpr int64_t kHuge = int64_t{1} << 50;
  absl::Status status_;
};

Limits ReadLimits(FlagReader& flags) {
  // A request and the seeds picked for it must fit in one protobuf, which is under 2 GiB.
  constexpr int64_t kLargestMessage = int64_t{1} << 30;
  Limits limits{.max_message_bytes = flags.Count(FLAGS_max_message_bytes, 1024, kLargestMessage),
                .max_items = flags.Count(FLAGS_max_items, 1, 65536),
                .max_rank = flags.Count(FLAGS_max_rank, 1, kMaxRank),
                .max_tensor_bytes = flags.Count(FLAGS_max_tensor_bytes),
                .max_op_flops = flags.InRange(FLAGS_max_op_flops, 1.0, 1e30),
                .max_calls = flags.Count(FLAGS_max_calls),
                .max_queued_bytes = flags.Count(FLAGS_max_queued_bytes),
                .max_calls_per_lease = flags.Count(FLAGS_max_calls_per_lease),
                .max_queued_bytes_per_lease = flags.Count(FLAGS_max_queued_bytes_per_lease),
                .max_streams = flags.Count(FLAGS_max_streams, 0),
                .max_leases = flags.Count(FLAGS_max_leases),
                .max_buffers = flags.Count(FLAGS_max_buffers, 0),
                .max_tensors = flags.Count(FLAGS_max_tensors, 0),
                .max_shared_bytes = flags.Count(FLAGS_max_shared_bytes, 0),
                .max_resident_bytes = flags.Count(FLAGS_max_resident_bytes, 0),
                .max_program_bytes = flags.Count(FLAGS_max_program_bytes, 0),
                .default_lease_ttl = flags.Span(FLAGS_default_lease_ttl),
                .max_lease_ttl = flags.Span(FLAGS_max_lease_ttl),
                .max_leases_per_user = flags.Count(FLAGS_max_leases_per_user, 0),
                // gRPC takes it as an int of milliseconds.
                .max_client_pause = absl::ToChronoNanoseconds(
                    flags.InRange(FLAGS_max_client_pause, absl::Seconds(1), absl::Hours(500))),
                .max_publications = flags.Count(FLAGS_max_publications, 0),
                .max_handles = flags.Count(FLAGS_max_handles, 0),
                .max_rings = flags.Count(FLAGS_max_rings, 0)};
  if (limits.max_leases_per_user == 0) limits.max_leases_per_user = (limits.max_leases + 3) / 4;
  if (limits.max_shared_bytes == 0) limits.max_shared_bytes = HostMemoryBytes() / 4;
  limits.max_scratch_bytes = EngineOptionsFromFlags().value_or(EngineOptions()).max_scratch_bytes;
  limits.default_lease_ttl = std::min(limits.default_lease_ttl, limits.max_lease_ttl);
  return limits;
}

Security ReadSecurity() {
  return {.tls_cert = absl::GetFlag(FLAGS_tls_cert),
          .tls_key = absl::GetFlag(FLAGS_tls_key),
          .tls_client_ca = absl::GetFlag(FLAGS_tls_client_ca),
          .token_file = absl::GetFlag(FLAGS_token_file),
          .admin_token_file = absl::GetFlag(FLAGS_admin_token_file),
          .allow_insecure = absl::GetFlag(FLAGS_allow_insecure)};
}

absl::StatusOr<LogFormat> ReadLogFormat() {
  const std::string name = absl::GetFlag(FLAGS_log_format);
  if (name == "text") return LogFormat::kText;
  if (name == "json") return LogFormat::kJson;
  return Invalid("--log_format is ", Quoted(name), "; the choices are text, json");
}

}  // namespace

absl::StatusOr<Config> ParseConfig(int argc, char** argv) {
  absl::SetProgramUsageMessage("runs attention, GEMM and sampling for other programs, over gRPC.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::StrContains(file, "server/");
  };
  usage.normalize_filename = [](absl::string_view file) {
    return std::string(file.substr(std::min(file.rfind("server/"), file.size())));
  };
  usage.version_string = [] { return absl::StrCat("kernelserve ", Version(), "\n"); };
  absl::SetFlagsUsageConfig(usage);
  if (const std::vector<char*> rest = absl::ParseCommandLine(argc, argv); rest.size() > 1) {
    return Invalid("unexpected argument ", Quoted(rest[1]), "; see --help");
  }

  KS_RETURN_IF_ERROR(WorkerOptionsFromFlags().status());
  KS_ASSIGN_OR_RETURN(const EngineOptions engine, EngineOptionsFromFlags());
  KS_ASSIGN_OR_RETURN(const LogFormat log_format, ReadLogFormat());
  FlagReader flags;
  Config config{.listen = absl::GetFlag(FLAGS_listen),
                .metrics_listen = absl::GetFlag(FLAGS_metrics_listen),
                .devices = absl::GetFlag(FLAGS_devices),
                .allow_fault_injection = absl::GetFlag(FLAGS_allow_fault_injection),
                .watchdog = flags.Span(FLAGS_watchdog),
                .shutdown_delay = flags.Span(FLAGS_shutdown_delay, absl::ZeroDuration()),
                .shutdown_grace = flags.Span(FLAGS_shutdown_grace),
                .log_format = log_format,
                .log_every_call = absl::GetFlag(FLAGS_log_every_call),
                .security = ReadSecurity(),
                .limits = ReadLimits(flags),
                .breaker = engine.breaker,
                .worker_arguments = WorkerArguments()};
  KS_RETURN_IF_ERROR(flags.status());
  return config;
}

absl::string_view Version() { return KERNELSERVE_VERSION; }

}  // namespace kernelserve
