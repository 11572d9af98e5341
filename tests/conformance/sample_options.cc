// Tables for the options beyond the filters.
#include <cmath>
#include <string>
#include <utility>

#include "tests/conformance/sample_cases.h"
#include "tests/conformance/sample_spec.h"

namespace kernelserve {
namespace {

constexpr double kInfinity = kInf;

Sample Penalties() {
  return {.repetition_penalty = {1.3F}, .frequency_penalty = {0.4F}, .presence_penalty = {0.6F}};
}

Cases BuildWithEachFilter(std::vector<SampleSpec> specs, DType dtype) {
  for (SampleSpec& spec : specs) spec = WithEachFilter(spec);
  return BuildSample(specs, dtype);
}

void Set(const Tensor& tensor, const std::vector<double>& values) {
  size_t next = 0;
  Assign(tensor, [&](const Dims& /*index*/) { return values[next++ % values.size()]; });
}

}  // namespace

Cases SampleAdjustmentCases(DType dtype) {
  const Sample by_row = {.repetition_penalty = {1, 2, 0.5F, 1, 1, 1e30F, 1.1F, 1},
                         .frequency_penalty = {0, 0, 0, 2, -1, 0, 0.1F, 0},
                         .presence_penalty = {0, 0, 0, 0, 0, 0, 5, -3}};
  return BuildWithEachFilter(
      {{.why = "penalties", .options = Penalties(), .history = 90},
       {.why = "penalties for each row", .rows = 8, .options = by_row, .history = 700},
       {.why = "histories of all lengths",
        .options = Penalties(),
        .history = 9,
        .history_lens = true},
       {.why = "an empty history", .options = Penalties(), .history = 0},
       {.why = "a history and no penalty", .history = 20},
       {.why = "penalties and no history", .options = Penalties()},
       {.why = "one bias", .bias = Per::kCall},
       {.why = "a bias for each row", .vocabulary = 1001, .bias = Per::kRow},
       {.why = "one mask", .vocabulary = 33, .mask = Per::kCall},
       {.why = "a mask for each row", .mask = Per::kRow},
       {.why = "one packed mask", .vocabulary = 1024, .mask = Per::kCall, .packed_mask = true},
       {.why = "packed masks with spare bits", .mask = Per::kRow, .packed_mask = true},
       {.why = "all at once, strided",
        .rows = 8,
        .vocabulary = 20011,
        .options = Penalties(),
        .history = 3000,
        .history_lens = true,
        .bias = Per::kRow,
        .mask = Per::kRow,
        .packed_mask = true,
        .others = {.offset = 1, .step = 2, .reversed = {0}}},
       {.why = "all at once, on the host",
        .options = Penalties(),
        .history = 30,
        .bias = Per::kCall,
        .mask = Per::kRow,
        .others = {.on_host = true}}},
      dtype);
}

Cases SampleLogprobCases(DType dtype) {
  const auto top = [](int64_t count) { return Sample{.top_logprobs = count}; };
  Cases cases = BuildWithEachFilter(
      {{.why = "the top one", .options = top(1)},
       {.why = "all of a small vocabulary", .vocabulary = 7, .options = top(7)},
       {.why = "the top 20", .rows = 8, .vocabulary = 32000, .options = top(20)},
       {.why = "the most that may be asked", .rows = 2, .vocabulary = 17000, .options = top(1024)},
       {.why = "all tied", .rows = 8, .vocabulary = 17000, .options = top(5), .magnitude = 0},
       {.why = "raw, whatever the mask",
        .rows = 8,
        .vocabulary = 17000,
        .options = top(5),
        .bias = Per::kRow,
        .mask = Per::kRow,
        .others = {.padding = 1}}},
      dtype);

  Case& few = cases.emplace_back(Repeated({.why = "fewer are finite", .options = top(4)},
                                          {-kInfinity, 3, -kInfinity, 3, -kInfinity}, dtype));
  Require(few, &Sample::top_tokens, {1, 3, 0, 2});
  Require(few, &Sample::top_token_logprobs, {std::log(0.5), std::log(0.5), -kInfinity, -kInfinity});
  Require(few, &Sample::logprobs, {std::log(0.5)});
  return cases;
}

Cases SampleDraftCases(DType dtype) {
  Sample everything = Penalties();
  everything.top_logprobs = 3;
  everything.offset = {~uint64_t{0}};
  return BuildWithEachFilter(
      {{.why = "certain drafts", .rows = 64, .vocabulary = 40, .magnitude = 5, .drafts = 3},
       {.why = "drafts with probabilities", .rows = 64, .drafts = 4, .draft_probs = true},
       {.why = "no drafts", .drafts = 0, .draft_probs = true},
       {.why = "one token", .vocabulary = 1, .drafts = 2, .draft_probs = true},
       {.why = "earlier drafts are penalised",
        .vocabulary = 6,
        .options = Penalties(),
        .drafts = 5,
        .draft_probs = true},
       {.why = "a nearly flat row",
        .rows = 8,
        .vocabulary = 17000,
        .magnitude = 0.01F,
        .drafts = 1,
        .draft_probs = true},
       {.why = "a bias for each row", .bias = Per::kRow, .mask = Per::kCall, .drafts = 2},
       {.why = "all at once",
        .rows = 8,
        .vocabulary = 17001,
        .options = everything,
        .magnitude = 4,
        .tokens = {.innermost = 0},
        .history = 50,
        .history_lens = true,
        .bias = Per::kPosition,
        .mask = Per::kPosition,
        .packed_mask = true,
        .drafts = 2,
        .draft_probs = true,
        .others = {.padding = 3}}},
      dtype);
}

Cases SampleOptionAnswers(DType dtype) {
  Cases cases;

  // The penalties turn (2, -2, 1) into (0, -4.75, 1), and the fourth logit lies beside each in
  // turn.
  const Sample penalties = {.temperature = {0},
                            .repetition_penalty = {2},
                            .frequency_penalty = {0.25},
                            .presence_penalty = {0.5}};
  for (const auto& [token, value] : {std::pair(0, 0.0), {1, -4.75}, {2, 1.0}}) {
    for (const double margin : {0.0, 0.125}) {
      Case& test = cases.emplace_back(
          Repeated({.why = "penalties", .options = penalties, .history = 3, .mask = Per::kCall},
                   {2, -2, 1, value + margin}, dtype));
      Set(SampleOf(test).history, {0, 0, 1});
      const int own = token;
      Assign(SampleOf(test).token_mask,
             [&](const Dims& index) { return index[0] == own || index[0] == 3 ? 1 : 0; });
      Require(test, &Sample::tokens, {margin == 0 ? token : 3.0});
    }
  }

  Case& bits = cases.emplace_back(BuildSample({.why = "the lowest bit comes first",
                                               .vocabulary = 70,
                                               .mask = Per::kCall,
                                               .packed_mask = true},
                                              dtype));
  Set(SampleOf(bits).token_mask, {0, 1 << 3, -64});
  Require(bits, &Sample::tokens, {35});

  Case& greedy = cases.emplace_back(
      Repeated({.why = "greedy drafts", .rows = 3, .options = {.temperature = {0}}, .drafts = 2},
               {0, 5, 1}, dtype));
  Set(SampleOf(greedy).draft_tokens, {1, 1, 1, 2, 0, 1});
  Require(greedy, &Sample::tokens, {1, 1, 1, 1, 1, -1, 1, -1, -1});
  Require(greedy, &Sample::num_accepted, {2, 1, 0});

  Case& ragged =
      cases.emplace_back(Repeated({.why = "what follows a row's last draft is never read",
                                   .rows = 2,
                                   .options = {.temperature = {0}, .top_logprobs = 1},
                                   .drafts = 2,
                                   .draft_probs = true},
                                  {0, 5, 1}, dtype));
  Set(SampleOf(ragged).draft_tokens, {1, -1, -1, 99});
  Set(SampleOf(ragged).draft_probs, {0, 1, 0, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN});
  Set(SampleOf(ragged).logits,
      {0, 5, 1, 0, 1, 5, NAN, NAN, NAN, 5, 0, 1, NAN, NAN, NAN, NAN, NAN, NAN});
  Require(ragged, &Sample::tokens, {1, 2, -1, 0, -1, -1});
  Require(ragged, &Sample::top_tokens, {1, 2, -1, 0, -1, -1});
  Require(ragged, &Sample::num_accepted, {1, 0});

  Case& covered = cases.emplace_back(Repeated(
      {.why = "nothing is left over", .drafts = 1, .draft_probs = true}, {0, -kInfinity}, dtype));
  Set(SampleOf(covered).draft_tokens, {1});
  Set(SampleOf(covered).draft_probs, {1, 1});
  Require(covered, &Sample::tokens, {0, -1});
  return cases;
}

Cases SampleRefusals(DType dtype) {
  Cases cases;
  const auto add = [&](std::string error, Tensor Sample::* input, int64_t count, double value) {
    Case& test = cases.emplace_back(BuildSample({.why = "a bad value",
                                                 .rows = 3,
                                                 .vocabulary = 8,
                                                 .options = Penalties(),
                                                 .history = 4,
                                                 .bias = Per::kRow,
                                                 .mask = Per::kRow,
                                                 .drafts = 2,
                                                 .draft_probs = true},
                                                dtype));
    Set(SampleOf(test).draft_tokens, {0});
    const Tensor& tensor = SampleOf(test).*input;
    for (int64_t i = 0; i < count; ++i) tensor.Store(tensor.strides[0] + i, value);
    test.error = std::move(error);
  };
  add("history row 1 holds 8, which", &Sample::history, 1, 8);
  add("history row 1 holds -1, which", &Sample::history, 1, -1);
  add("draft_tokens row 1 holds 8, which", &Sample::draft_tokens, 1, 8);
  add("draft_tokens row 1 holds -2147483648", &Sample::draft_tokens, 2, INT32_MIN);
  for (const double value : {-0.5, 2.0, double{NAN}})
    add("draft_probs row 1 holds a value", &Sample::draft_probs, 1, value);
  add("logits row 1 holds NaN or +inf", &Sample::logit_bias, 1, NAN);
  add("logits row 1 holds NaN or +inf", &Sample::logit_bias, 1, kInfinity);
  add("logits row 1 is all -inf", &Sample::logit_bias, 8, -kInfinity);
  add("logits row 1 is all -inf or masked", &Sample::token_mask, 8, 0);

  for (const int length : {-1, 5}) {
    Case& test = cases.emplace_back(BuildSample(
        {.why = "a bad length", .options = Penalties(), .history = 4, .history_lens = true},
        dtype));
    SampleOf(test).history_lens.Store(2, length);
    test.error = absl::StrCat("history_lens[2] is ", length);
  }

  Case& masked = cases.emplace_back(
      Repeated({.why = "NaN under the mask", .mask = Per::kCall}, {1, NAN}, dtype));
  Set(SampleOf(masked).token_mask, {1, 0});
  masked.error = "logits row 0 holds NaN";
  return cases;
}

}  // namespace kernelserve
