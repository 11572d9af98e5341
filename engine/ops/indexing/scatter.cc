// Ops that read or write each element at an index of its own.
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/elementwise/broadcast.h"
#include "engine/ops/host/call.h"
#include "engine/ops/indexing/scatter.h"

namespace kernelserve::host {
namespace {

bool FitsInside(const Dims& inner, const Dims& outer, int free_axis = -1) {
  bool fits = inner.size() == outer.size();
  for (int axis = 0; fits && axis < std::ssize(inner); ++axis)
    fits = axis == free_axis || inner[axis] <= outer[axis];
  return fits;
}

Described DescribeTake(const Call& call) {
  const Tensor& x = call.first();
  const Tensor& indices = call["indices"];
  if (!call.has("dim")) return Out(x.dtype, {indices.elements()});
  if (indices.rank() != x.rank() || x.rank() == 0)
    return BadShape(call, "indices",
                    "with dim, it needs as many dimensions as input, and 1 or more");
  Dims shape = x.shape;
  shape[call.axis()] = indices.shape[call.axis()];
  Broadcast broadcast;
  broadcast.Add("input", shape).IgnoreError();
  if (!broadcast.Add("indices", indices.shape).ok())
    return BadShape(call, "indices", "apart from dim, it must broadcast with " + ToString(x.shape));
  return Out(x.dtype, broadcast.shape());
}

ValueRules TakeRules(const Call& call) {
  const auto size = static_cast<double>(call.has("dim") ? call.first().shape[call.axis()]
                                                        : call.first().elements());
  return {{"indices", -size, size - 1}};
}

void RunTake(const Call& call, ForEach for_each) {
  Tensor x = call.first();
  Tensor indices = call["indices"];
  const unsigned axes = call.has("dim") ? 1U << call.axis() : kEveryAxis;
  if (call.has("dim")) {
    Dims shape = call["out"].shape;
    indices = BroadcastTo(indices, shape);
    shape[call.axis()] = x.shape[call.axis()];
    x = BroadcastTo(x, shape);
  }
  const Lines from(x, axes), by(indices, axes), to(call["out"], axes);
  for_each(to.count(), to.length(), [&](int64_t r) {
    const Line read = from[r], index = by[r], out = to[r];
    for (int64_t i = 0; i < out.size(); ++i)
      out.Copy(i, read, index.Integer(i) + (index.Integer(i) < 0 ? read.size() : 0));
  });
}

// Adds `factor` times each element of `source` to out's at its index along `axis`, or multiplies by
// it. Each total is taken in order and rounded once, so every run gives the same bits.
void Accumulate(const Tensor& out, int axis, const Tensor& index, const Tensor& source,
                ForEach for_each, const Number& factor, bool multiplies = false) {
  const unsigned axes = 1U << axis;
  const Lines from(source, axes), by(index, axes), to(out, axes);
  WithWideType(out.dtype, [&]<typename T>(T /*type*/) {
    for_each(by.count(), by.length() + to.length(), [&](int64_t r) {
      const Line read = from[r], places = by[r], written = to[r];
      std::vector<T> totals(written.size());
      for (int64_t i = 0; i < written.size(); ++i) totals[i] = written.Get<T>(i);
      for (int64_t i = 0; i < places.size(); ++i) {
        auto term = Modular(read.Get<T>(i));
        if (factor.present()) term = term * Modular(factor.As<T>());
        T& total = totals[places.Integer(i)];
        total = multiplies ? Modular(total) * term : Modular(total) + term;
      }
      for (int64_t i = 0; i < written.size(); ++i) written.Set(i, totals[i]);
    });
  });
}

Described DescribeScatter(const Call& call) {
  if (call.has("src") == call.has("value"))
    return Invalid("src or value is required, and not both");
  if (HasOneValue(call))
    KS_RETURN_IF_ERROR(RequireScalar(call, SourceName(call), call.first().dtype));
  if (call["index"].elements() == 0) return OutLikeFirst(call);
  const Dims shape = WithADimension(call["index"]).shape;
  if (!FitsInside(shape, WithADimension(call.first()).shape, call.axis()))
    return BadShape(call, "index",
                    "apart from dim, it must fit in " + ToString(call.first().shape));
  if (!HasOneValue(call) && !FitsInside(shape, WithADimension(call["src"]).shape))
    return BadShape(call, "index", "it must fit in src's " + ToString(call["src"].shape));
  return OutLikeFirst(call);
}

ValueRules IndexRules(const Call& call) {
  return {IndicesBelow("index", SizeOf(call.first(), call.axis()))};
}

void RunScatter(const Call& call, ForEach for_each) {
  CopyOnHost(call.first(), call["out"]);
  if (call["index"].elements() == 0) return;
  const Tensor index = WithADimension(call["index"]);
  const Tensor out = Corner(WithADimension(call["out"]), index.shape, call.axis());
  const HostTensor value(out.dtype, {});
  if (HasOneValue(call)) Line(value.view()).Set(0, call.scalar(SourceName(call), out.dtype));
  const Tensor source = HasOneValue(call) ? BroadcastTo(value.view(), index.shape)
                                          : Corner(WithADimension(call["src"]), index.shape);
  if (call.name() == "scatter_add" || call.has("reduce"))
    return Accumulate(out, call.axis(), index, source, for_each, {},
                      call.choice("reduce") == "multiply");

  const unsigned axes = 1U << call.axis();
  const Lines from(source, axes), by(index, axes), to(out, axes);
  for_each(by.count(), by.length(), [&](int64_t r) {
    const Line read = from[r], places = by[r], written = to[r];
    for (int64_t i = 0; i < places.size(); ++i) written.Copy(places.Integer(i), read, i);
  });
}

Described DescribeIndexAdd(const Call& call) {
  KS_RETURN_IF_ERROR(RequireScalar(call, "alpha", call.first().dtype));
  if (call["index"].rank() > 1) return BadShape(call, "index", "it has at most 1 dimension");
  Dims shape = call.first().shape;
  if (!shape.empty()) {
    shape[call.axis()] = call["index"].elements();
  } else if (call["index"].elements() != 1) {
    return BadShape(call, "index", "input has no dimensions, so send one index");
  }
  KS_RETURN_IF_ERROR(RequireShape(call, "source", shape));
  return OutLikeFirst(call);
}

void RunIndexAdd(const Call& call, ForEach for_each) {
  CopyOnHost(call.first(), call["out"]);
  const Tensor source = WithADimension(call["source"]);
  const Tensor row = WithADimension(call["index"]);
  Tensor index{row.dtype, source.shape, Dims(source.rank(), 0), row.data};
  index.strides[call.axis()] = row.strides[0];
  Accumulate(WithADimension(call["out"]), call.axis(), index, source, for_each,
             call.has("alpha") ? call.scalar("alpha", source.dtype) : Number());
}

Described DescribeOneHot(const Call& call) {
  if (call.integer("num_classes") == -1)
    return Invalid("num_classes is required, since the result's size depends on it");
  Dims shape = call.first().shape;
  shape.push_back(call.integer("num_classes"));
  return shape.back() == 0 ? Invalid("num_classes is 0; it must be 1 or more")
                           : Out(DType::kInt64, shape);
}

void RunOneHot(const Call& call, ForEach for_each) {
  const Line classes(call.first());
  const Lines rows = Lines::Along(call["out"], call.first().rank());
  for_each(rows.count(), rows.length(), [&](int64_t r) {
    rows[r].Fill(Number::Integer(0));
    rows[r].Set(classes.Integer(r), int64_t{1});
  });
}

constexpr Argument kIndex =
    IndexTensor("index", "Places along dim, with as many dimensions as input")
        .Required("int32:4x16");

constexpr Spec kSpecs[] = {
    {"take_along_dim",
     "Each element of the result is the input's at its own index along one dimension",
     {kInput,
      IndexTensor("indices", "If negative, from the end. Apart from dim, it broadcasts with input.")
          .Required("int32:4x16"),
      Argument{Argument::kDimension, "dim", "By default both tensors are flattened"}.Example("1"),
      Result("out", "In the input's dtype")},
     DescribeTake,
     RunTake,
     TakeRules},
    {"scatter",
     "The input, with src written at the indices. Of several at one place, the last stays.",
     {kInput, kDim.Required("1"), kIndex,
      Scalar("src", "At least as large as index, or a number").LikeFirst().Example("float32:4x16"),
      Scalar("value", "One value, in place of src"),
      OneOf("reduce", "add multiply", "Combine with what is there; by default replace it"),
      kOutLikeInput},
     DescribeScatter,
     RunScatter,
     IndexRules},
    {"scatter_add",
     "The input, with src added at the indices",
     {kInput, kDim.Required("1"), kIndex,
      AnyTensor("src", "At least as large as index").LikeFirst().Required("float32:4x16"),
      kOutLikeInput},
     DescribeScatter,
     RunScatter,
     IndexRules},
    {"index_add",
     "The input, with alpha times each slice of source added to the slice that index names",
     {kInput, kDim.Required("0"), IndexTensor("index", "[K]").Required("int32:6"),
      AnyTensor("source", "Like input, but K along dim").LikeFirst().Required("float32:6x256"),
      Scalar("alpha", "One value; default 1"), kOutLikeInput},
     DescribeIndexAdd,
     RunIndexAdd,
     IndexRules},
    {"one_hot",
     "For each class, a row of zeros with a 1 at that place",
     {IndexTensor("input", "Classes, in any shape").Required("int32:4x16"),
      Integer("num_classes", "Required, but Python takes -1 for an array's largest class plus 1")
          .Default(-1)
          .Within(-1, kLargestSize)
          .Example("10"),
      Result("out", "int64 [..., num_classes]")},
     DescribeOneHot,
     RunOneHot,
     [](const Call& call) {
       return ValueRules{IndicesBelow("input", call.integer("num_classes"))};
     }},
};

}  // namespace

Tensor WithADimension(const Tensor& tensor) {
  return tensor.rank() == 0 ? BroadcastTo(tensor, {1}) : tensor;
}

Tensor Corner(Tensor tensor, const Dims& shape, int whole_axis) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (axis != whole_axis) tensor.shape[axis] = shape[axis];
  }
  return tensor;
}

const char* SourceName(const Call& call) { return call.has("value") ? "value" : "src"; }

bool HasOneValue(const Call& call) { return call.has("value") || call.number("src").present(); }

std::span<const Spec> ScatterSpecs() { return kSpecs; }

}  // namespace kernelserve::host
