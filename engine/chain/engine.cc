#include "engine/chain/engine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/chain/shrink.h"
#include "engine/core/status.h"
#include "engine/execution/staging.h"
#include "engine/ops/reference.h"

namespace kernelserve {
namespace {

// Calls wait during a self-test, so only this much of its answer is recomputed.
constexpr double kSelfTestFlopBudget = 1e7;

absl::Status NoBackendLeft(const Op& op, const std::vector<Fallback>& fallbacks) {
  const bool all_declined = std::ranges::all_of(
      fallbacks, [](const Fallback& fallback) { return fallback.outcome() == Outcome::kDeclined; });
  const std::string reasons =
      absl::StrJoin(fallbacks, "; ", [](std::string* text, const Fallback& fallback) {
        absl::StrAppend(text, fallback.backend, " ", Name(fallback.outcome()), ": ",
                        fallback.reason);
      });
  return {all_declined ? absl::StatusCode::kUnimplemented : absl::StatusCode::kUnavailable,
          absl::StrCat("no backend can run this ", Name(op), ": ", reasons)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Platform platform, DeviceTable& table,
                                                       const EngineOptions& options) {
  std::unique_ptr<Engine> engine(new Engine(std::move(platform), table, options));
  for (const std::unique_ptr<AnyBackend>& backend : engine->platform_.backends) {
    KS_ASSIGN_OR_RETURN(const int index, table.Register(backend->op_name(), backend->name(),
                                                        !backend->StartUpChecks().empty()));
    engine->links_.push_back({backend.get(), index, &table.backends()[index]});
  }
  for (Link& link : engine->links_) engine->chains_[link.backend->op_name()].push_back(&link);
  return engine;
}

Engine::Engine(Platform platform, DeviceTable& table, const EngineOptions& options)
    : platform_(std::move(platform)),
      options_(options),
      runner_(*platform_.device, table.note, options.max_scratch_bytes) {
  platform_.device->KeepCountsIn(table.counts);
}

absl::StatusOr<Engine::Chain> Engine::Candidates(const Op& op, const RunOptions& options) const {
  if (!options.is_validated) KS_RETURN_IF_ERROR(Validate(op));
  const auto found = chains_.find(Name(op));
  const Chain chain = found != chains_.end() ? Chain(found->second) : Chain();
  const std::string& pinned = options.backend;
  if (pinned.empty()) return chain;
  for (Link* const& link : chain) {
    if (link->backend->name() == pinned) return Chain(&link, 1);
  }
  return Invalid("backend is ", Quoted(pinned), ", but ", Name(op), " on ",
                 platform_.device->info().name, " has only ",
                 absl::StrJoin(chain, ", ", [](std::string* text, const Link* link) {
                   absl::StrAppend(text, link->backend->name());
                 }));
}

std::optional<Fallback> Engine::FindObstacle(const Link& link, const Op& op, bool pinned) const {
  using enum FallbackCause;
  const auto obstacle = [&](FallbackCause cause, std::string reason) {
    return Fallback{std::string(link.backend->name()), cause, std::move(reason)};
  };
  if (!link.state->enabled.load()) return obstacle(kDisabled, "disabled by an operator");
  if (link.state->breaker.state() != BreakerState::kClosed)
    return obstacle(kBreakerOpen, "its breaker is open: " + link.state->breaker.reason());
  Verdict verdict = runner_.Check(*link.backend, op, pinned);
  if (verdict.kind == Verdict::Kind::kDecline)
    return obstacle(verdict.unsuited ? kUnsuited : kDeclined, std::move(verdict.reason));
  if (link.state->awaits_start_up_check.load())
    return obstacle(kNotReady, "its start-up check is still running");
  if (!verdict.accepted()) return obstacle(kNotReady, std::move(verdict.reason));
  return std::nullopt;
}

Engine::Link* Engine::Walk(Chain chain, const Op& op, const RunOptions& options,
                           IfNotReady if_not_ready, std::vector<Fallback>& fallbacks) const {
  for (Link* link : chain.subspan(fallbacks.size())) {
    std::optional<Fallback> obstacle = FindObstacle(*link, op, !options.backend.empty());
    const bool not_ready = obstacle && obstacle->cause == FallbackCause::kNotReady;
    if (not_ready && if_not_ready.prepare) Runner::Prepare(*link->backend, op);
    if (obstacle && !(not_ready && if_not_ready.stop)) {
      fallbacks.push_back(*std::move(obstacle));
      continue;
    }
    for (size_t i = 0; i < fallbacks.size(); ++i) {
      if (fallbacks[i].cause == FallbackCause::kDeclined &&
          link->backend->speed() <= chain[i]->backend->speed())
        fallbacks[i].cause = FallbackCause::kUnsuited;
    }
    return link;
  }
  return nullptr;
}

RunReport Engine::Run(const Op& op, const RunOptions& options) {
  const absl::StatusOr<Chain> chain = Candidates(op, options);
  if (!chain.ok()) return {chain.status()};

  RunReport report = RunOnFirstThatWorks(*chain, op, options);
  if (report.status.ok() && report.backend.empty() && options.backend.empty()) {
    const absl::StatusOr<bool> revived = TestOpenBackends(*chain, op);
    if (!revived.ok()) return {revived.status()};
    if (*revived) report = RunOnFirstThatWorks(*chain, op, options);
  }
  if (!report.status.ok()) return report;  // The request's fault, or memory's: no outcome counts.
  // Counted only now, so that an op which is replayed after a crash counts once.
  for (size_t i = 0; i < report.fallbacks.size(); ++i) {
    const Outcome outcome = report.fallbacks[i].outcome();
    if (outcome != Outcome::kFailed) (*chain)[i]->state->stats[outcome].Add(options.counts_as);
  }
  if (report.backend.empty()) report.status = NoBackendLeft(op, report.fallbacks);
  return report;
}

RunReport Engine::RunOnFirstThatWorks(Chain chain, const Op& op, const RunOptions& options) {
  RunReport report;
  while (Link* link =
             Walk(chain, op, options, {.prepare = true, .stop = false}, report.fallbacks)) {
    const RunResult run = runner_.Run(*link->backend, op, link->index, link->state->fault.Take());
    const std::string name(link->backend->name());
    if (run.backend_failed && !IsDeviceLost(run.status)) {
      link->state->breaker.Trip(run.status.message(), Clock::now(), options_.breaker);
      link->state->stats[Outcome::kFailed].Add(1);
      report.fallbacks.push_back({name, FallbackCause::kFailed, std::string(run.status.message())});
      continue;
    }
    report.status = run.status;
    if (!run.status.ok()) break;
    report.backend = name;
    report.times = run.times;
    link->state->stats[Outcome::kSuccess].Add(options.counts_as);
    NoteChosen(op, *link);
    link->state->stats.kernel_nanoseconds.Add(std::chrono::nanoseconds(run.times.kernel).count());
    break;
  }
  return report;
}

absl::StatusOr<bool> Engine::TestOpenBackends(Chain chain, const Op& op) {
  if (op.definition().row().is_fusion) return false;  // It has its parts to fall back on.
  for (Link* link : chain) {
    BackendState& state = *link->state;
    if (!state.enabled.load() || !state.breaker.allows_early_test() ||
        state.awaits_start_up_check.load() || !runner_.Check(*link->backend, op, false).accepted())
      continue;
    const std::optional<absl::Status> verdict = SelfTest(op, *link);
    if (verdict && IsDeviceLost(*verdict)) return *verdict;
    if (!verdict || !verdict->ok()) continue;
    Warn(absl::StrCat(Name(op), ": ", link->backend->name(), ": no other backend was left, and it ",
                      "passed an early self-test; breaker closed. It had opened because: ",
                      state.breaker.reason()));
    state.breaker.PassEarlyTest(Clock::now());
    return true;
  }
  return false;
}

RunReport Engine::Explain(const Op& op, const RunOptions& options) {
  const absl::StatusOr<Chain> chain = Candidates(op, options);
  if (!chain.ok()) return {chain.status()};
  const bool waits = options.warm_up || !options.backend.empty();
  RunReport report;
  if (const Link* link =
          Walk(*chain, op, options, {.prepare = false, .stop = waits}, report.fallbacks))
    report.backend = std::string(link->backend->name());
  return report;
}

Engine::Link* Engine::Find(absl::string_view op, absl::string_view backend) {
  const auto found = std::ranges::find_if(links_, [&](const Link& link) {
    return link.backend->op_name() == op && link.backend->name() == backend;
  });
  return found == links_.end() ? nullptr : &*found;
}

Engine::Pick Engine::Choose(const Op& op, const RunOptions& options, bool prepares) {
  const Chain chain = Candidates(op, options).value_or(Chain());
  Pick pick;
  pick.link = Walk(chain, op, options, {.prepare = prepares, .stop = false}, pick.report.fallbacks);
  for (size_t i = 0; i < pick.report.fallbacks.size(); ++i) {
    const Fallback& fallback = pick.report.fallbacks[i];
    pick.counters.push_back(&chain[i]->state->stats[fallback.outcome()]);
    pick.provisional |= fallback.cause == FallbackCause::kNotReady;
  }
  if (pick.link == nullptr) return pick;
  pick.counters.push_back(&pick.link->state->stats[Outcome::kSuccess]);
  pick.report.backend = std::string(pick.link->backend->name());
  NoteChosen(op, *pick.link);
  return pick;
}

std::vector<bool> Engine::Availability(std::span<const absl::string_view> ops) const {
  std::vector<bool> flags;
  flags.reserve(2 * ops.size() * DeviceTable::kBackendsPerOp);
  for (const absl::string_view op : ops) {
    const auto chain = chains_.find(op);
    if (chain == chains_.end()) continue;
    for (const Link* link : chain->second) {
      flags.push_back(link->state->enabled.load() &&
                      link->state->breaker.state() == BreakerState::kClosed);
      flags.push_back(link->state->fault.Peek() == Fault::kNone);
    }
  }
  return flags;
}

void Engine::NoteChosen(const Op& op, Link& link) const {
  if (on_chosen) on_chosen(StagedOp(op, link.backend->place()).op(), link);
}

bool Engine::Ready(const Op& op, const RunOptions& options) {
  if (options.backend.empty() && !options.warm_up) return true;
  const absl::StatusOr<Chain> chain = Candidates(op, options);
  if (!chain.ok()) return true;  // Run will say why.
  std::vector<Fallback> passed;
  const Link* link = Walk(*chain, op, options, {.prepare = true, .stop = true}, passed);
  return link == nullptr || !FindObstacle(*link, op, !options.backend.empty());
}

std::optional<absl::Status> Engine::SelfTest(const Op& op, absl::string_view backend) {
  const absl::StatusOr<Chain> chain = Candidates(op, {.backend = std::string(backend)});
  if (!chain.ok()) return chain.status();
  return SelfTest(op, *chain->front());
}

std::optional<absl::Status> Engine::SelfTest(const Op& op, Link& link) {
  const auto suits = [&](const Op& smaller) {
    return runner_.Check(*link.backend, smaller, /*pinned=*/true).kind != Verdict::Kind::kDecline;
  };
  return RunAndVerify(Shrink(op, suits), link);
}

std::optional<absl::Status> Engine::RunAndVerify(absl::StatusOr<ScratchOp> scratch, Link& link) {
  if (!scratch.ok()) return scratch.status();
  const Verdict verdict = runner_.Check(*link.backend, scratch->op(), /*pinned=*/true);
  if (verdict.kind == Verdict::Kind::kNotReady) {
    Runner::Prepare(*link.backend, scratch->op());
    return std::nullopt;
  }
  if (!verdict.accepted()) return absl::UnimplementedError(verdict.reason);
  runner_.ExpectWork(scratch->op(), link.backend->place());
  KS_RETURN_IF_ERROR(scratch->Fill(options_.max_scratch_bytes));
  KS_RETURN_IF_ERROR(
      runner_.Run(*link.backend, scratch->op(), link.index, link.state->fault.Take()).status);
  runner_.ExpectWork(scratch->op(), link.backend->place());
  return Verify(scratch->op(), kSelfTestFlopBudget);
}

std::optional<absl::Status> Engine::NextStartUpCheck(Link& link) {
  const std::vector<Op> ops = link.backend->StartUpChecks();
  std::optional<absl::Status> status = RunAndVerify(ScratchOp::Plan(ops[link.checks.next]), link);
  link.checks.prepared |= !status;
  if (!status || (!status->ok() && !absl::IsUnimplemented(*status))) return status;
  link.checks.passed_one |= status->ok();
  if (++link.checks.next < ops.size()) return std::nullopt;
  // A backend that declines the checks outright will decline callers' ops too. One that set out to
  // run them, and then could run none, is unproven.
  return link.checks.prepared && !link.checks.passed_one ? status : absl::OkStatus();
}

bool Engine::AdvanceStartUpChecks() {
  for (Link& link : links_) {
    BackendState& state = *link.state;
    if (!state.awaits_start_up_check.load()) continue;
    // A failed check is tried again when the breaker's delay is over.
    state.breaker.BeginSelfTest(Clock::now());
    if (state.breaker.state() == BreakerState::kOpen) continue;

    const std::optional<absl::Status> verdict = NextStartUpCheck(link);
    if (!verdict) continue;
    if (IsDeviceLost(*verdict)) break;  // Whoever replaces the process judges the backend.
    link.checks = {};
    if (verdict->ok()) {
      state.breaker.PassSelfTest(Clock::now());
      state.awaits_start_up_check.store(false);
    } else {
      state.breaker.Trip(absl::StrCat("start-up check: ", verdict->message()), Clock::now(),
                         options_.breaker);
    }
  }
  return std::ranges::any_of(
      links_, [](const Link& link) { return link.state->awaits_start_up_check.load(); });
}

}  // namespace kernelserve
