// Ops that draw random numbers. Elements are counted in row-major order.
#include <cmath>
#include <numbers>
#include <vector>

#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/host/call.h"
#include "engine/ops/host/maths.h"
#include "kernels/common/numeric/draws.h"

namespace kernelserve::host {
namespace {

Draws DrawsOf(const Call& call) {
  return {static_cast<uint64_t>(call.integer("seed")),
          static_cast<uint64_t>(call.integer("offset"))};
}

Described DescribeDraws(const Call& call) {
  return Out(call.dtype_or(DType::kFloat32), call.integers("size"));
}

uint32_t WordOf(const Draws& draws, int64_t element) {
  return draws.Block(element / 4)[element % 4];
}

// For float64 and complex numbers: two multiples of 2^-bits, from 0 and below 1.
Complex FractionsOf(const Draws& draws, int64_t element, int bits = 53) {
  const PhiloxWords words = draws.Block(element);
  const auto fraction = [&](uint64_t high, uint64_t rest) {
    return std::ldexp(static_cast<double>((high << 32 | rest) >> (64 - bits)), -bits);
  };
  return {fraction(words[0], words[1]), fraction(words[2], words[3])};
}

void RunRand(const Call& call, ForEach for_each) {
  const Draws draws = DrawsOf(call);
  const Line out(call["out"]);
  const DType dtype = out.dtype();
  for_each(out.size(), 1, [&](int64_t i) {
    out.Set(i, IsFloat(dtype) ? Complex{Draws::Uniform(WordOf(draws, i), dtype)}
                              : FractionsOf(draws, i, dtype == DType::kComplex64 ? 24 : 53));
  });
}

// The Box-Muller transform. Each part of a complex number has half of the variance.
void RunRandn(const Call& call, ForEach for_each) {
  const Draws draws = DrawsOf(call);
  const Line out(call["out"]);
  const double twice_variance = IsComplex(out.dtype()) ? 1 : 2;
  for_each(out.size(), 1, [&](int64_t i) {
    if (IsFloat(out.dtype())) {
      const PhiloxWords words = draws.Block(i / 4);
      return out.Set(i, double{Draws::Normals(words[i & 2], words[(i & 2) + 1])[i % 2]});
    }
    const auto [first, second] = FractionsOf(draws, i);
    const double radius = std::sqrt(-twice_variance * std::log1p(-first));
    out.Set(i, FromStd(std::polar(radius, 2 * std::numbers::pi * second)));
  });
}

void RunBernoulli(const Call& call, ForEach for_each) {
  const Draws draws = DrawsOf(call);
  const Line chances(call.first()), out(call["out"]);
  for_each(out.size(), 1,
           [&](int64_t i) { out.Set(i, WordOf(draws, i) * 0x1p-32 < chances[i] ? 1.0 : 0.0); });
}

// Narrower floats are multiplied in float32, as a GPU does.
void RunDropout(const Call& call, ForEach for_each) {
  const double p = call.flag("training") ? call.real("p") : 0;
  if (p == 0) return CopyOnHost(call.first(), call["out"]);
  const Draws draws = DrawsOf(call);
  const Line x(call.first()), out(call["out"]);
  const DType arithmetic = IsFloat(x.dtype()) ? DType::kFloat32 : DType::kFloat64;
  const double factor = Narrowed(arithmetic, 1 / (1 - p));
  const uint64_t threshold = Draws::Threshold(p);
  for_each(out.size(), 1, [&](int64_t i) {
    out.Set(i, Narrowed(arithmetic, x[i] * (WordOf(draws, i) < threshold ? 0 : factor)));
  });
}

void RunGumbelSoftmax(const Call& call, ForEach for_each) {
  const Draws draws = DrawsOf(call);
  const Lines logits = Lines::Along(call.first(), call.axis());
  const Lines outputs = Lines::Along(call["out"], call.axis());
  const int64_t step = Walk(call.first(), kEveryAxis << (call.axis() + 1)).size();
  const double tau = call.real("tau");
  const bool hard = call.flag("hard");
  for_each(logits.count(), logits.length(), [&](int64_t r) {
    const Line x = logits[r], out = outputs[r];
    std::vector<double> row(x.size());
    int64_t best = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t element = (r / step * x.size() + i) * step + r % step;
      row[i] = (x[i] + Draws::Gumbel(WordOf(draws, element))) / tau;
      if (row[i] > row[best]) best = i;
    }
    const LogSoftmax log_softmax(row, x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const double share = std::exp(log_softmax(row[i]));
      out.Set(i, !hard || std::isnan(share) ? share : i == best ? 1.0 : 0.0);
    }
  });
}

constexpr Argument kSeed{Argument::kSeed, "seed",
                         "By default the server picks one, but not in a program"};
constexpr Argument kOffset =
    Argument{Argument::kSeed, "offset", "Each gives other draws from the same seed"}.Default(0);

constexpr std::initializer_list<Argument> kDrawArguments = {
    Sizes("size", "The result's shape").Required("4,256"),
    DTypeOption("Default float32").Of(kFloats | kComplexes), kSeed, kOffset,
    Result("out", "In that shape")};

constexpr Spec kSpecs[] = {
    {"rand", "Uniform random numbers, from 0 and below 1", kDrawArguments, DescribeDraws, RunRand},
    {"randn", "Normal random numbers, of mean 0 and variance 1", kDrawArguments, DescribeDraws,
     RunRandn},
    {"bernoulli",
     "1 with each element's probability, and otherwise 0",
     {FloatTensor("input", "From 0 to 1").Required("float32:4x256"), kSeed, kOffset, kOutLikeInput},
     OutLikeFirst,
     RunBernoulli,
     [](const Call& /*call*/) { return ValueRules{{"input", 0, 1}}; }},
    {"dropout",
     "Zeroes each element with probability p, and divides the others by 1 - p",
     {kInput.Of(kFloats), Real("p", "From 0 to 1").Default(0.5).Within(0, 1),
      Flag("training", "Otherwise nothing is dropped", true), kSeed, kOffset, kOutLikeInput},
     OutLikeFirst,
     RunDropout},
    {"gumbel_softmax",
     "softmax((logits + Gumbel noise) / tau)",
     {FloatTensor("logits", "Of any shape").Required("float32:4x256"),
      Real("tau", "The temperature").Default(1), Flag("hard", "Give 1 at the largest, and else 0"),
      Real("eps", "It has no effect, as in PyTorch").Default(1e-10), kDim.Default(-1), kSeed,
      kOffset, Result("out", "Like logits")},
     OutLikeFirst,
     RunGumbelSoftmax},
};

}  // namespace

std::span<const Spec> RandomSpecs() { return kSpecs; }

}  // namespace kernelserve::host
