// Recipes of the ops that only move elements, or make them from numbers.
#include "engine/ops/shape/shapes.h"
#include "engine/cuda/tensor/backends.h"
#include "engine/cuda/tensor/steps.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/reduction/dimensions.h"

namespace kernelserve::tensor_ops {
namespace {

using host::Modulo;

void Cat(const Call& call, Steps& steps) {
  for (const auto& [part, place] : host::PartsAndPlaces(call)) steps.Copy(part, place);
}

void Pad(const Call& call, Steps& steps) {
  if (call["value"].present()) return steps.Refuse(Unsuited("needs value to be a number"));
  const absl::string_view mode = call.choice("mode");
  const Edge edge = mode == "constant"    ? Edge::kFill
                    : mode == "reflect"   ? Edge::kReflect
                    : mode == "replicate" ? Edge::kReplicate
                                          : Edge::kWrap;
  Tensor x = call.first();
  Move move = steps.MoveOf(x, call["out"]);
  for (int axis = 0; axis < x.rank(); ++axis) {
    auto [before, after] = host::PaddingOf(call.integers("pad"), x.rank(), axis);
    if (before == 0 && after == 0) continue;
    if (edge == Edge::kWrap) {  // Around what is left once negative padding is cut off.
      const int64_t cut = std::max<int64_t>(-before, 0);
      x = host::Slice(x, axis, cut, x.shape[axis] - cut + std::min<int64_t>(after, 0));
      before += cut;
    }
    steps.Count(2 * (std::abs(before) + std::abs(after) + x.shape[axis]));
    move.axes[axis].edge = edge;
    move.axes[axis].shift = static_cast<int>(before);
    move.axes[axis].from_size = static_cast<int>(x.shape[axis]);
  }
  move.from = ElementsOf(x);
  move.fill = call.scalar("value", x.dtype);
  steps.Queue(LaunchMove, move);
}

void Flip(const Call& call, Steps& steps) {
  Tensor x = call.first();
  const unsigned flipped = MaskOf(call.integers("dims"), x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((flipped >> axis & 1) == 0) continue;
    x = host::Slice(x, axis, x.shape[axis] - 1, x.shape[axis]);
    x.strides[axis] *= -1;
  }
  steps.Copy(x, call["out"]);
}

Tensor Flat(const Tensor& dense) {
  return Tensor::Dense(dense.dtype, {dense.elements()}, dense.data, dense.place);
}

void Roll(const Call& call, Steps& steps) {
  const Dims& dims = call.integers("dims");
  const Dims& shifts = call.integers("shifts");
  Move move = dims.empty()
                  ? steps.MoveOf(Flat(steps.Input(call.first())), Flat(steps.Output(call["out"])))
                  : steps.MoveOf(call.first(), call["out"]);
  for (size_t i = 0; i < shifts.size(); ++i) {
    MoveAxis& axis = move.axes[dims.empty() ? 0 : Modulo(dims[i], move.rank)];
    axis.shift = static_cast<int>(Modulo(axis.shift + shifts[i] % axis.size, axis.size));
    axis.edge = Edge::kWrap;
    axis.from_size = axis.size;
  }
  steps.Queue(LaunchMove, move);
}

// Each axis becomes two: the copies, and the entries of one.
void Repeat(const Call& call, Steps& steps) {
  const Tensor& out = call["out"];
  const Tensor x = host::WithRank(call.first(), out.shape.size());
  Move move{.from = ElementsOf(x), .to = ElementsOf(out)};
  for (int axis = 0; axis < out.rank(); ++axis) {
    const int size = steps.Count(x.shape[axis]);
    move.axes[move.rank++] = {steps.Count(out.shape[axis] / size), out.strides[axis] * size};
    move.axes[move.rank++] = {size, out.strides[axis], x.strides[axis]};
  }
  steps.Queue(LaunchMove, move);
}

void Triangle(const Call& call, Steps& steps) {
  Move move = steps.MoveOf(call.first(), call["out"]);
  move.side = call.name() == "triu" ? 1 : -1;
  move.diagonal =
      static_cast<int>(std::clamp(call.integer("diagonal"), -kMostElements, kMostElements));
  steps.Queue(LaunchMove, move);
}

void Full(const Call& call, Steps& steps) {
  const Tensor& out = call["out"];
  if (!call["fill_value"].present()) return steps.Fill(out, call.scalar("fill_value", out.dtype));
  steps.Copy(BroadcastTo(steps.ScalarOf(call, "fill_value", out.dtype), out.shape), out);
}

void Arange(const Call& call, Steps& steps) {
  const Tensor& out = call["out"];
  const host::Range range = host::RangeOf(call);
  steps.Queue(LaunchRange, {steps.Write(out), steps.Count(out.elements()),
                            CastNumber(range.start, out.dtype), CastNumber(range.step, out.dtype)});
}

constexpr Recipe kRecipes[] = {
    {"cat", Cat, {.takes_float64 = true, .takes_complex = true, .takes_empty = true}},
    {"pad", Pad, kAnyDType},
    {"flip", Flip, kAnyDType},
    {"roll", Roll, kAnyDType},
    {"repeat", Repeat, kAnyDType},
    {"triu tril", Triangle, kAnyDType},
    {"full", Full, kAnyDType},
    {"arange", Arange, kAnyDType},
};

}  // namespace

void AddShapeBackends(const CudaDevice& device, BackendList& list) {
  AddRecipes(kRecipes, device, list);
}

}  // namespace kernelserve::tensor_ops
