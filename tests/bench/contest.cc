#include "tests/bench/contest.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/core/status.h"
#include "engine/reference/reference.h"

namespace kernelserve {
namespace {

// Over twice an H100's L2.
constexpr double kBytesInRotation = 128 << 20;
constexpr double kMostCopies = 256;

constexpr double kSecondsPerRound = 0.02;
constexpr double kMostLaunchesPerRound = 500;
constexpr double kCheckFlopBudget = 2e7;

}  // namespace

Verdict SettledVerdict(AnyBackend& backend, const Op& op, const DeviceInfo& device) {
  while (true) {
    Verdict verdict = backend.Check(op, {device, /*pinned=*/true});
    if (verdict.kind != Verdict::Kind::kNotReady) return verdict;
    backend.Prepare(op);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

absl::StatusOr<std::unique_ptr<Contest>> Contest::Prepare(const Platform& platform,
                                                          const Op& shapes,
                                                          const std::vector<std::string>& names) {
  KS_ASSIGN_OR_RETURN(ScratchOp host, ScratchOp::Plan(shapes));
  KS_RETURN_IF_ERROR(host.Fill(HostMemoryBytes() / 2));
  if (Flops(host.op()) == 0) return Invalid("the op has no work to time");
  std::unique_ptr<Contest> contest(new Contest(*platform.device, std::move(host)));
  KS_RETURN_IF_ERROR(contest->PlaceCopies());
  for (const std::unique_ptr<AnyBackend>& backend : platform.backends) {
    const bool wanted = names.empty() ? backend->name() != "reference"
                                      : std::ranges::find(names, backend->name()) != names.end();
    if (wanted && backend->op_name() == Name(shapes) &&
        backend->place() == platform.device->info().place) {
      KS_RETURN_IF_ERROR(WithContext(backend->name(), contest->Enter(*backend)));
    }
  }
  if (contest->entrants_.empty())
    return Invalid("the device has none of those backends for this op");
  return contest;
}

double Contest::bytes() const {
  double total = 0;
  for (const Operand& operand : Operands(host_.op()))
    total += static_cast<double>(operand.tensor->bytes());
  return total;
}

absl::Status Contest::PlaceCopies() {
  copies_.resize(
      static_cast<size_t>(std::clamp(std::ceil(kBytesInRotation / bytes()), 2.0, kMostCopies)),
      host_.op());
  for (const Op& copy : copies_) {
    for (const Operand& operand : Operands(copy)) {
      const Tensor on_host = *operand.tensor;
      KS_ASSIGN_OR_RETURN(Memory memory, device_.Allocate(on_host.bytes()));
      operand.tensor->data = memory_.emplace_back(std::move(memory)).get();
      operand.tensor->place = device_.info().place;
      if (operand.role == Role::kInput) KS_RETURN_IF_ERROR(device_.Copy(on_host, *operand.tensor));
    }
  }
  return device_.Synchronize();
}

absl::Status Contest::Enter(AnyBackend& backend) {
  const Verdict verdict = SettledVerdict(backend, copies_[0], device_.info());
  Entrant& entrant = entrants_.emplace_back(Entrant{&backend, verdict.reason});
  if (!verdict.accepted()) return absl::OkStatus();
  KS_ASSIGN_OR_RETURN(entrant.workspace,
                      device_.Allocate(std::max<int64_t>(backend.WorkspaceBytes(copies_[0]), 1)));
  KS_RETURN_IF_ERROR(CheckOutput(entrant));
  KS_ASSIGN_OR_RETURN(const double seconds, SecondsPerLaunch(entrant, 1));
  entrant.launches_per_round =
      static_cast<int>(std::clamp(kSecondsPerRound / seconds, 1.0, kMostLaunchesPerRound));
  return absl::OkStatus();
}

absl::Status Contest::CheckOutput(Entrant& entrant) {
  const OperandList on_host = Operands(host_.op());
  const OperandList on_device = Operands(copies_[next_copy_]);
  for (size_t i = 0; i < on_host.size(); ++i) {
    if (on_host[i].role != Role::kOutput) continue;
    Fill(*on_host[i].tensor, IsFloat(on_host[i].tensor->dtype) ? NAN : -1);
    KS_RETURN_IF_ERROR(device_.Copy(*on_host[i].tensor, *on_device[i].tensor));
  }
  KS_RETURN_IF_ERROR(SecondsPerLaunch(entrant, 1).status());
  for (size_t i = 0; i < on_host.size(); ++i) {
    if (on_host[i].role != Role::kOutput) continue;
    KS_RETURN_IF_ERROR(device_.Copy(*on_device[i].tensor, *on_host[i].tensor));
  }
  KS_RETURN_IF_ERROR(device_.Synchronize());
  return WithContext("wrong answer", Verify(host_.op(), kCheckFlopBudget));
}

absl::StatusOr<double> Contest::SecondsPerLaunch(Entrant& entrant, int launches) {
  const auto launch_all = [&] {
    for (int launch = 0; launch < launches; ++launch) {
      KS_RETURN_IF_ERROR(entrant.backend->Run(copies_[next_copy_],
                                              {entrant.workspace.get(), &device_.error_record()}));
      next_copy_ = (next_copy_ + 1) % copies_.size();
    }
    return absl::OkStatus();
  };
  KS_ASSIGN_OR_RETURN(const Duration took, device_.RunTimed(launch_all));
  return ToSeconds(took) / launches;
}

absl::StatusOr<std::vector<Score>> Contest::Race(int rounds) {
  std::vector<Score> scores;
  scores.reserve(entrants_.size());
  for (const Entrant& entrant : entrants_) {
    scores.push_back({std::string(entrant.backend->name()), entrant.declined});
  }
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < entrants_.size(); ++i) {
      if (!scores[i].declined.empty()) continue;
      KS_ASSIGN_OR_RETURN(scores[i].seconds.emplace_back(),
                          SecondsPerLaunch(entrants_[i], entrants_[i].launches_per_round));
    }
  }
  for (Score& score : scores) std::ranges::sort(score.seconds);
  return scores;
}

}  // namespace kernelserve
