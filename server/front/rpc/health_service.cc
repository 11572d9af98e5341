#include "server/front/rpc/health_service.h"

#include <optional>

namespace kernelserve {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// A slow reader is sent one message at a time, and so only ever the latest verdict.
struct HealthService::Watcher {
  explicit Watcher(CallLoop& its_loop) : loop(its_loop) {}

  CallLoop& loop;
  grpc::ServerContext context;
  HealthCheckRequest request;
  grpc::ServerAsyncWriter<HealthCheckResponse> writer{&context};
  std::optional<Verdict> told;
  bool writing = false, gone = false;
};

void HealthService::SetServing(const std::string& service, bool serving) {
  const std::lock_guard lock(mutex_);
  serving_[service] = serving;
  for (const std::shared_ptr<Watcher>& watcher : watchers_) Tell(watcher);
}

void HealthService::Listen(CallLoop& loop, grpc::ServerCompletionQueue& queue) {
  const auto watcher = std::make_shared<Watcher>(loop);
  void* const end = loop.ThenBriefly([this, watcher](bool) {
    const std::lock_guard lock(mutex_);
    watcher->gone = true;
    watchers_.erase(watcher);
  });
  watcher->context.AsyncNotifyWhenDone(end);
  const auto begin = [this, watcher, end, &queue](bool arrived) {
    if (!arrived) return watcher->loop.Forget(end);
    Listen(watcher->loop, queue);
    const std::lock_guard lock(mutex_);
    if (watcher->gone) return;
    watchers_.insert(watcher);
    Tell(watcher);
  };
  RequestWatch(&watcher->context, &watcher->request, &watcher->writer, &queue, &queue,
               loop.ThenBriefly(begin));
}

grpc::Status HealthService::Check(grpc::ServerContext* /*context*/,
                                  const HealthCheckRequest* request,
                                  HealthCheckResponse* response) {
  const std::lock_guard lock(mutex_);
  response->set_status(VerdictOn(request->service()));
  if (response->status() != HealthCheckResponse::SERVICE_UNKNOWN) return grpc::Status::OK;
  return {grpc::StatusCode::NOT_FOUND, "this server has no such service"};
}

HealthService::Verdict HealthService::VerdictOn(const std::string& service) const {
  const auto found = serving_.find(service);
  if (found == serving_.end()) return HealthCheckResponse::SERVICE_UNKNOWN;
  return found->second ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
}

void HealthService::Tell(const std::shared_ptr<Watcher>& watcher) {
  const Verdict verdict = VerdictOn(watcher->request.service());
  if (watcher->writing || watcher->gone || watcher->told == verdict) return;
  watcher->writing = true;
  watcher->told = verdict;
  HealthCheckResponse response;
  response.set_status(verdict);
  watcher->writer.Write(response, watcher->loop.ThenBriefly([this, watcher](bool sent) {
    const std::lock_guard lock(mutex_);
    watcher->writing = false;
    if (sent) Tell(watcher);
  }));
}

}  // namespace kernelserve
