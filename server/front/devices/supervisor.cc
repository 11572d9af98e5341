#include "server/front/devices/supervisor.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/core/status.h"
#include "server/front/observability/log.h"
#include "server/link/worker_flags.h"

namespace kernelserve {
namespace {

// How often the watchdog, the breakers' delays and freed memory are looked at.
constexpr std::chrono::milliseconds kTick(50);

// Loading the driver and NVIDIA's libraries from a cold disk can take a minute.
constexpr std::chrono::seconds kStartTimeout(120);

// After a failed start the pause doubles between these bounds. Jobs wait through a few failures.
constexpr std::chrono::milliseconds kFirstPause(100);
constexpr std::chrono::milliseconds kLongestPause(10'000);
constexpr int kFailedStartsBeforeRefusing = 3;

// A worker that dies sooner than this, with nothing to do, counts as not having started.
constexpr std::chrono::seconds kShortLife(1);

// An abandoned command gets this long to end by itself, which spares the device a new worker. It
// may hold the memory of a client that died, so it is stopped even if no job waits.
constexpr std::chrono::seconds kGraceWhenAbandoned(1);

constexpr std::chrono::milliseconds kLongestSpin(10);
constexpr int kMostSpinners = 2;
constexpr absl::Duration kCancelCheckInterval = absl::Milliseconds(20);

link::ToWorker CancelMessage(Job& job) {
  link::ToWorker message;
  message.set_cancel_job(job.body().id());
  return message;
}

absl::Status VerdictOn(const Job& job) {
  if (!job.cancelled_by_operator.load()) return absl::OkStatus();
  return absl::CancelledError("an operator cancelled the call");
}

auto PauseAfter(int failed_starts) {
  return std::min(kFirstPause * (1 << std::min(failed_starts - 2, 10)), kLongestPause);
}

void LogEnd(const std::string& device, const std::string& how, bool is_fault) {
  Log(is_fault ? Severity::kError : Severity::kWarning, "the worker for ", device,
      is_fault ? " died: " : " was stopped: ", how, "; starting another");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Supervisor>> Supervisor::Start(const DeviceName& device,
                                                              const Config& config,
                                                              OnServingChange on_serving_change,
                                                              IfNoWorker if_no_worker) {
  KS_ASSIGN_OR_RETURN(UniqueFd fd,
                      CreateSharedMemory("kernelserve-table", SharedWithWorker::Bytes()));
  KS_ASSIGN_OR_RETURN(Memory memory, MapSharedMemory(fd.get(), SharedWithWorker::Bytes()));
  std::unique_ptr<Supervisor> supervisor(new Supervisor(device, config,
                                                        std::move(on_serving_change), if_no_worker,
                                                        std::move(fd), std::move(memory)));
  absl::Status started;
  {
    std::unique_lock lock(supervisor->mutex_);
    supervisor->changed_.wait(lock, [&] { return supervisor->first_start_.has_value(); });
    started = supervisor->first_start_.value_or(absl::OkStatus());
  }
  if (if_no_worker == IfNoWorker::kFail)
    KS_RETURN_IF_ERROR(WithContext(supervisor->name(), started));
  return supervisor;
}

Supervisor::Supervisor(const DeviceName& device, const Config& config,
                       OnServingChange on_serving_change, IfNoWorker if_no_worker,
                       UniqueFd shared_fd, Memory shared_memory)
    : device_(device),
      name_(device.ToString()),
      config_(config),
      on_serving_change_(std::move(on_serving_change)),
      if_no_worker_(if_no_worker),
      shared_fd_(std::move(shared_fd)),
      shared_memory_(std::move(shared_memory)),
      shared_(new(shared_memory_.get()) SharedWithWorker),
      wake_fd_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      watchdog_(config.watchdog),
      job_table_(name_, shared_->table, config.breaker),
      thread_([this](const std::stop_token& stop) { Supervise(stop); }) {}

Supervisor::~Supervisor() {
  thread_.request_stop();
  eventfd_write(wake_fd_.get(), 1);
  thread_.join();
  job_table_.FailAll(absl::UnavailableError("the server is stopping"));
}

absl::Status Supervisor::Run(const std::shared_ptr<Job>& job, const Call& call) {
  Submit(job);
  return Await(*job, call);
}

void Supervisor::Submit(const std::shared_ptr<Job>& job, Job* follows) {
  const std::lock_guard lock(mutex_);
  if (follows == nullptr) return SubmitNow(job);
  if (follows->done.HasBeenNotified()) {
    if (follows->succeeded()) SubmitNow(job);
    return;
  }
  if (follows->cancelled) return;
  follows->follower = job;
  // So that the worker loads it meanwhile. A region has to wait, since its descriptor stays open
  // only for a job in the table.
  const auto is_sent = [&](const BlockRef& block) {
    return regions_sent_.contains(block->region->id);
  };
  if (worker_ != nullptr && job->program != nullptr &&
      !programs_sent_.contains(job->program->body().id()) &&
      std::ranges::all_of(job->program->blocks, is_sent)) {
    SendProgram(job->program);
    Flush();
  }
}

absl::Status Supervisor::Await(Job& job, const Call& call) {
  Spin(job, [] { return false; });
  if (job.done.HasBeenNotified()) return VerdictOn(job);
  while (!job.done.WaitForNotificationWithTimeout(kCancelCheckInterval)) {
    if (job.cancelled_by_operator.load()) break;
    if (!call.cancelled()) continue;
    Abandon(job);
    return absl::CancelledError("the call was cancelled");
  }
  return VerdictOn(job);
}

void Supervisor::AwaitUnless(Job& job, absl::FunctionRef<bool()> has_other_work) {
  Spin(job, has_other_work);
  for (const Time start = Clock::now();
       !job.done.HasBeenNotified() && !job.cancelled_by_operator.load() && !has_other_work();) {
    job.done.WaitForNotificationWithTimeout(std::clamp(
        absl::FromChrono(Clock::now() - start) / 16, absl::Milliseconds(1), kCancelCheckInterval));
  }
}

void Supervisor::Abandon(Job& job) {
  const std::lock_guard lock(mutex_);
  Cancel(job);
}

std::vector<JobSummary> Supervisor::Jobs() {
  const std::lock_guard lock(mutex_);
  return job_table_.Summaries();
}

bool Supervisor::CancelJobs(absl::FunctionRef<bool(const Job&)> picks) {
  const std::lock_guard lock(mutex_);
  bool any = false;
  for (const auto& [id, job] : job_table_.jobs()) {
    if (job->body().rolls_back() || !picks(*job)) continue;
    job->cancelled_by_operator.store(true);
    Cancel(*job);
    any = true;
  }
  return any;
}

void Supervisor::Spin(Job& job, absl::FunctionRef<bool()> has_other_work) {
  if (job.done.HasBeenNotified() || !SpinsFromFlags()) return;
  const absl::Cleanup stop_spinning = [&] { spinners_.fetch_sub(1); };
  if (spinners_.fetch_add(1) >= kMostSpinners) return;
  Pipe& results = shared_->to_front;
  results.watchers.fetch_add(1);
  const absl::Cleanup stop_watching = [&] {
    results.watchers.fetch_sub(1);
    if (results.empty()) return;
    const std::lock_guard reading(reading_);  // No bell was rung for these.
    ReadAnyResultsLocked();
  };
  for (const Time end = Clock::now() + kLongestSpin;
       !job.done.HasBeenNotified() && Clock::now() < end && !has_other_work();) {
    if (results.empty()) continue;
    const std::unique_lock reading(reading_, std::try_to_lock);
    if (reading) ReadAnyResultsLocked();
  }
}

void Supervisor::ReadAnyResultsLocked() {
  std::unique_lock lock(mutex_);
  WorkerProcess* const worker = worker_;  // Its last reader takes reading_ before it goes.
  lock.unlock();
  if (worker == nullptr) return;
  // After a damaged message the supervisor's thread finds the link closed, and ends the worker.
  if (!ReadResultsLocked(*worker).ok()) shutdown(worker->socket(), SHUT_RDWR);
  lock.lock();
  if (worker_ != nullptr) Flush();  // The reading may have taken a bell that announced room.
}

void Supervisor::SubmitNow(const std::shared_ptr<Job>& job) {
  if (job_table_.jobs().empty()) watchdog_.NoteProgress(Clock::now());
  job_table_.Add(job);
  if (!out_of_service_.ok()) {
    job_table_.FailAll(out_of_service_);
  } else if (worker_ != nullptr) {
    Send(*job);
    Flush();
  }
}

void Supervisor::Cancel(Job& job) {
  job.cancelled = true;
  job.follower = nullptr;
  const bool is_held_back = job.body().id() == 0;
  if (worker_ == nullptr || is_held_back || job.done.HasBeenNotified()) return;
  worker_->writer().Queue(CancelMessage(job));
  Flush();
}

link::Hello Supervisor::hello() {
  const std::lock_guard lock(mutex_);
  return hello_;
}

Supervisor::WorkerStatus Supervisor::worker_status() {
  const std::lock_guard lock(mutex_);
  return {worker_ != nullptr ? worker_->pid() : 0, restarts_, job_table_.jobs().size(),
          out_of_service_};
}

void Supervisor::Supervise(const std::stop_token& stop) {
  int failed_starts = 0;
  while (!stop.stop_requested()) {
    const absl::StatusOr<std::unique_ptr<WorkerProcess>> worker = StartWorker(stop);
    std::unique_lock lock(mutex_);
    if (!first_start_ && !worker.ok()) {
      first_start_ = worker.status();
      changed_.notify_all();
      if (if_no_worker_ == IfNoWorker::kFail) return;
      failed_starts = kFailedStartsBeforeRefusing;  // So it is out of service from the start.
    }
    if (worker.ok()) {
      lock.unlock();
      const Time born = Clock::now();
      const auto [how, is_fault] = Serve(**worker, stop);
      if (stop.stop_requested()) return;
      LogEnd(name_, how, is_fault);
      lock.lock();
      const bool died_young_and_idle =
          Clock::now() - born < kShortLife && job_table_.jobs().empty();
      failed_starts = died_young_and_idle ? failed_starts + 1 : 0;
      ++restarts_;
      const uint64_t receiving_job = shared_->receiving_job.exchange(0);
      is_fault ? job_table_.OnWorkerDeath(how, receiving_job) : job_table_.OnWorkerStopped();
    } else {
      const absl::Status why = WithContext(name_ + " is out of service", worker.status());
      Log(Severity::kError, why.message());
      if (++failed_starts >= kFailedStartsBeforeRefusing) {
        out_of_service_ = absl::UnavailableError(why.message());
        job_table_.FailAll(out_of_service_);
      }
    }
    if (failed_starts > 1)
      changed_.wait_for(lock, stop, PauseAfter(failed_starts), [] { return false; });
  }
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> Supervisor::StartWorker(
    const std::stop_token& stop) {
  table().note.last_words.Set("");
  KS_ASSIGN_OR_RETURN(
      std::unique_ptr<WorkerProcess> worker,
      WorkerProcess::Spawn(device_, config_.worker_arguments, shared_fd_.get(), *shared_));
  const Time deadline = Clock::now() + kStartTimeout;
  while (!stop.stop_requested() && Clock::now() < deadline) {
    WaitForEvents(*worker);
    worker->reader().Listen();
    link::FromWorker message;
    UniqueFd fd;
    const absl::StatusOr<bool> arrived = worker->reader().Next(message, fd);
    if (!arrived.ok()) return absl::UnavailableError(EndWorker(*worker));
    if (!*arrived) continue;
    const std::lock_guard lock(mutex_);
    if (hello_.description().empty()) hello_ = message.hello();
    return worker;
  }
  return absl::UnavailableError("the worker did not start in time");
}

Supervisor::Ending Supervisor::Serve(WorkerProcess& worker, const std::stop_token& stop) {
  on_serving_change_(*this, true);
  std::unique_lock lock(mutex_);
  worker_ = &worker;
  first_start_ = out_of_service_ = absl::OkStatus();
  watchdog_.NoteProgress(Clock::now());
  SendUndoLog();
  for (const auto& [id, job] : job_table_.jobs()) Send(*job);
  changed_.notify_all();

  std::optional<Ending> ending;
  for (Time next_tick; !stop.stop_requested();) {
    if (Clock::now() >= next_tick) {
      next_tick = Clock::now() + kTick;
      DropFreed();
      ending = ReasonToEndWorker();
      if (ending) break;
      for (const std::shared_ptr<Job>& job : job_table_.AddDueSelfTests()) Send(*job);
    }
    if (!worker.writer().Flush().ok()) break;
    lock.unlock();
    WaitForEvents(worker);
    const bool link_open = ReadResults(worker).ok();
    lock.lock();
    if (!link_open) break;
  }
  worker_ = nullptr;
  regions_sent_.clear();
  programs_sent_.clear();
  lock.unlock();

  on_serving_change_(*this, false);
  const std::string how = EndWorker(worker);
  // Commands that it finished just before the end must not run twice.
  ReadResults(worker).IgnoreError();
  return ending.value_or(Ending{how});
}

absl::Status Supervisor::ReadResults(WorkerProcess& worker) {
  const std::lock_guard reading(reading_);
  worker.reader().Listen();
  return ReadResultsLocked(worker);
}

absl::Status Supervisor::ReadResultsLocked(WorkerProcess& worker) {
  while (true) {
    link::FromWorker message;
    UniqueFd fd;
    KS_ASSIGN_OR_RETURN(const bool arrived, worker.reader().Next(message, fd));
    if (!arrived) return absl::OkStatus();
    if (message.has_warning()) {
      Log(Severity::kWarning, name_, ": ", message.warning());
      continue;
    }
    const std::lock_guard lock(mutex_);
    watchdog_.NoteProgress(Clock::now());
    if (message.has_undo_log()) {
      undo_log_ = std::move(fd);
      undo_log_bytes_ = message.undo_log();
    } else if (const std::shared_ptr<Job> follower = job_table_.OnCommandDone(
                   std::move(*message.mutable_command_done()), std::move(fd))) {
      follower->set_arrival(Clock::now());
      SubmitNow(follower);
    }
  }
}

std::string Supervisor::EndWorker(WorkerProcess& worker) {
  const std::string how = worker.End();
  const std::string last_words = table().note.last_words.Get();
  table().note.busy_until.store(Time());
  return last_words.empty() ? how : last_words;
}

void Supervisor::WaitForEvents(const WorkerProcess& worker) {
  std::array<pollfd, 2> fds = {{{worker.socket(), POLLIN}, {wake_fd_.get(), POLLIN}}};
  poll(fds.data(), fds.size(), kTick.count());
  eventfd_t ignored = 0;
  if (fds[1].revents != 0) eventfd_read(wake_fd_.get(), &ignored);
}

void Supervisor::Send(Job& job) {
  if (job.NextCommand().has_create_slab()) DropFreed();  // Its room may be needed.
  SendRegions(job.blocks);
  if (job.program != nullptr) SendProgram(job.program);
  worker_->writer().Queue(job.message);
  if (job.cancelled) worker_->writer().Queue(CancelMessage(job));
}

void Supervisor::SendProgram(const std::shared_ptr<const StoredProgram>& program) {
  if (!programs_sent_.try_emplace(program->body().id(), program).second) return;
  SendRegions(program->blocks);
  worker_->writer().Queue(program->message);
}

void Supervisor::SendUndoLog() {
  if (!job_table_.needs_rollback()) undo_log_ = UniqueFd();
  if (!undo_log_.valid()) return;
  link::ToWorker message;
  message.set_undo_log(undo_log_bytes_);
  worker_->writer().Queue(message, undo_log_.get());
}

void Supervisor::SendRegions(const std::vector<BlockRef>& blocks) {
  for (const BlockRef& block : blocks) {
    const Region& region = *block->region;
    if (!regions_sent_.try_emplace(region.id, block->region).second) continue;
    link::ToWorker message;
    message.mutable_add_region()->set_id(region.id);
    message.mutable_add_region()->set_size(region.size);
    message.mutable_add_region()->set_is_slab(region.is_slab);
    worker_->writer().Queue(message, region.fd.get());  // The job keeps the descriptor open.
  }
}

void Supervisor::DropFreed() {
  std::erase_if(programs_sent_, [this](const auto& entry) {
    if (!entry.second.expired()) return false;
    link::ToWorker message;
    message.set_drop_program(entry.first);
    worker_->writer().Queue(message);
    return true;
  });
  std::erase_if(regions_sent_, [this](const auto& entry) {
    if (!entry.second.expired()) return false;
    link::ToWorker message;
    message.set_drop_region(entry.first);
    worker_->writer().Queue(message);
    return true;
  });
}

void Supervisor::Flush() {
  // The supervisor's thread takes over what does not fit, and meets any error for itself.
  if (!worker_->writer().Flush().ok()) eventfd_write(wake_fd_.get(), 1);
}

std::optional<Supervisor::Ending> Supervisor::ReasonToEndWorker() {
  const Time now = Clock::now();
  if (job_table_.jobs().empty()) watchdog_.NoteProgress(now);
  if (watchdog_.Expired(now, table().note.busy_until.load(), worker_->ProcessorTime()))
    return Ending{"it stopped responding, and the watchdog ended it"};

  // A running kernel can be stopped only with its process.
  Job* const job = job_table_.Running();
  if (job == nullptr || !job->cancelled) return std::nullopt;
  job->running_abandoned_since = std::min(job->running_abandoned_since, now);
  if (now < job->running_abandoned_since + kGraceWhenAbandoned) return std::nullopt;
  const uint64_t id = job->body().id();
  if (job->cancelled_by_operator.load())
    return Ending{absl::StrCat("an operator cancelled job ", id), /*is_fault=*/false};
  return Ending{absl::StrCat("job ", id, " ran on after its caller had left"), /*is_fault=*/false};
}

}  // namespace kernelserve
