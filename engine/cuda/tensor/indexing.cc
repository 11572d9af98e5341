// Recipes of the ops that read, write or reduce by index.
#include "engine/cuda/tensor/backends.h"
#include "engine/cuda/tensor/steps.h"
#include "engine/ops/indexing/scatter.h"
#include "kernels/cuda/tensor/counting.h"
#include "kernels/cuda/tensor/scans.h"
#include "kernels/cuda/tensor/scatter.h"

namespace kernelserve::tensor_ops {
namespace {

using host::Corner;
using host::WithADimension;

void TakeAlongDim(const Call& call, Steps& steps) {
  Tensor x = call.first(), indices = call["indices"];
  const Tensor& out = call["out"];
  if (!call.has("dim")) {
    x = Tensor::Dense(x.dtype, {x.elements()}, steps.Input(x).data);
    indices = Tensor::Dense(indices.dtype, out.shape, steps.Input(indices).data);
  }
  const int axis = call.axis();
  Move move = steps.MoveOf(BroadcastTo(host::Slice(x, axis, 0, 1), out.shape), out);
  indices = BroadcastTo(indices, out.shape);
  for (int dim = 0; dim < out.rank(); ++dim) move.axes[dim].index_stride = indices.strides[dim];
  move.index = ElementsOf(indices);
  move.step = x.strides[axis];
  move.steps = steps.Count(x.shape[axis]);
  steps.Queue(LaunchMove, move);
}

// Starts `out` as `input`, or as zeros if that is absent, and then scatters into it.
void ScatterInto(Steps& steps, Scatter scatter, const Tensor& input, const Tensor& source,
                 const Tensor& out) {
  const bool computes = scatter.combiner != Combiner::kReplace;
  if (computes && (out.dtype == DType::kFloat64 || IsComplex(out.dtype)))
    return steps.Refuse(Unsuited("is not for sums of ", Name(out.dtype)));
  const DType dtype = computes && !IsFloat(out.dtype) ? DType::kInt64 : out.dtype;
  const Tensor totals = steps.Output(out, dtype);
  input.present() ? steps.Copy(input, totals) : steps.Fill(totals);
  if (source.elements() == 0 || out.elements() == 0) return;
  scatter.source = steps.Read(source, dtype);
  scatter.out = totals.data;
  steps.Queue(LaunchScatter, scatter);
}

// For one index for each slice along an axis.
Scatter OfSlices(Steps& steps, Combiner combiner, const Tensor& index, const Tensor& out,
                 int axis) {
  const LineShape shape = steps.Lines(out, axis);
  return {.combiner = combiner,
          .outer = shape.outer,
          .count = steps.Count(index.elements()),
          .size = shape.length,
          .inner = shape.inner,
          .index = steps.Indices(index)};
}

void ScatterElements(const Call& call, Steps& steps) {
  const Tensor input = WithADimension(call.first()), out = WithADimension(call["out"]);
  const Tensor index = WithADimension(call["index"]);
  if (index.elements() == 0) return steps.Copy(input, out);
  const int axis = call.axis();
  const Combiner combiner = call.name() == "scatter" && !call.has("reduce") ? Combiner::kReplace
                            : call.choice("reduce") == "multiply"           ? Combiner::kMultiply
                                                                            : Combiner::kAdd;
  const Tensor source =
      host::HasOneValue(call)
          ? BroadcastTo(steps.ScalarOf(call, host::SourceName(call), out.dtype), index.shape)
          : Corner(WithADimension(call["src"]), index.shape);
  const bool is_whole = Corner(out, index.shape, axis).shape == out.shape;
  const LineShape shape = steps.Lines(out, axis);
  const int count = steps.Count(index.shape[axis]);
  if (const Tensor stored = WithoutBroadcast(index);
      is_whole && shape.lines() > 1 && stored.elements() == count && stored.shape[axis] == count)
    return ScatterInto(steps, OfSlices(steps, combiner, stored, out, axis), input, source, out);
  // A warp takes a whole line, so they must be many or short.
  if (is_whole && IsFloat(out.dtype) && shape.length <= RowScatter::kLongest &&
      (shape.lines() >= 64 || count <= 4096)) {
    const auto rows = [&](const Tensor& tensor) { return WithLast(tensor, 1U << axis); };
    return steps.Queue(LaunchRowScatter,
                       {combiner, steps.Read(rows(source)), steps.Indices(rows(index)),
                        steps.Read(rows(input)).data, steps.Write(rows(out)).data, shape.lines(),
                        count, shape.length});
  }

  const Dims strides = DenseStrides(out.shape);
  Scatter scatter{.combiner = combiner,
                  .count = steps.Count(index.elements()),
                  .size = steps.Count(out.elements()),
                  .index = steps.Indices(index),
                  .step = steps.Count(strides[axis]),
                  .rank = out.rank()};
  for (int dim = 0; dim < out.rank(); ++dim) {
    scatter.shape[dim] = steps.Count(index.shape[dim]);
    scatter.strides[dim] = dim == axis ? 0 : steps.Count(strides[dim]);
  }
  ScatterInto(steps, scatter, input, source, out);
}

void IndexAdd(const Call& call, Steps& steps) {
  if (call["alpha"].present()) return steps.Refuse(Unsuited("needs alpha to be a number"));
  const Tensor& out = call["out"];
  Scatter scatter = OfSlices(steps, Combiner::kAdd, call["index"], out, call.axis());
  if (call.has("alpha")) scatter.factor = call.scalar("alpha", out.dtype);
  ScatterInto(steps, scatter, call.first(), call["source"], out);
}

void EmbeddingBackward(const Call& call, Steps& steps) {
  ScatterInto(steps, OfSlices(steps, Combiner::kAdd, call["ids"], call["out"], 0), {}, call.first(),
              call["out"]);
}

void Bincount(const Call& call, Steps& steps) {
  const Tensor& out = call["out"];
  const Tensor used = steps.Output(call["count"]);
  steps.Fill(used, Number::Integer(call.integer("minlength")));
  Histogram histogram{.x = steps.Indices(call.first()),
                      .count = steps.Count(call.first().elements()),
                      .bins = steps.Count(out.elements()),
                      .used = static_cast<int64_t*>(used.data)};
  if (call.has("weights")) {
    ScatterInto(steps, OfSlices(steps, Combiner::kAdd, call.first(), out, 0), {}, call["weights"],
                out);
  } else {
    const Tensor counts = steps.Output(out);
    steps.Fill(counts);
    histogram.counts = static_cast<int64_t*>(counts.data);
  }
  steps.Queue(LaunchHistogram, histogram);
}

void OneHotRows(const Call& call, Steps& steps) {
  const Tensor out = steps.Output(call["out"]);
  const LineShape shape = steps.Rows(out);
  steps.Fill(out);
  steps.Queue(LaunchOneHot, {steps.Indices(call.first()), static_cast<int64_t*>(out.data),
                             shape.outer, shape.length});
}

Segments::Kind KindNamed(absl::string_view name) {
  return name == "sum"    ? Segments::kSum
         : name == "mean" ? Segments::kMean
         : name == "max"  ? Segments::kLargest
         : name == "min"  ? Segments::kSmallest
                          : Segments::kProduct;
}

void EmbeddingBag(const Call& call, Steps& steps) {
  if (call.has("max_norm")) return steps.Refuse(Unsuited("takes no max_norm"));
  const LineShape table = steps.Rows(call["weight"]);
  const auto padding = static_cast<int>(call.integer("padding_idx"));
  steps.Queue(LaunchSegments, {.kind = KindNamed(call.choice("mode")),
                               .table = steps.Read(call["weight"]),
                               .out = steps.Write(call["out"]).data,
                               .size = table.outer,
                               .count = steps.Lines(call["out"], 0).length,
                               .inner = table.length,
                               .bounds = steps.Indices(call["offsets"]),
                               .bound_count = steps.Count(call["offsets"].elements()),
                               .entries = steps.Count(call.first().elements()),
                               .ids = steps.Indices(call.first()),
                               .factors = steps.Read(call["per_sample_weights"]),
                               .padding = !call.has("padding_idx") ? -1
                                          : padding < 0            ? padding + table.outer
                                                                   : padding});
}

void SegmentReduce(const Call& call, Steps& steps) {
  const bool has_offsets = call.has("offsets");
  const Tensor& given = call[has_offsets ? "offsets" : "lengths"];
  const int axis = given.rank() - 1;
  const LineShape data = steps.Lines(call.first(), axis), rows = steps.Rows(given);
  const Tensor bounds = has_offsets ? given : steps.Scratch(DType::kInt64, given.shape);
  if (!has_offsets)
    steps.Queue(LaunchScan,
                {.x = steps.Read(given, DType::kInt64), .out = bounds.data, .shape = rows});
  steps.Queue(LaunchSegments, {.kind = KindNamed(call.choice("reduce")),
                               .table = steps.Read(call.first()),
                               .out = steps.Write(call["out"]).data,
                               .outer = data.outer,
                               .size = data.length,
                               .count = steps.Count(call["out"].shape[axis]),
                               .inner = data.inner,
                               .bounds = steps.Indices(bounds),
                               .bound_count = rows.length,
                               .first_bound = has_offsets ? 0 : -1,
                               .entries = data.length,
                               .has_initial = call.has("initial"),
                               .initial = static_cast<float>(call.real("initial"))});
}

constexpr Needs kAnyScatter{.takes_float64 = true, .takes_complex = true, .takes_empty = true};

constexpr Recipe kRecipes[] = {
    {"take_along_dim", TakeAlongDim, kAnyDType},
    {"scatter scatter_add", ScatterElements, kAnyScatter},
    {"index_add", IndexAdd, {.takes_empty = true}},
    {"embedding_backward", EmbeddingBackward, {.takes_empty = true}},
    {"bincount", Bincount},
    {"one_hot", OneHotRows},
    {"embedding_bag", EmbeddingBag, kAnySize},
    {"segment_reduce", SegmentReduce},
};

}  // namespace

void AddIndexingBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
}

}  // namespace kernelserve::tensor_ops
