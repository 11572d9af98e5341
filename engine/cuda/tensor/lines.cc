// Recipes of the ops that work along lines: statistics, scans, softmaxes and norms.
#include "engine/cuda/tensor/backends.h"
#include "engine/cuda/tensor/steps.h"
#include "engine/ops/norm/row_ops.h"
#include "engine/ops/reduction/statistics.h"
#include "kernels/cuda/tensor/rows.h"
#include "kernels/cuda/tensor/scans.h"
#include "kernels/cuda/tensor/statistics.h"

namespace kernelserve::tensor_ops {
namespace {

// The dtype that the kernels take a tensor's values in.
DType Widened(DType dtype) { return IsFloat(dtype) ? dtype : DType::kInt64; }

// The kernels reduce one stretch of dimensions, or both ends. Other choices are moved last.
void Reduce(const Call& call, Steps& steps, Statistic statistic, DType dtype) {
  const unsigned reduced = host::ReducedAxes(call);
  Tensor x = call.first();
  std::vector<int> stretches = {1};  // Kept and reduced in turn.
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1) continue;
    if ((reduced >> axis & 1) == stretches.size() % 2) stretches.push_back(1);
    stretches.back() *= steps.Count(x.shape[axis]);
  }
  if (stretches.size() <= 3) {
    stretches.resize(3, 1);
    statistic.shape = {stretches[0], stretches[1], stretches[2]};
  } else if (stretches.size() == 4 && stretches[0] == 1) {
    statistic.groups = stretches[1];
    statistic.shape = {stretches[2], stretches[3]};
  } else {
    const int lines = steps.Count(call["out"].elements());
    x = WithLast(x, reduced);
    statistic.shape = {lines, steps.Count(x.elements() / lines)};
  }
  statistic.x = steps.Read(x, dtype);
  statistic.out = steps.Write(call["out"]);
  steps.Queue(LaunchStatistic, statistic);
}

void Argmax(const Call& call, Steps& steps) {
  Reduce(call, steps, {call.name() == "argmax" ? Statistic::kArgmax : Statistic::kArgmin},
         Widened(call.first().dtype));
}

void Variance(const Call& call, Steps& steps) {
  Reduce(call, steps,
         {.kind = call.name() == "std" ? Statistic::kDeviation : Statistic::kVariance,
          .correction = static_cast<float>(host::CorrectionOf(call))},
         call.first().dtype);
}

void LogSumExp(const Call& call, Steps& steps) {
  Reduce(call, steps, {Statistic::kLogSumExp}, call["out"].dtype);
}

template <Scan::Kind kKind>
void ScanLines(const Call& call, Steps& steps) {
  const DType dtype = Widened(call["out"].dtype);
  steps.Queue(LaunchScan, {.kind = kKind,
                           .x = steps.Read(call.first(), dtype),
                           .out = steps.Write(call["out"], dtype).data,
                           .places = static_cast<int64_t*>(steps.Write(call["indices"]).data),
                           .shape = steps.Lines(call.first(), call.axis())});
}

void MapRows(Steps& steps, SoftmaxRows::Kind kind, int axis, DType dtype, const Tensor& x,
             const Tensor& dout, const Tensor& out) {
  const unsigned along = 1U << axis;
  const LineShape shape = steps.Rows(WithLast(x, along));
  steps.Queue(LaunchSoftmaxRows,
              {kind, dtype, steps.Read(WithLast(x, along), dtype).data,
               steps.Read(WithLast(dout, along), dtype).data,
               steps.Write(WithLast(out, along), dtype).data, shape.outer, shape.length});
}

// A row's team is at most a block, so a few long rows are better taken in two steps.
void LogSoftmax(const Call& call, Steps& steps) {
  const Tensor& out = call["out"];
  const int axis = host::SoftmaxAxis(call);
  const int64_t length = host::SizeOf(out, axis);
  const bool is_last = host::Walk(out, host::kEveryAxis << (axis + 1)).size() == 1;
  if (is_last && (out.elements() / length >= 128 || length <= 32768))
    return MapRows(steps, SoftmaxRows::kLogSoftmax, axis, out.dtype, call.first(), {}, out);
  const Elements x = steps.Read(call.first(), out.dtype);
  const LineShape shape = steps.Lines(out, axis);
  auto* const terms = steps.Take<float2>(shape.lines());
  steps.Queue(LaunchStatistic, {Statistic::kSoftmaxTerms, x, {terms}, shape});
  steps.Queue(LaunchStandardization, {x, steps.Write(out).data, shape, terms});
}

void Sparsemax(const Call& call, Steps& steps) {
  MapRows(steps, SoftmaxRows::kSparsemax, call.axis(), call.first().dtype, call.first(), {},
          call["out"]);
}

void SoftmaxBackward(const Call& call, Steps& steps) {
  MapRows(steps,
          call.name() == "softmax_backward" ? SoftmaxRows::kSoftmaxBackward
                                            : SoftmaxRows::kLogSoftmaxBackward,
          call.axis(), CommonFloat({call["y"], call["dout"]}), call["y"], call["dout"],
          call["out"]);
}

void NormGradients(const Call& call, Steps& steps) {
  const DType dtype = CommonFloat({call["x"], call["dout"]});
  const LineShape shape = steps.Rows(call["x"]);
  steps.Queue(LaunchNormBackward,
              {.dtype = dtype,
               .x = steps.Read(call["x"], dtype).data,
               .dout = steps.Read(call["dout"], dtype).data,
               .dx = steps.Write(call["out"], dtype).data,
               .weight = steps.Read(call["weight"],
                                    call["weight"].dtype == dtype ? dtype : DType::kFloat32),
               .dweight = steps.Write(call["dweight"]),
               .dbias = steps.Write(call["dbias"]),
               .rows = shape.outer,
               .length = shape.length,
               .centres = call.name() == "layer_norm_backward",
               .eps = static_cast<float>(call.real("eps"))});
}

// A plane is one sample's values in one channel.
void ChannelNorm(const Call& call, Steps& steps) {
  const auto [samples, channels, plane] = steps.Lines(call.first(), 1);
  const bool by_group = call.name() == "group_norm";
  const bool measures = by_group || call.flag("training") || call.flag("use_input_stats");
  const bool by_channel = call.name() == "batch_norm" || !measures;
  const int sharing = by_group ? channels / static_cast<int>(call.integer("num_groups")) : 1;
  Standardization norm{.x = steps.Read(call.first()),
                       .out = steps.Write(call["out"]).data,
                       .shape = by_channel && plane == 1 ? LineShape{1, samples, channels}
                                                         : LineShape{samples * channels, plane},
                       .channels = channels,
                       .sharing = sharing,
                       .sets = by_channel ? channels : samples * channels / sharing,
                       .running_mean = steps.Read(call["running_mean"]),
                       .running_var = steps.Read(call["running_var"]),
                       .weight = steps.Read(call["weight"]),
                       .bias = steps.Read(call["bias"]),
                       .eps = static_cast<float>(call.real("eps"))};
  if (measures) {
    auto* const moments = steps.Take<float2>(norm.sets);
    Statistic statistic{Statistic::kMoments, norm.x, {moments}, norm.shape};
    if (!by_channel || plane > 1) {
      statistic.shape = {norm.sets, sharing * plane};
      statistic.groups = by_channel ? samples : 1;
    }
    steps.Queue(LaunchStatistic, statistic);
    norm.moments = moments;
  }
  steps.Queue(LaunchStandardization, norm);
  if (!call.has("running_mean_out")) return;
  const double count = static_cast<double>(plane) * (by_channel ? samples : 1);
  steps.Queue(
      LaunchRunningUpdate,
      {norm.moments, norm.sets / channels, channels, static_cast<float>(call.real("momentum")),
       static_cast<float>(count / (count - 1)), norm.running_mean, norm.running_var,
       steps.Write(call["running_mean_out"]), steps.Write(call["running_var_out"])});
}

constexpr Recipe kRecipes[] = {
    {"argmax argmin", Argmax},
    {"var std", Variance},
    {"logsumexp", LogSumExp},
    {"cumsum", ScanLines<Scan::kSum>},
    {"cumprod", ScanLines<Scan::kProduct>},
    {"cummax", ScanLines<Scan::kLargest>},
    {"cummin", ScanLines<Scan::kSmallest>},
    {"logcumsumexp", ScanLines<Scan::kLogSumExp>},
    {"log_softmax", LogSoftmax, kAnySize},
    {"sparsemax", Sparsemax, kAnySize},
    {"softmax_backward log_softmax_backward", SoftmaxBackward, kAnySize},
    {"rms_norm_backward layer_norm_backward", NormGradients, kAnySize},
    {"batch_norm instance_norm group_norm", ChannelNorm},
};

}  // namespace

void AddLineBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
}

}  // namespace kernelserve::tensor_ops
