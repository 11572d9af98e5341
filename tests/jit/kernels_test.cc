// The kernels that are compiled at run time. Only the last suite needs a GPU.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <set>

#include "engine/cuda/cuda_platform.h"
#include "engine/cuda/jit/compiler.h"
#include "engine/cuda/jit/kernel_cache.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/norm/normalize.h"
#include "engine/ops/reduction/reduction.h"
#include "engine/program/elementwise_fusion.h"
#include "tests/jit/drawn_program.h"

namespace kernelserve::jit {
namespace {

constexpr int kMultiprocessors = 132;

Tensor Unplaced(const Dims& shape, DType dtype = DType::kBFloat16) {
  return Tensor::Dense(dtype, shape);
}

KernelSpec SpecOf(Op op) {
  for (const OutputSpec& spec : OutputSpecs(Describe(op).value()))
    *FindOperand(op, spec.name) = Unplaced(spec.shape, spec.dtype);
  return PlanLaunch(FusedElementwise::Of(op).value(), kMultiprocessors).spec;
}

void ExpectToCompile(const KernelSpec& spec, int sm = 90) {
  const std::string source = SourceOf(spec);
  EXPECT_EQ(Compile(source, sm).status(), absl::OkStatus()) << source;
}

TEST(JitSource, EveryFormulaCompilesInEachArithmeticOfRealNumbers) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat64, DType::kInt32}) {
    KernelSpec all = SpecOf(Elementwise::Named("neg", {Unplaced({}, dtype)}));
    for (const OpDefinition* definition : AllOps()) {
      if (!definition->HasState<Elementwise>()) continue;
      const Elementwise op = Get<Elementwise>(definition->Prototype());
      Elementwise valid = op;
      valid.attributes = {};
      for (TensorOrNumber& input : valid.inputs) input.tensor = Unplaced({}, dtype);
      if (op.name() == "where") valid.inputs[0].tensor.dtype = DType::kBool;
      if (op.name() == "masked_fill") valid.inputs[1].tensor.dtype = DType::kBool;
      const absl::StatusOr<OutputSpecs> specs = valid.Describe();
      if (!specs.ok()) continue;
      valid.out = Unplaced({}, specs->front().dtype);
      const ElementwiseParams p = valid.Params();
      all.steps.push_back({FusedStep::Kind::kFormula, valid.out.dtype, p.formula,
                           std::vector<int>(p.inputs + AttributeCount(p.formula)), p.arithmetic,
                           p.common});
      all.dims.push_back(0);
      all.pass.push_back(0);
      all.outputs.push_back({static_cast<int>(all.steps.size()) - 1, 0, Access::kUniform});
    }
    EXPECT_GT(all.outputs.size(), 70);
    ExpectToCompile(all);
  }
}

TEST(JitSource, EachTilingCompilesForTheOldestCardAndForHopper) {
  Tensor transposed = Unplaced({512, 1024});
  transposed.strides = {1, 512};
  const std::vector<KernelSpec> specs = {
      SpecOf(Elementwise::Named("add", {transposed, Unplaced({1024})})),
      SpecOf(Elementwise::Named("relu", {Unplaced({(int64_t{1} << 32) + 1})})),
      SpecOf(Reduction{.input = Unplaced({1 << 16, 768}), .dim = {0}}),
      SpecOf(Reduction{.kind = Reduction::kAny, .input = Unplaced({1 << 24}, DType::kBool)}),
      SpecOf(Normalize{.kind = RowKind::kLayerNorm, .x = Unplaced({64, 4096})})};
  EXPECT_EQ(specs[0].inputs[0].access, Access::kAcross);
  EXPECT_TRUE(specs[1].tiling.wide && specs[1].tiling.ragged);
  EXPECT_TRUE(specs[2].tiling.splits);
  for (const KernelSpec& spec : specs) {
    for (const int sm : {75, 90}) ExpectToCompile(spec, sm);
  }
}

TEST(JitSource, DrawnFusionsCompile) {
  int compiled = 0;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const DrawnProgram drawn(seed, 1 << 17);
    for (const Fusion& fusion : FuseElementwise(drawn.ops())) {
      ExpectToCompile(PlanLaunch(Get<FusedElementwise>(fusion.op), kMultiprocessors).spec);
      ++compiled;
    }
  }
  EXPECT_GT(compiled, 4);
}

TEST(JitSource, SizesAndNumbersMakeFewClasses) {
  std::set<KernelSpec> classes;
  for (int64_t rows = 64; rows <= 8192; rows += 7) {
    Elementwise op = Elementwise::Named(
        "addcmul", {Unplaced({rows, 768}), Unplaced({768}), Unplaced({rows, 1})});
    op.inputs[3].number = Number::Integer(rows);
    classes.insert(SpecOf(op));
  }
  EXPECT_EQ(classes.size(), 2);
}

TEST(KernelCache, EvictsOnlyWhatNobodyKeeps) {
  std::atomic<int> loaded = 0;
  KernelCache cache(
      [&](const KernelSpec& spec) -> KernelCache::Kernel {
        if (spec.tiling.rank == 0) return absl::InternalError("refused");
        ++loaded;
        return std::shared_ptr<void>(&loaded, [&](void* /*kernel*/) { --loaded; });
      },
      /*capacity=*/2, /*threads=*/2);
  const auto build = [&](int rank) {
    const KernelSpec spec{{.rank = rank}};
    EXPECT_EQ(cache.Find(spec), nullptr);
    EXPECT_TRUE(cache.Request(spec));
    EXPECT_FALSE(cache.Request(spec));
    while (cache.Find(spec) == nullptr) std::this_thread::yield();
    return cache.Find(spec);
  };
  EXPECT_FALSE(build(0)->ok());
  auto kept = build(1);
  for (const int rank : {2, 3, 4}) build(rank);
  EXPECT_EQ(loaded, 3);
  EXPECT_EQ(cache.Find({{.rank = 1}}), kept);
  EXPECT_EQ(cache.Find({{.rank = 2}}), nullptr);
  kept = nullptr;
  EXPECT_EQ(loaded, 2);
}

TEST(JitOnCuda, ProgramsEqualTheirParts) {
  absl::StatusOr<Platform> platform = OpenCudaPlatform(0);
  const char* const required = std::getenv("KERNELSERVE_REQUIRE_GPU");
  if (!platform.ok() && (required == nullptr || required[0] != '1')) GTEST_SKIP();
  const char* const wanted = std::getenv("KERNELSERVE_DRAWS");
  const int draws = wanted != nullptr ? std::stoi(wanted) : 60;
  const auto table = std::make_unique<DeviceTable>();
  const auto engine = Engine::Create(std::move(platform).value(), *table).value();
  EXPECT_GT(ExpectProgramsToEqualTheirParts(*engine, "jit", "generic", draws, 1 << 21), 0.7);
}

}  // namespace
}  // namespace kernelserve::jit
