#pragma once

#include <cstdint>

#include "kernels/common/host_device.h"

namespace kernelserve {

// Bad input that only a kernel can see, because the values live on the device.
enum class ValueError : uint8_t {
  kLogitNotFinite = 1,
  kNoTokenLeft,
  kHistoryLength,
  kHistoryId,
  kDraftToken,
  kDraftProbability,
  kOffsetQ,
  kOffsetKv,
  kUsedQ,
  kUsedKv,
  kPrefix,
  kKvStart,
  kMaskLacksQueries,
  kMaskLacksKeys,
  kPageId,
  kCacheFull,
  kGroupIndex,
  kGroupOrder,
  kSparseMask,
  kExpertLogit,
  kGroupOffset,
  kSlot,
  kGatherIndex,
  kPosition,
  kSharedSlot,
  kDivisionByZero,
  kBadItem,  // Of a host op, whose Spec explains it.
  kBiasId,
  kRepeatedBiasId,
  // Sampling's options. The value of one that is a float is its bits.
  kTemperature,
  kTopK,
  kTopP,
  kMinP,
  kRepetitionPenalty,
  kFrequencyPenalty,
  kPresencePenalty,
  kSourcePage,
  kDestinationPage,
  kRepeatedPage,
};

// Where a kernel reports a ValueError. Of several, the lowest index is kept, so the report does not
// depend on the order in which threads run.
struct ErrorRecord {
  static constexpr uint64_t kClear = ~uint64_t{0};
  static constexpr int64_t kIndexLimit = int64_t{1} << 26;
  uint64_t packed = kClear;  // From the top: 26 bits of index, 6 of error and 32 of value.

  // Safe from any number of threads.
  KS_HOST_DEVICE void Report(ValueError error, int64_t index, int32_t value = 0) {
    const uint64_t report = static_cast<uint64_t>(index) << 38 |
                            static_cast<uint64_t>(error) << 32 | static_cast<uint32_t>(value);
#ifdef __CUDA_ARCH__
    atomicMin(reinterpret_cast<unsigned long long*>(&packed), report);
#else
    uint64_t seen = kClear;
    while (report < seen && !__atomic_compare_exchange_n(&packed, &seen, report, /*weak=*/true,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
  }

  bool clear() const { return packed == kClear; }
  ValueError error() const { return static_cast<ValueError>(packed >> 32 & 0x3F); }
  int64_t index() const { return static_cast<int64_t>(packed >> 38); }
  int32_t value() const { return static_cast<int32_t>(packed); }
};

}  // namespace kernelserve
