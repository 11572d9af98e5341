#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "engine/core/clock.h"
#include "server/front/call_context.h"
#include "server/front/grpc/methods.h"
#include "server/front/observability/line_budget.h"
#include "server/front/observability/log.h"

namespace kernelserve {

// Logs the calls that fail or belong to a sampled trace, a bounded number each second; or else
// every call. Thread-safe.
class CallLog {
 public:
  explicit CallLog(bool every_call) : every_call_(every_call) {}

  // One call. While it lives, whatever its thread logs carries the request id and the trace.
  class Entry {
   public:
    Entry(CallLog& log, CallContext& context, const Method& method, Time start = Clock::now());

    // A call that is logged gets its request id back, in the trailing metadata.
    void Finish(const absl::Status& status);

   private:
    const std::string& RequestId();
    LogFields Fields();

    CallLog& log_;
    CallContext& context_;
    const Method& method_;
    const Time start_;
    std::string request_id_;  // Made on first use.
    LogScope scope_;
  };

 private:
  const bool every_call_;
  LineBudget budget_;
  std::atomic<int64_t> left_out_ = 0;
};

}  // namespace kernelserve
