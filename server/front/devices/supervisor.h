#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/chain/device_table.h"
#include "engine/core/memory.h"
#include "server/front/config.h"
#include "server/front/devices/job_table.h"
#include "server/front/devices/watchdog.h"
#include "server/front/devices/worker_process.h"

namespace kernelserve {

// Keeps one worker alive on one device, and sees each job through to its end across the worker's
// deaths. Thread-safe.
class Supervisor {
 public:
  // Called from the supervisor's thread when a worker starts or stops serving.
  using OnServingChange = std::function<void(Supervisor& device, bool serving)>;

  // What Start does if the first worker fails.
  enum class IfNoWorker : uint8_t { kFail, kKeepTrying };

  // Waits until the first worker serves, or says why it cannot. `config` outlives the result.
  static absl::StatusOr<std::unique_ptr<Supervisor>> Start(const DeviceName& device,
                                                           const Config& config,
                                                           OnServingChange on_serving_change,
                                                           IfNoWorker if_no_worker);
  ~Supervisor();

  // Waits until the job is done, whatever happens to the worker. If the call is cancelled first,
  // the job's commands that have not begun are dropped, and it keeps its memory until the worker
  // lets go. A command that has begun is stopped unless it ends soon.
  absl::Status Run(const std::shared_ptr<Job>& job, const Call& call);

  // Run's two halves. A job with one of this device's to follow is held back until that is done,
  // and counts as arriving then. If that has not succeeded, it never runs, and is not to be
  // awaited.
  void Submit(const std::shared_ptr<Job>& job, Job* follows = nullptr);
  absl::Status Await(Job& job, const Call& call);

  // Returns when the job is done, or `has_other_work` says yes. It asks less often as it waits.
  void AwaitUnless(Job& job, absl::FunctionRef<bool()> has_other_work);

  // For a job that will not be awaited.
  void Abandon(Job& job);

  std::vector<JobSummary> Jobs();

  // For an operator. False if it picks none.
  bool CancelJobs(absl::FunctionRef<bool(const Job&)> picks);

  const std::string& name() const { return name_; }
  link::Hello hello();  // The first worker's; empty until there has been one.
  DeviceTable& table() const { return shared_->table; }

  struct WorkerStatus {
    pid_t pid = 0;  // 0 while no worker serves.
    uint64_t restarts = 0;
    size_t jobs = 0;              // Queued or running.
    absl::Status out_of_service;  // Why workers keep failing to start.
  };
  WorkerStatus worker_status();

 private:
  Supervisor(const DeviceName& device, const Config& config, OnServingChange on_serving_change,
             IfNoWorker if_no_worker, UniqueFd shared_fd, Memory shared_memory);

  // These need the mutex held.
  void SubmitNow(const std::shared_ptr<Job>& job);
  void Cancel(Job& job);

  // Reads results on the caller's thread for a moment, which spares it two wake-ups.
  void Spin(Job& job, absl::FunctionRef<bool()> has_other_work);
  void ReadAnyResultsLocked();  // With reading_ held.

  // The supervisor's thread.
  void Supervise(const std::stop_token& stop);
  absl::StatusOr<std::unique_ptr<WorkerProcess>> StartWorker(const std::stop_token& stop);
  struct Ending {
    std::string how;
    bool is_fault = true;
  };
  Ending Serve(WorkerProcess& worker, const std::stop_token& stop);
  absl::Status ReadResults(WorkerProcess& worker);
  absl::Status ReadResultsLocked(WorkerProcess& worker);  // With reading_ held.
  std::string EndWorker(WorkerProcess& worker);
  void WaitForEvents(const WorkerProcess& worker);

  // These need the mutex held, and a worker.
  void Send(Job& job);
  void SendProgram(const std::shared_ptr<const StoredProgram>& program);
  void SendRegions(const std::vector<BlockRef>& blocks);
  void DropFreed();
  void Flush();
  void SendUndoLog();
  std::optional<Ending> ReasonToEndWorker();

  const DeviceName device_;
  const std::string name_;
  const Config& config_;
  const OnServingChange on_serving_change_;
  const IfNoWorker if_no_worker_;
  const UniqueFd shared_fd_;
  const Memory shared_memory_;
  SharedWithWorker* const shared_;
  const UniqueFd wake_fd_;

  std::mutex reading_;  // Taken before mutex_.
  std::atomic<int> spinners_ = 0;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  link::Hello hello_;
  std::optional<absl::Status> first_start_;
  absl::Status out_of_service_;  // Set while workers keep failing to start.
  WorkerProcess* worker_ = nullptr;
  uint64_t restarts_ = 0;
  Watchdog watchdog_;
  UniqueFd undo_log_;
  int64_t undo_log_bytes_ = 0;
  JobTable job_table_;
  std::map<uint64_t, std::weak_ptr<const Region>> regions_sent_;
  std::map<uint64_t, std::weak_ptr<const StoredProgram>> programs_sent_;

  std::jthread thread_;
};

}  // namespace kernelserve
