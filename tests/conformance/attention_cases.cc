#include "tests/conformance/attention_cases.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/core/status.h"
#include "tests/conformance/draw.h"

namespace kernelserve {
namespace {

constexpr Layout kBhsd = Layout::kBhsd;
constexpr Align kTopLeft = Align::kTopLeft;
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

struct Spec {
  std::string why;
  int64_t q_len = 70, kv_len = 150, head_dim = 64;
  int64_t value_dim = 0;  // head_dim if 0.
  int64_t batch = 1, heads = 2;
  int64_t kv_heads = 0;  // heads if 0.
  Layout layout = Layout::kBshd;
  bool causal = false;
  Align align = Align::kBottomRight;
  Window window;
  std::optional<float> scale;
  bool return_lse = true;
  DType out_dtype = DType::kNone;
  float magnitude = 1;  // Of q and k.
  Storage q, k, v, out, lse;
};

Case Build(const Spec& spec, DType dtype) {
  const auto shape = [&](int64_t tokens, int64_t heads, int64_t channels) {
    return spec.layout == kBhsd ? Dims{spec.batch, heads, tokens, channels}
                                : Dims{spec.batch, tokens, heads, channels};
  };
  const int64_t kv_heads = spec.kv_heads > 0 ? spec.kv_heads : spec.heads;
  const int64_t value_dim = spec.value_dim > 0 ? spec.value_dim : spec.head_dim;
  Case test{spec.why};
  test.op = Attention{.q = test.AddInput(dtype, shape(spec.q_len, spec.heads, spec.head_dim),
                                         spec.q, spec.magnitude),
                      .k = test.AddInput(dtype, shape(spec.kv_len, kv_heads, spec.head_dim), spec.k,
                                         spec.magnitude),
                      .v = test.AddInput(dtype, shape(spec.kv_len, kv_heads, value_dim), spec.v),
                      .layout = spec.layout,
                      .scale = spec.scale,
                      .causal = spec.causal,
                      .align = spec.align,
                      .window = spec.window,
                      .return_lse = spec.return_lse,
                      .out_dtype = spec.out_dtype};
  test.AddOutput("out", spec.out);
  test.AddOutput("lse", spec.lse);
  return test;
}

Cases BuildAll(const std::vector<Spec>& specs, DType dtype) {
  Cases cases;
  for (const Spec& spec : specs) cases.push_back(Build(spec, dtype));
  return cases;
}

Attention& OpOf(Case& test) { return std::get<Attention>(test.op); }

Spec Stored(std::string why, const Storage& inputs, const Storage& outputs) {
  return {.why = std::move(why),
          .q_len = 19,
          .kv_len = 70,
          .batch = 2,
          .heads = 2,
          .q = inputs,
          .k = inputs,
          .v = inputs,
          .out = outputs,
          .lse = outputs};
}

// q, k and v as slices of one projection, [B, S, Hq + 2 * Hkv, D].
Case FusedProjection(DType dtype) {
  Case test = Build({.why = "views of one fused projection",
                     .q_len = 130,
                     .kv_len = 130,
                     .batch = 2,
                     .heads = 4,
                     .kv_heads = 2,
                     .causal = true},
                    dtype);
  const Tensor fused = test.AddInput(dtype, {2, 130, 8, 64});
  auto* next = static_cast<std::byte*>(fused.data);
  for (Tensor* part : {&OpOf(test).q, &OpOf(test).k, &OpOf(test).v}) {
    part->strides = fused.strides;
    part->data = next;
    next += part->shape[2] * part->shape[3] * ElementBytes(dtype);
  }
  return test;
}

// One head, in which each key has one score and one value in every channel.
struct Worked {
  Spec spec;
  std::vector<double> scores;  // All 0 if empty.
  std::vector<double> values;
  std::vector<double> out, lse;  // For each query.
};

Case Build(Worked worked, DType dtype) {
  worked.spec.q_len = std::ssize(worked.out);
  worked.spec.kv_len = std::ssize(worked.values);
  worked.spec.heads = 1;
  Case test = Build(worked.spec, dtype);
  const auto scored = [&](const Dims& index) { return !worked.scores.empty() && index[3] == 0; };
  Assign(OpOf(test).q, [&](const Dims& index) { return scored(index) ? 1 : 0; });
  Assign(OpOf(test).k,
         [&](const Dims& index) { return scored(index) ? worked.scores[index[1]] : 0; });
  Assign(OpOf(test).v, [&](const Dims& index) { return worked.values[index[1]]; });
  test.check = [worked](const Op& result) {
    const auto& op = std::get<Attention>(result);
    KS_RETURN_IF_ERROR(Holds(op.out, [&](const Dims& index) { return worked.out[index[1]]; }));
    return Holds(op.lse, [&](const Dims& index) { return worked.lse[index[2]]; });
  };
  return test;
}

// Key j has a 1 in channel j only, so each row of out shows the keys that its query saw.
Case Visibility(Spec spec, const std::vector<std::string>& rows, DType dtype) {
  spec.q_len = std::ssize(rows);
  spec.kv_len = std::ssize(rows[0]);
  spec.magnitude = 0;
  Case test = Build(spec, dtype);
  Assign(OpOf(test).v, [](const Dims& index) { return index[1] == index[3] ? 1 : 0; });
  test.check = [rows](const Op& result) {
    return Holds(std::get<Attention>(result).out, [&](const Dims& index) {
      const std::string& row = rows[index[1]];
      const bool seen = index[3] < std::ssize(row) && row[index[3]] == '1';
      return seen ? 1.0 / static_cast<double>(std::ranges::count(row, '1')) : 0;
    });
  };
  return test;
}

// With one key, out is v.
Case OneKey(Spec spec, DType dtype) {
  spec.q_len = spec.kv_len = 1;
  Case test = Build(spec, dtype);
  test.check = [](const Op& result) {
    const auto& op = std::get<Attention>(result);
    int64_t next = 0;
    return Holds(op.out, [&](const Dims& /*index*/) { return op.v.Load(next++); });
  };
  return test;
}

}  // namespace

Cases AttentionShapeCases(DType dtype) {
  std::vector<Spec> specs = {
      {.why = "one query and one key", .q_len = 1, .kv_len = 1, .heads = 8},
      {.why = "under 16", .q_len = 15, .kv_len = 15},
      {.why = "around 16 and 32", .q_len = 17, .kv_len = 31, .layout = kBhsd},
      {.why = "past 32, under 64", .q_len = 33, .kv_len = 63, .head_dim = 128},
      {.why = "under and past 64", .q_len = 63, .kv_len = 65, .head_dim = 256},
      {.why = "whole tiles", .q_len = 128, .kv_len = 128, .head_dim = 128, .return_lse = false},
      {.why = "past 64, under 128", .q_len = 65, .kv_len = 127, .batch = 3},
      {.why = "under and past 128", .q_len = 127, .kv_len = 129, .head_dim = 128, .layout = kBhsd},
      {.why = "past 128, under 256", .q_len = 129, .kv_len = 255, .head_dim = 256, .layout = kBhsd},
      {.why = "past 256", .q_len = 257, .kv_len = 257, .return_lse = false},
      {.why = "many key tiles", .q_len = 40, .kv_len = 1100, .head_dim = 128},
      {.why = "many query tiles", .q_len = 600, .kv_len = 33},
      {.why = "grouped heads", .batch = 2, .heads = 6, .kv_heads = 2},
      {.why = "one KV head", .head_dim = 128, .heads = 5, .kv_heads = 1, .layout = kBhsd},
      {.why = "a group wider than a tile", .q_len = 3, .heads = 71, .kv_heads = 1, .causal = true},
      {.why = "decoding",
       .q_len = 1,
       .kv_len = 777,
       .head_dim = 128,
       .batch = 3,
       .heads = 8,
       .kv_heads = 2},
      {.why = "narrower values", .head_dim = 192, .value_dim = 128},
      {.why = "wider values", .value_dim = 128},
      {.why = "one value channel", .value_dim = 1},
      {.why = "latent heads", .q_len = 5, .head_dim = 576, .value_dim = 512, .kv_heads = 1},
      {.why = "the widest heads", .q_len = 3, .kv_len = 20, .head_dim = 4096},
      {.why = "no keys", .kv_len = 0},
      {.why = "no queries", .q_len = 0},
      {.why = "no batch", .batch = 0},
  };
  for (const int64_t size : {1, 8, 33, 40, 80, 96, 160, 192, 512}) {
    specs.push_back({.why = "an odd head size",
                     .q_len = 35,
                     .kv_len = 101,
                     .head_dim = size,
                     .causal = size % 16 == 0});
  }
  return BuildAll(specs, dtype);
}

Cases AttentionMaskCases(DType dtype) {
  return BuildAll(
      {
          {.why = "causal", .q_len = 300, .kv_len = 300, .causal = true},
          {.why = "causal in whole tiles",
           .q_len = 256,
           .kv_len = 256,
           .head_dim = 128,
           .heads = 4,
           .kv_heads = 1,
           .layout = kBhsd,
           .causal = true},
          {.why = "causal with wide heads",
           .q_len = 193,
           .kv_len = 193,
           .head_dim = 256,
           .causal = true},
          {.why = "causal after a prefix",
           .kv_len = 333,
           .head_dim = 128,
           .batch = 2,
           .causal = true},
          {.why = "causal with tiles of empty rows", .q_len = 333, .kv_len = 70, .causal = true},
          {.why = "causal decoding", .q_len = 1, .kv_len = 257, .causal = true},
          {.why = "top left with unseen keys", .kv_len = 333, .causal = true, .align = kTopLeft},
          {.why = "top left with full rows",
           .q_len = 200,
           .kv_len = 70,
           .causal = true,
           .align = kTopLeft},
          {.why = "top left decoding", .q_len = 1, .causal = true, .align = kTopLeft},
          {.why = "a sliding window",
           .q_len = 400,
           .kv_len = 400,
           .head_dim = 128,
           .window = {127, 0}},
          {.why = "causal cuts the window",
           .q_len = 200,
           .kv_len = 330,
           .causal = true,
           .window = {64, 50}},
          {.why = "a two-sided window",
           .q_len = 260,
           .kv_len = 300,
           .heads = 4,
           .kv_heads = 2,
           .window = {33, 70}},
          {.why = "a window of one key", .q_len = 150, .window = {0, 0}},
          {.why = "a left bound only",
           .q_len = 200,
           .kv_len = 260,
           .head_dim = 256,
           .window = {17, -1}},
          {.why = "a right bound only", .q_len = 200, .window = {-1, 5}},
          {.why = "a window that runs off the keys",
           .q_len = 333,
           .kv_len = 70,
           .align = kTopLeft,
           .window = {20, 3}},
          {.why = "a window with unseen keys", .kv_len = 333, .align = kTopLeft, .window = {20, 3}},
          {.why = "the largest window", .window = {kHuge, kHuge}},
          {.why = "a window past 32 bits", .window = {int64_t{1} << 32, (int64_t{1} << 32) + 1}},
          {.why = "a window on long keys",
           .q_len = 1100,
           .kv_len = 1300,
           .heads = 1,
           .window = {100, 60}},
          {.why = "a window past 1024 keys",
           .q_len = 140,
           .kv_len = 1500,
           .heads = 1,
           .window = {1100, -1}},
          {.why = "decoding in a window",
           .q_len = 1,
           .kv_len = 2100,
           .heads = 4,
           .kv_heads = 1,
           .window = {300, 0}},
      },
      dtype);
}

Cases AttentionValueCases(DType dtype) {
  const DType other_half = dtype == DType::kFloat16 ? DType::kBFloat16 : DType::kFloat16;
  Cases cases = BuildAll(
      {
          {.why = "float32 results", .out_dtype = DType::kFloat32},
          {.why = "results in another 16-bit dtype", .out_dtype = other_half},
          {.why = "large scores", .causal = true, .magnitude = 12},
          {.why = "products past float16", .q_len = 150, .magnitude = 200},
      },
      dtype);
  for (const float scale : {1.0F, 0.0F, -0.3F, 1e-30F, 1e30F, -1e30F, 3e38F}) {
    cases.push_back(Build({.why = "a scale", .q_len = 150, .causal = true, .scale = scale}, dtype));
  }

  const Attention nan = OpOf(
      cases.emplace_back(Build({.why = "NaN in two queries", .q_len = 20, .causal = true}, dtype)));
  nan.q.Store(5, NAN);
  nan.q.Store(nan.q.elements() - 1, NAN);

  // Each tile then changes the maximum, or none after the first does.
  for (const double slope : {0.25, -0.25}) {
    const Attention ramp = OpOf(cases.emplace_back(
        Build({.why = "scores on a ramp", .q_len = 20, .kv_len = 500, .scale = 1}, dtype)));
    Assign(ramp.q, [](const Dims& index) { return index[3] == 0 ? 1 : 0; });
    Assign(ramp.k, [&](const Dims& index) { return slope * static_cast<double>(index[1]); });
  }
  return cases;
}

Cases AttentionStorageCases(DType dtype) {
  Cases cases = BuildAll(
      {
          Stored("aligned gaps", {.offset = 8, .padding = 8}, {.offset = 16, .padding = 24}),
          Stored("unaligned inputs", {.offset = 1}, {}),
          Stored("unaligned outputs", {}, {.offset = 1}),
          Stored("half-aligned rows", {.padding = 4}, {.padding = 4}),
          Stored("odd rows", {.padding = 1}, {.padding = 3}),
          Stored("an odd batch stride", {.outer_padding = 1}, {.outer_padding = 1}),
          Stored("every other channel", {.step = 2}, {.step = 2}),
          Stored("tokens innermost", {.innermost = 1}, {.innermost = 1}),
          Stored("tokens reversed", {.reversed = {1}}, {}),
          Stored("batches and heads reversed", {.reversed = {0, 2}}, {.reversed = {0, 1}}),
          Stored("channels reversed", {.reversed = {-1}}, {.reversed = {-1}}),
          Stored("one batch for all", {.broadcast = {0}}, {}),
          Stored("all on the host", {.padding = 3, .on_host = true},
                 {.padding = 1, .on_host = true}),
          {.why = "one head for all", .k = {.broadcast = {2}}, .v = {.broadcast = {2}}},
          {.why = "one key and one channel for all",
           .k = {.broadcast = {1}},
           .v = {.broadcast = {3}}},
          {.why = "a stride of its own for each",
           .batch = 2,
           .layout = kBhsd,
           .q = {.padding = 8},
           .k = {.padding = 16},
           .v = {.padding = 64},
           .lse = {.innermost = 1}},
          {.why = "only v unaligned", .v = {.offset = 2}},
          {.why = "only q on the host", .q = {.reversed = {1}, .on_host = true}},
      },
      dtype);
  cases.push_back(FusedProjection(dtype));
  Attention& in_place = OpOf(cases.emplace_back(Build({.why = "out over q"}, dtype)));
  in_place.out = in_place.q;
  return cases;
}

Cases AttentionKnownAnswers(DType dtype) {
  std::vector<Worked> worked = {
      {.spec = {.why = "empty rows in the causal corner", .causal = true},
       .values = {1, 3},
       .out = {0, 0, 1, 2},
       .lse = {-kInf, -kInf, 0, 0.693147}},
      {.spec = {.why = "the top left corner", .causal = true, .align = kTopLeft},
       .values = {1, 3},
       .out = {1, 2, 2, 2},
       .lse = {0, 0.693147, 0.693147, 0.693147}},
      {.spec = {.why = "a window of three", .window = {2, 0}},
       .values = {0, 1, 2, 3, 4},
       .out = {2, 3},
       .lse = {1.09861, 1.09861}},
      {.spec = {.why = "a window of one", .window = {0, 0}},
       .values = {0, 1, 2, 3, 4},
       .out = {3, 4},
       .lse = {0, 0}},
      {.spec = {.why = "a sum past float16"},
       .values = std::vector<double>(4096, 1000),
       .out = {1000},
       .lse = {8.31777}},
      {.spec = {.why = "scores 0 and ln 3", .scale = std::log(3.0F)},
       .scores = {0, 1},
       .values = {4, 8},
       .out = {7},
       .lse = {1.38629}},
  };
  if (dtype != DType::kFloat16) {
    worked.push_back({.spec = {.why = "scores below any stand-in for -inf", .scale = 1},
                      .scores = {-65536, -65536},
                      .values = {1, 3},
                      .out = {2},
                      .lse = {-65535.31}});
  }
  Cases cases;
  cases.push_back(Visibility({.why = "causal", .causal = true}, {"1110", "1111"}, dtype));
  cases.push_back(
      Visibility({.why = "top left", .causal = true, .align = kTopLeft}, {"1000", "1100"}, dtype));
  cases.push_back(Visibility({.why = "a window", .window = {1, 0}}, {"0110", "0011"}, dtype));
  cases.push_back(
      Visibility({.why = "more queries than keys", .causal = true}, {"00", "10", "11"}, dtype));
  cases.push_back(
      OneKey({.why = "batches past the grid", .head_dim = 8, .batch = 65536, .heads = 1}, dtype));
  cases.push_back(OneKey({.why = "heads past the grid", .head_dim = 8, .heads = 65536}, dtype));
  for (const Worked& example : worked) cases.push_back(Build(example, dtype));
  if (dtype == DType::kBFloat16) {  // Large, so only once.
    cases.push_back(OneKey(
        {.why = "batches past the grid, on tensor cores", .batch = 65536, .heads = 1}, dtype));
    cases.push_back(OneKey({.why = "heads past the grid, on tensor cores", .heads = 65536}, dtype));
  }
  return cases;
}

Case RandomAttentionCase(uint64_t seed) {
  Draw draw(seed);
  const bool usual = draw.OneIn(2);  // Such as the tensor-core backends take.
  const auto side = [&] { return draw.OneIn(3) ? -1 : draw.Length(160) - 1; };
  const auto storage = [&](int rank, Role role) {
    return usual ? draw.Aligned() : draw.Anyhow(rank, role);
  };
  const int64_t kv_heads = draw.Between(1, 3);
  const Spec spec = {.why = absl::StrCat("draw ", seed),
                     .q_len = draw.Length(200),
                     .kv_len = draw.Length(320),
                     .head_dim = usual ? draw.Pick<int64_t>({64, 128, 256}) : draw.Length(144),
                     .value_dim = usual || draw.OneIn(2) ? 0 : draw.Length(144),
                     .batch = draw.Between(kv_heads == 1 ? 2 : 1, 2),
                     .heads = kv_heads * draw.Pick({1, 1, 2, 3}),
                     .kv_heads = kv_heads,
                     .layout = draw.Pick({Layout::kBshd, kBhsd}),
                     .causal = draw.OneIn(2),
                     .align = draw.Pick({Align::kBottomRight, kTopLeft}),
                     .window = draw.OneIn(2) ? Window{side(), side()} : Window(),
                     .scale = draw.Pick<std::optional<float>>({{}, {}, {}, 0.02F, 0.3F, -0.1F}),
                     .return_lse = draw.OneIn(2),
                     .out_dtype = usual || draw.OneIn(2) ? DType::kNone : draw.FloatDType(),
                     .q = storage(4, Role::kInput),
                     .k = storage(4, Role::kInput),
                     .v = storage(4, Role::kInput),
                     .out = storage(4, Role::kOutput),
                     .lse = usual ? Storage() : storage(3, Role::kOutput)};
  return Build(spec, usual ? draw.Pick({DType::kFloat16, DType::kBFloat16}) : draw.FloatDType());
}

}  // namespace kernelserve
