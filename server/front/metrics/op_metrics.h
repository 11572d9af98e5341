#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/core/clock.h"
#include "kernelserve/v1/result.pb.h"
#include "server/front/devices/fleet.h"
#include "server/front/metrics/fallback_cause.h"
#include "server/front/usage.h"

namespace kernelserve {

// The series that calls add to. All exist from the start, so recording one allocates nothing and no
// client can make a new one. Thread-safe.
class OpMetrics {
 public:
  explicit OpMetrics(const Fleet& fleet);

  // `op` is empty for a transfer, of which only the bytes count.
  void RecordOp(absl::string_view op, const v1::Result& result, const Usage& usage, Duration total);

  // For the ops of a program, which have no times of their own.
  void CountSuccesses(absl::string_view op, int count) { ops_by_code_.at(op)[0]->Increment(count); }

  // `rpc` is the name of a method of Kernels that takes a list.
  void RecordBatch(absl::string_view rpc, int items);

  std::shared_ptr<prometheus::Collectable> collectable() const { return registry_; }

 private:
  static constexpr int kStatusCodes = 17;

  struct BackendSeries {
    std::string op, backend, device;
    prometheus::Histogram *queue, *transfer, *kernel, *total;
    prometheus::Counter* flops;
    std::array<prometheus::Counter*, kFallbackCauseNames.size()> fallbacks;
  };
  using ByTransport = std::array<prometheus::Counter*, kTransportNames.size()>;

  void AddBackendSeries(const Fleet& fleet);

  // Null if there is no such backend.
  const BackendSeries* Find(absl::string_view op, absl::string_view backend,
                            absl::string_view device) const;

  std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  std::vector<BackendSeries> backends_;
  absl::flat_hash_map<std::array<absl::string_view, 3>, const BackendSeries*> series_by_name_;
  absl::flat_hash_map<std::string, std::array<prometheus::Counter*, kStatusCodes>> ops_by_code_;
  absl::flat_hash_map<std::string, prometheus::Histogram*> batch_items_;
  ByTransport input_bytes_ = {}, output_bytes_ = {};
};

}  // namespace kernelserve
