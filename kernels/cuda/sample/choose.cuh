#pragma once

// From the kept logits of a position to its results. The whole block calls each of these.
#include "kernels/cuda/sample/block.cuh"

namespace kernelserve::sample {

// What turns a raw logit into its log-probability.
struct LogSoftmax {
  float largest, log_sum;

  static __device__ __forceinline__ LogSoftmax Of(float largest, Mass total) {
    return {largest, logf(static_cast<float>(total) / kUnitMass)};
  }
  __device__ __forceinline__ float operator()(float logit) const {
    return logit - largest - log_sum;
  }
};

struct Choice {
  int token;
  bool replaces_draft = false;
};

// The quad's best Gumbel score. `log_weight(token, logit)` is asked of logits from `floor` up.
template <typename LogWeight>
__device__ __forceinline__ Rank BestOfQuad(const Quad& quad, const SampleRow& options,
                                           Stream stream, float floor, LogWeight log_weight) {
  Rank best = 0;
  if (quad.Largest() < floor) return best;
  const PhiloxWords words = options.Words(quad.first / 4, stream);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (quad.values[i] < floor) continue;
    const float score = log_weight(quad.first + i, quad.values[i]) + GumbelNoise(words[i]);
    best = max(best, Ranked(score, quad.first + i));
  }
  return best;
}

template <typename Source, typename LogWeight>
__device__ __forceinline__ Rank Draw(const Source& source, const SampleRow& options, Stream stream,
                                     float floor, LogWeight log_weight) {
  Rank best = 0;
  source.template ForEachQuad<1>(floor, [&](const Quad& quad) {
    best = max(best, BestOfQuad(quad, options, stream, floor, log_weight));
  });
  return BlockMax(best);
}

template <int kInFlight, typename Source>
__device__ __forceinline__ Mass MassFrom(const Source& source, const Tempering& tempering,
                                         float floor) {
  Mass mass = 0;
  source.template ForEachQuad<kInFlight>(
      floor, [&](const Quad& quad) { mass += tempering.MassFrom(quad, floor); });
  return BlockSum(mass);
}

// The first token that ranks under `limit`, of those from `floor` up.
template <typename Source>
__device__ __forceinline__ Rank FirstUnder(const Source& source, float floor, Rank limit) {
  Rank best = 0;
  source.template ForEachQuad<2>(floor, [&](const Quad& quad) {
    quad.ForEach([&](int token, float logit) {
      if (const Rank rank = Ranked(logit, token); rank < limit) best = max(best, rank);
    });
  });
  return BlockMax(best);
}

template <typename Source>
__device__ __forceinline__ Choice ChooseGreedily(const Source& source, const SamplePosition& at,
                                                 float largest) {
  const int token = TokenOf(FirstUnder(source, largest, ~Rank{0}));
  return {token, at.HasDraft() && token != at.Draft()};
}

// Accepts the position's draft, or replaces it. The logits from `floor` up are kept.
template <typename Source>
__device__ __forceinline__ Choice VerifyDraft(const Source& source, const SamplePosition& at,
                                              const SampleRow& options, const Tempering& tempering,
                                              float floor) {
  const float per_weight = kUnitMass / static_cast<float>(MassFrom<4>(source, tempering, floor));
  const auto target = [&](float logit) { return tempering.Weight(logit) * per_weight; };
  const int draft = at.Draft();
  if (const float logit = source.logits[draft];
      logit >= floor && options.Accepts(at.DraftProbability(draft), target(logit))) {
    return {draft};
  }
  for (bool subtract = true;; subtract = false) {
    const Rank best = Draw(source, options, Stream::kResidual, floor, [&](int token, float logit) {
      return logf(fmaxf(target(logit) - (subtract ? at.DraftProbability(token) : 0), 0));
    });
    if (ValueOf(best) > -kInf || !subtract) return {TokenOf(best), /*replaces_draft=*/true};
  }
}

// Takes a pass over the raw logits from `floor` up for each place.
template <typename Source>
__device__ __forceinline__ void StoreTopOneByOne(const Source& raw, const SamplePosition& at,
                                                 float floor, LogSoftmax logprob) {
  Rank last = ~Rank{0};
  for (int place = 0; place < at.p.top_count; ++place) {
    last = FirstUnder(raw, floor, last);
    if (threadIdx.x == 0) at.StoreTop(place, TokenOf(last), logprob(ValueOf(last)));
  }
}

// Reports what is wrong with anything but the logits. False if the position cannot go on.
__device__ __forceinline__ bool CheckInputs(const SamplePosition& at) {
  if (!at.IsUsed()) return false;
  if (at.HasDraft() && at.p.draft_probs.present()) {
    bool valid = true;
    EveryToken{{at, at.p.draft_probs}}.ForEachQuad<4>(0, [&](const Quad& quad) {
      quad.ForEach([&](int token, float value) {
        valid &= token >= at.p.vocabulary || at.IsProbability(value);
      });
    });
    if (!valid) at.Report(ValueError::kDraftProbability);
  }
  return at.CheckIds(threadIdx.x, kThreads);
}

__device__ __forceinline__ void Store(const SamplePosition& at, Choice choice, LogSoftmax logprob) {
  if (threadIdx.x != 0) return;
  at.Store(choice.token, logprob(at.Read(at.p.logits, choice.token)), choice.replaces_draft);
}

}  // namespace kernelserve::sample
