#include "tests/conformance/attention_cases.h"

#include <cmath>
#include <limits>
#include <string>
#include <utility>

namespace kernelserve {
namespace {

constexpr Layout kBhsd = Layout::kBhsd;
constexpr Align kTopLeft = Align::kTopLeft;
constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

AttentionSpec Stored(std::string why, const Storage& inputs, const Storage& outputs) {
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
  Case test = BuildForward({.why = "views of one fused projection",
                            .q_len = 130,
                            .kv_len = 130,
                            .batch = 2,
                            .heads = 4,
                            .kv_heads = 2,
                            .causal = true},
                           dtype);
  const Tensor fused = test.AddInput(dtype, {2, 130, 8, 64});
  auto* next = static_cast<std::byte*>(fused.data);
  for (Tensor* part : {&ForwardOf(test).q, &ForwardOf(test).k, &ForwardOf(test).v}) {
    part->strides = fused.strides;
    part->data = next;
    next += part->shape[2] * part->shape[3] * ElementBytes(dtype);
  }
  return test;
}

}  // namespace

Cases AttentionShapeCases(DType dtype) {
  AttentionSpecs specs = {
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
  return BuildForward(specs, dtype);
}

Cases AttentionMaskCases(DType dtype) {
  return BuildForward(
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
  Cases cases = BuildForward(
      {
          {.why = "float32 results", .out_dtype = DType::kFloat32},
          {.why = "results in another 16-bit dtype", .out_dtype = other_half},
          {.why = "large scores", .causal = true, .magnitude = 12},
          {.why = "products past float16", .q_len = 150, .magnitude = 200},
      },
      dtype);
  for (const float scale : {1.0F, 0.0F, -0.3F, 1e-30F, 1e30F, -1e30F, 3e38F}) {
    cases.push_back(
        BuildForward({.why = "a scale", .q_len = 150, .causal = true, .scale = scale}, dtype));
  }

  const Attention nan = ForwardOf(cases.emplace_back(
      BuildForward({.why = "NaN in two queries", .q_len = 20, .causal = true}, dtype)));
  nan.q.Store(5, NAN);
  nan.q.Store(nan.q.elements() - 1, NAN);

  // Each tile then changes the maximum, or none after the first does.
  for (const double slope : {0.25, -0.25}) {
    const Attention ramp = ForwardOf(cases.emplace_back(
        BuildForward({.why = "scores on a ramp", .q_len = 20, .kv_len = 500, .scale = 1}, dtype)));
    Assign(ramp.q, [](const Dims& index) { return index[3] == 0 ? 1 : 0; });
    Assign(ramp.k, [&](const Dims& index) { return slope * static_cast<double>(index[1]); });
  }
  return cases;
}

Cases AttentionStorageCases(DType dtype) {
  Cases cases = BuildForward(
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
  Attention& in_place = ForwardOf(cases.emplace_back(BuildForward({.why = "out over q"}, dtype)));
  in_place.out = in_place.q;
  return cases;
}

}  // namespace kernelserve
