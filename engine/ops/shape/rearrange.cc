// Ops that move elements and compute nothing.
#include <algorithm>
#include <string>

#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/host/call.h"
#include "engine/ops/op.h"
#include "engine/ops/reduction/dimensions.h"
#include "engine/ops/shape/shapes.h"

namespace kernelserve::host {
namespace {

// Gives the input's index for the output's along one axis, or -1 where there is none.
using IndexMap = absl::FunctionRef<int64_t(int axis, int64_t index)>;

// `x` has the rank of `out`.
void Remap(const Tensor& x, const Tensor& out, ForEach for_each, IndexMap source,
           const Number& fill = {}) {
  if (out.rank() == 0) return CopyOnHost(x, out);
  const int last = out.rank() - 1;
  const Lines from = Lines::Along(x, last);
  const Lines to = Lines::Along(out, last);
  for_each(to.count(), to.length(), [&](int64_t r) {
    const Line row = to[r];
    int64_t source_row = 0;
    for (int64_t axis = last - 1, rest = r, step = 1; axis >= 0; --axis) {
      const int64_t index = source(static_cast<int>(axis), rest % out.shape[axis]);
      if (index < 0) return row.Fill(fill);
      source_row += index * step;
      step *= x.shape[axis];
      rest /= out.shape[axis];
    }
    const Line read = from[source_row];
    for (int64_t i = 0; i < row.size(); ++i) {
      const int64_t index = source(last, i);
      index < 0 ? row.Set(i, fill) : row.Copy(i, read, index);
    }
  });
}

// PyTorch lets a tensor of shape [0] stand beside any others.
bool IsSkipped(const Tensor& part) { return part.rank() == 1 && part.shape[0] == 0; }

Described DescribeCat(const Call& call) {
  const std::vector<Tensor>& parts = call.list();
  if (parts.empty() || parts.size() >= kLongestTensorList)
    return Invalid("tensors must hold from 1 to ", kLongestTensorList - 1, " tensors");
  Promotion promotion;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].rank() == 0) return Invalid("tensors[", i, "] needs a dimension");
    KS_RETURN_IF_ERROR(RequireArithmetic(absl::StrCat("tensors[", i, "].dtype"), parts[i].dtype));
    promotion.Add({parts[i]});
  }
  const auto model = std::ranges::find_if_not(parts, IsSkipped);
  if (model == parts.end()) return Out(promotion.result(), {0});
  KS_RETURN_IF_ERROR(CheckDimensions("dim", call.integers("dim"), "each tensor", model->rank()));
  const int64_t axis = Modulo(call.integer("dim"), model->rank());
  Dims shape = model->shape;
  int64_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (IsSkipped(parts[i])) continue;
    if (parts[i].rank() == model->rank()) total += shape[axis] = parts[i].shape[axis];
    if (parts[i].shape == shape) continue;
    return Invalid("tensors[", i, "].shape is ", ToString(parts[i].shape), " but the first's is ",
                   ToString(model->shape), "; they may differ only along dim");
  }
  shape[axis] = total;
  return Out(promotion.result(), shape);
}

void RunCat(const Call& call, ForEach for_each) {
  for (const auto& [part, place] : PartsAndPlaces(call)) {
    if (part.dtype == place.dtype) {
      CopyOnHost(part, place);
      continue;
    }
    const Line from(part), to(place);
    for_each(to.size(), 1, [&](int64_t i) { to.Copy(i, from, i); });
  }
}

// Whether the mode can take that much from a dimension of `size`.
bool CanPad(absl::string_view mode, int64_t size, Padding padding) {
  const auto [before, after] = padding;
  const int64_t kept = size + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
  if (mode == "constant") return kept >= 0;
  if (mode == "circular") return kept >= std::max({before, after, int64_t{0}});
  return size > 0 && size + before + after > 0 &&
         (mode == "replicate" || std::max(before, after) < size);
}

Described DescribePad(const Call& call) {
  const Tensor& x = call.first();
  const Dims& pad = call.integers("pad");
  const absl::string_view mode = call.choice("mode");
  const auto padded = static_cast<int>(pad.size() / 2);
  if (pad.size() % 2 != 0 || padded > x.rank())
    return Invalid("pad is ", ToString(pad), "; give a pair for each of the last few dimensions");
  KS_RETURN_IF_ERROR(RequireScalar(call, "value", x.dtype));
  if (mode != "constant") {
    if (call["value"].present() || IsNonZero(call.number("value").As<Complex>()))
      return Invalid("value is set, but mode is ", mode);
    if (padded < 1 || padded > 3 || x.rank() - padded < 1 || x.rank() - padded > 2)
      return BadShape(call, "input", "this mode pads 1 to 3 dimensions, after 1 or 2 others");
  }
  Dims shape = x.shape;
  for (int axis = x.rank() - padded; axis < x.rank(); ++axis) {
    const Padding padding = PaddingOf(pad, x.rank(), axis);
    if (!CanPad(mode, shape[axis], padding)) {
      return Invalid("pad is ", ToString(pad), ", which is too much in mode ", mode,
                     " for input.shape[", axis, "] of ", shape[axis]);
    }
    shape[axis] += padding.before + padding.after;
  }
  return Out(x.dtype, shape);
}

void RunPad(const Call& call, ForEach for_each) {
  const Tensor& x = call.first();
  const Dims& pad = call.integers("pad");
  const absl::string_view mode = call.choice("mode");
  const bool fills = mode == "constant", reflects = mode == "reflect", wraps = mode == "circular";
  const auto source = [&](int axis, int64_t index) -> int64_t {
    const auto [before, after] = PaddingOf(pad, x.rank(), axis);
    const int64_t size = x.shape[axis];
    const int64_t at = index - before;
    if (wraps) {  // Around what is left once negative padding is cut off.
      const int64_t first = std::max<int64_t>(-before, 0);
      return first + Modulo(at - first, size + std::min<int64_t>(after, 0) - first);
    }
    if (at >= 0 && at < size) return at;
    if (fills) return -1;
    if (reflects) return at < 0 ? -at : 2 * (size - 1) - at;
    return at < 0 ? 0 : size - 1;
  };
  Remap(x, call["out"], for_each, source, call.scalar("value", x.dtype));
}

void RunFlip(const Call& call, ForEach for_each) {
  const Tensor& x = call.first();
  const unsigned flipped = MaskOf(call.integers("dims"), x.rank());
  Remap(x, call["out"], for_each, [&](int axis, int64_t index) {
    return (flipped >> axis & 1) != 0 ? x.shape[axis] - 1 - index : index;
  });
}

Described DescribeRoll(const Call& call) {
  const Dims& dims = call.integers("dims");
  const Dims& shifts = call.integers("shifts");
  if (shifts.size() != std::max<size_t>(dims.size(), 1) || dims.size() > 2 * size_t{kMaxRank})
    return Invalid("shifts is ", ToString(shifts), " and dims is ", ToString(dims),
                   "; give one shift for each dimension, or one alone");
  if (!dims.empty() && call.first().rank() == 0)
    return Invalid("dims is ", ToString(dims), ", but input has 0 dimensions");
  for (const int64_t dim : dims)  // One may come twice.
    KS_RETURN_IF_ERROR(CheckDimensions("dims", {dim}, "input", call.first().rank()));
  return OutLikeFirst(call);
}

void RunRoll(const Call& call, ForEach for_each) {
  const Tensor& x = call.first();
  const Dims& dims = call.integers("dims");
  const Dims& shifts = call.integers("shifts");
  if (x.elements() == 0) return;
  if (dims.empty()) {
    const Line from(x), to(call["out"]);
    const int64_t shift = Modulo(shifts[0], to.size());
    return for_each(to.size(), 1, [&](int64_t i) { to.Copy((i + shift) % to.size(), from, i); });
  }
  Dims by(x.rank(), 0);
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t axis = Modulo(dims[i], x.rank());
    by[axis] += shifts[i] % x.shape[axis];
  }
  Remap(x, call["out"], for_each,
        [&](int axis, int64_t index) { return Modulo(index - by[axis], x.shape[axis]); });
}

Described DescribeRepeat(const Call& call) {
  const Dims& repeats = call.integers("repeats");
  if (std::ssize(repeats) < call.first().rank())
    return Invalid("repeats is ", ToString(repeats), "; give one for each dimension of input");
  Dims shape = WithRank(call.first(), repeats.size()).shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (__builtin_mul_overflow(shape[axis], repeats[axis], &shape[axis]))
      return Invalid("repeats is ", ToString(repeats), ", which makes too many elements");
  }
  return Out(call.first().dtype, shape);
}

void RunRepeat(const Call& call, ForEach for_each) {
  const Tensor x = WithRank(call.first(), call["out"].shape.size());
  Remap(x, call["out"], for_each, [&](int axis, int64_t index) { return index % x.shape[axis]; });
}

Described DescribeTriangle(const Call& call) {
  if (call.first().rank() < 2) return BadShape(call, "input", "it needs at least 2 dimensions");
  return OutLikeFirst(call);
}

void RunTriangle(const Call& call, ForEach for_each) {
  const Tensor& x = call.first();
  const Lines from = Lines::Along(x, x.rank() - 1);
  const Lines to = Lines::Along(call["out"], x.rank() - 1);
  const int64_t diagonal = call.integer("diagonal");
  const bool is_upper = call.name() == "triu";
  for_each(to.count(), to.length(), [&](int64_t r) {
    const Line read = from[r], row = to[r];
    for (int64_t i = 0; i < row.size(); ++i) {
      const int64_t above = i - r % x.shape[x.rank() - 2];
      const bool is_kept = is_upper ? above >= diagonal : above <= diagonal;
      is_kept ? row.Copy(i, read, i) : row.Set(i, int64_t{0});
    }
  });
}

constexpr std::initializer_list<Argument> kTriangleArguments = {
    AnyTensor("input", "[..., rows, columns]").Required("float32:4x256"),
    Integer("diagonal", "The last that is kept: 0 is the main one, and 1 is above it").Default(0),
    kOutLikeInput};

constexpr Spec kSpecs[] = {
    {"cat",
     "Joins tensors along one dimension",
     {Argument{Argument::kTensorList, "tensors", "Up to 128, whose dtypes mix"}.Required(nullptr),
      Integer("dim", "If negative, from the end").Default(0), Result("out", "Their common dtype")},
     DescribeCat,
     RunCat},
    {"pad",
     "Widens the last few dimensions, or cuts them",
     {kInput,
      Sizes("pad", "Before and after the last dimension, then the one before it, and so on")
          .Within(-kLargestSize, kLargestSize)
          .Required("1,2"),
      OneOf("mode", "constant reflect replicate circular", "Default constant"),
      Scalar("value", "The constant; default 0"), Result("out", "In the input's dtype")},
     DescribePad,
     RunPad},
    {"flip",
     "Reverses some dimensions",
     {kInput, Argument{Argument::kDimensions, "dims", "If negative, from the end"}.Required("1"),
      kOutLikeInput},
     OutLikeFirst,
     RunFlip},
    {"roll",
     "Moves elements along some dimensions, and those that fall off the end to the start",
     {kInput, Argument{Argument::kIntegers, "shifts", "How far, in each"}.Required("3"),
      Argument{Argument::kIntegers, "dims", "By default the input is rolled as one flat row"}
          .Example("1"),
      kOutLikeInput},
     DescribeRoll,
     RunRoll},
    {"repeat",
     "Tiles the input",
     {kInput, Sizes("repeats", "For each dimension, after any new ones in front").Required("2,3"),
      Result("out", "In the input's dtype")},
     DescribeRepeat,
     RunRepeat},
    {"triu", "Zeroes what is below a diagonal", kTriangleArguments, DescribeTriangle, RunTriangle},
    {"tril", "Zeroes what is above a diagonal", kTriangleArguments, DescribeTriangle, RunTriangle},
};
static_assert(kLongestTensorList - 1 == 128, "correct cat's help");

}  // namespace

Padding PaddingOf(const Dims& pad, int rank, int axis) {
  const size_t pair = rank - 1 - axis;
  return 2 * pair < pad.size() ? Padding{pad[2 * pair], pad[2 * pair + 1]} : Padding();
}

Tensor WithRank(const Tensor& x, size_t rank) {
  Dims shape = x.shape;
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return BroadcastTo(x, shape);
}

std::vector<std::pair<Tensor, Tensor>> PartsAndPlaces(const Call& call) {
  const auto axis = static_cast<int>(Modulo(call.integer("dim"), call["out"].rank()));
  std::vector<std::pair<Tensor, Tensor>> pairs;
  int64_t first = 0;
  for (const Tensor& part : call.list()) {
    if (IsSkipped(part)) continue;
    pairs.emplace_back(part, Slice(call["out"], axis, first, part.shape[axis]));
    first += part.shape[axis];
  }
  return pairs;
}

std::span<const Spec> RearrangingSpecs() { return kSpecs; }

}  // namespace kernelserve::host
