// Flash attention, forward and backward.
//
// Layout  Queries are [B, Hkv, group, Sq, D], and keys [B, Hkv, Skv, D], so grouped heads share
//         their keys with no copy.
// Loops   One over tiles of queries, and within it one over the tiles of keys that they see. Only
//         one pair of tiles has scores at a time, so memory is linear in the lengths.
// Edges   Rows that are not in use may hold anything, and are zeroed first.
#include <cmath>

#include "engine/xla/programs/programs.h"
#include "engine/xla/programs/stablehlo.h"
#include "kernels/common/params/query_stats.h"

namespace kernelserve {
namespace hlo {
namespace {

using enum Element;

constexpr int64_t kQueryAxis = 3, kKeyAxis = 2;

// `x` has a value for each query, which is repeated along the last axis of `like`.
Value ForEachColumn(const Value& x, const Value& like) {
  return Broadcast(x, like.shape, {0, 1, 2, 3});
}

// [..., queries, channels] by [..., keys, channels].
Value QueriesByKeys(const Value& queries, const Value& keys) {
  return Dot(queries, {{0, 1}, {4}}, keys, {{0, 1}, {3}});
}

// Weights are rounded to bfloat16 for that dtype's matrix units, as in any flash kernel. In float16
// the gradient of a score could overflow, so that product is made in float32.
Value Weigh(const Value& weights, const Ints& summed, const Value& rows, const Ints& of_rows) {
  const Element element = rows.element == kBFloat16 ? kBFloat16 : kFloat32;
  return Dot(Convert(weights, element), {{0, 1}, summed}, Convert(rows, element),
             {{0, 1}, of_rows});
}
Value SumOverKeys(const Value& weights, const Value& keys) {
  return Weigh(weights, {4}, keys, {2});
}
Value SumOverQueries(const Value& weights, const Value& queries) {
  return Weigh(weights, {2, 3}, queries, {2, 3});
}

Value ZerosLike(const Value& x) { return Full(x, kFloat32, x.shape, 0); }

// What the two passes share.
class Tiling {
 public:
  explicit Tiling(const Values& inputs)
      : inputs_(inputs),
        queries_(TileOf(inputs[kQ].shape[2])),
        keys_(TileOf(inputs[kK].shape[2])),
        trusted_(Full(inputs[kQ], kBool, {}, 1)),
        q(ByQuery(kQ)),
        k(ByKey(kK)),
        v(ByKey(kV)) {}

  // An input with a row or a value for each query, with its heads in groups.
  Value Grouped(AttentionInput input) const {
    Ints shape = inputs_[input].shape;
    const int64_t kv_heads = inputs_[kK].shape[1];
    shape[1] /= kv_heads;
    shape.insert(shape.begin() + 1, kv_heads);
    const Value sees_keys = inputs_[kKeyBegin] < inputs_[kKeyEnd];
    return Select(Broadcast(sees_keys, shape, {0, kQueryAxis}), Reshape(inputs_[input], shape), 0);
  }
  Value ByQuery(AttentionInput input) { return Bounded(Grouped(input)); }

  void Require(const Value& condition) { trusted_ = trusted_ & All(condition); }

  Values OverQueryTiles(const Values& state,
                        absl::FunctionRef<Values(const Value&, const Values&)> body) const {
    return For(0, static_cast<double>(inputs_[kTileBegin].shape[0]), state, body);
  }
  Values OverKeyTiles(const Value& i, const Values& state,
                      absl::FunctionRef<Values(const Value&, const Values&)> body) const {
    return For(At(inputs_[kTileBegin], i), At(inputs_[kTileEnd], i), state, body);
  }

  Value QueryTile(const Value& x, const Value& i, int64_t axis = kQueryAxis) const {
    return Slice(x, axis, i * static_cast<double>(queries_), queries_);
  }
  Value KeyTile(const Value& x, const Value& j) const {
    return Slice(x, kKeyAxis, FirstKey(j), keys_);
  }
  Value WithQueryTile(const Value& x, const Value& i, const Value& tile) const {
    return Update(x, kQueryAxis, i * static_cast<double>(queries_), tile);
  }
  Value PlusKeyTile(const Value& x, const Value& j, const Value& tile) const {
    return Update(x, kKeyAxis, FirstKey(j), KeyTile(x, j) + tile);
  }

  // -inf where the query does not see the key.
  Value Scores(const Value& i, const Value& j) const {
    const Value scores = QueriesByKeys(QueryTile(q, i), KeyTile(k, j)) * inputs_[kScale];
    const Value key = Iota(q, scores.shape, 4) + FirstKey(j);
    const auto bound = [&](AttentionInput input) {
      return Broadcast(QueryTile(inputs_[input], i, 1), scores.shape, {0, kQueryAxis});
    };
    return Select((key >= bound(kKeyBegin)) & (key < bound(kKeyEnd)), scores, -INFINITY);
  }

  // The outputs in their own shapes and dtypes, and then whether they can be trusted.
  Values Results(Values outputs, const ShapeClass& shapes) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ArrayType& type = shapes.outputs[i];
      outputs[i] = Convert(Reshape(outputs[i], type.shape), ElementOf(type.dtype));
    }
    outputs.push_back(Convert(trusted_, kInt32));
    return outputs;
  }

 private:
  Value FirstKey(const Value& j) const { return j * static_cast<double>(keys_); }

  Value ByKey(AttentionInput input) {
    const Value& x = inputs_[input];
    return Bounded(Select(Broadcast(inputs_[kKeyIsSeen] > 0, x.shape, {0, kKeyAxis}), x, 0));
  }

  Value Bounded(const Value& x) {
    Require(Apply("abs", Convert(x, kFloat32)) <= kLargestAttentionValue);
    return x;
  }

  const Values& inputs_;
  const int64_t queries_, keys_;  // In a tile.
  Value trusted_;

 public:
  const Value q, k, v;
};

// The online softmax: each tile of keys raises a row's largest score, and what has been summed so
// far is scaled down to match.
Values AddKeyTile(const Value& scores, const Value& values, const Values& rows) {
  const Value &weighted = rows[0], &max = rows[1], &sum = rows[2];
  const Value new_max = Apply("maximum", max, Max(scores));
  const Value shift = Select(new_max > -INFINITY, new_max, 0);
  const Value weights = Exp(scores - ForEachColumn(shift, scores));
  const Value decay = Exp(max - shift);
  return {weighted * ForEachColumn(decay, weighted) + SumOverKeys(weights, values), new_max,
          sum * decay + Sum(weights)};
}

Values Forward(const ShapeClass& shapes, const Values& inputs) {
  const Tiling t(inputs);
  const Ints rows(t.q.shape.begin(), t.q.shape.end() - 1);
  Ints out_shape = t.q.shape;
  out_shape.back() = t.v.shape.back();
  const Values empty = {Full(t.q, kFloat32, out_shape, 0), Full(t.q, kFloat32, rows, -INFINITY),
                        Full(t.q, kFloat32, rows, 0)};
  const Values summed = t.OverQueryTiles(empty, [&](const Value& i, Values all) {
    Values tile;
    for (const Value& x : all) tile.push_back(t.QueryTile(x, i));
    tile = t.OverKeyTiles(i, tile, [&](const Value& j, const Values& so_far) {
      return AddKeyTile(t.Scores(i, j), t.KeyTile(t.v, j), so_far);
    });
    for (size_t n = 0; n < all.size(); ++n) all[n] = t.WithQueryTile(all[n], i, tile[n]);
    return all;
  });
  const Value &weighted = summed[0], &max = summed[1], &sum = summed[2];
  const Value out = weighted / ForEachColumn(Select(sum > 0, sum, 1), weighted);
  return t.Results({out, max + Log(sum), max, sum}, shapes);
}

Values Backward(const ShapeClass& shapes, const Values& inputs) {
  Tiling t(inputs);
  // In another dtype than q's, it must not decide how the weights are rounded.
  const Value given = t.ByQuery(kDout);
  const Value dout = given.element == t.q.element ? given : Convert(given, kFloat32);
  const Value delta = Sum(Convert(dout, kFloat32) * Convert(t.ByQuery(kOut), kFloat32));
  const Value lse = t.Grouped(kLse);
  t.Require(Apply("abs", lse) < kCoarseLse);

  const Values zeros = {ZerosLike(t.q), ZerosLike(t.k), ZerosLike(t.v)};
  const Values gradients = t.OverQueryTiles(zeros, [&](const Value& i, const Values& all) {
    const Value dout_tile = t.QueryTile(dout, i);
    const Value q_tile = t.QueryTile(t.q, i);
    Values next = t.OverKeyTiles(
        i, {ZerosLike(q_tile), all[1], all[2]}, [&](const Value& j, const Values& so_far) {
          const Value scores = t.Scores(i, j);
          const Value weights = Exp(scores - ForEachColumn(t.QueryTile(lse, i), scores));
          const Value of_weights =
              QueriesByKeys(dout_tile, Convert(t.KeyTile(t.v, j), dout.element));
          const Value of_scores =
              weights * (of_weights - ForEachColumn(t.QueryTile(delta, i), scores));
          return Values{so_far[0] + SumOverKeys(of_scores, t.KeyTile(t.k, j)),
                        t.PlusKeyTile(so_far[1], j, SumOverQueries(of_scores, q_tile)),
                        t.PlusKeyTile(so_far[2], j, SumOverQueries(weights, dout_tile))};
        });
    next[0] = t.WithQueryTile(all[0], i, next[0]);
    return next;
  });
  return t.Results({gradients[0] * inputs[kScale], gradients[1] * inputs[kScale], gradients[2]},
                   shapes);
}

}  // namespace
}  // namespace hlo

std::string AttentionProgram(const ShapeClass& shapes, const Target& target) {
  return hlo::WriteModule(shapes.inputs, target,
                          [&](const hlo::Values& inputs) { return hlo::Forward(shapes, inputs); });
}

std::string AttentionBackwardProgram(const ShapeClass& shapes, const Target& target) {
  return hlo::WriteModule(shapes.inputs, target,
                          [&](const hlo::Values& inputs) { return hlo::Backward(shapes, inputs); });
}

}  // namespace kernelserve
