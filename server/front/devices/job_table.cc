#include "server/front/devices/job_table.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/wire/status.h"
#include "server/front/observability/log.h"
#include "server/link/binding.h"

namespace kernelserve {
namespace {

// Deaths outside any backend, as in a copy, that one command may cause before it is given up.
constexpr int kMostUnexplainedDeaths = 3;

// Of jobs and commands, on all devices.
uint64_t NextId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

std::string WorkOf(Job& job) {
  const link::Command& command = job.NextCommand();
  if (job.body().rolls_back()) return "rollback";
  if (command.has_run_program()) return "program";
  if (command.has_transfer()) return "transfer";
  if (!command.has_op()) return "allocation";
  return absl::StrCat(command.mode() == link::MODE_SELF_TEST ? "self-test of " : "",
                      KindName(command.op()));
}

}  // namespace

JobTable::JobTable(const std::string& device, DeviceTable& table, const BreakerPolicy& policy)
    : device_(device), table_(table), breakers_(device, table, policy), fallback_log_(device) {}

void JobTable::Add(const std::shared_ptr<Job>& job) {
  job->body().set_id(NextId());
  for (link::Command& command : *job->body().mutable_commands()) command.set_id(NextId());
  jobs_.emplace(job->body().id(), job);
}

std::vector<std::shared_ptr<Job>> JobTable::AddDueSelfTests() {
  std::vector<std::shared_ptr<Job>> added;
  for (link::Command& test : breakers_.DueSelfTests()) {
    added.emplace_back(std::make_shared<Job>(Call{.arrival = Clock::now()}))->AddCommand() =
        std::move(test);
    Add(added.back());
  }
  return added;
}

std::shared_ptr<Job> JobTable::OnCommandDone(link::CommandDone done, UniqueFd fd) {
  const auto found = jobs_.find(done.job());
  if (found == jobs_.end()) return nullptr;
  const std::shared_ptr<Job> job = found->second;
  job->slab = std::move(fd);
  job->op_results.Swap(done.mutable_op_results());
  for (int i = 0; i < job->op_results.size(); ++i)
    NoteBackends(job->program->body().commands(i), job->op_results[i]);
  Finish(*job, std::move(*done.mutable_result()));
  return job->done.HasBeenNotified() ? std::exchange(job->follower, nullptr) : nullptr;
}

void JobTable::NoteBackends(const link::Command& command, const v1::Result& result) {
  breakers_.OnResult(command, result);
  if (command.mode() == link::MODE_RUN) fallback_log_.Note(KindName(command.op()), result);
}

void JobTable::Finish(Job& job, v1::Result result) {
  const link::Command& command = job.NextCommand();
  NoteBackends(command, result);
  if (result.status().code() != 0) job.body().add_failed(command.index());
  result.set_device(device_);
  job.results.push_back(std::move(result));
  job.deaths_in_next_command = 0;
  job.tripped_by_next_command.clear();
  if (std::ssize(job.results) < job.commands) return;
  jobs_.erase(job.body().id());
  job.blocks.clear();
  job.writes.clear();
  job.place_in_queue = nullptr;
  if (!job.succeeded()) job.follower = nullptr;
  job.done.Notify();
}

void JobTable::FailRest(Job& job, const absl::Status& status) {
  for (int64_t left = job.commands - std::ssize(job.results); left > 0; --left) {
    Finish(job, FailedResult(status));
  }
}

void JobTable::FailAll(const absl::Status& status) {
  for (const std::shared_ptr<Job>& job : Snapshot()) {
    if (!job->body().rolls_back()) FailRest(*job, status);
  }
}

Job* JobTable::Running() const { return WithNextCommand(table_.note.op_id.load()).get(); }

std::vector<JobSummary> JobTable::Summaries() const {
  const Job* const running = Running();
  std::vector<JobSummary> summaries;
  summaries.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) {
    summaries.push_back(
        {.id = id,
         .running = job.get() == running,
         .abandoned = job->cancelled,
         .work = WorkOf(*job),
         .caller = job->caller,
         .lease_number = job->lease_number,
         .ops = job->program != nullptr ? job->program->body().commands_size() : job->commands,
         .ops_done = static_cast<int>(job->results.size()),
         .priority = job->body().priority(),
         .arrival = job->arrival()});
  }
  return summaries;
}

std::shared_ptr<Job> JobTable::WithNextCommand(uint64_t command_id) const {
  // A job's commands are numbered after it, and before the device's next job.
  auto after = jobs_.lower_bound(command_id);
  if (after != jobs_.begin() && (--after)->second->NextCommand().id() == command_id)
    return after->second;
  const auto rollback = jobs_.find(kRollbackId);
  return rollback != jobs_.end() && rollback->second->NextCommand().id() == command_id
             ? rollback->second
             : nullptr;
}

void JobTable::OnWorkerDeath(absl::string_view how, uint64_t receiving_job) {
  AddRollback();
  JudgeSuspect(how);
  if (const auto next = jobs_.lower_bound(receiving_job); receiving_job != 0 && next != jobs_.end())
    ChargeUnexplainedDeath(*std::shared_ptr(next->second), how);
  for (const auto& [id, job] : jobs_) job->body().set_careful(true);
  PrepareReplay();
}

void JobTable::OnWorkerStopped() {
  AddRollback();
  table_.note.op_id.store(0);
  table_.note.backend.store(RunNote::kNoBackend);
  PrepareReplay();
}

// As a job of its own, it is done even if the job that it undoes is cancelled or given up.
void JobTable::AddRollback() {
  if (needs_rollback()) return;
  const std::shared_ptr<Job> cut_off = WithNextCommand(table_.note.logged_op_id.load());
  if (cut_off == nullptr) return;
  const auto rollback = std::make_shared<Job>(Call{.arrival = Clock::now()});
  link::Command& command = rollback->AddCommand() = cut_off->NextCommand();
  command.set_id(NextId());
  command.clear_reads_from();
  link::Job& body = rollback->body();
  body.set_id(kRollbackId);
  body.set_rolls_back(true);
  body.set_careful(true);
  *body.mutable_placements() = cut_off->body().placements();
  rollback->blocks = cut_off->blocks;
  rollback->writes = cut_off->writes;
  rollback->program = cut_off->program;
  jobs_.emplace(kRollbackId, rollback);
}

void JobTable::PrepareReplay() {
  for (const std::shared_ptr<Job>& job : Snapshot()) {
    if (job->cancelled) {
      FailRest(*job, absl::CancelledError("the call was cancelled"));
      continue;
    }
    auto& commands = *job->body().mutable_commands();
    commands.DeleteSubrange(
        0, commands.size() - (job->commands - static_cast<int>(job->results.size())));
  }
}

void JobTable::JudgeSuspect(absl::string_view how) {
  RunNote& note = table_.note;
  const uint64_t command_id = note.op_id.exchange(0);
  const int backend = note.backend.exchange(RunNote::kNoBackend);
  const bool in_backend = backend >= 0 && backend < std::ssize(table_.backends());
  if (command_id == 0 && in_backend) breakers_.OnDeath(backend, nullptr, how);

  const std::shared_ptr<Job> job = WithNextCommand(command_id);
  if (job == nullptr) return;
  if (!in_backend) return ChargeUnexplainedDeath(*job, how);
  Breaker& breaker = table_.backends()[backend].breaker;
  if (job->NextCommand().mode() == link::MODE_SELF_TEST) {
    Finish(*job, FailedResult(absl::InternalError(absl::StrCat("it killed the worker: ", how))));
    breaker.BarEarlyTests();
  } else if (breakers_.OnDeath(backend, &job->NextCommand(), how)) {
    // An op that only kills at its full size would otherwise go on passing small tests for ever.
    std::vector<int>& tripped = job->tripped_by_next_command;
    if (std::ranges::find(tripped, backend) != tripped.end()) breaker.BarEarlyTests();
    tripped.push_back(backend);
  }
}

void JobTable::ChargeUnexplainedDeath(Job& job, absl::string_view how) {
  if (++job.deaths_in_next_command < kMostUnexplainedDeaths) return;
  const std::string deaths = absl::StrCat("the worker died ", kMostUnexplainedDeaths, " times ");
  if (!job.body().rolls_back())
    return Finish(job,
                  FailedResult(absl::UnavailableError(absl::StrCat(deaths, "on this op: ", how))));

  const absl::Status lost = absl::AbortedError(
      absl::StrCat(deaths, "while putting back what an unfinished op had overwritten in place, ",
                   "which now holds undefined values: ", how));
  Log(Severity::kError, device_, ": ", lost.message());
  Finish(job, FailedResult(lost));
  if (const std::shared_ptr<Job> cut_off = WithNextCommand(table_.note.logged_op_id.exchange(0)))
    Finish(*cut_off, FailedResult(lost));
}

std::vector<std::shared_ptr<Job>> JobTable::Snapshot() const {
  std::vector<std::shared_ptr<Job>> snapshot;
  snapshot.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) snapshot.push_back(job);
  return snapshot;
}

}  // namespace kernelserve
