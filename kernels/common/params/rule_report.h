#pragma once

#include <cstdint>

#include "kernels/common/host_device.h"

namespace kernelserve {

// A broken rule of a host op, as an ErrorRecord's index. The lowest is kept, so it names the first
// bad element of the first such rule, if that is among its tensor's first million.
struct RuleReport {
  static constexpr int kElementBits = 20;

  int place = 0;             // Of the rule, among the op's.
  bool is_of_order = false;  // The values are in range, but out of order.

  KS_HOST_DEVICE int Index(int64_t element = 0) const {
    constexpr int kLast = (1 << kElementBits) - 1;
    return (2 * place + (is_of_order ? 1 : 0)) << kElementBits |
           static_cast<int>(element < kLast ? element : kLast);
  }

  static RuleReport Of(int64_t index) {
    return {static_cast<int>(index >> (kElementBits + 1)), (index >> kElementBits) % 2 == 1};
  }
};

}  // namespace kernelserve
