#pragma once

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "server/front/exchange.h"

namespace kernelserve {

struct Job;

// A call that has its job, and whose thread is free to start the stream's next call meanwhile.
// Destroying it before Finish cancels it, and leaves no log line or metric.
class StartedCall {
 public:
  virtual ~StartedCall() = default;

  virtual Job& job() = 0;

  // As Supervisor::AwaitUnless.
  virtual void AwaitUnless(absl::FunctionRef<bool()> has_other_work) = 0;

  // Waits for the job, and fills the reply. Only once the call that it follows has succeeded.
  virtual grpc::Status Finish() = 0;
};

// Starts a call whose job is to run only if that of `follows`, which may be null, succeeds. Gives
// null, with nothing done, for a call that is to be answered whole in its turn, such as one that
// would be refused now. The exchange outlives the result.
using Starter = std::function<std::unique_ptr<StartedCall>(Exchange&, StartedCall* follows)>;

}  // namespace kernelserve
