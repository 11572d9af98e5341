#pragma once

#include <memory>

#include "server/front/admission.h"
#include "server/front/config.h"
#include "server/front/devices/fleet.h"
#include "server/front/dispatcher.h"
#include "server/front/drain.h"
#include "server/front/health.h"
#include "server/front/memory/leases.h"
#include "server/front/memory/shared_buffers.h"
#include "server/front/metrics/op_metrics.h"
#include "server/front/metrics/rpc_metrics.h"
#include "server/front/rpc/call_log.h"
#include "server/front/rpc/handler.h"
#include "server/front/security/access.h"

namespace kernelserve {

// The parts of the front that RPCs act on. They, and this, outlive the services.
struct FrontParts {
  const Config& config;
  const Fleet& fleet;
  Leases& leases;
  SharedBuffers& buffers;
  Dispatcher& dispatcher;
  OpMetrics& metrics;
  Admission& admission;
  Drain& drain;
  const Access& access;
  const Health& health;
  CallLog& call_log;
  RpcMetrics& rpc_metrics;
};

std::unique_ptr<Handler> MakeKernelsService(const FrontParts& parts);
std::unique_ptr<Handler> MakeMemoryService(const FrontParts& parts);
std::unique_ptr<Handler> MakeAdminService(const FrontParts& parts);

}  // namespace kernelserve
