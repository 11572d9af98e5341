#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/core/status.h"
#include "engine/wire/enums.h"
#include "kernelserve/v1/admin.grpc.pb.h"
#include "server/front/grpc/handler.h"
#include "server/front/grpc/services.h"
#include "server/front/observability/log.h"

namespace kernelserve {
namespace {

struct Match {
  v1::BackendKey key;
  BackendState* state;

  std::string Label() const {
    return absl::StrCat(key.op(), " on ", key.device(), ": ", key.backend());
  }
};

std::vector<Match> BackendsOf(const ServedDevice& device) {
  std::vector<Match> matches;
  for (BackendState& state : device.supervisor->table().backends()) {
    v1::BackendKey& key = matches.emplace_back(Match{.state = &state}).key;
    key.set_op(state.op.Get());
    key.set_backend(state.backend.Get());
    key.set_device(device.name());
  }
  return matches;
}

// Keeps the matches whose `part` is `wanted`, unless that is empty.
absl::Status Narrow(std::vector<Match>& matches, absl::string_view field, const std::string& wanted,
                    const std::string& (v1::BackendKey::*part)() const) {
  if (wanted.empty()) return absl::OkStatus();
  std::set<std::string> known;
  for (const Match& match : matches) known.insert((match.key.*part)());
  std::erase_if(matches, [&](const Match& match) { return (match.key.*part)() != wanted; });
  if (!matches.empty()) return absl::OkStatus();
  return Invalid(field, " is ", Quoted(wanted), "; the choices are ",
                 ListChoices({known.begin(), known.end()}, wanted));
}

void Describe(const Match& match, v1::BackendInfo& info) {
  *info.mutable_key() = match.key;
  info.set_enabled(match.state->enabled.load());
  info.set_breaker_state(ToWire(match.state->breaker.state()));
  info.set_fault(ToWire(match.state->fault.Peek()));
}

void Describe(const Match& match, v1::Breaker& info) {
  const Breaker& breaker = match.state->breaker;
  *info.mutable_key() = match.key;
  info.set_state(ToWire(breaker.state()));
  info.set_trips(breaker.trips());
  info.set_reason(breaker.reason());
  if (info.state() == v1::BREAKER_STATE_OPEN) {
    info.set_retry_in_seconds(std::max(ToSeconds(breaker.retry_at() - Clock::now()), 0.0));
  }
}

void Describe(const Match& match, v1::BackendStats& info) {
  BackendStats& stats = match.state->stats;
  *info.mutable_key() = match.key;
  info.set_success(stats[Outcome::kSuccess].since_reset());
  info.set_declined(stats[Outcome::kDeclined].since_reset());
  info.set_failed(stats[Outcome::kFailed].since_reset());
  info.set_skipped(stats[Outcome::kSkipped].since_reset());
  info.set_kernel_seconds(static_cast<double>(stats.kernel_nanoseconds.since_reset()) * 1e-9);
}

void Describe(const ServedDevice& device, v1::DeviceInfo& info) {
  const Supervisor::WorkerStatus worker = device.supervisor->worker_status();
  info.set_name(device.name());
  info.set_description(device.supervisor->hello().description());
  info.set_memory_bytes(device.supervisor->hello().memory_bytes());
  info.set_resident_bytes(device.residents->bytes_in_use());
  info.set_serving(worker.pid != 0);
  info.set_worker_pid(worker.pid);
  info.set_worker_restarts(worker.restarts);
  info.set_out_of_service(std::string(worker.out_of_service.message()));
  for (const Match& match : BackendsOf(device)) Describe(match, *info.add_backends());
}

void Describe(const Leases::Summary& lease, v1::LeaseInfo& info) {
  info.set_id(lease.number);
  info.set_holder(lease.holder);
  info.set_age_seconds(ToSeconds(lease.age));
  info.set_held(!lease.ends_in);
  info.set_ends_in_seconds(ToSeconds(lease.ends_in.value_or(Duration())));
  info.set_resident_bytes(lease.resident_bytes);
  info.set_shared_bytes(lease.shared_bytes);
  info.set_tensors(lease.tensors);
  info.set_buffers(lease.buffers);
  info.set_programs(lease.programs);
  info.set_published_bytes(lease.published_bytes);
}

void Describe(const JobSummary& job, Leases& leases, v1::JobInfo& info) {
  info.set_id(job.id);
  info.set_running(job.running);
  info.set_work(job.work);
  info.set_ops(job.ops);
  info.set_ops_done(job.ops_done);
  info.set_caller(job.lease_number != 0 ? leases.HolderOf(job.lease_number) : job.caller);
  info.set_lease(job.lease_number);
  info.set_priority(job.priority);
  info.set_age_seconds(ToSeconds(Clock::now() - job.arrival));
  info.set_abandoned(job.abandoned);
}

class AdminService final : public Handler {
 public:
  explicit AdminService(const FrontParts& parts)
      : Handler(parts, std::make_unique<RawServiceOf<v1::Admin>>()), parts_(parts) {
    Route(&AdminService::GetInfo);
    Route(&AdminService::GetStats);
    Route(&AdminService::ResetStats);
    Route(&AdminService::SetBackendEnabled);
    Route(&AdminService::GetBreakers);
    Route(&AdminService::ResetBreakers);
    Route(&AdminService::InjectFault);
    Route(&AdminService::ListJobs);
    Route(&AdminService::CancelJob);
    Route(&AdminService::ListLeases);
    Route(&AdminService::EndLease);
  }

 private:
  absl::Status GetInfo(const Call& /*call*/, v1::GetInfoRequest& /*request*/,
                       v1::GetInfoResponse& response) {
    response.set_version(std::string(Version()));
    response.set_fault_injection_allowed(parts_.config.allow_fault_injection);
    for (const ServedDevice& device : parts_.fleet.devices()) {
      Describe(device, *response.add_devices());
    }
    const Limits& limits = parts_.config.limits;
    v1::Limits& wire = *response.mutable_limits();
    wire.set_max_message_bytes(limits.max_message_bytes);
    wire.set_max_items(limits.max_items);
    wire.set_max_rank(limits.max_rank);
    wire.set_max_tensor_bytes(limits.max_tensor_bytes);
    wire.set_max_op_flops(limits.max_op_flops);
    return absl::OkStatus();
  }

  absl::Status GetStats(const Call& /*call*/, v1::GetStatsRequest& request,
                        v1::GetStatsResponse& response) {
    return ForEachMatch(request.filter(),
                        [&](const Match& match) { Describe(match, *response.add_stats()); });
  }

  absl::Status ResetStats(const Call& /*call*/, v1::ResetStatsRequest& request,
                          v1::ResetStatsResponse& /*response*/) {
    return ForEachMatch(request.filter(), [](const Match& match) { match.state->stats.Reset(); });
  }

  absl::Status SetBackendEnabled(const Call& /*call*/, v1::SetBackendEnabledRequest& request,
                                 v1::SetBackendEnabledResponse& response) {
    KS_RETURN_IF_ERROR(RequireBackend(request.filter()));
    if (!request.has_enabled()) return Invalid("enabled is required");
    return ForEachMatch(request.filter(), [&](const Match& match) {
      match.state->enabled.store(request.enabled());
      Log(Severity::kInfo, match.Label(), request.enabled() ? ": enabled" : ": disabled");
      Describe(match, *response.add_backends());
    });
  }

  absl::Status GetBreakers(const Call& /*call*/, v1::GetBreakersRequest& request,
                           v1::GetBreakersResponse& response) {
    return ForEachMatch(request.filter(),
                        [&](const Match& match) { Describe(match, *response.add_breakers()); });
  }

  absl::Status ResetBreakers(const Call& /*call*/, v1::ResetBreakersRequest& request,
                             v1::ResetBreakersResponse& response) {
    return ForEachMatch(request.filter(), [&](const Match& match) {
      if (match.state->breaker.state() != BreakerState::kClosed) {
        Log(Severity::kInfo, match.Label(), ": breaker reset by an operator");
      }
      match.state->breaker.Reset();
      Describe(match, *response.add_breakers());
    });
  }

  absl::Status InjectFault(const Call& /*call*/, v1::InjectFaultRequest& request,
                           v1::InjectFaultResponse& response) {
    KS_RETURN_IF_ERROR(CheckFault(request));
    return ForEachMatch(request.filter(), [&](const Match& match) {
      match.state->fault.Set(FromWire(request.fault()),
                             request.has_count() ? std::optional(request.count()) : std::nullopt);
      Log(Severity::kWarning, match.Label(), ": injected ", v1::Fault_Name(request.fault()));
      Describe(match, *response.add_backends());
    });
  }

  absl::Status ListJobs(const Call& /*call*/, v1::ListJobsRequest& /*request*/,
                        v1::ListJobsResponse& response) {
    for (const ServedDevice& device : parts_.fleet.devices()) {
      for (const JobSummary& job : device.supervisor->Jobs()) {
        v1::JobInfo& info = *response.add_jobs();
        info.set_device(device.name());
        Describe(job, parts_.leases, info);
      }
    }
    auto& jobs = *response.mutable_jobs();
    std::sort(jobs.pointer_begin(), jobs.pointer_end(),
              [](const auto* left, const auto* right) { return left->id() < right->id(); });
    return absl::OkStatus();
  }

  absl::Status CancelJob(const Call& /*call*/, v1::CancelJobRequest& request,
                         v1::CancelJobResponse& /*response*/) {
    if (request.id() == 0) return Invalid("id is required");
    const auto is_it = [&](const Job& job) { return job.message.job().id() == request.id(); };
    for (const ServedDevice& device : parts_.fleet.devices()) {
      if (!device.supervisor->CancelJobs(is_it)) continue;
      Log(Severity::kInfo, "job ", request.id(), " on ", device.name(),
          ": cancelled by an operator");
      return absl::OkStatus();
    }
    return absl::NotFoundError(absl::StrCat("job ", request.id(), " has ended, or never was"));
  }

  absl::Status ListLeases(const Call& /*call*/, v1::ListLeasesRequest& /*request*/,
                          v1::ListLeasesResponse& response) {
    for (const auto& lease : parts_.leases.List()) Describe(lease, *response.add_leases());
    for (v1::PublicationInfo& info : parts_.publications.List())
      *response.add_publications() = std::move(info);
    return absl::OkStatus();
  }

  absl::Status EndLease(const Call& /*call*/, v1::EndLeaseRequest& request,
                        v1::EndLeaseResponse& /*response*/) {
    if (request.id() == 0) return Invalid("id is required");
    if (parts_.publications.End(request.id())) return absl::OkStatus();
    KS_RETURN_IF_ERROR(parts_.leases.End(request.id()));
    // Its jobs would go on holding its memory.
    for (const ServedDevice& device : parts_.fleet.devices()) {
      device.supervisor->CancelJobs(
          [&](const Job& job) { return job.lease_number == request.id(); });
    }
    return absl::OkStatus();
  }

  static absl::Status RequireBackend(const v1::BackendKey& filter) {
    return filter.backend().empty() ? Invalid("filter.backend is required") : absl::OkStatus();
  }

  absl::Status CheckFault(const v1::InjectFaultRequest& request) const {
    if (!parts_.config.allow_fault_injection) {
      return absl::FailedPreconditionError(
          "the server was not started with --allow_fault_injection");
    }
    if (request.fault() == v1::FAULT_UNSPECIFIED) return Invalid("fault is required");
    if (request.has_count() && request.count() == 0) {
      return Invalid("count is 0; it must be above 0, or unset for every run");
    }
    return RequireBackend(request.filter());
  }

  absl::Status ForEachMatch(const v1::BackendKey& filter,
                            absl::FunctionRef<void(const Match&)> act) {
    KS_ASSIGN_OR_RETURN(const std::vector<Match> matches, Select(filter));
    for (const Match& match : matches) act(match);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Match>> Select(const v1::BackendKey& filter) const {
    KS_ASSIGN_OR_RETURN(const ServedDevice* named, parts_.fleet.Find(filter.device()));
    std::vector<Match> matches;
    for (const ServedDevice& device : parts_.fleet.devices()) {
      if (!filter.device().empty() && &device != named) continue;
      for (Match& match : BackendsOf(device)) matches.push_back(std::move(match));
    }
    KS_RETURN_IF_ERROR(Narrow(matches, "filter.op", filter.op(), &v1::BackendKey::op));
    KS_RETURN_IF_ERROR(
        Narrow(matches, "filter.backend", filter.backend(), &v1::BackendKey::backend));
    return matches;
  }

  FrontParts parts_;
};

}  // namespace

std::unique_ptr<Handler> MakeAdminService(const FrontParts& parts) {
  return std::make_unique<AdminService>(parts);
}

}  // namespace kernelserve
