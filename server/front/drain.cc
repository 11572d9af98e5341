#include "server/front/drain.h"

#include <string_view>
#include <thread>

namespace kernelserve {
namespace {

using grpc::experimental::Interceptor;
using grpc::experimental::ServerRpcInfo;

// gRPC destroys an interceptor with its call.
class HoldingInterceptor final : public Interceptor {
 public:
  explicit HoldingInterceptor(Drain& drain) : hold_(drain) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* methods) override {
    methods->Proceed();
  }

 private:
  Drain::Hold hold_;
};

class HoldingFactory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit HoldingFactory(Drain& drain) : drain_(drain) {}

  Interceptor* CreateServerInterceptor(ServerRpcInfo* info) override {
    const bool holds = info->type() == ServerRpcInfo::Type::UNARY &&
                       std::string_view(info->method()).starts_with("/kernelserve.");
    return holds ? new HoldingInterceptor(drain_) : nullptr;
  }

 private:
  Drain& drain_;
};

}  // namespace

// If the drain begins between the test and the count, the holder still sees it, and does no work.
Drain::Hold::Hold(Drain& drain) {
  if (drain.begun()) return;
  drain_ = &drain;
  ++drain_->holds_;
}

Drain::Hold::~Hold() {
  if (drain_ != nullptr) --drain_->holds_;
}

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> Drain::HoldForUnaryCalls() {
  return std::make_unique<HoldingFactory>(*this);
}

bool Drain::Finish(Time deadline) {
  constexpr std::chrono::milliseconds kPollInterval(5);
  begun_.store(true);
  while (holds_.load() > 0 && Clock::now() < deadline) std::this_thread::sleep_for(kPollInterval);
  return holds_.load() == 0;
}

}  // namespace kernelserve
