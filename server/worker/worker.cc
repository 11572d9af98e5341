#include "server/worker/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <list>

#include "absl/container/flat_hash_set.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "engine/core/status.h"
#include "server/link/link.h"
#include "server/link/worker_flags.h"
#include "server/wire/status.h"
#include "server/worker/step_runner.h"

ABSL_FLAG(int, device_index, -1, "Which device of its kind this worker serves.");

namespace kernelserve {
namespace {

// How often work that waits for a backend to prepare looks again.
constexpr std::chrono::milliseconds kRetryInterval(2);

// Runs the front's jobs in order of arrival, one step at a time, each to its end. So if the process
// dies, the note names the one step that was running, and all earlier ones are done.
class Worker {
 public:
  Worker(Engine& engine, RunNote& note)
      : engine_(engine),
        note_(note),
        regions_(engine.device(), note),
        steps_(engine, regions_, note) {}

  // Returns why it stopped.
  absl::Status Serve() {
    KS_RETURN_IF_ERROR(SayHello());
    bool checks_left = true;
    while (true) {
      KS_RETURN_IF_ERROR(ReadMessages());
      note_.busy_until.store(Clock::now());
      const auto job = std::ranges::find_if(
          jobs_, [now = Clock::now()](const QueuedJob& queued) { return queued.retry_at <= now; });
      const bool runnable = job != jobs_.end();
      if (runnable) KS_RETURN_IF_ERROR(Advance(job));
      if (checks_left) {
        note_.op_id.store(0);
        checks_left = engine_.AdvanceStartUpChecks();
        KS_RETURN_IF_ERROR(engine_.device().Synchronize());  // A check may have lost the device.
      }
      if (!runnable) Wait(POLLIN, checks_left || !jobs_.empty() ? kRetryInterval.count() : -1);
    }
  }

 private:
  struct QueuedJob {
    link::Job job;
    absl::flat_hash_set<uint32_t> failed;
    int next_step = 0;
    bool cancelled = false;
    Time retry_at;
  };

  static void Wait(int16_t events, int64_t timeout_ms) {
    pollfd socket{.fd = kWorkerSocketFd, .events = events};
    poll(&socket, 1, static_cast<int>(timeout_ms));
  }

  absl::Status Send(const link::FromWorker& message, int fd = -1) {
    writer_.Queue(message, fd);
    while (true) {
      KS_RETURN_IF_ERROR(writer_.Flush());
      if (!writer_.pending()) return absl::OkStatus();
      Wait(POLLOUT, -1);
    }
  }

  absl::Status SayHello() {
    const DeviceInfo& info = engine_.device().info();
    link::FromWorker message;
    link::Hello& hello = *message.mutable_hello();
    hello.set_description(info.description);
    hello.set_memory_bytes(info.memory_bytes);
    hello.set_devices_of_this_kind(info.devices_of_this_kind);
    return Send(message);
  }

  absl::Status ReadMessages() {
    while (true) {
      link::ToWorker message;
      UniqueFd fd;
      KS_ASSIGN_OR_RETURN(const bool arrived, reader_.Next(message, fd));
      if (!arrived) return absl::OkStatus();
      if (message.has_job()) {
        const auto& failed = message.job().failed();
        jobs_.push_back({.failed = {failed.begin(), failed.end()}});
        jobs_.back().job.Swap(message.mutable_job());
      } else if (message.has_add_region()) {
        regions_.Add(message.add_region(), std::move(fd));
      } else if (message.has_drop_region()) {
        regions_.Drop(message.drop_region());
      } else {
        for (QueuedJob& queued : jobs_) queued.cancelled |= queued.job.id() == message.cancel_job();
      }
    }
  }

  static absl::Status ReasonNotToRun(const QueuedJob& queued, const link::Step& step) {
    if (queued.cancelled) return absl::CancelledError("the call was cancelled");
    for (const uint32_t index : step.reads_from()) {
      if (!queued.failed.contains(index)) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("not run, since it reads an output of op ", index, ", which failed"));
    }
    return absl::OkStatus();
  }

  absl::Status Advance(std::list<QueuedJob>::iterator queued) {
    const link::Step& step = queued->job.steps(queued->next_step);
    note_.op_id.store(step.id());
    UniqueFd fd;
    const absl::Status refusal = ReasonNotToRun(*queued, step);
    std::optional<v1::Result> result =
        refusal.ok() ? steps_.Run(queued->job, step, fd) : FailedResult(refusal);
    if (!result) {
      queued->retry_at = Clock::now() + kRetryInterval;
      return absl::OkStatus();
    }
    absl::Status status = FromWire(result->status());
    if (IsDeviceLost(status)) return status;  // The next worker replays the step.
    if (!status.ok()) queued->failed.insert(step.index());

    link::FromWorker message;
    message.mutable_step_done()->set_job(queued->job.id());
    *message.mutable_step_done()->mutable_result() = *std::move(result);
    KS_RETURN_IF_ERROR(Send(message, fd.get()));
    if (++queued->next_step == queued->job.steps_size()) jobs_.erase(queued);
    return absl::OkStatus();
  }

  Engine& engine_;
  RunNote& note_;
  Regions regions_;
  StepRunner steps_;
  LinkReader reader_{kWorkerSocketFd};
  LinkWriter writer_{kWorkerSocketFd};
  std::list<QueuedJob> jobs_;
};

// Leaves without destructors, which could wait on a dead device or on a plan that is being built.
[[noreturn]] void Stop(DeviceTable& table, const absl::Status& why) {
  table.note.last_words.Set(why.message());
  _exit(EXIT_FAILURE);
}

}  // namespace

void RunWorker(int argc, char** argv,
               absl::FunctionRef<absl::StatusOr<Platform>(int index)> open_platform) {
  absl::ParseCommandLine(argc, argv);
  const int index = absl::GetFlag(FLAGS_device_index);
  const absl::StatusOr<Memory> mapping =
      index < 0 ? Invalid("no device") : MapSharedMemory(kWorkerTableFd, sizeof(DeviceTable));
  if (!mapping.ok()) {
    std::cerr << "This program is started by kernelserve. Run that instead.\n";
    _exit(EXIT_FAILURE);
  }
  // If the front died before this line, the closed link ends the worker instead.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  DeviceTable& table = *reinterpret_cast<DeviceTable*>(mapping->get());

  const absl::StatusOr<EngineOptions> options = EngineOptionsFromFlags();
  if (!options.ok()) Stop(table, options.status());
  absl::StatusOr<Platform> platform = open_platform(index);
  if (!platform.ok()) Stop(table, platform.status());
  const auto engine = Engine::Create(*std::move(platform), table, *options);
  if (!engine.ok()) Stop(table, engine.status());
  Worker worker(**engine, table.note);
  Stop(table, worker.Serve());
}

}  // namespace kernelserve
