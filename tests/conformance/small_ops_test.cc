// The small ops of a transformer step, on every backend.
#include <cmath>
#include <map>

#include "tests/conformance/conformance.h"
#include "tests/conformance/drawn_tensors.h"

namespace kernelserve {
namespace {

using enum DType;

Dims ScaleShape(Draw& draw, Dims shape) {
  const int64_t kind = draw.Between(0, 4);
  if (kind == 0) return {};
  if (kind == 1) return {shape[shape.size() - 2]};
  shape.back() = kind == 2 ? 1 : CeilDiv<int64_t>(shape.back(), 128);
  if (kind == 4) shape[shape.size() - 2] = CeilDiv<int64_t>(shape[shape.size() - 2], 128);
  return shape;
}

Case DrawCast(uint64_t seed) {
  DrawnTensors t(seed);
  const auto any_dtype = [&] {
    return t.draw.Pick({kFloat32, kFloat16, kBFloat16, kFloat8E4M3, kFloat8E5M2, kInt8, kInt32,
                        kUInt8, kBool, kInt4, kFloat4E2M1, kBit, kInt16, kInt64, kFloat64,
                        kComplex64, kComplex128});
  };
  const Cast op{.x = t.Input(t.draw.OneIn(2) ? t.dtype : any_dtype(), t.Shape(2 * t.Width()),
                             t.draw.Pick({1e-3F, 3.0F, 200.0F, 1e5F, 1e19F})),
                .out_dtype = any_dtype()};
  if (IsFloat(op.x.dtype) || op.x.dtype == kFloat64) PlantHardValues(t.draw, op.x);
  return t.Finish(op);
}

Case DrawScale(uint64_t seed) {
  DrawnTensors t(seed);
  return t.Finish(Scale{.x = t.Input(t.dtype, t.Shape(2 * t.Width()), 3),
                        .alpha = -0.37F,
                        .out_dtype = t.MaybeAnother()});
}

Case DrawGate(uint64_t seed) {
  DrawnTensors t(seed);
  GatedActivation op{.gate = t.Input(t.dtype, t.Shape(2 * t.Width()), 3),
                     .activation = static_cast<Activation>(t.draw.Between(1, 5)),
                     .out_dtype = t.MaybeAnother()};
  if (t.draw.OneIn(2)) op.up = t.Input(t.dtype, op.gate.shape);
  if (t.draw.OneIn(3)) op.limit = 2;
  if (t.draw.OneIn(3)) op.up_offset = 1;
  if (t.draw.OneIn(2) && op.activation == Activation::kSilu) op.alpha = 1.702F;
  op.interleaved = t.draw.OneIn(2) && !op.up.present();
  return t.Finish(op);
}

// The shape of the scales, for x of that shape.
Dims DrawGrouping(Draw& draw, Dims shape, Grouping& grouping) {
  if (!draw.OneIn(3)) return ScaleShape(draw, shape);
  const int64_t axis = draw.Between(0, std::ssize(shape) - 1);
  grouping.axis = draw.OneIn(2) ? axis : axis - std::ssize(shape);
  if (draw.OneIn(3)) return {shape[axis]};
  grouping.group_size = draw.Pick<int64_t>({1, 2, 7, 16, 32, 100});
  shape[axis] = CeilDiv(shape[axis], *grouping.group_size);
  return shape;
}

bool MayHaveZeroPoints(Draw& draw, DType dtype) {
  return (IsInteger(dtype) || dtype == kInt4) && draw.OneIn(2);
}

Case DrawDequantize(uint64_t seed) {
  DrawnTensors t(seed);
  const Dims shape = t.Shape(2 * t.Width());
  Dequantize op{
      .x = t.Input(t.draw.Pick({kFloat8E4M3, kFloat8E5M2, kInt8, kUInt8, kInt4, kFloat4E2M1, kBit}),
                   shape, 30),
      .out_dtype = t.MaybeAnother()};
  op.scale = t.Input(kFloat32, DrawGrouping(t.draw, shape, op.grouping));
  if (MayHaveZeroPoints(t.draw, op.x.dtype))
    op.zero_point = t.Input(t.draw.Pick({kInt8, kUInt8, kInt32}), op.scale.shape, 5);
  return t.Finish(op);
}

template <bool kIsFake>
Case DrawQuantize(uint64_t seed) {
  DrawnTensors t(seed);
  const Dims shape = t.Shape(t.Width());
  Quantize op{.x = t.Input(t.dtype, shape, t.draw.Pick({0.0F, 0.01F, 1.0F, 300.0F})),
              .out_dtype = t.draw.Pick(
                  {kFloat8E4M3, kFloat8E4M3, kFloat8E5M2, kInt8, kUInt8, kInt4, kFloat4E2M1}),
              .is_fake = kIsFake};
  const Dims scales = DrawGrouping(t.draw, shape, op.grouping);
  const bool has_zero_points = MayHaveZeroPoints(t.draw, op.out_dtype);
  if (t.draw.OneIn(4)) {
    op.scale = t.Input(kFloat32, scales, 0.1F);
    if (has_zero_points) op.zero_point = t.Input(t.draw.Pick({kInt8, kInt32}), scales, 5);
    return t.Finish(op);
  }
  op.asymmetric = has_zero_points;
  if (!op.grouping.present())
    op.granularity = static_cast<Quantize::Granularity>(t.draw.Between(0, 4));
  return t.Finish(op);
}

Case DrawGather(Gather::Kind kind, uint64_t seed) {
  DrawnTensors t(seed);
  const Dims shape = kind == Gather::kEmbedding ? Dims{50, t.Width()} : t.Shape(t.Width());
  Gather op{.kind = kind,
            .x = t.Input(t.draw.Pick({t.dtype, t.dtype, t.dtype, kInt32, kInt8, kInt16, kInt64,
                                      kComplex128}),
                         shape, 1e3)};
  if (kind == Gather::kGather) op.axis = t.draw.Between(-std::ssize(shape), std::ssize(shape) - 1);
  const int64_t size = shape[op.effective_axis()];
  op.indices = t.Indices(t.draw.Pick<Dims>({{}, {1}, {7}, {2, 3}}), size);
  if (t.draw.OneIn(5)) {
    const int64_t bad = t.draw.Pick<int64_t>({-1, size, INT32_MAX});
    op.indices.Store(0, static_cast<double>(bad));
    t.test.error = absl::StrCat(" holds ", bad);
  }
  return t.Finish(op);
}

Case DrawNormalize(RowKind kind, uint64_t seed) {
  DrawnTensors t(seed);
  Draw& draw = t.draw;
  const int64_t width = draw.OneIn(10) ? 40000 : t.Width() + (t.usual ? 0 : 8);
  const auto rows = [&](const Dims& shape, float magnitude) {
    return t.Input(t.dtype, shape, magnitude);
  };
  Normalize op{.kind = kind,
               .x = rows(t.Shape(width), draw.Pick({0.01F, 1.0F, 300.0F})),
               .out_dtype = t.MaybeAnother()};
  if (kind == RowKind::kSoftmax) {
    const int64_t hidden = draw.Pick<int64_t>({0, width / 2, width});
    for (int64_t column = 0; column < hidden; ++column)
      op.x.Store(column * op.x.strides.back(), -kInf);
    if (width < 1000 && draw.OneIn(4)) op.dim = draw.Between(-op.x.rank(), op.x.rank() - 1);
    return t.Finish(op);
  }
  if (!draw.OneIn(4)) op.weight = t.Input(draw.FloatDType(), {width});
  if (draw.OneIn(2)) op.bias = t.Input(t.dtype, {width});
  if (draw.OneIn(2)) op.residual = rows(op.x.shape, 1);
  if (draw.OneIn(2)) op.eps = 0.01F;
  return t.Finish(op);
}

void AddCaches(DrawnTensors& t, Rope& op, int64_t batch, int64_t tokens) {
  constexpr int64_t kPage = 16;
  AppendKv& append = op.append;
  const Dims& k = append.k.shape;
  const int64_t heads = k[k.size() - 2];
  const int64_t pages = CeilDiv(tokens + 20, kPage);
  const bool paged = t.draw.OneIn(2);
  const DType dtype = t.draw.OneIn(3) ? kFloat8E4M3 : t.dtype;
  append.v = t.Input(t.dtype, k);
  append.page_layout = t.draw.OneIn(2) ? PageLayout::kHnd : PageLayout::kNhd;
  Dims pool = {paged ? batch * pages : batch, paged ? kPage : pages * kPage, heads, k.back()};
  if (append.page_layout == PageLayout::kHnd) std::swap(pool[1], pool[2]);
  append.k_cache = t.test.AddInput(dtype, pool);
  append.v_cache = t.test.AddInput(dtype, pool);
  append.seqused_kv = t.Indices({batch}, 21);
  if (dtype != t.dtype)
    Fill(append.k_scale = append.v_scale = t.test.AddInput(kFloat32, {heads}), 0.25);
  if (paged) {
    append.block_table = t.test.AddInput(kInt32, {batch, pages});
    Assign(append.block_table,
           [&](const Dims& i) { return static_cast<double>((pages - 1 - i[1]) * batch + i[0]); });
  }
  if (k.size() == 3) {
    append.cu_seqlens_q = t.test.AddInput(kInt32, {batch + 1});
    Assign(append.cu_seqlens_q,
           [&](const Dims& i) { return static_cast<double>(i[0] * (tokens - 1)); });
  }
  if (!t.draw.OneIn(6)) return;
  append.seqused_kv.Store(0, 1e6);
  t.test.error = "seqused_kv[0] is 1000000";
}

Case DrawRope(uint64_t seed) {
  DrawnTensors t(seed);
  Draw& draw = t.draw;
  const int64_t batch = draw.Between(1, 3);
  const auto tokens = draw.Pick<int64_t>({2, 2, 7, 300});
  const int64_t channels = t.usual ? draw.Pick({32, 64, 128}) : draw.Between(6, 70);
  const Dims leading = draw.OneIn(2) ? Dims{batch * tokens} : Dims{batch, tokens};
  const auto heads = [&](int64_t count) {
    Dims shape = leading;
    shape.insert(shape.end(), {count, channels});
    return t.Input(t.dtype, shape);
  };
  Rope op{.x = heads(draw.Between(1, 5)),
          .rotary_dim = channels / draw.Pick({2, 2, 4}) * 2,
          .interleaved = draw.OneIn(2)};
  const bool tables = draw.OneIn(2);
  op.positions = t.Indices(draw.OneIn(4) ? Dims{leading.back()} : leading, tables ? 40 : 1'000'000);
  if (tables) {
    op.cos = t.Input(draw.FloatDType(), {40, op.effective_rotary_dim() / 2});
    op.sin = t.Input(op.cos.dtype, op.cos.shape);
  } else if (draw.OneIn(2)) {
    op.theta = 500000;
  }
  if (!draw.OneIn(4)) op.append.k = heads(2);
  if (op.append.k.present() && !draw.OneIn(3)) AddCaches(t, op, batch, tokens);
  if (tables && t.test.error.empty() && draw.OneIn(6)) {
    op.positions.Store(0, 40);
    t.test.error = "positions holds 40";
  }
  return t.Finish(op);
}

Case DrawFused(uint64_t seed) {
  DrawnTensors t(seed);
  const DType dtype = t.draw.Pick({kFloat16, kBFloat16});
  const int64_t n = 2 * t.draw.Length(300) + 16;
  const int64_t k = 8 * t.draw.Between(2, 512);
  FusedGemm op{{.a = t.test.AddInput(dtype, {t.draw.Between(1, 4), k}),
                .b = t.test.AddInput(dtype, {n, k}, {}, 0.05F),
                .trans_b = true}};
  if (t.draw.OneIn(2)) op.gemm.bias = t.Input(dtype, {n});
  if (t.draw.OneIn(2)) op.gate = Activation::kSilu;
  if (!op.gate || t.draw.OneIn(2)) op.norm_eps = 1e-5F;
  if (op.norm_eps && !t.draw.OneIn(4)) op.norm_weight = t.test.AddInput(dtype, {k});
  return t.Finish(op);
}

Case DrawFor(absl::string_view name, uint64_t seed) {
  const Op op = FindOp(name)->Prototype();
  if (Is<Gather>(op)) return DrawGather(Get<Gather>(op).kind, seed);
  if (Is<Normalize>(op)) return DrawNormalize(Get<Normalize>(op).kind, seed);
  const std::map<absl::string_view, Case (*)(uint64_t)> draws = {
      {Cast::kName, DrawCast},
      {Scale::kName, DrawScale},
      {GatedActivation::kName, DrawGate},
      {Quantize::kName, DrawQuantize<false>},
      {"fake_quantize", DrawQuantize<true>},
      {Dequantize::kName, DrawDequantize},
      {Rope::kName, DrawRope},
      {FusedGemm::kName, DrawFused}};
  return draws.at(name)(seed);
}

using SmallOpTest = Conformance;

TEST_P(SmallOpTest, RandomOptions) {
  ExpectOfRandomCases([](uint64_t seed) { return DrawFor(GetParam().op, seed); });
}

TEST_P(SmallOpTest, SelfTest) {
  Cases cases;
  for (uint64_t seed = 0; seed < 8; ++seed) cases.push_back(DrawFor(GetParam().op, seed));
  ExpectSelfTestsToPass(cases);
}

INSTANTIATE_TEST_SUITE_P(, SmallOpTest, testing::ValuesIn(SmallOpSubjects()), [](const auto& test) {
  return absl::StrCat(test.param.op, "_", test.param.device, "_", test.param.backend);
});

}  // namespace
}  // namespace kernelserve
