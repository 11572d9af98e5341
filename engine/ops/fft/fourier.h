#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace kernelserve::host {

// The discrete Fourier transform of one length, in O(n log n) steps for any n. A length that is no
// power of 2 becomes a convolution of one that is, by Bluestein's algorithm. Thread-safe.
class Fourier {
 public:
  using Signal = std::vector<std::complex<double>>;

  explicit Fourier(int64_t length);

  // With exp(-2 pi i j k / n), and no scale.
  void Apply(Signal& signal) const;

 private:
  void ApplyRadix2(Signal& signal) const;

  int64_t length_, padded_length_;
  Signal twiddles_;
  Signal chirp_, chirp_spectrum_;  // Empty for a power of 2.
};

}  // namespace kernelserve::host
