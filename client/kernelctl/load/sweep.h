#pragma once

#include <cmath>
#include <functional>

namespace kernelserve::ctl {

// Looks for the highest rate that `meets`, by halving the range from 0 to `capacity` `steps` times.
// Each rate that passes is higher than any that passed before it.
inline void Sweep(double capacity, int steps, const std::function<bool(double rate)>& meets) {
  double low = 0, high = capacity;
  for (int step = 0; step < steps; ++step) {
    const double middle = (low + high) / 2;
    const double unit = std::pow(10, std::floor(std::log10(middle)) - 2);  // For three digits.
    const double rate = std::round(middle / unit) * unit;
    if (!(rate > low && rate < high)) return;
    (meets(rate) ? low : high) = rate;
  }
}

}  // namespace kernelserve::ctl
