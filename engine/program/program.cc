#include "engine/program/program.h"

#include <algorithm>

#include "engine/chain/shrink.h"
#include "engine/core/status.h"

namespace kernelserve {
namespace {

// How soon to look again at a backend that was still preparing.
constexpr std::chrono::milliseconds kPreparingInterval(100);

absl::Status OfOp(size_t index, const absl::Status& status) {
  return IsDeviceLost(status) ? status : WithContext(absl::StrCat("ops[", index, "]"), status);
}

Duration LongestCopy(std::span<const TensorCopy> copies) {
  double bytes = 0;
  for (const TensorCopy& copy : copies) bytes += static_cast<double>(copy.to.bytes());
  return RunNote::Longest(/*seconds_of_arithmetic=*/0, bytes);
}

// Otherwise it starts preparing, since a test that is not ready would count as failed.
bool IsReadyForSelfTest(Engine& engine, AnyBackend& backend, const Op& like) {
  const auto verdict = [&](const Op& op) { return engine.runner().Check(backend, op, true).kind; };
  const absl::StatusOr<ScratchOp> small =
      Shrink(like, [&](const Op& op) { return verdict(op) != Verdict::Kind::kDecline; });
  if (!small.ok() || verdict(small->op()) != Verdict::Kind::kNotReady) return true;
  Runner::Prepare(backend, small->op());
  return false;
}

}  // namespace

Program::Program(Engine& engine, Scratchpad& workspace, UndoLog& undo_log,
                 std::vector<ProgramOp> ops, const Tensor& intermediates)
    : engine_(engine),
      workspace_(workspace),
      undo_log_(undo_log),
      ops_(std::move(ops)),
      tracer_(intermediates),
      reports_(ops_.size()),
      fusable_(ops_.size() + 1) {
  for (const FusionPattern& pattern : FusionPatterns()) {
    std::vector<Engine::Link*> links;
    for (Engine::Link& link : engine_.links()) {
      if (link.backend->op_name() == pattern.op_name) links.push_back(&link);
    }
    if (links.empty()) continue;
    patterns_.emplace_back(&pattern, std::move(links));
    op_names_.push_back(pattern.op_name);
  }
  for (const ProgramOp& part : ops_) {
    updates_.push_back(tracer_.Trace(part.op));
    if (std::ranges::count(op_names_, Name(part.op)) == 0) op_names_.push_back(Name(part.op));
  }
  for (size_t i = ops_.size(); i-- > 0;)
    fusable_[i] = ops_[i].options.backend.empty() && !updates_[i] ? fusable_[i + 1] + 1 : 0;
}

bool Program::Ready() {
  if (!Stale()) return true;
  bool ready = true;
  for (size_t i = 0; i < ops_.size();) {
    const std::optional<Found> found = ops_[i].options.warm_up ? FindFusion(i) : std::nullopt;
    ready &= found ? found->ready : engine_.Ready(ops_[i].op, ops_[i].options);
    i += found ? found->fusion.count : 1;
  }
  return ready;
}

bool Program::Stale() const {
  return Clock::now() >= replan_at_ || workspace_generation_ != workspace_.generation() ||
         (!tracer_.overwrites().updates.empty() &&
          undo_log_generation_ != undo_log_.generation()) ||
         availability_ != engine_.Availability(op_names_) ||
         std::ranges::any_of(choices_.names, [&](const auto& planned) {
           return engine_.device().choices().Find(planned.first) != planned.second;
         });
}

absl::Status Program::Plan() {
  segments_.clear();
  const std::vector<Node> still_retained = std::exchange(nodes_, {});
  choices_ = {};
  replan_at_ = Time::max();
  availability_ = engine_.Availability(op_names_);
  workspace_bytes_ = 0;
  for (size_t first = 0; first < ops_.size();) {
    std::optional<Found> found = FindFusion(first);
    const size_t count = found ? found->fusion.count : 1;
    if (found && found->ready) {
      const std::vector<size_t>& deferred = found->fusion.deferred;
      Node node{.fused = std::move(found->fusion.op)};
      for (size_t i = 0; i < count; ++i) {
        if (std::ranges::count(deferred, i) == 0) node.parts.push_back(first + i);
      }
      AddNode(std::move(node), /*prepares=*/true);
      for (const size_t i : deferred) AddNode({.parts = {first + i}}, /*prepares=*/true);
    } else {
      // What the parts of a coming fusion would prepare could only delay it.
      for (size_t i = 0; i < count; ++i) AddNode({.parts = {first + i}}, /*prepares=*/!found);
      if (found) replan_at_ = std::min(replan_at_, Clock::now() + kPreparingInterval);
    }
    first += count;
  }
  absl::Status reserved = workspace_.Reserve(workspace_bytes_);
  undo_log_generation_ = undo_log_.generation();
  workspace_generation_ = workspace_.generation();
  if (!reserved.ok()) replan_at_ = Time();
  return reserved;
}

std::optional<Program::Found> Program::FindFusion(size_t first) {
  if (fusable_[first] < 2) return std::nullopt;
  for (const auto& [pattern, links] : patterns_) {
    for (Fusion& fusion : pattern->find(std::span(ops_).subspan(first, fusable_[first]))) {
      for (Engine::Link* link : links) RetryFusion(*link, fusion.op);
      const Engine::Pick pick = engine_.Choose(fusion.op, {});
      if (pick.link != nullptr || pick.provisional)
        return Found{std::move(fusion), pick.link != nullptr};
    }
  }
  return std::nullopt;
}

void Program::AddNode(Node node, bool prepares) {
  PickBackend(node, prepares);
  const size_t index = nodes_.size();
  if (node.link == nullptr || index == 0 || nodes_.back().link == nullptr ||
      index - segments_.back().first == Device::kErrorRecords)
    segments_.push_back({index, index});
  ++segments_.back().end;
  const Node& added = nodes_.emplace_back(std::move(node));
  if (added.link == nullptr) return;
  const AnyBackend& backend = *added.link->backend;
  segments_.back().longest += Runner::LongestRun(OpOf(added), backend.place(), backend.speed());
  workspace_bytes_ = std::max(workspace_bytes_, backend.WorkspaceBytes(OpOf(added)));
  if (const std::string tuned = backend.TuningClass(OpOf(added)); !tuned.empty())
    choices_.names[tuned] = std::string(engine_.device().choices().Find(tuned));
}

void Program::PickBackend(Node& node, bool prepares) {
  Engine::Pick pick = engine_.Choose(OpOf(node), ops_[node.first()].options, prepares);
  if (pick.provisional) replan_at_ = std::min(replan_at_, Clock::now() + kPreparingInterval);
  // Whoever tests open breakers learns from each plan's reports which ops to test them with.
  for (const Fallback& fallback : pick.report.fallbacks) {
    if (engine_.Find(Name(OpOf(node)), fallback.backend)->state->breaker.state() !=
        BreakerState::kClosed)
      replan_at_ = std::min(replan_at_, Clock::now() + engine_.options().breaker.first_delay);
  }
  if (pick.link == nullptr || pick.link->state->fault.Peek() != Fault::kNone ||
      pick.link->backend->place() != engine_.device().info().place ||
      !pick.link->backend->CanBeRecorded() ||
      !Runner::NeedsNoCopies(OpOf(node), pick.link->backend->place())) {
    return;
  }
  node.link = pick.link;
  node.retained = pick.link->backend->Retain(OpOf(node));
  node.counters = std::move(pick.counters);
  for (const size_t part : node.parts) reports_[part] = pick.report;
}

// No request can name a fused op, so its self-tests are run from here.
void Program::RetryFusion(Engine::Link& link, const Op& fused) {
  Breaker& breaker = link.state->breaker;
  if (!link.state->enabled.load() || breaker.state() == BreakerState::kClosed ||
      engine_.runner().Check(*link.backend, fused, false).kind == Verdict::Kind::kDecline)
    return;
  // Half-open at this point, it was left so by a process that died in the test.
  if (breaker.state() == BreakerState::kHalfOpen)
    breaker.Trip("self-test: it killed the worker", Clock::now(), engine_.options().breaker);
  if (Clock::now() >= breaker.retry_at() && !IsReadyForSelfTest(engine_, *link.backend, fused)) {
    replan_at_ = std::min(replan_at_, Clock::now() + kPreparingInterval);
    return;
  }
  if (breaker.BeginSelfTest(Clock::now())) {
    const absl::Status verdict = engine_.SelfTest(fused, link.backend->name())
                                     .value_or(absl::UnavailableError("it was not ready"));
    verdict.ok() ? breaker.PassSelfTest(Clock::now())
                 : breaker.Trip(absl::StrCat("self-test: ", verdict.message()), Clock::now(),
                                engine_.options().breaker);
  }
  if (breaker.state() == BreakerState::kOpen) replan_at_ = std::min(replan_at_, breaker.retry_at());
}

Program::Run Program::RunAll(bool careful, const Copies& copies) {
  const Overwrites overwrites = tracer_.OverwritesWith(copies.inputs, copies.outputs);
  if (!overwrites.empty()) {
    if (absl::Status saved = undo_log_.Begin(overwrites).status(); !saved.ok()) return {saved};
  }
  Run run{.replanned = Stale()};
  const absl::StatusOr<bool> ran = Attempt(careful, copies, run);
  if (ran.ok() && *ran) return run;

  run.status = IsDeviceLost(ran.status()) ? ran.status() : engine_.device().Synchronize();
  if (run.status.ok() && !overwrites.empty()) run.status = undo_log_.RollBack(overwrites);
  run.status.Update(ran.status());
  if (!run.status.ok()) return run;
  // From the very start, since what has run may have reused the memory of later ops' inputs.
  run = RunAll(/*careful=*/true, copies);
  run.replanned = true;
  return run;
}

absl::Status Program::RollBack(const Copies& copies) {
  return undo_log_.RollBack(tracer_.OverwritesWith(copies.inputs, copies.outputs));
}

absl::StatusOr<bool> Program::Attempt(bool careful, const Copies& copies, Run& run) {
  Device& device = engine_.device();
  std::atomic<Time>& busy_until = engine_.runner().note().busy_until;
  busy_until.store(std::max(busy_until.load(), Clock::now()) + LongestCopy(copies.inputs));
  KS_RETURN_IF_ERROR(device.CopyAll(copies.inputs));
  KS_RETURN_IF_ERROR(run.replanned ? Plan() : workspace_.Reserve(workspace_bytes_));
  for (Segment& segment : segments_) {
    if (careful || nodes_[segment.first].link == nullptr) {
      for (size_t i = segment.first; i < segment.end; ++i)
        KS_RETURN_IF_ERROR(RunAlone(nodes_[i], run));
      continue;
    }
    const bool last = &segment == &segments_.back();
    const auto then = std::span(copies.outputs).first(last ? copies.outputs.size() : 0);
    busy_until.store(Clock::now() + segment.longest + LongestCopy(then));
    KS_ASSIGN_OR_RETURN(const bool ran, RunTogether(segment, then, run));
    if (!ran || last) return ran;
  }
  busy_until.store(Clock::now() + LongestCopy(copies.outputs));
  KS_RETURN_IF_ERROR(device.RunTimed([&] { return device.CopyAll(copies.outputs); }).status());
  return true;
}

const Overwrites::Update* Program::UpdateOf(const Node& node) const {
  const std::optional<size_t> index = updates_[node.first()];  // An update is never fused.
  return index ? &tracer_.overwrites().updates[*index] : nullptr;
}

absl::Status Program::RunAlone(const Node& node, Run& run) {
  if (const Overwrites::Update* update = UpdateOf(node))
    KS_RETURN_IF_ERROR(OfOp(node.first(), undo_log_.SaveSlots(*update)));
  const auto run_one = [&](const Op& op, std::span<const size_t> parts) {
    const RunReport report = engine_.Run(op, ops_[parts.front()].options);
    run.kernel_time += report.times.kernel;
    run.replanned |= std::ranges::find(report.fallbacks, FallbackCause::kFailed,
                                       &Fallback::cause) != report.fallbacks.end();
    for (const size_t part : parts) reports_[part] = report;
    return OfOp(parts.front(), report.status);
  };
  if (node.fused) {
    absl::Status status = run_one(*node.fused, node.parts);
    if (status.ok() || IsDeviceLost(status)) return status;
    engine_.Warn(absl::StrCat("running a fused op's parts: ", status.message()));
  }
  for (const size_t part : node.parts) KS_RETURN_IF_ERROR(run_one(ops_[part].op, {&part, 1}));
  return absl::OkStatus();
}

absl::Status Program::Enqueue(const Segment& segment) {
  for (size_t i = segment.first; i < segment.end; ++i) {
    const RunContext context{workspace_.data(), &engine_.device().error_record(i - segment.first)};
    if (const Overwrites::Update* update = UpdateOf(nodes_[i]))
      KS_RETURN_IF_ERROR(undo_log_.QueueSaveSlots(*update));
    KS_RETURN_IF_ERROR(RunCatching(*nodes_[i].link->backend, OpOf(nodes_[i]), context));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Program::RunTogether(Segment& segment, std::span<const TensorCopy> then,
                                          Run& run) {
  Device& device = engine_.device();
  if (segment.runs < 2 && ++segment.runs == 2)
    segment.replay = device.Record([&] { return Enqueue(segment); }).value_or(nullptr);

  for (size_t i = segment.first; i < segment.end; ++i) device.error_record(i - segment.first) = {};
  absl::Status queued;
  const absl::StatusOr<Duration> time = device.RunTimed([&] {
    queued = segment.replay ? segment.replay() : Enqueue(segment);
    return queued.ok() && !then.empty() ? device.CopyAll(then) : absl::OkStatus();
  });
  KS_RETURN_IF_ERROR(time.status());
  if (!queued.ok()) {
    segment.replay = nullptr;
    return false;
  }
  run.kernel_time += *time;
  run.replayed |= segment.replay != nullptr;
  for (size_t i = segment.first; i < segment.end; ++i) {
    const ErrorRecord& record = device.error_record(i - segment.first);
    if (!record.clear()) return OfOp(nodes_[i].first(), ToStatus(record, OpOf(nodes_[i])));
    for (ResettableCounter* counter : nodes_[i].counters) counter->Add(1);
  }
  return true;
}

}  // namespace kernelserve
