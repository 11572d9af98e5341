// Tables for the dense backward pass. In each case many queries see several keys: if each saw only
// one, dq and dk would be zero, and so would their tolerance.
#include <string>
#include <utility>

#include "tests/conformance/attention_cases.h"

namespace kernelserve {
namespace {

constexpr Layout kBhsd = Layout::kBhsd;
constexpr Align kTopLeft = Align::kTopLeft;

AttentionSpec Stored(std::string why, const Storage& inputs, const Storage& gradients) {
  return {.why = std::move(why),
          .q_len = 19,
          .kv_len = 20,
          .batch = 2,
          .q = inputs,
          .k = inputs,
          .v = inputs,
          .out = inputs,
          .lse = inputs,
          .dout = inputs,
          .dq = gradients,
          .dk = gradients,
          .dv = gradients};
}

}  // namespace

AttentionSpecs BackwardShapeSpecs() {
  AttentionSpecs specs = {
      {.why = "under 16", .q_len = 15, .kv_len = 15},
      {.why = "around 16 and 32", .q_len = 17, .kv_len = 31, .layout = kBhsd},
      {.why = "past 32, under 64", .q_len = 33, .kv_len = 63, .head_dim = 128},
      {.why = "under and past 64", .q_len = 63, .kv_len = 65, .head_dim = 256, .heads = 1},
      {.why = "whole tiles", .q_len = 128, .kv_len = 128, .head_dim = 128, .heads = 1},
      {.why = "past 64, under 128", .q_len = 65, .kv_len = 127, .batch = 2, .heads = 1},
      {.why = "under and past 128", .q_len = 127, .kv_len = 129, .heads = 1, .layout = kBhsd},
      {.why = "wide heads past 128", .q_len = 129, .kv_len = 33, .head_dim = 256, .heads = 1},
      {.why = "many key tiles", .q_len = 9, .kv_len = 600, .head_dim = 128, .heads = 1},
      {.why = "many query tiles", .q_len = 600, .kv_len = 17, .heads = 1},
      {.why = "one query", .q_len = 1, .heads = 8, .kv_heads = 2},
      {.why = "grouped heads", .q_len = 64, .kv_len = 70, .heads = 6, .kv_heads = 2},
      {.why = "one KV head",
       .q_len = 66,
       .kv_len = 64,
       .head_dim = 128,
       .heads = 3,
       .kv_heads = 1,
       .layout = kBhsd},
      {.why = "narrower values", .kv_len = 70, .head_dim = 192, .value_dim = 128, .heads = 1},
      {.why = "wider values", .q_len = 20, .kv_len = 70, .value_dim = 128},
      {.why = "latent heads",
       .q_len = 5,
       .kv_len = 40,
       .head_dim = 576,
       .value_dim = 512,
       .kv_heads = 1},
      {.why = "a negative scale", .q_len = 20, .kv_len = 70, .scale = -0.3F},
      {.why = "a scale of zero", .q_len = 20, .kv_len = 70, .causal = true, .scale = 0},
      {.why = "large scores", .q_len = 40, .kv_len = 70, .magnitude = 4},
      {.why = "float32 out and dout", .q_len = 20, .kv_len = 70, .out_dtype = DType::kFloat32},
      {.why = "no keys", .kv_len = 0},
      {.why = "no queries", .q_len = 0},
      {.why = "no batch", .batch = 0},
  };
  for (const int64_t size : {1, 8, 33, 40, 96, 160}) {
    specs.push_back({.why = "an odd head size", .q_len = 19, .kv_len = 35, .head_dim = size});
  }
  return specs;
}

AttentionSpecs BackwardMaskSpecs() {
  return {
      {.why = "causal", .q_len = 200, .kv_len = 200, .heads = 1, .causal = true},
      {.why = "causal in whole tiles",
       .q_len = 128,
       .kv_len = 128,
       .head_dim = 128,
       .kv_heads = 1,
       .causal = true},
      {.why = "causal with wide heads", .kv_len = 70, .head_dim = 256, .heads = 1, .causal = true},
      {.why = "causal after a prefix", .heads = 1, .causal = true},
      {.why = "causal with tiles of empty rows", .q_len = 300, .kv_len = 40, .causal = true},
      {.why = "top left with unseen keys", .kv_len = 333, .causal = true, .align = kTopLeft},
      {.why = "top left with full rows",
       .q_len = 150,
       .kv_len = 40,
       .causal = true,
       .align = kTopLeft},
      {.why = "a sliding window",
       .q_len = 300,
       .kv_len = 300,
       .head_dim = 128,
       .heads = 1,
       .window = {40, 0}},
      {.why = "a two-sided window", .q_len = 140, .kv_len = 200, .kv_heads = 1, .window = {17, 33}},
      {.why = "a window of two keys", .q_len = 150, .window = {1, 0}},
      {.why = "a left bound only", .heads = 1, .window = {17, -1}},
      {.why = "a window that runs off the keys",
       .q_len = 300,
       .kv_len = 70,
       .align = kTopLeft,
       .window = {20, 3}},
  };
}

AttentionSpecs BackwardStorageSpecs() {
  return {
      Stored("aligned gaps", {.offset = 8, .padding = 8}, {.offset = 16, .padding = 24}),
      Stored("unaligned inputs", {.offset = 1}, {}),
      Stored("unaligned gradients", {}, {.padding = 3}),
      Stored("every other channel", {.step = 2}, {.step = 2}),
      Stored("tokens innermost", {.innermost = 1}, {.innermost = 1}),
      Stored("batches and tokens reversed", {.reversed = {0, 1}}, {.reversed = {1}}),
      Stored("all on the host", {.padding = 3, .on_host = true}, {.on_host = true}),
      {.why = "dense", .q_len = 64, .kv_len = 64, .heads = 1},
      {.why = "the dout of a sum", .q_len = 19, .kv_len = 20, .dout = {.broadcast = {1, 2, 3}}},
      {.why = "a stride of its own for each",
       .q_len = 64,
       .kv_len = 70,
       .q = {.padding = 8},
       .k = {.padding = 16},
       .v = {.padding = 24},
       .out = {.padding = 32},
       .dout = {.padding = 40},
       .dq = {.padding = 48},
       .dk = {.padding = 56},
       .dv = {.padding = 64}},
  };
}

}  // namespace kernelserve
