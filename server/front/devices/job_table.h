#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/chain/device_table.h"
#include "server/front/devices/breaker_keeper.h"
#include "server/front/devices/fallback_log.h"
#include "server/front/devices/job.h"

namespace kernelserve {

// As the proto's JobInfo.
struct JobSummary {
  uint64_t id;
  bool running, abandoned;
  std::string work, caller;
  uint64_t lease_number;
  int ops, ops_done, priority;
  Time arrival;
};

// One device's unfinished jobs: what is still to run, and what a worker's death means for each.
// It does no I/O. Not thread-safe.
class JobTable {
 public:
  JobTable(const std::string& device, DeviceTable& table, const BreakerPolicy& policy);

  // Numbers the job and its commands. It has at least one.
  void Add(const std::shared_ptr<Job>& job);

  // Adds and returns a job for each breaker whose self-test is due.
  std::vector<std::shared_ptr<Job>> AddDueSelfTests();

  // Returns the job's follower, if that is now to be added.
  std::shared_ptr<Job> OnCommandDone(link::CommandDone done, UniqueFd fd);

  // Judges the command that the note names, and cuts each job down to what the next worker must
  // run. `receiving_job` is as in SharedWithWorker.
  void OnWorkerDeath(absl::string_view how, uint64_t receiving_job = 0);

  // The same for a worker that was ended through no fault of its own or of any backend.
  void OnWorkerStopped();

  // Spares a rollback, which no later work may do without.
  void FailAll(const absl::Status& status);

  // Null if the worker is in none.
  Job* Running() const;
  bool needs_rollback() const { return jobs_.contains(kRollbackId); }

  // Both in order of arrival.
  std::vector<JobSummary> Summaries() const;
  const std::map<uint64_t, std::shared_ptr<Job>>& jobs() const { return jobs_; }

 private:
  static constexpr uint64_t kRollbackId = 0;  // Before any other job's.

  // Gives the job's next command its result. The job leaves the table with its last.
  void Finish(Job& job, v1::Result result);
  void NoteBackends(const link::Command& command, const v1::Result& result);
  void FailRest(Job& job, const absl::Status& status);
  std::shared_ptr<Job> WithNextCommand(uint64_t command_id) const;  // Null if there is none.
  void AddRollback();
  void PrepareReplay();
  void JudgeSuspect(absl::string_view how);
  void ChargeUnexplainedDeath(Job& job, absl::string_view how);
  std::vector<std::shared_ptr<Job>> Snapshot() const;

  std::string device_;
  DeviceTable& table_;
  BreakerKeeper breakers_;
  FallbackLog fallback_log_;
  std::map<uint64_t, std::shared_ptr<Job>> jobs_;
};

}  // namespace kernelserve
