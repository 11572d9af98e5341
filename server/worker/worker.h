#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/chain/backend.h"

namespace kernelserve {

// The body of a worker program, which only the front starts: opens the device and serves the link
// until the front goes away or the device is lost.
[[noreturn]] void RunWorker(int argc, char** argv,
                            absl::FunctionRef<absl::StatusOr<Platform>(int index)> open_platform);

}  // namespace kernelserve
