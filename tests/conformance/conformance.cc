#include "tests/conformance/conformance.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "engine/chain/scratch_op.h"
#include "engine/core/status.h"
#include "engine/ops/reference.h"
#include "kernels/cpu/thread_pool.h"

namespace kernelserve {
namespace {

// `reference` is what Verify compares with, so large cases would only show that it is slow.
constexpr double kLargestReferenceFlops = 2e6;

// For each case. Hosts with a GPU have the cores to check more of each table.
constexpr int64_t kVerifyFlops = 3'000'000;
constexpr int64_t kCudaTableVerifyFlops = 30'000'000;

constexpr auto kLongestPreparation = std::chrono::minutes(2);

Verdict AwaitVerdict(const Runner& runner, AnyBackend& backend, const Op& op) {
  const Time deadline = Clock::now() + kLongestPreparation;
  while (true) {
    Verdict verdict = runner.Check(backend, op, /*pinned=*/true);
    if (verdict.kind != Verdict::Kind::kNotReady || Clock::now() > deadline) return verdict;
    Runner::Prepare(backend, op);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

absl::Status RunOne(Runner& runner, AnyBackend& backend, PlacedCase& placed) {
  const absl::Status status = runner.Run(backend, placed.op()).status;
  const std::string& error = placed.test().error;
  if (error.empty() || IsDeviceLost(status)) {
    KS_RETURN_IF_ERROR(status);
  } else if (!absl::IsInvalidArgument(status) || !absl::StrContains(status.message(), error)) {
    return absl::InternalError(
        absl::StrCat("it must be refused with ", Quoted(error), ", but gave ", status.ToString()));
  }
  return placed.Download();
}

// An element that was never written, or was computed from a gap, is NaN or a negative token.
bool LooksUnwritten(const Op& result) {
  bool found = false;
  for (const Operand& operand : Operands(result)) {
    if (operand.role != Role::kOutput) continue;
    const Tensor& tensor = *operand.tensor;
    const double least = IsFloat(tensor.dtype) ? -INFINITY : 0;
    if (!IsFloat(tensor.dtype) && !Is<Sample>(result)) continue;
    ForEachElement(tensor, [&](const Dims& /*index*/, int64_t offset) {
      found |= !(tensor.Load(offset) >= least);
    });
  }
  return found;
}

absl::Status Judge(const PlacedCase& placed, double flop_budget) {
  if (!placed.test().error.empty()) return absl::OkStatus();
  const Op result = placed.Result();
  if (placed.test().check) KS_RETURN_IF_ERROR(placed.test().check(result));
  if (!LooksUnwritten(result) && Verify(result, flop_budget).ok()) return absl::OkStatus();
  // The tolerance is defined by maxima over whole outputs, which a few rows may understate.
  return Verify(result);
}

bool MayDecline(const Subject& subject, const Op& op) {
  return subject.must_accept != nullptr && !subject.must_accept(op);
}

bool MustDecline(const Subject& subject, const Op& op) {
  return subject.must_decline != nullptr && subject.must_decline(op);
}

bool MustDeclineAny(const Subject& subject, const Cases& cases) {
  return std::ranges::any_of(cases, [&](const Case& test) {
    return Validate(test.op).ok() && MustDecline(subject, test.op);
  });
}

absl::Status SelfTest(Runner& runner, AnyBackend& backend, const Subject& subject, const Op& like) {
  KS_ASSIGN_OR_RETURN(ScratchOp scratch, ScratchOp::Plan(like));
  const Verdict verdict = AwaitVerdict(runner, backend, scratch.op());
  if (verdict.accepted() && MustDecline(subject, like))
    return absl::InternalError("it must be declined");
  if (!verdict.accepted()) {
    return MayDecline(subject, scratch.op())
               ? absl::OkStatus()
               : absl::InternalError("it must be accepted, but: " + verdict.reason);
  }
  KS_RETURN_IF_ERROR(scratch.Fill(int64_t{1} << 30));
  KS_RETURN_IF_ERROR(runner.Run(backend, scratch.op()).status);
  return Verify(scratch.op(), kVerifyFlops);
}

void Report(const Case& test, const absl::Status& status) {
  if (!status.ok()) ADD_FAILURE() << status.message() << "\nin: " << ToString(test);
}

// Starts every plan now, so that they are built while the first cases run.
std::vector<PlacedCase> UploadAndPrepare(TestDevice& opened, AnyBackend& backend,
                                         const Cases& cases) {
  std::vector<PlacedCase> uploaded;
  for (const Case& test : cases) {
    if (const absl::Status valid = Validate(test.op); !valid.ok()) {
      Report(test, valid);
      continue;
    }
    absl::StatusOr<PlacedCase> placed = PlacedCase::Upload(test, opened.device());
    Report(test, placed.status());
    if (!placed.ok()) break;
    if (opened.runner.Check(backend, placed->op(), true).kind == Verdict::Kind::kNotReady) {
      Runner::Prepare(backend, placed->op());
    }
    uploaded.push_back(*std::move(placed));
  }
  return uploaded;
}

void JudgeAll(const std::vector<PlacedCase>& finished, double flop_budget) {
  std::vector<absl::Status> verdicts(finished.size());
  ThreadPool pool(std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, 16));
  pool.Run(std::ssize(finished), pool.size(), [&](int64_t index, int /*thread*/) {
    verdicts[index] = Judge(finished[index], flop_budget);
  });
  for (size_t i = 0; i < finished.size(); ++i) Report(finished[i].test(), verdicts[i]);
}

}  // namespace

void Conformance::SetUp() {
  Open(GetParam().device);
  if (IsSkipped() || HasFatalFailure()) return;
  const int sm = device().info().sm;
  if (!RunsOn(GetParam(), sm)) GTEST_SKIP() << "sm_" << sm << " has no " << GetParam().backend;
}

AnyBackend* Conformance::backend() const {
  return opened().Find(GetParam().op, GetParam().backend);
}

std::vector<PlacedCase> Conformance::RunAndJudge(const Cases& cases, int64_t verify_flops) {
  const Subject& subject = GetParam();
  if (backend() == nullptr) return {};

  std::vector<PlacedCase> finished;
  std::map<std::string, int> declines;
  for (PlacedCase& placed : UploadAndPrepare(opened(), *backend(), cases)) {
    const Case& test = placed.test();
    const Verdict verdict = AwaitVerdict(opened().runner, *backend(), placed.op());
    if (verdict.kind == Verdict::Kind::kDecline && MayDecline(subject, placed.op())) {
      ++declines[verdict.reason.substr(0, verdict.reason.find(", got "))];
    } else if (!verdict.accepted()) {
      Report(test, absl::InternalError("it must be accepted, but: " + verdict.reason));
    } else if (MustDecline(subject, test.op)) {
      Report(test, absl::InternalError("it must be declined"));
    } else if (subject.backend != "reference" || test.check || !test.error.empty() ||
               Flops(test.op) <= kLargestReferenceFlops) {
      const absl::Status status = RunOne(opened().runner, *backend(), placed);
      Report(test, status);
      if (IsDeviceLost(status)) break;
      if (status.ok()) finished.push_back(std::move(placed));
    }
  }
  JudgeAll(finished, static_cast<double>(Setting("KERNELSERVE_VERIFY_FLOPS", verify_flops)));

  std::cout << "  ran " << finished.size() << " of " << cases.size() << " cases\n";
  for (const auto& [reason, count] : declines) {
    std::cout << "    declined " << count << ": " << reason << "\n";
  }
  return finished;
}

std::vector<PlacedCase> Conformance::Expect(const Cases& cases) {
  std::vector<PlacedCase> finished =
      RunAndJudge(cases, GetParam().device == "cuda" ? kCudaTableVerifyFlops : kVerifyFlops);
  const bool tests_declining = backend() != nullptr && MustDeclineAny(GetParam(), cases);
  EXPECT_TRUE(!finished.empty() || tests_declining) << "no case ran, so nothing was tested";
  return finished;
}

void Conformance::ExpectWithEachCandidate(const Cases& cases) {
  std::map<std::string, std::vector<std::string>> candidates;
  size_t most = 0;
  for (const PlacedCase& placed : Expect(cases)) {
    const std::string shape_class = backend()->TuningClass(placed.op());
    if (!shape_class.empty())
      most = std::max(most, (candidates[shape_class] = backend()->Candidates(placed.op())).size());
  }
  for (size_t turn = 1; turn < most; ++turn) {
    SCOPED_TRACE(absl::StrCat("candidate ", turn));
    for (const auto& [shape_class, names] : candidates)
      device().choices().names[shape_class] = names[turn % names.size()];
    Expect(cases);
  }
  device().choices() = {};
}

void Conformance::ExpectSelfTestsToPass(const Cases& cases) {
  ASSERT_NE(backend(), nullptr);
  for (const Case& test : cases)
    Report(test, SelfTest(opened().runner, *backend(), GetParam(), test.op));
}

bool HaveTheSameBits(const Tensor& left, const Tensor& right) {
  const HostTensor dense_left(left.dtype, left.shape);
  const HostTensor dense_right(right.dtype, right.shape);
  CopyOnHost(left, dense_left.view());
  CopyOnHost(right, dense_right.view());
  return std::memcmp(dense_left.view().data, dense_right.view().data, left.bytes()) == 0;
}

void Conformance::ExpectRepeatsToAgree(const Cases& cases) {
  const int64_t repeats = Setting("KERNELSERVE_REPEATS", GetParam().device == "cuda" ? 1000 : 3);
  for (PlacedCase& placed : Expect(cases)) {
    SCOPED_TRACE(placed.test().why);
    Op result = placed.Result();
    Op op = placed.op();
    std::vector<absl::string_view> names = Is<AttentionBackward>(op)
                                               ? std::vector<absl::string_view>{"dq", "dk", "dv"}
                                               : std::vector<absl::string_view>{"out"};
    if (Is<AttentionBackward>(op) && Get<AttentionBackward>(op).return_dbias)
      names.emplace_back("dbias");
    const Memory workspace = device().Allocate(backend()->WorkspaceBytes(op) + 1).value();
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      const absl::string_view name = names[repeat % names.size()];
      const Tensor& first = *FindOperand(result, name);
      const Tensor& out = *FindOperand(op, name);
      const HostTensor latest(out.dtype, out.shape);
      ASSERT_EQ(device().Zero(out.data, out.bytes()), absl::OkStatus());
      // Some races show only when a launch starts while the last still runs, as in a program.
      for (int64_t launch = 0; launch <= repeat % 4; ++launch)
        ASSERT_EQ(backend()->Run(op, {workspace.get(), &device().error_record()}),
                  absl::OkStatus());
      ASSERT_EQ(opened().runner.Copy(out, latest.view()), absl::OkStatus());
      ASSERT_TRUE(HaveTheSameBits(latest.view(), first)) << "repeat " << repeat;
    }
  }
}

void Conformance::ExpectInEachDType(absl::FunctionRef<Cases(DType)> table) {
  Cases cases;
  for (const DType dtype : kFloatDTypes) {
    // A backend that is slow to prepare gets the cases in its two 16-bit dtypes by turns.
    bool its_turn = dtype == DType::kFloat16;
    for (Case& test : table(dtype)) {
      if (its_turn || !GetParam().slow_to_prepare) cases.push_back(std::move(test));
      its_turn = !its_turn;
    }
  }
  Expect(cases);
}

void Conformance::ExpectOfRandomCases(absl::FunctionRef<Case(uint64_t seed)> draw) {
  constexpr int64_t kAtOnce = 250;  // Bounds the memory of a long run.
  const int64_t first = Setting("KERNELSERVE_FIRST_DRAW", 0);
  const bool slow = GetParam().slow_to_prepare || GetParam().backend == "reference";
  const bool compiles_attention =
      GetParam().device == "xla" && absl::StartsWith(GetParam().op, Attention::kName);
  const int64_t count =
      Setting("KERNELSERVE_DRAWS", compiles_attention || GetParam().backend == "jit" ? 12
                                   : slow                                            ? 40
                                                                                     : 120);
  size_t ran = 0;
  bool tests_declining = false;
  for (int64_t done = 0; done < count && device().Synchronize().ok();) {
    Cases cases;
    for (; done < count && std::ssize(cases) < kAtOnce; ++done) cases.push_back(draw(first + done));
    ran += RunAndJudge(cases, kVerifyFlops).size();
    tests_declining |= backend() != nullptr && MustDeclineAny(GetParam(), cases);
  }
  std::cout << "  " << GetParam() << " ran " << ran << " of " << count << " draws of "
            << GetParam().op << ", from draw " << first << "\n";
  EXPECT_TRUE(ran > 0 || tests_declining) << "no case ran, so nothing was tested";
}

}  // namespace kernelserve
