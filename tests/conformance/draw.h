#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "tests/conformance/case.h"

namespace kernelserve {

// The random choices behind one case of a property test.
class Draw {
 public:
  explicit Draw(uint64_t seed) : generator_(seed) {}

  uint64_t Bits() { return generator_(); }
  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(Bits() % (most - least + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Bits() % choices.size()];
  }

  DType FloatDType() { return kFloatDTypes[Bits() % kFloatDTypes.size()]; }

  // From 1 to `most`, often at or beside a multiple of 16.
  int64_t Length(int64_t most) {
    if (OneIn(4)) return Between(1, 8);
    return OneIn(2) ? Between(1, most) : 16 * Between(1, most / 16 - 1) + Between(-1, 1);
  }

  // Gaps that keep 16-byte alignment, or none.
  Storage Aligned() { return {.offset = 8 * Between(0, 1), .padding = 8 * Between(0, 1)}; }

  Storage Anyhow(int rank, Role role) {
    const auto axis = [&] { return static_cast<int>(Between(0, rank - 1)); };
    Storage storage = {.offset = Pick({0, 0, 1, 4, 8}),
                       .innermost = OneIn(4) ? axis() : -1,
                       .step = Pick({1, 1, 1, 2}),
                       .padding = Pick({0, 0, 1, 8}),
                       .outer_padding = Pick({0, 0, 3}),
                       .on_host = OneIn(10)};
    if (OneIn(4)) storage.reversed = {axis()};
    if (role == Role::kInput && OneIn(6)) storage.broadcast = {axis()};
    return storage;
  }

 private:
  std::mt19937_64 generator_;
};

}  // namespace kernelserve
