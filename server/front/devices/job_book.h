#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "engine/chain/device_table.h"
#include "server/front/devices/breaker_keeper.h"
#include "server/front/devices/fallback_log.h"
#include "server/front/devices/job.h"

namespace kernelserve {

// One device's unfinished jobs: what is still to run, and what a worker's death means for each.
// It does no I/O. Not thread-safe.
class JobBook {
 public:
  JobBook(const std::string& device, DeviceTable& table, const BreakerPolicy& policy);

  // Numbers the job and its steps. It has at least one.
  void Add(const std::shared_ptr<Job>& job);

  // Adds and returns a job for each breaker whose self-test is due.
  std::vector<std::shared_ptr<Job>> AddDueSelfTests();

  void OnStepDone(link::StepDone done, UniqueFd fd);

  // Judges the step that the note names, and cuts each job down to what the next worker must run.
  // `receiving_job` is as in SharedWithWorker.
  void OnWorkerDeath(absl::string_view how, uint64_t receiving_job = 0);

  void FailAll(const absl::Status& status);

  // In order of arrival.
  const std::map<uint64_t, std::shared_ptr<Job>>& jobs() const { return jobs_; }

 private:
  // Gives the job's next step its result. The job leaves the book with its last.
  void Finish(Job& job, v1::Result result);
  void NoteBackends(const link::Step& step, const v1::Result& result);
  void FailRest(Job& job, const absl::Status& status);
  void JudgeSuspect(absl::string_view how);
  void ChargeUnexplainedDeath(Job& job, absl::string_view how);
  std::vector<std::shared_ptr<Job>> Snapshot() const;

  std::string device_;
  DeviceTable& table_;
  BreakerKeeper breakers_;
  FallbackLog fallback_log_;
  std::map<uint64_t, std::shared_ptr<Job>> jobs_;
  uint64_t last_id_ = 0;
};

}  // namespace kernelserve
