#include "engine/ops/fft/fourier.h"

#include <bit>
#include <numbers>
#include <utility>

namespace kernelserve::host {
namespace {

// exp(-pi i numerator / denominator)
std::complex<double> HalfTurns(int64_t numerator, int64_t denominator) {
  if (2 * numerator == denominator) return {0, -1};
  return std::polar(
      1.0, -std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
}

}  // namespace

Fourier::Fourier(int64_t length) : length_(length), padded_length_(length) {
  if (!std::has_single_bit(static_cast<uint64_t>(length)))
    padded_length_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  for (int64_t i = 0; i < padded_length_ / 2; ++i)
    twiddles_.push_back(HalfTurns(i, padded_length_ / 2));
  if (padded_length_ == length) return;

  // Since 2 j k = j^2 + k^2 - (k - j)^2, the sum is a convolution with a chirp.
  chirp_spectrum_.resize(padded_length_);
  for (int64_t i = 0; i < length; ++i) {
    chirp_.push_back(HalfTurns(i * i % (2 * length), length));
    chirp_spectrum_[i] = chirp_spectrum_[(padded_length_ - i) % padded_length_] =
        std::conj(chirp_[i]) / static_cast<double>(padded_length_);
  }
  ApplyRadix2(chirp_spectrum_);
}

void Fourier::Apply(Signal& signal) const {
  if (chirp_.empty()) return ApplyRadix2(signal);
  for (int64_t i = 0; i < length_; ++i) signal[i] *= chirp_[i];
  signal.resize(padded_length_);
  ApplyRadix2(signal);
  // The inverse transform is the forward one between two conjugations.
  for (int64_t i = 0; i < padded_length_; ++i)
    signal[i] = std::conj(signal[i] * chirp_spectrum_[i]);
  ApplyRadix2(signal);
  signal.resize(length_);
  for (int64_t i = 0; i < length_; ++i) signal[i] = std::conj(signal[i]) * chirp_[i];
}

void Fourier::ApplyRadix2(Signal& signal) const {
  const int64_t n = padded_length_;
  for (int64_t i = 1, reversed = 0; i < n; ++i) {
    int64_t bit = n / 2;
    for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
    reversed |= bit;
    if (i < reversed) std::swap(signal[i], signal[reversed]);
  }
  for (int64_t half = 1; half < n; half *= 2) {
    const int64_t step = n / (2 * half);
    for (int64_t first = 0; first < n; first += 2 * half) {
      for (int64_t i = 0; i < half; ++i) {
        const std::complex<double> odd = signal[first + half + i] * twiddles_[i * step];
        signal[first + half + i] = signal[first + i] - odd;
        signal[first + i] += odd;
      }
    }
  }
}

}  // namespace kernelserve::host
