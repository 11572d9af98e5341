// Sampling that reads most logits only once, and sorts nothing.
//
// Summarize  Many blocks to a position keep the largest logit of each group of 32, and the sums of
//            a softmax.
// Choose     One block to a position then reads again only the groups that can matter.
// Small k    The groups' largest logits give a floor under the k-th. What reaches it fits a short
//            list, where the filters are exact.
// Otherwise  The token with the best Gumbel score is drawn first, and tested against top-p after.
//            If it fails, so would all that are no likelier, and the draw repeats above it. That
//            gives the very token that filtering first would, with no search for the threshold.
#include "kernels/cuda/sample/choose.cuh"
#include "kernels/cuda/sample/common.h"
#include "kernels/cuda/sample/short_list.cuh"

namespace kernelserve {
namespace sample {
namespace {

class Chooser {
 public:
  __device__ __forceinline__ Chooser(const SampleParams& p, const Summaries& summaries)
      : at_(p, blockIdx.x),
        summaries_(summaries),
        options_(at_.Options()),
        groups_(GroupsOf(AdjustedLogits(), summaries.largest)) {}

  __device__ __forceinline__ void Run() {
    if (!CheckInputs(at_)) return;
    float largest_raw = -kInf;
    ForEachSpan([&](const SpanSummary& span) {
      largest_raw = fmaxf(largest_raw, span.largest_raw);
      largest_ = fmaxf(largest_, span.largest);
    });
    largest_raw = BlockMax(largest_raw);
    largest_ = at_.p.Adjusts() ? BlockMax(largest_) : largest_raw;
    if (!at_.CheckLargest(largest_raw, largest_)) return;

    const Tempering untempered(largest_raw, 1);
    Mass raw_mass = 0;
    ForEachSpan([&](const SpanSummary& span) {
      raw_mass += MassOf(span.raw_sum * untempered.Weight(span.largest_raw));
    });
    const auto logprob = LogSoftmax::Of(largest_raw, BlockSum(raw_mass));
    Store(at_, Choose(), logprob);
    if (at_.p.top_count > 0) StoreTop(logprob);
  }

 private:
  __device__ __forceinline__ int GroupCount() const { return summaries_.spans * kWarpSize; }
  __device__ __forceinline__ int64_t FirstGroup() const {
    return int64_t{blockIdx.x} * GroupCount();
  }
  __device__ __forceinline__ Groups GroupsOf(EditedValues logits, const float* largest) const {
    return {logits, largest + FirstGroup(), GroupCount()};
  }
  __device__ __forceinline__ EditedValues AdjustedLogits() const {
    const PositionsView& adjusted = summaries_.adjusted;
    if (summaries_.edits == nullptr) return EditedValues({at_, adjusted});
    return EditedValues({at_, at_.p.logits}, summaries_.edits + FirstGroup(),
                        &adjusted.At<float>(at_.row, at_.position, 0));
  }

  template <typename Visit>
  __device__ __forceinline__ void ForEachSpan(Visit visit) const {
    for (int span = threadIdx.x; span < summaries_.spans; span += kThreads)
      visit(summaries_.of_spans[FirstGroup() / kWarpSize + span]);
  }

  __device__ __forceinline__ Choice Choose() const {
    if (options_.greedy()) return ChooseGreedily(groups_, at_, largest_);
    const Tempering tempering(largest_, options_.temperature);
    const float min_p_floor = options_.MinPFloor(largest_, kLowest);
    float floor =
        options_.top_k == 0 ? kLowest : fmaxf(groups_.ReachedBy(options_.top_k, largest_), kLowest);
    bool filtered = false;
    if (!IsWide(options_)) {
      if (const ShortList list(groups_, floor); list.is_whole()) {
        const bool kept = list.Keeps(options_, tempering) && list.logit() >= min_p_floor;
        if (!at_.HasDraft()) return {DrawFromList(list, kept, tempering)};
        floor = BlockMin(kept ? list.logit() : kInf);
        filtered = true;
      }
    }
    if (!filtered) {
      floor = TopKFloor(groups_, options_.top_k, floor, largest_);
      if (!at_.HasDraft()) return {DrawAndTest(tempering, floor, min_p_floor)};
      floor = fmaxf(TopPFloor(groups_, options_, floor, largest_), min_p_floor);
    }
    return VerifyDraft(groups_, at_, options_, tempering, floor);
  }

  __device__ __forceinline__ int DrawFromList(const ShortList& list, bool kept,
                                              const Tempering& tempering) const {
    Rank own = 0;
    if (kept) {
      const PhiloxWords words = options_.Words(list.token() / 4);
      const int i = list.token() % 4;
      const uint32_t word = i == 0 ? words[0] : i == 1 ? words[1] : i == 2 ? words[2] : words[3];
      own = Ranked(tempering.Scaled(list.logit()) + GumbelNoise(word), list.token());
    }
    return TokenOf(BlockMax(own));
  }

  // Each repeat leaves about half of the mass, so there are few even for a small top-p.
  __device__ __forceinline__ int DrawAndTest(const Tempering& tempering, float top_k_floor,
                                             float min_p_floor) const {
    Mass total = 0;
    for (float floor = fmaxf(top_k_floor, min_p_floor);;) {
      const int token = DrawWide(tempering, floor);
      if (options_.top_p == 1) return token;
      floor = nextafterf(groups_.logits[token], kInf);
      if (floor > largest_) return token;
      if (total == 0) total = TotalMass(tempering, top_k_floor);
      if (IsUnderTopP(tempering, floor, top_k_floor, total)) return token;
    }
  }

  // Whether the logits from `floor` up are. The groups' largest put bounds on their mass, which
  // for a peaked row nearly always settle it.
  __device__ __forceinline__ bool IsUnderTopP(const Tempering& tempering, float floor,
                                              float top_k_floor, Mass total) const {
    float above = 0, below = 0;
    groups_.ForEachGroup([&](int /*group*/, float largest) {
      const float weight = largest >= top_k_floor ? tempering.Weight(largest) : 0;
      above += largest >= floor ? weight : 0;
      below += largest >= floor ? 0 : weight;
    });
    const Mass limit = TopPMass(options_.top_p, total), rounding = total >> 14;
    if (BlockSum(MassOf(above)) >= limit + rounding) return false;
    if (total + rounding < limit + BlockSum(MassOf(below))) return true;
    return MassFrom<8>(groups_, tempering, floor) < limit;
  }

  __device__ __forceinline__ Mass TotalMass(const Tempering& tempering, float top_k_floor) const {
    if (options_.top_k > 0) return MassFrom<2>(groups_, tempering, top_k_floor);
    Mass mass = 0;
    ForEachSpan([&](const SpanSummary& span) {
      mass += MassOf(span.tempered_sum * tempering.Weight(span.largest));
    });
    return BlockSum(mass);
  }

  // The best score among the logits from `floor` up. A group's largest logit and headroom put
  // a ceiling on its scores, and groups are tried from the highest ceilings down.
  __device__ __forceinline__ int DrawWide(const Tempering& tempering, float floor) const {
    constexpr float kRounding = 1e-3F, kFirstReach = 4, kLastReach = 32, kMostNoise = 23;
    const float* const headroom = IsWide(options_) ? summaries_.headroom + FirstGroup() : nullptr;
    const auto ceiling = [&](int group, float largest) {
      const float over = headroom != nullptr ? headroom[group] : kMostNoise;
      return largest >= floor ? tempering.Scaled(largest) + over + kRounding : -kInf;
    };
    float top = -kInf;
    groups_.ForEachGroup(
        [&](int group, float largest) { top = fmaxf(top, ceiling(group, largest)); });
    top = BlockMax(top);

    // The likeliest token scores above -4 and no ceiling is above 24, so the last reach has it.
    Rank best = 0;
    for (float reach = kFirstReach, tried = kInf;; reach *= 2) {
      const float cutoff = fmaxf(top - reach, ValueOf(best));
      groups_.ForEachQuadWhere<1>(
          [&](int group, float largest) {
            const float most = ceiling(group, largest);
            return most >= cutoff && most < tried;
          },
          [&](const Quad& quad) {
            best = max(best, BestOfQuad(quad, options_, Stream::kDraw, floor,
                                        [&](int, float logit) { return tempering.Scaled(logit); }));
          });
      best = BlockMax(best);
      if (ValueOf(best) >= cutoff || reach == kLastReach) return TokenOf(best);
      tried = cutoff;
    }
  }

  __device__ __forceinline__ void StoreTop(LogSoftmax logprob) const {
    const Groups raw = GroupsOf(EditedValues({at_, at_.p.logits}), summaries_.largest_raw);
    const float floor = raw.ReachedBy(at_.p.top_count, logprob.largest);
    const ShortList list(raw, floor);
    if (!list.is_whole()) return StoreTopOneByOne(raw, at_, floor, logprob);
    if (!list.has_token()) return;
    if (const int place = list.Place(); place < at_.p.top_count)
      at_.StoreTop(place, list.token(), logprob(list.logit()));
  }

  const SamplePosition at_;
  const Summaries& summaries_;
  const SampleRow options_;
  const Groups groups_;
  float largest_ = -kInf;
};

__global__ void __launch_bounds__(kThreads, 1)
    Choose(const __grid_constant__ SampleParams p, const __grid_constant__ Summaries summaries) {
  GridDependencySync();
  Chooser(p, summaries).Run();
}

Adjusting AdjustingOf(const SampleParams& p) {
  if (p.bias_width > 0) return Adjusting::kWithSparseBias;
  if (p.logit_bias.present() || p.token_mask.dtype == DType::kBool) return Adjusting::kDense;
  return p.Adjusts() ? Adjusting::kByEdits : Adjusting::kNone;
}

struct Workspace {
  Workspace(const SampleParams& p, void* memory) : allocator(memory) {
    summaries.spans = CeilDiv(p.vocabulary, kSpanTokens);
    const int64_t spans = int64_t{p.batch} * p.positions * summaries.spans;
    rows = allocator.Take<SampleRow>(p.batch);
    summaries.adjusted = AdjustedView(p, allocator.Take<float>(AdjustedFloats(p)));
    summaries.of_spans = allocator.Take<SpanSummary>(spans);
    summaries.largest = allocator.Take<float>(spans * kWarpSize);
    summaries.largest_raw =
        p.Adjusts() ? allocator.Take<float>(spans * kWarpSize) : summaries.largest;
    summaries.headroom = allocator.Take<float>(spans * kWarpSize);
    summaries.edits = AdjustingOf(p) == Adjusting::kByEdits
                          ? allocator.Take<GroupEdits>(spans * kWarpSize)
                          : nullptr;
  }

  WorkspaceAllocator allocator;
  SampleRow* rows;
  Summaries summaries;
};

cudaError_t Launch(SampleParams p, std::span<const SampleRow> rows, const Workspace& parts,
                   cudaStream_t stream) {
  p.rows = parts.rows;
  const int positions = p.batch * p.positions;
  if (const cudaError_t error = LaunchStoreRows(p, rows, parts.rows, stream)) return error;
  using enum Adjusting;
  const auto summarize =
      std::array{Summarize<kNone>, Summarize<kByEdits>, Summarize<kDense>,
                 Summarize<kWithSparseBias>}[static_cast<size_t>(AdjustingOf(p))];
  if (const cudaError_t error =
          LaunchDependent(summarize, positions * CeilDiv(p.vocabulary, kSummaryTokens),
                          kSummaryThreads, stream, p, parts.summaries))
    return error;
  if (const cudaError_t error =
          LaunchDependent(Choose, positions, kThreads, stream, p, parts.summaries))
    return error;
  return LaunchFinishRows(p, stream);
}

}  // namespace
}  // namespace sample

int64_t FusedSampleWorkspaceBytes(const SampleParams& params) {
  return sample::Workspace(params, nullptr).allocator.bytes();
}

cudaError_t LaunchFusedSample(SampleParams params, std::span<const SampleRow> rows, void* workspace,
                              cudaStream_t stream) {
  return sample::Launch(params, rows, sample::Workspace(params, workspace), stream);
}

}  // namespace kernelserve
