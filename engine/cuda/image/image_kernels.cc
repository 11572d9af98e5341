// The `generic` backends of convolution, pooling and the image ops.
#include "engine/cuda/image/bias_gradient.h"
#include "engine/cuda/library/backends.h"
#include "engine/ops/convolution/convolution.h"
#include "engine/ops/fft/fft.h"
#include "engine/ops/image/resampling.h"
#include "engine/ops/pooling/pooling.h"
#include "kernels/cuda/launch.h"

namespace kernelserve {
namespace {

using host::Call;

template <typename Formula>
absl::Status Queue(const Formula& formula, const CallContext& context) {
  return ToStatus(image::Launch(formula, context.stream, context.refused));
}

// For a formula that is made of what `kOf` gives for the op.
template <typename Formula, auto kOf>
absl::Status Run(const Call& call, const CallContext& context) {
  return Queue(Formula{kOf(call)}, context);
}

int64_t SumBytes(const Call& call) { return call["out"].elements() * int64_t{sizeof(double)}; }

// `adding` makes a formula that adds to the sums that it is given.
template <typename Adding>
absl::Status SumInto(const image::View& out, const CallContext& context, Adding adding) {
  if (out.elements() == 0) return absl::OkStatus();
  const image::View sums = host::SumsLike(out, context.workspace);
  KS_RETURN_IF_ERROR(
      ToStatus(cudaMemsetAsync(sums.data, 0, sums.elements() * sizeof(double), context.stream)));
  KS_RETURN_IF_ERROR(Queue(adding(sums), context));
  return Queue(image::Rounding{sums, out}, context);
}

template <typename Sampler>
absl::Status Sample(const Call& call, const image::Resample<Sampler>& formula,
                    const CallContext& context) {
  if (!call.has("dout")) return Queue(formula, context);
  return SumInto(formula.image, context,
                 [&](const image::View& sums) { return host::TransposeOf(formula, sums); });
}

absl::Status Convolve(const Call& call, const CallContext& context) {
  for (const image::Convolution& pass : host::PassesOf(call))
    KS_RETURN_IF_ERROR(ToStatus(image::LaunchConvolution(pass, context.stream)));
  return QueueBiasGradient(call, context);
}

absl::Status MaxPoolGradient(const Call& call, const CallContext& context) {
  const image::Pooling pooling = host::PoolingOf(call);
  if (call.has("kernel_size")) return Queue(image::MaxPoolGradient{pooling}, context);
  return SumInto(pooling.image, context, [&](const image::View& sums) {
    image::IndexedGradient formula{pooling};
    formula.image = sums;
    return formula;
  });
}

absl::Status Interpolate(const Call& call, const CallContext& context) {
  return Sample(call, host::ResizingOf<float>(call), context);
}

absl::Status GridSample(const Call& call, const CallContext& context) {
  KS_RETURN_IF_ERROR(Sample(call, host::GridSamplingOf<float>(call), context));
  return call.has("dout") ? Queue(host::GridGradientOf<float>(call), context) : absl::OkStatus();
}

absl::Status RoiAlign(const Call& call, const CallContext& context) {
  return Sample(call, host::RegionSamplingOf<float>(call, context.errors), context);
}

absl::Status RoiPool(const Call& call, const CallContext& context) {
  image::RegionPool<float> formula = host::RegionPoolOf<float>(call, context.errors);
  if (!call.has("dout")) return Queue(formula, context);
  return SumInto(host::ViewOf(call["out"], 2), context, [&](const image::View& sums) {
    formula.sums = sums;
    return formula;
  });
}

Verdict CheckNms(const Call& call, const CheckContext& context) {
  constexpr int kMost = image::Suppression::kMostBoxes;
  if (call.first().shape[0] <= kMost) return CheckImages(call, context);
  return Decline("takes at most ", kMost, " boxes, got ", call.first().shape[0]);
}

int64_t NmsBytes(const Call& call) {
  return image::SuppressionWorkspaceBytes(static_cast<int>(call.first().shape[0]));
}

absl::Status Nms(const Call& call, const CallContext& context) {
  return ToStatus(image::LaunchSuppression(
      {host::ViewOf(call.first(), 0), host::ViewOf(call["scores"], 0), host::ViewOf(call["out"], 0),
       static_cast<int64_t*>(call["count"].data), call.real("iou_threshold")},
      context.workspace, context.stream));
}

absl::Status QueueCopy(const TensorCopy& copy, const CallContext& context) {
  const auto& [from, to] = copy;
  const auto bytes = static_cast<int>(ElementBytes(to.dtype));
  StridedCopyParams params{from.data, to.data, bytes, to.rank()};
  for (int dim = 0; dim < to.rank(); ++dim) {
    params.shape[dim] = to.shape[dim];
    params.from_strides[dim] = from.strides[dim] * bytes;
    params.to_strides[dim] = to.strides[dim] * bytes;
  }
  return ToStatus(LaunchStridedCopy(params, context.stream));
}

// Planar [N, C, H, r, W, r] as images of [N x C, r, H, r, W], whose copy is faster.
std::optional<image::View> AsImages(Tensor split) {
  if (split.rank() != 6 || ArithmeticOf(split.dtype) != Arithmetic::kFloat ||
      split.elements() > INT32_MAX || split.strides[0] != split.shape[1] * split.strides[1])
    return std::nullopt;
  split.shape[1] *= split.shape[0];
  for (Dims* dims : {&split.shape, &split.strides}) {
    const Dims& d = *dims;
    *dims = Dims{d[1], d[5], d[2], d[3], d[4]};
  }
  return host::ViewOf(split, 3);
}

absl::Status ShufflePixels(const Call& call, const CallContext& context) {
  const TensorCopy copy = host::PixelCopyOf(call);
  const auto from = AsImages(copy.from), to = AsImages(copy.to);
  return from && to ? Queue(image::Copy{*from, *to}, context) : QueueCopy(copy, context);
}

absl::Status ShiftSpectrum(const Call& call, const CallContext& context) {
  for (const TensorCopy& copy : host::ShiftCopiesOf(call))
    KS_RETURN_IF_ERROR(QueueCopy(copy, context));
  return absl::OkStatus();
}

}  // namespace

void AddImageKernels(const CudaDevice& device, BackendList& list) {
  std::vector<CallKernel> kernels;
  const auto add = [&](std::initializer_list<const char*> ops, decltype(CallKernel::run) run,
                       decltype(CallKernel::workspace) workspace = nullptr,
                       decltype(CallKernel::check) check = CheckImages) {
    for (const char* op : ops)
      kernels.push_back({.op = op, .check = check, .workspace = workspace, .run = run});
  };
  for (const char* op : kConvolutionOps) add({op}, Convolve, BiasGradientWorkspaceBytes);
  add({"unfold"}, Run<image::Unfold, host::ColumnsOf>);
  add({"fold"}, Run<image::Fold, host::ColumnsOf>);

  add({"max_pool1d", "max_pool2d", "max_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
       "adaptive_max_pool3d"},
      Run<image::MaxPool, host::PoolingOf>);
  add({"avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
       "adaptive_avg_pool3d"},
      Run<image::AveragePool, host::PoolingOf>);
  add({"lp_pool1d", "lp_pool2d"}, Run<image::LpPool, host::PoolingOf>);
  add({"fractional_max_pool2d", "fractional_max_pool3d"},
      Run<image::FractionalMaxPool, host::FractionalMaxPoolOf>);
  add({"max_pool_backward"}, MaxPoolGradient,
      [](const Call& call) { return call.has("kernel_size") ? 0 : SumBytes(call); });
  add({"avg_pool_backward", "adaptive_avg_pool_backward"},
      Run<image::AveragePoolGradient, host::PoolingOf>);

  add({"interpolate"}, Interpolate);
  add({"interpolate_backward"}, Interpolate, SumBytes);
  add({"grid_sample"}, GridSample);
  add({"grid_sample_backward"}, GridSample, SumBytes);
  add({"affine_grid"}, Run<image::AffineGrid, host::AffineGridOf>);
  add({"affine_grid_backward"}, Run<image::AffineGridGradient, host::AffineGridOf>);
  add({"roi_align"}, RoiAlign);
  add({"roi_align_backward"}, RoiAlign, SumBytes);
  add({"roi_pool"}, RoiPool);
  add({"roi_pool_backward"}, RoiPool, SumBytes);
  add({"nms"}, Nms, NmsBytes, CheckNms);

  // These only move elements, of any dtype.
  add({"pixel_shuffle", "pixel_unshuffle"}, ShufflePixels, nullptr, nullptr);
  add({"fftshift", "ifftshift"}, ShiftSpectrum, nullptr, nullptr);
  AddCallKernels(kernels, device, list);
}

}  // namespace kernelserve
