#include "client/kernelctl/commands/load.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "client/kernelctl/load/report.h"
#include "client/kernelctl/ops/placed_op.h"
#include "client/kernelctl/text.h"
#include "engine/core/clock.h"
#include "engine/core/status.h"

namespace kernelserve::ctl {
namespace {

// Keeps callers from spinning on a server that is gone.
constexpr std::chrono::milliseconds kPauseAfterError(10);

struct ClosedLoop {
  Tally RunCaller(int caller) const {
    Tally tally;
    do {
      const bool check = tally.latencies.size() % check_every == 0;
      if (const absl::Status status = Call(caller, check, tally); !status.ok()) {
        tally.AddError(status);
        std::this_thread::sleep_for(kPauseAfterError);
      }
    } while (Clock::now() < end);
    return tally;
  }

  absl::Status Call(int caller, bool check, Tally& tally) const {
    if (check) KS_RETURN_IF_ERROR(placed.Poison(caller));
    v1::Op request = placed.Request(caller);
    const Time start = Clock::now();
    KS_ASSIGN_OR_RETURN(const v1::Result result, client.Run(std::move(request)));
    const double latency = ToSeconds(Clock::now() - start);
    if (check) {
      KS_ASSIGN_OR_RETURN(Answer answer, placed.Fetch(caller, result));
      answers.Add(std::move(answer), result.backend());
    }
    tally.AddSuccess(result, latency);
    return absl::OkStatus();
  }

  const client::Client& client;
  const PlacedOp& placed;
  AnswerPool& answers;
  int check_every;
  Time end;
};

}  // namespace

absl::StatusOr<Verdict> RunLoad(const Common& common, const OpArguments& arguments,
                                const LoadOptions& options) {
  KS_ASSIGN_OR_RETURN(HostOp op, HostOp::Plan(arguments));
  KS_ASSIGN_OR_RETURN(const client::Client client, Connect(common, options.placement));
  const PlacedOp::Options placing{.resident = options.placement == Placement::kResident,
                                  .callers = options.concurrency};
  KS_ASSIGN_OR_RETURN(const PlacedOp placed, PlacedOp::Create(client, op, placing));
  if (!placed.fallback_reason().ok()) PrintNote(placed.fallback_reason().message());

  // Not counted: it pays for pinning the buffer, and ends a test that cannot work.
  KS_ASSIGN_OR_RETURN(const v1::Result first, client.Run(placed.Request(0)));
  LoadReport report{.op = std::string(Name(op.op())),
                    .summary = op.Summary(),
                    .device = first.device(),
                    .transport = placed.transport(),
                    .concurrency = options.concurrency,
                    .flops_per_call = Flops(op.op())};

  AnswerPool answers(op);
  const Time start = Clock::now();
  const ClosedLoop loop{client, placed, answers, options.check_every,
                        start + FromSeconds(options.duration_seconds)};
  std::vector<std::future<Tally>> callers(options.concurrency);
  for (int caller = 0; caller < options.concurrency; ++caller) {
    callers[caller] = std::async(std::launch::async, &ClosedLoop::RunCaller, &loop, caller);
  }
  for (const std::future<Tally>& caller : callers) caller.wait();
  report.seconds = ToSeconds(Clock::now() - start);

  for (std::future<Tally>& caller : callers) report.tally.Merge(caller.get());
  std::ranges::sort(report.tally.latencies);
  report.checks = answers.Check();
  (common.json ? PrintAsJson : PrintAsText)(report);
  const bool clean = report.tally.errors.empty() && report.checks.wrong == 0;
  return clean ? Verdict::kPassed : Verdict::kFailed;
}

}  // namespace kernelserve::ctl
