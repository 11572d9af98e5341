// Packed weights and quantised operands, on every backend.
#include <cmath>
#include <cstring>

#include "tests/conformance/checkpoints.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/draw.h"

namespace kernelserve {
namespace {

using enum DType;

Dims Fitted(const WeightSpec& spec, int64_t n, int64_t k) {
  return {spec.format == WeightFormat::kAwq ? RoundUp<int64_t>(n, 8) : n,
          RoundUp(k, spec.depth_unit())};
}

Case Finished(Case test, Op op, const Storage& out = {}) {
  test.op = std::move(op);
  test.AddOutputs(out);
  return test;
}

Case ByWeight(const WeightSpec& spec, DType dtype, int64_t m, int64_t n, int64_t k,
              const Storage& storage = {}, Gemm op = {}) {
  Case test{spec.why};
  const Dims shape = Fitted(spec, n, k);
  op.a = test.AddInput(dtype, {m, shape[1]}, storage, dtype == kInt8 ? 40 : 1);
  op.b = AddPacked(test, spec, shape, op.packed);
  op.trans_b = true;
  if (op.activation != Activation::kNone) {
    op.bias = test.AddInput(kFloat32, {shape[0]});
    op.c = test.AddInput(kBFloat16, {m, shape[0]});
  }
  return Finished(std::move(test), op, storage);
}

Cases EachFormat(DType dtype, int64_t m, int64_t n, int64_t k) {
  Cases cases;
  for (const WeightSpec& spec : EveryWeightSpec()) cases.push_back(ByWeight(spec, dtype, m, n, k));
  return cases;
}

// With a 16-bit weight too, which has kernels of its own.
std::vector<WeightSpec> EachKernel() {
  std::vector<WeightSpec> specs = EachCodec();
  specs.push_back({.why = "sparse", .format = WeightFormat::kSparse24, .values = kBFloat16});
  return specs;
}

void ExpectEverywhere(Case& test, double value) {
  test.check = [value](const Op& result) {
    return Holds(Get<Gemm>(result).out, [&](const Dims&) { return value; });
  };
}

// Every code is 9 and every x is 1.
Case ZeroPoint(const WeightSpec& spec, DType dtype, uint32_t zeros, double expected) {
  Case source;
  const PackWeight checkpoint = AddCheckpoint(source, spec, {8, 128});
  Fill(checkpoint.qweight, static_cast<int32_t>(0x99999999));
  Fill(checkpoint.qzeros, static_cast<int32_t>(zeros));
  Fill(checkpoint.scales, 0.5);
  Case test{"the zero point of " + spec.why};
  Gemm op{.a = test.AddInput(dtype, {1, 128}), .trans_b = true};
  op.b = AddPacked(test, checkpoint, op.packed);
  Fill(op.a, 1);
  ExpectEverywhere(test, expected);
  return Finished(std::move(test), op);
}

Case LargeBlockSum(DType dtype) {
  Case source;
  const PackWeight checkpoint =
      AddCheckpoint(source, {.format = WeightFormat::kGguf, .gguf = GgufType::kQ4K}, {1, 256});
  Assign(checkpoint.data, [](const Dims& i) {
    return i[1] < 4 ? 0x3C * (i[1] % 2) : i[1] < 12 ? 0x01 : i[1] < 16 ? 0x11 : 0x33;
  });
  Case test{"a block's sum past float16"};
  Gemm op{.a = test.AddInput(dtype, {1, 256}), .trans_b = true, .out_dtype = kFloat32};
  op.b = AddPacked(test, checkpoint, op.packed);
  Fill(op.a, 4096);
  ExpectEverywhere(test, 2097152);
  return Finished(std::move(test), op);
}

Cases WeightKnownAnswers(DType dtype) {
  Cases cases;
  cases.push_back(ZeroPoint({.why = "GPTQ"}, dtype, 0x77777777, 64));
  cases.push_back(ZeroPoint({.why = "GPTQ v2", .variant = true}, dtype, 0x77777777, 128));
  cases.push_back(ZeroPoint({.why = "GPTQ, which carries"}, dtype, 0xEEEEEEEF, 576));
  cases.push_back(ZeroPoint({.why = "AWQ", .format = WeightFormat::kAwq}, dtype, 0, 576));
  cases.push_back(LargeBlockSum(dtype));
  for (const int64_t m : {1, 40}) {
    for (const float magnitude : {0x1p30F, 0x1p-40F}) {
      cases.push_back(ByWeight({.why = "weights past float16's range",
                                .format = WeightFormat::kMxfp4,
                                .magnitude = magnitude},
                               dtype, m, 24, 128, {}, {.out_dtype = kFloat32}));
    }
    const Gemm infinite =
        Get<Gemm>(cases.emplace_back(ByWeight(EachCodec()[3], dtype, m, 24, 256)).op);
    infinite.a.Store(5, INFINITY);
  }
  return cases;
}

struct OperandSpec {
  DType a, b;
  Dims a_scale = {-1}, b_scale = {-1};  // -1 is none.
  int64_t m = 24, n = 136, k = 272;
  bool trans_b = true;
};

Case ByOperands(const OperandSpec& spec, Gemm op = {}, const Dims& batch = {}) {
  Case test{"quantised operands"};
  const auto operand = [&](DType dtype, const Dims& shape) {
    return test.AddInput(dtype, shape, {}, IsQuantized(dtype) ? 30 : 1);
  };
  Dims a_shape = batch;
  a_shape.insert(a_shape.end(), {spec.m, spec.k});
  op.a = operand(spec.a, a_shape);
  op.b = operand(spec.b, spec.trans_b ? Dims{spec.n, spec.k} : Dims{spec.k, spec.n});
  op.trans_b = spec.trans_b;
  if (spec.a_scale != Dims{-1}) op.a_scale = test.AddInput(kFloat32, spec.a_scale, {}, 0.05F);
  if (spec.b_scale != Dims{-1}) op.b_scale = test.AddInput(kFloat32, spec.b_scale, {}, 0.05F);
  if (op.alpha != 1) op.bias = test.AddInput(kBFloat16, {spec.n});
  return Finished(std::move(test), op);
}

Cases OperandCases() {
  Cases cases;
  for (const auto& [a, b] : {std::pair{kFloat8E4M3, kFloat8E4M3},
                             {kFloat8E5M2, kFloat8E4M3},
                             {kFloat8E5M2, kFloat8E5M2},
                             {kInt8, kInt8},
                             {kInt4, kInt4},
                             {kBit, kBit},
                             {kInt8, kInt4},
                             {kFloat4E2M1, kFloat4E2M1},
                             {kBFloat16, kFloat8E4M3},
                             {kFloat16, kInt8},
                             {kFloat16, kFloat16}}) {
    for (const OperandSpec& spec : std::vector<OperandSpec>{
             {a, b},
             {a, b, {}, {1}},
             {a, b, {24}, {136}},
             {a, b, {24, 1}, {}},
             {a, b, {24, 3}, {2, 3}},
             {.a = a, .b = b, .a_scale = {1}, .b_scale = {3, 2}, .trans_b = false},
             {.a = a, .b = b, .m = 1, .n = 33, .k = 131, .trans_b = false}}) {
      cases.push_back(ByOperands(spec));
    }
    cases.push_back(ByOperands({a, b, {24}, {136}}, {.alpha = 0.5F}));
    cases.push_back(ByOperands(
        {a, b, {}, {}}, {.alpha = 0.01F, .activation = Activation::kGelu, .out_dtype = kFloat16}));
    cases.push_back(ByOperands({a, b, {2, 24, 1}, {136}}, {}, {2}));
    cases.push_back(ByOperands({a, b, {24}}, {}, {2}));
  }
  return cases;
}

Cases IntegerExtremes() {
  Cases cases;
  for (const auto& [a, b, k] :
       {std::tuple{127, 127, 64}, {-128, -128, 64}, {127, -128, 64}, {127, 127, 70001}}) {
    Case& test = cases.emplace_back(ByOperands(
        {.a = kInt8, .b = kInt8, .m = 1, .n = k == 64 ? 1 : 4, .k = k, .trans_b = false}));
    Fill(Get<Gemm>(test.op).a, a);
    Fill(Get<Gemm>(test.op).b, b);
    ExpectEverywhere(test, a * b * k);
  }
  return cases;
}

Case RandomWeightCase(uint64_t seed) {
  Draw draw(seed);
  const std::vector<WeightSpec> specs = EveryWeightSpec();
  WeightSpec spec = specs[draw.Between(0, std::ssize(specs) - 1)];
  spec.why += absl::StrCat(", draw ", seed);
  const bool usual = draw.OneIn(2);
  return ByWeight(spec, draw.Pick({kFloat16, kBFloat16, kFloat16, kBFloat16, kFloat32}),
                  draw.Length(draw.OneIn(2) ? 48 : 300),
                  usual ? 8 * draw.Between(2, 40) : draw.Length(300) + 8,
                  usual ? 64 * draw.Between(1, 10) : draw.Length(600) + 8,
                  usual ? draw.Aligned() : draw.Anyhow(2, Role::kOutput),
                  {.activation = draw.OneIn(3) ? Activation::kSilu : Activation::kNone,
                   .out_dtype = draw.OneIn(3) ? kFloat32 : kNone});
}

using QuantizedTest = Conformance;
TEST_P(QuantizedTest, FewRows) {
  ExpectInEachDType([](DType dtype) { return EachFormat(dtype, 3, 45, 640); });
}
TEST_P(QuantizedTest, ManyRows) {
  const int64_t n = GetParam().backend == "reference" ? 32 : 136;  // It skips larger cases.
  ExpectInEachDType([n](DType dtype) { return EachFormat(dtype, 77, n, 330); });
}
TEST_P(QuantizedTest, KnownAnswers) { ExpectInEachDType(WeightKnownAnswers); }
TEST_P(QuantizedTest, RandomOptions) { ExpectOfRandomCases(RandomWeightCase); }
TEST_P(QuantizedTest, SelfTest) { ExpectSelfTestsToPass(EachFormat(kBFloat16, 2, 40, 256)); }

TEST_P(QuantizedTest, EveryCandidate) {
  const int64_t n = GetParam().backend == "reference" ? 40 : 264;
  Cases cases;
  for (const WeightSpec& spec : EachKernel()) {
    for (const int64_t m : {1, 9, 16, 28, 64, 128, 210}) {
      if (GetParam().device != "cpu" || m == 9)
        cases.push_back(ByWeight(spec, m % 9 == 1 ? kFloat16 : kBFloat16, m, n, 1280));
    }
  }
  ExpectWithEachCandidate(cases);
}

INSTANTIATE_TEST_SUITE_P(, QuantizedTest,
                         testing::ValuesIn(SubjectsBut(Gemm::kName, {"tiny", "skinny"})),
                         testing::PrintToStringParamName());

// So large that a kernel reuses each of its buffers many times.
using StreamedCodesTest = Conformance;
TEST_P(StreamedCodesTest, EachRepeatGivesTheSameBits) {
  Cases cases;
  for (const WeightSpec& spec : EachKernel()) {
    for (const int64_t m : {8, 64}) cases.push_back(ByWeight(spec, kBFloat16, m, 4224, 4096));
  }
  ExpectRepeatsToAgree(cases);
}

// More tiles than the card has multiprocessors, and tokens that do not all fit in shared memory.
TEST_P(StreamedCodesTest, LargeProducts) {
  Cases cases;
  cases.push_back(ByWeight({.why = "many tiles"}, kBFloat16, 1700, 2600, 512, {},
                           {.activation = Activation::kGelu}));
  cases.push_back(ByWeight({.why = "many rows of the weight"}, kFloat16, 2, 70001, 128));
  cases.push_back(ByWeight({.why = "deep tokens"}, kBFloat16, 13, 40, 20008));
  ExpectWithEachCandidate(cases);
}

TEST_P(StreamedCodesTest, EachFormatOnEachKernel) {
  for (const DType dtype : {kFloat16, kBFloat16})
    ExpectWithEachCandidate(EachFormat(dtype, 19, 40, 640));
}

INSTANTIATE_TEST_SUITE_P(, StreamedCodesTest,
                         testing::ValuesIn(SubjectsOnly(Gemm::kName, {"quantized"})),
                         testing::PrintToStringParamName());

// The reference is that of the parts, one after another.
Case Fused(const WeightSpec& spec, DType dtype, const Dims& mnk, bool normalizes,
           std::optional<Activation> gate) {
  Case test{spec.why};
  const Dims shape = Fitted(spec, mnk[1], mnk[2]);
  FusedGemm op{
      .gemm = {.a = test.AddInput(dtype, {mnk[0], shape[1]}), .trans_b = true, .alpha = 0.125F},
      .gate = gate};
  op.gemm.b = AddPacked(test, spec, shape, op.gemm.packed);
  if (mnk[0] % 2 == 0) op.gemm.bias = test.AddInput(dtype, {shape[0]});
  if (normalizes) op.norm_eps = 1e-5F;
  if (normalizes && mnk[0] != 2) op.norm_weight = test.AddInput(dtype, {shape[1]});
  return Finished(std::move(test), op);
}

using PackedFusionTest = Conformance;
TEST_P(PackedFusionTest, EachFormat) {
  Cases cases;
  for (const WeightSpec& spec : EveryWeightSpec()) {
    cases.push_back(Fused(spec, kBFloat16, {1, 48, 328}, true, Activation::kSilu));
    cases.push_back(Fused(spec, kFloat16, {4, 41, 512}, true, std::nullopt));
    cases.push_back(Fused(spec, kFloat16, {40, 48, 256}, false, Activation::kGelu));
  }
  Expect(cases);
}

TEST_P(PackedFusionTest, EveryCandidate) {
  Cases cases;
  for (const WeightSpec& spec : EachCodec()) {
    cases.push_back(Fused(spec, kBFloat16, {2, 272, 4096}, true, Activation::kSilu));
    cases.push_back(Fused(spec, kBFloat16, {11, 272, 768}, false, Activation::kSilu));
    cases.push_back(Fused(spec, kFloat16, {150, 272, 768}, false, Activation::kSilu));
  }
  ExpectWithEachCandidate(cases);
  ExpectSelfTestsToPass(cases);
}

INSTANTIATE_TEST_SUITE_P(, PackedFusionTest,
                         testing::ValuesIn(SubjectsOnly(FusedGemm::kName, {"quantized"})),
                         testing::PrintToStringParamName());

using PackedTableTest = Conformance;
TEST_P(PackedTableTest, Formats) {
  Cases cases;
  for (const WeightSpec& spec : EveryWeightSpec()) {
    for (const int64_t k : {128, 77}) {
      Case test{spec.why};
      Gather op{.indices = test.AddInput(kInt32, {2, 3}),
                .out_dtype = kFloatDTypes[cases.size() % 3]};
      Dims shape = Fitted(spec, 13, k);
      if (k == 77 && spec.takes_experts()) shape.insert(shape.begin(), 2);
      op.axis = std::ssize(shape) - 2;
      op.x = AddPacked(test, spec, shape, op.packed);
      Assign(op.indices,
             [](const Dims& i) { return static_cast<double>(12 - 5 * i[0] - 3 * i[1]); });
      cases.push_back(Finished(std::move(test), op, {.padding = 3}));
    }
  }
  Expect(cases);
  ExpectSelfTestsToPass(cases);
}

INSTANTIATE_TEST_SUITE_P(, PackedTableTest, testing::ValuesIn(SubjectsBut("gather", {"fused"})),
                         testing::PrintToStringParamName());

using NarrowOperandTest = Conformance;
TEST_P(NarrowOperandTest, Scales) { ExpectWithEachCandidate(OperandCases()); }
TEST_P(NarrowOperandTest, IntegerExtremes) { Expect(IntegerExtremes()); }

TEST_P(NarrowOperandTest, ByPackedWeights) {
  Cases cases;
  for (const WeightSpec& spec : EveryWeightSpec()) {
    if (spec.format < WeightFormat::kInt8 || spec.format > WeightFormat::kSparse24) continue;
    for (const DType dtype : {kInt8, kInt4, kBit, kFloat8E4M3}) {
      cases.push_back(ByWeight(spec, dtype, 8, 136, 300));
      Case& scaled =
          cases.emplace_back(ByWeight(spec, dtype, 8, 136, 256, {}, {.out_dtype = kBFloat16}));
      Get<Gemm>(scaled.op).a_scale = scaled.AddInput(kFloat32, {8, dtype == kFloat8E4M3 ? 2 : 1});
    }
  }
  Expect(cases);
}

INSTANTIATE_TEST_SUITE_P(, NarrowOperandTest,
                         testing::ValuesIn(SubjectsBut(Gemm::kName,
                                                       {"tiny", "skinny", "quantized"})),
                         testing::PrintToStringParamName());

Case Packing(const WeightSpec& spec, const Dims& shape) {
  Case test{spec.why};
  const PackWeight op = AddCheckpoint(test, spec, shape);
  return Finished(std::move(test), op);
}

Cases EachPacking() {
  Cases cases;
  for (const WeightSpec& spec : EveryWeightSpec()) {
    Dims shape = Fitted(spec, 131, 300);
    cases.push_back(Packing(spec, shape));
    shape.insert(shape.begin(), 3);
    if (spec.takes_experts()) cases.push_back(Packing(spec, shape));
  }
  return cases;
}

using PackTest = Conformance;
TEST_P(PackTest, Formats) { Expect(EachPacking()); }
TEST_P(PackTest, SelfTest) { ExpectSelfTestsToPass(EachPacking()); }

TEST_P(PackTest, BadValues) {
  Cases cases;
  Case& wild = cases.emplace_back(Packing({.columns = Columns::kGrouped}, {8, 256}));
  Get<PackWeight>(wild.op).g_idx.Store(77, 2);
  wild.error = "g_idx[77] is 2";
  Case& dense =
      cases.emplace_back(Packing({.format = WeightFormat::kSparse24, .values = kFloat16}, {8, 64}));
  Get<PackWeight>(dense.op).bitmask.Store(2 * 8 + 3, 0x75);
  dense.error = "bitmask row 2 does not keep exactly 2 of the 4 columns from 28";
  Expect(cases);
}

INSTANTIATE_TEST_SUITE_P(, PackTest, testing::ValuesIn(SubjectsFor(PackWeight::kName)),
                         testing::PrintToStringParamName());

using UnpackTest = Conformance;
TEST_P(UnpackTest, Formats) {
  Cases cases;
  for (const WeightSpec& spec : EveryWeightSpec()) {
    Dims shape = Fitted(spec, 13, 300);
    if (spec.takes_experts()) shape.insert(shape.begin(), 2);
    Case test{spec.why};
    UnpackWeight op{.out_dtype = kFloatDTypes[cases.size() % 3]};
    op.weight = AddPacked(test, spec, shape, op.packed);
    cases.push_back(Finished(std::move(test), op, {.padding = 3}));
  }
  Expect(cases);
}

INSTANTIATE_TEST_SUITE_P(, UnpackTest, testing::ValuesIn(SubjectsFor(UnpackWeight::kName)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kernelserve
