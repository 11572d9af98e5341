#include <grpcpp/health_check_service_interface.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <iostream>

#include "engine/core/status.h"
#include "server/front/config.h"
#include "server/front/listeners.h"
#include "server/front/log.h"
#include "server/front/metrics/state_collector.h"
#include "server/front/rpc/services.h"

namespace kernelserve {
namespace {

// For the last replies to leave their sockets, before idle clients are cut off.
constexpr std::chrono::milliseconds kTimeToHangUp(250);

// Called before any thread starts, so that all inherit the mask and only sigwait sees these.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Each buffer and each slab holds a descriptor.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void ReportHealth(grpc::Server& server, bool serving) {
  for (const char* service : {"", "kernelserve.v1.Kernels", "kernelserve.v1.Memory"}) {
    server.GetHealthCheckService()->SetServingStatus(service, serving);
  }
  server.GetHealthCheckService()->SetServingStatus("kernelserve.v1.Admin", true);
}

absl::Status Serve(int argc, char** argv) {
  KS_ASSIGN_OR_RETURN(const Config config, ParseConfig(argc, argv));
  const sigset_t stop_signals = BlockStopSignals();
  (void)std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();

  KS_ASSIGN_OR_RETURN(const std::unique_ptr<Fleet> fleet, Fleet::Start(config));
  KS_ASSIGN_OR_RETURN(const auto buffers, SharedBuffers::Start(config.limits));
  Leases leases(config.limits);
  OpMetrics metrics(*fleet);
  Dispatcher dispatcher(config.limits, *fleet, leases, metrics);
  Admission admission(config.limits);
  Drain drain;

  const auto state = std::make_shared<StateCollector>(*fleet, leases, *buffers, admission);
  KS_ASSIGN_OR_RETURN(const MetricsListener scrapes, ListenForScrapes(config));
  scrapes.exposer->RegisterCollectable(state);
  scrapes.exposer->RegisterCollectable(metrics.collectable());

  const FrontParts parts{config, *fleet, leases, *buffers, dispatcher, metrics, admission, drain};
  const std::array services = {MakeKernelsService(parts), MakeMemoryService(parts),
                               MakeAdminService(parts)};
  KS_ASSIGN_OR_RETURN(const GrpcListener calls, ListenForGrpc(config, services, drain));
  fleet->WatchServing([&](bool serving) { ReportHealth(*calls.server, serving); });
  std::cout << "ready grpc=" << calls.address << " metrics=" << scrapes.address << '\n'
            << std::flush;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  Log(Severity::kInfo, "stopping");
  fleet->WatchServing(nullptr);
  calls.server->GetHealthCheckService()->Shutdown();
  if (!drain.Finish(Clock::now() + config.shutdown_grace)) {
    Log(Severity::kWarning, "cancelling the calls that outlasted --shutdown_grace");
  }
  calls.server->Shutdown(std::chrono::system_clock::now() + kTimeToHangUp);
  return absl::OkStatus();
}

}  // namespace
}  // namespace kernelserve

int main(int argc, char** argv) {
  const absl::Status status = kernelserve::Serve(argc, argv);
  if (status.ok()) return EXIT_SUCCESS;
  kernelserve::Log(kernelserve::Severity::kError, status.message());
  return EXIT_FAILURE;
}
