// Sampling with no sort. One task draws one row's token.
//
// Chunks   The row is read 256 logits at a time. The first pass keeps each chunk's maximum, and
//          later passes skip the chunks that cannot matter.
// Filters  Each is a threshold on the logit, so ties stay together. Top-k and top-p find theirs
//          exactly, by a radix selection on the float's bits: three histograms, of counts or of
//          probabilities.
// Draw     The kept token with the largest scaled logit plus Gumbel noise wins. Most random words
//          are seen to lose before any logarithm is taken.
// Scratch  Two floats for each chunk, for each thread.
#include "kernels/cpu/sample.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/simd/target.h"

namespace kernelserve {
namespace {

constexpr int kChunk = 256;
constexpr int kDigitBits = 11;
constexpr uint32_t kSignBit = 0x80000000;
constexpr float kLowest = std::numeric_limits<float>::lowest();

// Keys are ordered as their floats are. Both zeros have one key.
uint32_t KeyOf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

float ValueOf(uint32_t key) {
  return std::bit_cast<float>((key & kSignBit) != 0 ? key ^ kSignBit : ~key);
}

int Chunks(const SampleParams& params) { return CeilDiv(params.vocabulary, kChunk); }

int64_t ScratchFloats(const SampleParams& params) {
  return RoundUp(2 * Chunks(params), kVectorFloats);
}

int Threads(const SampleParams& params, const ThreadPool& pool) {
  constexpr double kFlopsPerLogit = 32;  // As long as that much vector arithmetic takes.
  return pool.ThreadsFor(params.batch,
                         kFlopsPerLogit * params.batch * (params.vocabulary + kChunk));
}

class RowSampler {
 public:
  RowSampler(const SampleParams& params, int64_t row, float* scratch)
      : p_(params),
        row_(row),
        options_(params.rows[row]),
        chunks_(Chunks(params)),
        chunk_max_(scratch) {}

  void Compute() {
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      chunk_max_[chunk] = Largest(logits_.data(), Load(chunk));
      max_ = std::max(max_, chunk_max_[chunk]);
    }
    if (std::isinf(max_)) {
      p_.errors->Report(max_ > 0 ? ValueError::kLogitNotFinite : ValueError::kNoTokenLeft, row_);
      return;
    }
    p_.tokens[row_ * p_.tokens_stride] = options_.greedy() ? FirstLargest() : Draw(Threshold());
  }

 private:
  enum class Weight : uint8_t { kOne, kProbability };
  using Histogram = std::array<double, size_t{1} << kDigitBits>;

  // Fills logits_, padded with -inf to whole vectors, and returns the padded count.
  int Load(int chunk) {
    const int first = chunk * kChunk;
    const int count = std::min(kChunk, p_.vocabulary - first);
    LoadBlock({.data = p_.logits,
               .dtype = p_.dtype,
               .offset = row_ * p_.row_stride + first * p_.token_stride,
               .column_stride = p_.token_stride,
               .columns = count},
              logits_.data(), 0);
    const int padded = RoundUp(count, kVectorFloats);
    std::fill(logits_.begin() + count, logits_.begin() + padded, -INFINITY);
    return padded;
  }

  // In float64, where neither the difference nor a tiny temperature overflows.
  double Scaled(float logit) const { return (double{logit} - max_) * coldness_; }

  int32_t FirstLargest() {
    const auto chunk =
        static_cast<int>(std::find(chunk_max_, chunk_max_ + chunks_, max_) - chunk_max_);
    const int count = Load(chunk);
    const auto* found = std::max_element(logits_.data(), logits_.data() + count);
    return chunk * kChunk + static_cast<int>(found - logits_.data());
  }

  // The smallest logit that is kept.
  float Threshold() {
    float threshold = kLowest;
    if (options_.top_k > 0) threshold = Select(Weight::kOne, TopKFloor());
    if (options_.top_p < 1) threshold = Select(Weight::kProbability, threshold);
    const double min_p_logit = max_ + options_.temperature * std::log(double{options_.min_p});
    if (min_p_logit <= threshold) return threshold;
    const auto rounded = static_cast<float>(min_p_logit);
    return rounded < min_p_logit ? std::nextafter(rounded, INFINITY) : rounded;
  }

  // At least k logits reach the k-th largest of the chunks' maxima.
  float TopKFloor() {
    if (options_.top_k > chunks_) return kLowest;
    float* maxima = chunk_max_ + chunks_;
    std::copy_n(chunk_max_, chunks_, maxima);
    std::nth_element(maxima, maxima + options_.top_k - 1, maxima + chunks_, std::greater());
    return std::max(maxima[options_.top_k - 1], kLowest);
  }

  // Of the logits from `floor` up, the one at which the weight, summed from the largest down,
  // reaches top-k or top-p; the smallest of them if it never does.
  float Select(Weight weight, float floor) {
    uint32_t low = KeyOf(floor);
    uint32_t high = KeyOf(max_);
    double wanted = options_.top_k;
    for (bool first = true; low < high; first = false) {
      const int shift = std::max(static_cast<int>(std::bit_width(high - low)) - kDigitBits, 0);
      const uint32_t bins = ((high - low) >> shift) + 1;
      Histogram histogram;
      std::fill_n(histogram.begin(), bins, 0.0);
      Tally(weight, low, high, shift, histogram);
      if (first && weight == Weight::kProbability) {
        wanted = options_.top_p * std::accumulate(histogram.begin(), histogram.begin() + bins, 0.0);
      }
      uint32_t chosen = 0;
      double chosen_weight = 0;
      for (uint32_t bin = bins; bin-- > 0 && chosen_weight < wanted;) {
        if (histogram[bin] == 0) continue;
        wanted -= chosen_weight;
        chosen = bin;
        chosen_weight = histogram[bin];
      }
      low += chosen << shift;
      high = low + std::min(high - low, (1U << shift) - 1);
    }
    return ValueOf(low);
  }

  // Adds the weight of each logit whose key is in [low, high] to bin (key - low) >> shift.
  void Tally(Weight weight, uint32_t low, uint32_t high, int shift, Histogram& histogram) {
    std::array<float, kChunk> weights;
    weights.fill(weight == Weight::kOne ? 1 : 0);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      if (chunk_max_[chunk] < ValueOf(low)) continue;
      const int count = KeepBetween(logits_.data(), Load(chunk), ValueOf(low), ValueOf(high));
      if (weight == Weight::kProbability) {
        const int padded = RoundUp(count, kVectorFloats);
        for (int i = 0; i < count; ++i) weights[i] = static_cast<float>(Scaled(logits_[i]));
        std::fill(weights.begin() + count, weights.begin() + padded, 0.0F);
        Exponentiate(weights.data(), padded);
      }
      for (int i = 0; i < count; ++i) {
        // A range that ends at -0 lets zeros through, though their key is past it.
        const uint32_t distance = KeyOf(logits_[i]) - low;
        if (distance <= high - low) histogram[distance >> shift] += weights[i];
      }
    }
  }

  int32_t Draw(float threshold) {
    int32_t best = 0;
    double best_score = -INFINITY;
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      if (chunk_max_[chunk] < threshold) continue;
      // The noise is below -ln(u), so only a word under this can win. The 1% covers rounding.
      const double word_limit =
          1.01 * 0x1p32 * std::exp(std::min(Scaled(chunk_max_[chunk]) - best_score, 0.0));
      const int count = Load(chunk);
      for (int group = 0; group < count; group += 4) {
        const float* logits = logits_.data() + group;
        if (std::max({logits[0], logits[1], logits[2], logits[3]}) < threshold) continue;
        const int first = chunk * kChunk + group;
        const PhiloxWords words = options_.Words(first / 4);
        for (int i = 0; i < 4; ++i) {
          if (words[i] > word_limit || logits[i] < threshold) continue;
          const double score = Scaled(logits[i]) + GumbelNoise(words[i]);
          if (score <= best_score) continue;
          best = first + i;
          best_score = score;
        }
      }
    }
    return best;
  }

  const SampleParams& p_;
  int64_t row_;
  SampleRow options_;
  double coldness_ = options_.greedy() ? 1 : 1.0 / options_.temperature;
  int chunks_;
  float* chunk_max_;  // [chunks], and room for a copy.
  float max_ = -INFINITY;
  std::array<float, kChunk> logits_ = {};
};

}  // namespace

int64_t CpuWorkspaceBytes(const SampleParams& params, const ThreadPool& pool) {
  return Threads(params, pool) * ScratchFloats(params) * int64_t{sizeof(float)};
}

void RunOnCpu(const SampleParams& params, ThreadPool& pool, void* workspace) {
  pool.Run(params.batch, Threads(params, pool), [&](int64_t row, int thread) {
    float* scratch = static_cast<float*>(workspace) + thread * ScratchFloats(params);
    RowSampler(params, row, scratch).Compute();
  });
}

}  // namespace kernelserve
