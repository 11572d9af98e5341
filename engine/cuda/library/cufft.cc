// Fourier transforms on cuFFT. It takes a batch of dense signals of up to three dimensions, so a
// tensor of another shape or layout passes through the workspace.
#include <cufftXt.h>

#include <array>

#include "engine/cuda/library/backends.h"
#include "engine/cuda/library/background_plans.h"
#include "engine/cuda/library/rearrangement.h"
#include "engine/cuda/library/recorded_plans.h"
#include "engine/cuda/library/shared_library.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/fft/fft.h"
#include "kernels/common/workspace_allocator.h"

namespace kernelserve {
namespace {

constexpr int kMostAxes = 3;

// A plan holds tables as long as its signal.
constexpr size_t kMostPlans = 64;

struct FftProblem {
  cufftType type = CUFFT_C2C;
  int rank = 0;
  std::array<long long, kMostAxes> lengths = {};
  long long batch = 1;
  bool is_interleaved = false;  // The batch is the dense dimension, on both sides.

  auto operator<=>(const FftProblem&) const = default;
};

class FftPlan {
 public:
  static absl::StatusOr<std::shared_ptr<const FftPlan>> Build(const CudaDevice& device,
                                                              FftProblem problem) {
    KS_ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open("cufft", CUFFT_VER_MAJOR));
    KS_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device.index())));
    cufftHandle handle = 0;
    KS_RETURN_IF_ERROR(KS_CALL(library, cufftCreate, &handle));
    auto plan = std::make_shared<FftPlan>(library, handle);
    KS_RETURN_IF_ERROR(KS_CALL(library, cufftSetAutoAllocation, handle, 0));
    long long* const layout = problem.is_interleaved ? problem.lengths.data() : nullptr;
    const long long stride = problem.is_interleaved ? problem.batch : 1;
    KS_RETURN_IF_ERROR(KS_CALL(library, cufftMakePlanMany64, handle, problem.rank,
                               problem.lengths.data(), layout, stride, 1, layout, stride, 1,
                               problem.type, problem.batch, &plan->workspace_bytes_));
    return plan;
  }

  FftPlan(SharedLibrary library, cufftHandle handle) : library_(library), handle_(handle) {}
  FftPlan(const FftPlan&) = delete;
  FftPlan& operator=(const FftPlan&) = delete;
  ~FftPlan() { KS_CALL(library_, cufftDestroy, handle_).IgnoreError(); }

  int64_t workspace_bytes() const { return static_cast<int64_t>(workspace_bytes_); }

  absl::Status Run(void* from, void* to, bool inverse, void* workspace, cudaStream_t stream) const {
    KS_RETURN_IF_ERROR(KS_CALL(library_, cufftSetStream, handle_, stream));
    if (workspace != nullptr)
      KS_RETURN_IF_ERROR(KS_CALL(library_, cufftSetWorkArea, handle_, workspace));
    return KS_CALL(library_, cufftXtExec, handle_, from, to,
                   inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
  }

 private:
  SharedLibrary library_;
  cufftHandle handle_;
  size_t workspace_bytes_ = 0;
};

using FftPlans = BackgroundPlans<FftProblem, FftPlan>;

// An op as cuFFT sees it: with the transformed dimensions last.
class Steps {
 public:
  Steps(const host::Call& call, void* workspace)
      : transform_(host::TransformOf(call)), allocator_(workspace) {
    input_ = Reordered(call.first());
    out_ = Reordered(call["out"]);
    const Dims whole = Reordered(Tensor::Dense(out_.dtype, transform_.shape)).shape;
    Dims half = whole;
    half.back() = half.back() / 2 + 1;
    const bool is_wide = RealPartOf(out_.dtype) == DType::kFloat64;
    const DType real = RealPartOf(out_.dtype),
                complex = is_wide ? DType::kComplex128 : DType::kComplex64;
    to_real_ = !IsComplex(out_.dtype);
    from_real_ = !to_real_ && !IsComplex(input_.dtype);
    problem_ = {to_real_     ? (is_wide ? CUFFT_Z2D : CUFFT_C2R)
                : from_real_ ? (is_wide ? CUFFT_D2Z : CUFFT_R2C)
                             : (is_wide ? CUFFT_Z2Z : CUFFT_C2C),
                static_cast<int>(transform_.axes.size())};
    const int first = out_.rank() - problem_.rank;
    std::copy(whole.begin() + first, whole.end(), problem_.lengths.begin());
    for (int dim = 0; dim < first; ++dim) problem_.batch *= whole[dim];

    from_ = Tensor::Dense(from_real_ ? real : complex, to_real_ ? half : whole);
    to_ = Tensor::Dense(out_.dtype, from_real_ ? half : whole);
    problem_.is_interleaved = !to_real_ && !from_real_ && transform_.axes == Dims{0} &&
                              problem_.batch > 1 && input_.shape == whole &&
                              call.first().IsDense() && call["out"].IsDense();
    // A transform to real numbers overwrites its input.
    copies_in_ = !problem_.is_interleaved && (to_real_ || !Fits(input_, from_));
    copies_out_ = !problem_.is_interleaved && !Fits(out_, to_);
    from_.data = copies_in_ ? allocator_.Take<std::byte>(from_.bytes()) : input_.data;
    to_.data = copies_out_ ? allocator_.Take<std::byte>(to_.bytes()) : out_.data;
  }

  const FftProblem& problem() const { return problem_; }
  int64_t staging_bytes() const { return allocator_.bytes(); }
  int64_t largest_elements() const { return std::max(from_.elements(), to_.elements()); }

  absl::Status Run(const FftPlan& plan, cudaStream_t stream) {
    if (copies_in_) {
      const Rearrangement options{.scale = transform_.scale,
                                  .real_length = to_real_ ? out_.shape.back() : 0};
      KS_RETURN_IF_ERROR(ToStatus(LaunchRearrangement(Between(input_, from_, options), stream)));
    }
    // The inverse transform of a real signal is the conjugate of its forward one.
    const bool conjugates = from_real_ && transform_.is_inverse;
    KS_RETURN_IF_ERROR(plan.Run(from_.data, to_.data, transform_.is_inverse && !from_real_,
                                allocator_.Take<std::byte>(plan.workspace_bytes()), stream));
    const double scale = copies_in_ ? 1 : transform_.scale;
    if (!copies_out_ && !conjugates && scale == 1) return absl::OkStatus();
    const Rearrangement options{.scale = scale,
                                .conjugates = conjugates,
                                .mirrored_dimensions = from_real_ ? problem_.rank : 0};
    return ToStatus(LaunchRearrangement(Between(copies_out_ ? to_ : out_, out_, options), stream));
  }

 private:
  Tensor Reordered(Tensor tensor) const {
    for (int moved = 0; const int64_t axis : transform_.axes) {
      for (Dims* dims : {&tensor.shape, &tensor.strides})
        std::rotate(dims->begin() + axis - moved, dims->begin() + axis - moved + 1, dims->end());
      ++moved;
    }
    return tensor;
  }

  // Even real data must be aligned as complex numbers are.
  static bool Fits(const Tensor& given, const Tensor& needed) {
    const auto alignment = static_cast<uintptr_t>(2 * ElementBytes(RealPartOf(needed.dtype)));
    return given.dtype == needed.dtype && given.shape == needed.shape && given.IsDense() &&
           reinterpret_cast<uintptr_t>(given.data) % alignment == 0;
  }

  host::Transform transform_;
  WorkspaceAllocator allocator_;
  FftProblem problem_;
  Tensor input_, out_;  // The op's.
  Tensor from_, to_;    // cuFFT's.
  bool from_real_, to_real_, copies_in_, copies_out_;
};

class Cufft final : public CallBackend {
 public:
  Cufft(const CudaDevice& device, const char* op, std::shared_ptr<FftPlans> plans)
      : CallBackend(device, op, "cufft", Speed::kTuned), plans_(std::move(plans)) {}

 private:
  Verdict CheckCall(const host::Call& call, const CheckContext& /*context*/) const override {
    const int64_t axes = std::ssize(host::TransformOf(call).axes);
    if (axes == 0 || call.first().elements() == 0)
      return Unsuited("is for signals that have points");
    if (axes > kMostAxes) return Decline("takes at most ", kMostAxes, " dimensions, got ", axes);
    if (Verdict verdict = CheckElementCounts(call); !verdict.accepted()) return verdict;
    const Steps steps(call, nullptr);
    if (steps.largest_elements() > INT32_MAX) return Decline("needs under 2^31 points");
    if (plans_->Request(steps.problem())) {
      device().counts().plans_built.fetch_add(1);
      plans_->Await(steps.problem(), kLibraryPatience);
    }
    const auto plan = plans_->Find(steps.problem());
    if (!plan) return NotReady("its plan for this shape is not built yet");
    return plan->ok() ? Accept() : Decline("has no plan, got ", Quoted(plan->status().message()));
  }

  int64_t WorkspaceFor(const host::Call& call) const override {
    const Steps steps(call, nullptr);
    const FftPlans::PlanOrRefusal plan = PlanFor(steps);
    return steps.staging_bytes() + (plan.ok() ? (*plan)->workspace_bytes() : 0);
  }

  absl::Status RunCall(const host::Call& call, const CallContext& context) override {
    Steps steps(call, context.workspace);
    KS_ASSIGN_OR_RETURN(const auto plan, PlanFor(steps));
    KS_RETURN_IF_ERROR(KeepWhileRecorded(context.stream, plan));
    return steps.Run(*plan, context.stream);
  }

  FftPlans::PlanOrRefusal PlanFor(const Steps& steps) const {
    return plans_->Find(steps.problem()).value_or(absl::InternalError("the op was not accepted"));
  }

  std::shared_ptr<FftPlans> plans_;
};

}  // namespace

void AddFftBackends(const CudaDevice& device, BackendList& list) {
  const auto plans = std::make_shared<FftPlans>(
      kMostPlans, [&device](const FftProblem& problem) { return FftPlan::Build(device, problem); });
  for (const char* op : {"fft", "ifft", "rfft", "irfft", "fftn", "ifftn"})
    list.push_back(std::make_unique<Cufft>(device, op, plans));
}

}  // namespace kernelserve
