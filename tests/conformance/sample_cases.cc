#include "tests/conformance/sample_cases.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/conformance/draw.h"

namespace kernelserve {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

struct Spec {
  std::string why;
  int64_t rows = 24, vocabulary = 1000;
  Sample options;  // With no seed and no offset, each row gets a seed of its own.
  float magnitude = 2;
  Storage logits, tokens;
};

Case Build(const Spec& spec, DType dtype) {
  Case test{spec.why};
  Sample op = spec.options;
  op.logits = test.AddInput(dtype, {spec.rows, spec.vocabulary}, spec.logits, spec.magnitude);
  if (op.seed.empty() && op.offset.empty()) {
    op.seed.resize(spec.rows);
    std::iota(op.seed.begin(), op.seed.end(), 0);
  }
  test.op = op;
  test.AddOutput("tokens", spec.tokens);
  return test;
}

Cases BuildAll(const std::vector<Spec>& specs, DType dtype) {
  Cases cases;
  for (const Spec& spec : specs) cases.push_back(Build(spec, dtype));
  return cases;
}

const Tensor& LogitsOf(const Case& test) { return std::get<Sample>(test.op).logits; }

// Eight kinds of row, by turns: each filter alone, mixes of them, and greedy.
Spec Mixed(std::string why, int64_t rows, int64_t vocabulary) {
  constexpr auto kKinds = std::to_array<SampleRow>({
      {},
      {.temperature = 0},
      {.temperature = 3, .top_k = 3},
      {.top_p = 0.6F},
      {.temperature = 1.5F, .min_p = 0.2F},
      {.temperature = 0.7F, .top_p = 0.9F, .top_k = 50},
      {.temperature = 2, .top_p = 0.95F, .min_p = 0.05F, .top_k = 700},
      {.top_k = 1},
  });
  Spec spec = {.why = std::move(why), .rows = rows, .vocabulary = vocabulary};
  for (int64_t row = 0; row < rows; ++row) {
    const SampleRow& kind = kKinds[row % kKinds.size()];
    spec.options.temperature.push_back(kind.temperature);
    spec.options.top_k.push_back(kind.top_k);
    spec.options.top_p.push_back(kind.top_p);
    spec.options.min_p.push_back(kind.min_p);
  }
  return spec;
}

Spec Stored(std::string why, const Storage& logits, const Storage& tokens) {
  Spec spec = Mixed(std::move(why), 16, 1024);
  spec.logits = logits;
  spec.tokens = tokens;
  return spec;
}

// The same logits in every row.
Case Repeated(Spec spec, const std::vector<double>& logits, DType dtype) {
  spec.vocabulary = std::ssize(logits);
  Case test = Build(spec, dtype);
  Assign(LogitsOf(test), [&](const Dims& index) { return logits[index[1]]; });
  return test;
}

std::vector<double> Logarithms(std::vector<double> probabilities) {
  for (double& value : probabilities) value = std::log(value);
  return probabilities;
}

// `tokens` repeats down the rows.
Case Giving(const std::vector<double>& tokens, Case test) {
  test.check = [tokens](const Op& result) {
    return Holds(std::get<Sample>(result).tokens,
                 [&](const Dims& index) { return tokens[index[0] % tokens.size()]; });
  };
  return test;
}

// A chi-square test, at a level that a right sampler fails for under one seed in ten thousand.
absl::Status FollowsWeights(const Tensor& tokens, const std::vector<double>& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> counts(weights.size());
  for (int64_t row = 0; row < tokens.shape[0]; ++row) {
    const auto token = static_cast<size_t>(tokens.Load(row));
    if (token >= weights.size() || weights[token] == 0) {
      return absl::InternalError(absl::StrCat("row ", row, " drew ", token, ", which is not kept"));
    }
    ++counts[token];
  }
  double chi_square = 0;
  double freedom = -1;
  for (size_t token = 0; token < weights.size(); ++token) {
    if (weights[token] == 0) continue;
    const double expected = static_cast<double>(tokens.shape[0]) * weights[token] / total;
    chi_square += std::pow(counts[token] - expected, 2) / expected;
    ++freedom;
  }
  if (chi_square <= freedom + 4 * std::sqrt(2 * freedom) + 10) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("chi-square is ", chi_square, " with ", freedom, " degrees of freedom"));
}

Case Refused(std::string error, double logit, bool whole_row, const Sample& options, DType dtype) {
  Case test = Build({.why = "a bad row", .rows = 3, .vocabulary = 8, .options = options}, dtype);
  for (int64_t token = whole_row ? 0 : 7; token < 8; ++token)
    LogitsOf(test).Store(8 + token, logit);
  test.error = std::move(error);
  return test;
}

}  // namespace

Cases SampleFilterCases(DType dtype) {
  constexpr uint64_t kAllBits = ~uint64_t{0};
  std::vector<Spec> specs = {
      {.why = "defaults"},
      {.why = "greedy", .options = {.temperature = {0}}},
      {.why = "cold", .options = {.temperature = {0.1F}}},
      {.why = "a subnormal temperature", .options = {.temperature = {1e-42F}, .top_p = {0.9F}}},
      {.why = "the largest temperature",
       .options = {.temperature = {3e38F}, .top_k = {10}, .top_p = {0.55F}}},
      {.why = "top-k of 2", .options = {.temperature = {5}, .top_k = {2}}},
      {.why = "top-k of all but one",
       .vocabulary = 5,
       .options = {.temperature = {50}, .top_k = {4}}},
      {.why = "a large top-k",
       .vocabulary = 5000,
       .options = {.temperature = {50}, .top_k = {2500}}},
      {.why = "top-k turned off", .rows = 4, .options = {.top_k = {0, -1, 1000, int64_t{1} << 40}}},
      {.why = "a small top-p", .options = {.top_p = {0.2F}}},
      {.why = "top-p just under 1", .options = {.top_p = {0.99999994F}}},
      {.why = "top-p on a flat row",
       .vocabulary = 5000,
       .options = {.top_p = {0.5F}},
       .magnitude = 0.01F},
      {.why = "min-p", .options = {.min_p = {0.1F}}},
      {.why = "min-p of 1", .options = {.min_p = {1}}},
      {.why = "wide seeds and offsets",
       .rows = 3,
       .options = {.seed = {kAllBits, 1ULL << 32, 5}, .offset = {kAllBits, 5, 1ULL << 32}}},
      {.why = "no rows", .rows = 0},
      {.why = "rows past the grid", .rows = 65537, .vocabulary = 3},
  };
  for (const int64_t vocabulary : {1, 2, 3, 31, 33, 255, 256, 257, 1025, 4099}) {
    specs.push_back(Mixed("each filter", 24, vocabulary));
  }
  specs.push_back(Mixed("a model's vocabulary", 8, dtype == DType::kFloat16 ? 50257 : 128256));
  return BuildAll(specs, dtype);
}

Cases SampleValueCases(DType dtype) {
  const double largest = dtype == DType::kFloat16 ? 65504 : 3e38;
  Cases cases;
  const auto add = [&](std::string why, absl::FunctionRef<double(int64_t token, double)> change) {
    const Tensor& logits =
        LogitsOf(cases.emplace_back(Build(Mixed(std::move(why), 32, 1300), dtype)));
    ForEachElement(logits, [&](const Dims& index, int64_t offset) {
      logits.Store(offset, change(index[1], logits.Load(offset)));
    });
  };
  add("many ties", [](int64_t, double x) { return std::round(x); });
  add("ties for the largest", [](int64_t, double x) { return std::min(x, 3.0); });
  add("all equal", [](int64_t, double) { return -7; });
  add("zeros of both signs", [](int64_t, double x) { return std::abs(x) > 4 ? x * 0 : -1; });
  add("all negative", [](int64_t, double x) { return x - 100; });
  add("far from 0", [](int64_t, double x) { return x + 30000; });
  add("subnormal", [](int64_t, double x) { return x * 1e-40; });
  add("the whole range", [&](int64_t, double x) { return largest * std::tanh(x / 4); });
  add("half -inf", [](int64_t token, double x) { return token % 2 == 0 ? -kInf : x; });
  add("fewer left than top-k",
      [](int64_t token, double x) { return token % 600 == 599 ? x : -kInf; });
  add("only the last left", [](int64_t token, double x) { return token == 1299 ? x : -kInf; });
  add("rising", [](int64_t token, double) { return static_cast<double>(token) / 64; });

  for (const Sample& options :
       {Sample(), Sample{.temperature = {0}}, Sample{.top_k = {3}, .top_p = {0.5F}}}) {
    cases.push_back(Refused("row 1 holds NaN", NAN, true, options, dtype));
    cases.push_back(Refused("row 1 holds NaN", NAN, false, options, dtype));
    cases.push_back(Refused("row 1 holds NaN or +inf", kInf, false, options, dtype));
    cases.push_back(Refused("row 1 is all -inf", -kInf, true, options, dtype));
  }
  Case& two = cases.emplace_back(Build({.why = "the first of many bad rows", .rows = 40}, dtype));
  for (int64_t row = 17; row < 40; ++row) LogitsOf(two).Store(row * 1000 + 999, NAN);
  two.error = "row 17 ";
  cases.push_back(Build({.why = "a good call after bad ones"}, dtype));
  return cases;
}

Cases SampleStorageCases(DType dtype) {
  return BuildAll(
      {
          Stored("aligned gaps", {.offset = 8, .padding = 8}, {.step = 2}),
          Stored("unaligned", {.offset = 1}, {.offset = 1}),
          Stored("odd rows", {.padding = 1}, {}),
          Stored("every other logit", {.step = 2}, {}),
          Stored("rows innermost", {.innermost = 0}, {}),
          Stored("reversed", {.reversed = {0, 1}}, {.reversed = {0}}),
          Stored("one row for all", {.broadcast = {0}}, {}),
          Stored("one logit for all", {.broadcast = {1}}, {}),
          Stored("on the host", {.padding = 3, .on_host = true}, {.step = 3, .on_host = true}),
      },
      dtype);
}

Cases SampleKnownAnswers(DType dtype) {
  Cases cases;
  for (const Sample& options :
       {Sample{.temperature = {1e-4F}}, Sample{.temperature = {1e-5F}}, Sample{.top_p = {1e-8F}}}) {
    cases.push_back(Giving({1}, Repeated({.why = "tiny options", .rows = 200, .options = options},
                                         {10, 12, 11}, dtype)));
  }
  cases.push_back(Giving(
      {1},
      Repeated({.why = "temperature 0 is not unset", .rows = 200, .options = {.temperature = {0}}},
               {0, 0.1, 0}, dtype)));
  cases.push_back(
      Giving({1}, Repeated({.why = "greedy takes the lowest id", .options = {.top_k = {1}}},
                           {-1, -0.0, 0, 0}, dtype)));
  cases.push_back(Giving({3, 1, 3, 1, 2, 0, 2, 0},
                         Repeated({.why = "the stream of seed 7",
                                   .rows = 8,
                                   .options = {.seed = {7}, .offset = {0, 1, 2, 3, 4, 5, 6, 7}}},
                                  Logarithms({0.4, 0.2, 0.2, 0.15, 0.05}), dtype)));
  return cases;
}

Cases SampleFrequencyCases() {
  Cases cases;
  const auto add = [&](std::string why, const Sample& options, const std::vector<double>& weights,
                       const std::vector<double>& kept) {
    Case& test =
        cases.emplace_back(Repeated({.why = std::move(why), .rows = 8000, .options = options},
                                    Logarithms(weights), DType::kFloat32));
    test.check = [kept](const Op& result) {
      return FollowsWeights(std::get<Sample>(result).tokens, kept);
    };
  };
  const std::vector<double> tied = {0.4, 0.2, 0.2, 0.15, 0.05};
  add("no filter", {}, tied, tied);
  add("top-k keeps ties", {.top_k = {2}}, tied, {4, 2, 2});
  add("top-p keeps ties", {.top_p = {0.45F}}, tied, {4, 2, 2});
  add("top-k, then top-p", {.top_k = {2}, .top_p = {0.45F}}, tied, {1});
  add("min-p", {.min_p = {0.3F}}, tied, {0.4, 0.2, 0.2, 0.15});

  const std::vector<double> falling = {0.4, 0.3, 0.2, 0.1};
  add("top-p sees what top-k left", {.top_k = {3}, .top_p = {0.75F}}, falling, {4, 3});
  add("and so with min-p", {.top_k = {3}, .top_p = {0.75F}, .min_p = {0.01F}}, falling, {4, 3});
  add("temperature comes before the filters", {.temperature = {0.5F}, .min_p = {0.2F}}, falling,
      {16, 9, 4});

  const std::vector<double> close = {1, std::exp(0.1), 1};
  add("an unset temperature is 1", {}, close, close);

  std::vector<double> many(67);
  std::iota(many.begin(), many.end(), 5);
  Sample stream = {.seed = {1}, .offset = std::vector<uint64_t>(8000)};
  std::iota(stream.offset.begin(), stream.offset.end(), 0);
  add("one seed at rising offsets", stream, many, many);
  return cases;
}

Case RandomSampleCase(uint64_t seed) {
  Draw draw(seed);
  Spec spec = {.why = absl::StrCat("draw ", seed),
               .rows = draw.Between(1, 12),
               .vocabulary = draw.Length(draw.Pick({64, 1024, 6000})),
               .magnitude = draw.Pick({0.1F, 1.0F, 4.0F, 30.0F}),
               .logits = draw.Anyhow(2, Role::kInput),
               .tokens = draw.Anyhow(1, Role::kOutput)};
  Sample& options = spec.options;
  for (int64_t row = 0; row < spec.rows; ++row) {
    options.temperature.push_back(draw.Pick({1.0F, 1.0F, 0.0F, 1e-3F, 0.6F, 1.7F, 20.0F}));
    options.top_k.push_back(draw.OneIn(2) ? 0 : draw.Length(spec.vocabulary + 32));
    options.top_p.push_back(draw.Pick({1.0F, 1.0F, 0.01F, 0.5F, 0.9F, 0.999F}));
    options.min_p.push_back(draw.Pick({0.0F, 0.0F, 0.0F, 0.001F, 0.1F, 0.9F}));
    options.seed.push_back(draw.Bits());
    options.offset.push_back(draw.Bits());
  }
  return Build(spec, draw.FloatDType());
}

Case EqualLogits(const std::vector<uint64_t>& seeds) {
  return Build({.why = "equal logits",
                .rows = std::ssize(seeds),
                .options = {.seed = seeds},
                .magnitude = 0},
               DType::kFloat32);
}

}  // namespace kernelserve
