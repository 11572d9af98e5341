// Convolutions on cuDNN. It takes dense tensors that all have one layout, so any other passes
// through the workspace, and the copy of a result applies the epilogue on its way.
#include "engine/cuda/image/bias_gradient.h"
#include "engine/cuda/library/backends.h"
#include "engine/cuda/library/cudnn_convolution_plan.h"
#include "engine/cuda/library/cudnn_plans.h"
#include "engine/cuda/library/recorded_plans.h"
#include "engine/ops/convolution/convolution.h"
#include "kernels/common/workspace_allocator.h"

namespace kernelserve {
namespace {

using image::Convolution;
using image::View;
using Plans = CudnnPlanCache<ConvolutionProblem, ConvolutionPlan>;

bool IsDenseAs(const View& view, bool channels_last) {
  const View dense = view.Dense(view.dtype, nullptr, channels_last);
  bool same = (view.batch == 1 || view.batch_stride == dense.batch_stride) &&
              (view.channels == 1 || view.channel_stride == dense.channel_stride);
  for (int axis = 0; axis < 3; ++axis)
    same &= view.size[axis] == 1 || view.strides[axis] == dense.strides[axis];
  return same && reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
}

// Tensor cores read channels last. Our copies are faster than cuDNN's own, and the last of them
// applies the epilogue for nothing. A planar 1 x 1 convolution is a GEMM that needs none.
bool PrefersChannelsLast(const Convolution& c) {
  const auto is_last = [](const View& view) {
    return view.is_channels_last() && !IsDenseAs(view, /*channels_last=*/false);
  };
  return is_last(c.image) || is_last(c.features) ||
         (c.image.dtype != DType::kFloat32 &&
          (image::Volume(c.filter.size) > 1 || c.epilogue.present()));
}

// One pass, as cuDNN sees it.
class Steps {
 public:
  Steps(const Convolution& given, void* workspace)
      : given_(given), staged_(given), allocator_(workspace) {
    const bool channels_last = PrefersChannelsLast(given);
    for (View Convolution::* const member : kViews) {
      View& view = staged_.*member;
      if (IsDenseAs(view, channels_last)) continue;
      copied_.push_back(member);
      view = view.Dense(view.dtype,
                        allocator_.Take<std::byte>(view.elements() * ElementBytes(view.dtype)),
                        channels_last);
    }
    const auto shape = [](const View& view) {
      return ConvolutionProblem::Shape{view.batch, view.channels, view.size};
    };
    const image::Windows& windows = given.windows;
    problem_ = {
        given.pass,         given.image.dtype,   channels_last,         std::max(given.rank, 2),
        shape(given.image), shape(given.filter), shape(given.features), windows.stride,
        windows.dilation,   windows.padding,     given.padding_after};
    const auto& [bias, residual, activation] = given.epilogue;
    // With groups, cuDNN's fused kernels are many times slower than its plain ones.
    const bool can_fuse = given.groups == 1 && given.pass == Convolution::kFeatures &&
                          channels_last && given.image.dtype != DType::kFloat32 &&
                          !IsCopied(given.result()) && (!bias.present() || bias.has_runs) &&
                          (!residual.present() || IsDenseAs(residual, channels_last));
    if (!can_fuse) return;
    problem_.has_bias = bias.present();
    problem_.has_residual = residual.present();
    problem_.activation = activation;
  }

  const ConvolutionProblem& problem() const { return problem_; }
  int64_t staging_bytes() const { return allocator_.bytes(); }

  absl::Status Run(const ConvolutionPlan& plan, cudnnHandle_t handle, cudaStream_t stream) {
    for (View Convolution::* const member : copied_) {
      if (&(given_.*member) != &given_.result())
        KS_RETURN_IF_ERROR(
            ToStatus(image::Launch(image::Copy{given_.*member, staged_.*member}, stream)));
    }
    KS_RETURN_IF_ERROR(
        plan.Run(handle, staged_, allocator_.Take<std::byte>(plan.workspace_bytes())));
    if (plan.is_fused() || (!IsCopied(given_.result()) && !given_.epilogue.present()))
      return absl::OkStatus();
    return ToStatus(
        image::Launch(image::Copy{staged_.result(), given_.result(), given_.epilogue}, stream));
  }

 private:
  static constexpr std::array kViews = {&Convolution::image, &Convolution::filter,
                                        &Convolution::features};

  bool IsCopied(const View& view) const {
    return std::ranges::any_of(copied_, [&](auto member) { return &(given_.*member) == &view; });
  }

  const Convolution& given_;
  Convolution staged_;
  absl::InlinedVector<View Convolution::*, 3> copied_;
  WorkspaceAllocator allocator_;
  ConvolutionProblem problem_;
};

class CudnnConvolution final : public CallBackend {
 public:
  CudnnConvolution(const CudaDevice& device, const char* op, std::shared_ptr<Plans> plans)
      : CallBackend(device, op, "cudnn", Speed::kTuned), plans_(std::move(plans)) {}

 private:
  Verdict CheckCall(const host::Call& call, const CheckContext& context) const override {
    if (Verdict verdict = CheckImages(call, context); !verdict.accepted()) return verdict;
    if (call["input"].elements() == 0 || call["weight"].elements() == 0)
      return Unsuited("is for tensors that have elements");
    Verdict verdict = Accept();
    for (const Convolution& pass : host::PassesOf(call)) {
      const auto plan = plans_->Find(Steps(pass, nullptr).problem());
      if (!plan) {
        verdict = NotReady("its plan for this shape is not built yet");
      } else if (!plan->ok()) {
        return Decline("has no plan for this op, got ", Quoted(plan->status().message()));
      }
    }
    return verdict;
  }

  void PrepareCall(const host::Call& call) override {
    for (const Convolution& pass : host::PassesOf(call)) {
      if (plans_->Request(Steps(pass, nullptr).problem()))
        device().counts().plans_built.fetch_add(1);
    }
  }

  int64_t WorkspaceFor(const host::Call& call) const override {
    int64_t bytes = BiasGradientWorkspaceBytes(call);
    for (const Convolution& pass : host::PassesOf(call)) {
      const Steps steps(pass, nullptr);
      const Plans::PlanOrRefusal plan = PlanFor(steps);
      bytes = std::max(bytes, steps.staging_bytes() + (plan.ok() ? (*plan)->workspace_bytes() : 0));
    }
    return bytes;
  }

  absl::Status RunCall(const host::Call& call, const CallContext& context) override {
    for (const Convolution& pass : host::PassesOf(call)) {
      Steps steps(pass, context.workspace);
      KS_ASSIGN_OR_RETURN(const auto plan, PlanFor(steps));
      KS_RETURN_IF_ERROR(KeepWhileRecorded(context.stream, plan));
      KS_RETURN_IF_ERROR(steps.Run(*plan, plans_->handle(), context.stream));
    }
    return QueueBiasGradient(call, context);
  }

  Plans::PlanOrRefusal PlanFor(const Steps& steps) const {
    return plans_->Find(steps.problem()).value_or(absl::InternalError("the op was not accepted"));
  }

  std::shared_ptr<Plans> plans_;
};

}  // namespace

void AddCudnnConvolutions(const CudaDevice& device, BackendList& list) {
  const auto plans = std::make_shared<Plans>(device.index(), device.stream());
  for (const char* op : kConvolutionOps)
    list.push_back(std::make_unique<CudnnConvolution>(device, op, plans));
}

}  // namespace kernelserve
