#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <iterator>
#include <random>

#include "absl/functional/function_ref.h"
#include "tests/support/environment.h"

namespace kernelserve {

class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  uint64_t Bits() { return generator_(); }
  int Below(int64_t limit) { return static_cast<int>(Bits() % limit); }
  bool OneIn(int times) { return Below(times) == 0; }

  template <typename Choices>
  auto Pick(const Choices& choices) {
    return *std::next(std::begin(choices), Below(std::ssize(choices)));
  }

  // A power of two, its negative, or a neighbour of either: where sizes and products overflow.
  int64_t Extreme() {
    const uint64_t near = (uint64_t{1} << Below(64)) + Below(3) - 1;
    return static_cast<int64_t>(OneIn(4) ? -near : near);
  }

 private:
  std::mt19937_64 generator_;
};

// Runs one round, or as many as KERNELSERVE_FUZZ_SECONDS has time for. Each has a seed of its own,
// counting up from KERNELSERVE_FUZZ_SEED, so that one that fails can be run again by itself.
inline void RunCampaign(absl::FunctionRef<void(Dice&)> round) {
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::seconds(NumberFromEnvironment("KERNELSERVE_FUZZ_SECONDS", 0));
  int64_t seed = NumberFromEnvironment("KERNELSERVE_FUZZ_SEED", 1);
  do {
    std::cout << "KERNELSERVE_FUZZ_SEED=" << seed << '\n' << std::flush;  // In case it crashes.
    Dice dice(seed++);
    round(dice);
  } while (!testing::Test::HasFailure() && std::chrono::steady_clock::now() < end);
}

}  // namespace kernelserve
