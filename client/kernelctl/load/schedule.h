#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <random>

namespace kernelserve::ctl {

enum class Arrivals : uint8_t { kPoisson, kFixed };

// When an open loop's calls are due, in seconds from its start. The times are the same on every
// run, and owe nothing to how fast the server answers. Thread-safe.
class Schedule {
 public:
  Schedule(Arrivals arrivals, double rate, double seconds)
      : arrivals_(arrivals), rate_(rate), seconds_(seconds) {}

  // The earliest time that is not yet taken, starting with 0; nothing once `seconds` is reached.
  std::optional<double> Take();

  // How many more Take would give; for Poisson arrivals, about how many.
  int64_t Left() const;

 private:
  Arrivals arrivals_;
  double rate_;
  double seconds_;
  mutable std::mutex mutex_;
  int64_t taken_ = 0;
  double next_ = 0;
  std::mt19937_64 random_;
};

}  // namespace kernelserve::ctl
