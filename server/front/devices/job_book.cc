#include "server/front/devices/job_book.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/wire/binding.h"
#include "server/wire/status.h"

namespace kernelserve {
namespace {

// Deaths outside any backend, as in a copy, that one step may cause before it is given up.
constexpr int kMostUnexplainedDeaths = 3;

}  // namespace

JobBook::JobBook(const std::string& device, DeviceTable& table, const BreakerPolicy& policy)
    : device_(device), table_(table), breakers_(device, table, policy), fallback_log_(device) {}

void JobBook::Add(const std::shared_ptr<Job>& job) {
  job->body().set_id(++last_id_);
  for (link::Step& step : *job->body().mutable_steps()) step.set_id(++last_id_);
  jobs_.emplace(job->body().id(), job);
}

std::vector<std::shared_ptr<Job>> JobBook::AddDueSelfTests() {
  std::vector<std::shared_ptr<Job>> added;
  for (link::Step& test : breakers_.DueSelfTests()) {
    added.emplace_back(std::make_shared<Job>(Call{.arrival = Clock::now()}))->AddStep() =
        std::move(test);
    Add(added.back());
  }
  return added;
}

void JobBook::OnStepDone(link::StepDone done, UniqueFd fd) {
  const auto found = jobs_.find(done.job());
  if (found == jobs_.end()) return;
  const std::shared_ptr<Job> job = found->second;
  job->slab = std::move(fd);
  job->op_results.Swap(done.mutable_op_results());
  for (int i = 0; i < job->op_results.size(); ++i)
    NoteBackends(job->program->body().steps(i), job->op_results[i]);
  Finish(*job, std::move(*done.mutable_result()));
}

void JobBook::NoteBackends(const link::Step& step, const v1::Result& result) {
  breakers_.OnResult(step, result);
  if (step.mode() == link::MODE_RUN) {
    for (const v1::Fallback& fallback : result.fallbacks()) {
      fallback_log_.Note(KindName(step.op()), fallback);
    }
  }
}

void JobBook::Finish(Job& job, v1::Result result) {
  const link::Step& step = job.NextStep();
  NoteBackends(step, result);
  if (result.status().code() != 0) job.body().add_failed(step.index());
  result.set_device(device_);
  job.results.push_back(std::move(result));
  job.deaths_in_next_step = 0;
  if (std::ssize(job.results) < job.steps) return;
  jobs_.erase(job.body().id());
  job.blocks.clear();
  job.place_in_queue = nullptr;
  job.done.Notify();
}

void JobBook::FailRest(Job& job, const absl::Status& status) {
  for (int64_t left = job.steps - std::ssize(job.results); left > 0; --left) {
    Finish(job, FailedResult(status));
  }
}

void JobBook::FailAll(const absl::Status& status) {
  for (const std::shared_ptr<Job>& job : Snapshot()) FailRest(*job, status);
}

void JobBook::OnWorkerDeath(absl::string_view how, uint64_t receiving_job) {
  JudgeSuspect(how);
  if (const auto next = jobs_.lower_bound(receiving_job); receiving_job != 0 && next != jobs_.end())
    ChargeUnexplainedDeath(*std::shared_ptr(next->second), how);
  for (const std::shared_ptr<Job>& job : Snapshot()) {
    if (job->cancelled) {
      FailRest(*job, absl::CancelledError("the call was cancelled"));
      continue;
    }
    job->body().set_careful(true);
    auto& steps = *job->body().mutable_steps();
    steps.DeleteSubrange(0, steps.size() - (job->steps - static_cast<int>(job->results.size())));
  }
}

void JobBook::JudgeSuspect(absl::string_view how) {
  RunNote& note = table_.note;
  const uint64_t step_id = note.op_id.exchange(0);
  const int backend = note.backend.exchange(RunNote::kNoBackend);
  const bool in_backend = backend >= 0 && backend < std::ssize(table_.backends());
  if (step_id == 0 && in_backend) breakers_.OnDeath(backend, nullptr, how);

  for (const std::shared_ptr<Job>& job : Snapshot()) {
    const link::Step& step = job->NextStep();
    if (step.id() != step_id) continue;
    if (note.overwriting_op_id.load() == step_id) {
      Finish(*job,
             FailedResult(absl::AbortedError(absl::StrCat(
                 "the worker died while the output was overwriting ", note.overwritten_input.Get(),
                 ", which now holds undefined values: ", how))));
    } else if (step.mode() == link::MODE_SELF_TEST && in_backend) {
      Finish(*job, FailedResult(absl::InternalError(absl::StrCat("it killed the worker: ", how))));
    } else if (in_backend) {
      breakers_.OnDeath(backend, &step, how);
    } else {
      ChargeUnexplainedDeath(*job, how);
    }
  }
}

void JobBook::ChargeUnexplainedDeath(Job& job, absl::string_view how) {
  if (++job.deaths_in_next_step < kMostUnexplainedDeaths) return;
  Finish(job, FailedResult(absl::UnavailableError(absl::StrCat(
                  "the worker died ", kMostUnexplainedDeaths, " times on this op: ", how))));
}

std::vector<std::shared_ptr<Job>> JobBook::Snapshot() const {
  std::vector<std::shared_ptr<Job>> snapshot;
  snapshot.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) snapshot.push_back(job);
  return snapshot;
}

}  // namespace kernelserve
