#include "server/front/rpc/handler.h"

#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "engine/core/status.h"
#include "server/front/rpc/metadata.h"
#include "server/front/rpc/services.h"
#include "server/wire/known_fields.h"
#include "server/wire/status.h"

namespace kernelserve {
namespace {

absl::StatusOr<int> PriorityOf(const grpc::ServerContext& context) {
  constexpr absl::string_view kKey = "kernelserve-priority";
  const absl::string_view name = Metadata(context, kKey);
  if (name.empty() || name == "normal") return 0;
  if (name == "high") return 1;
  if (name == "low") return -1;
  return Invalid(kKey, " is ", Quoted(name), "; the choices are low, normal, high");
}

// Only a live lease counts, or a caller could make up a new owner for each call.
uint64_t OwnerOf(const grpc::ServerContext& context, absl::string_view lease, Leases& leases) {
  const absl::Hash<absl::string_view> hash;
  return !lease.empty() && leases.CheckAlive(lease).ok() ? hash(lease) : hash(context.peer());
}

// The hint also tells a client that nothing of the call has run.
absl::Status WithRetryHint(const absl::Status& refusal, std::chrono::milliseconds wait,
                           grpc::ServerContext& context) {
  context.AddTrailingMetadata("grpc-retry-pushback-ms", std::to_string(wait.count()));
  return {refusal.code(), absl::StrCat(refusal.message(), "; retry in ", wait.count(), " ms")};
}

}  // namespace

grpc::Status Handler::Handle(grpc::ServerContext& context, const Message& request,
                             Body body) const {
  return HandleUnchecked(context, request, [&](const Call& call) {
    KS_RETURN_IF_ERROR(CheckKnownFields(request));
    return body(call);
  });
}

grpc::Status Handler::HandleUnchecked(grpc::ServerContext& context, const Message& request,
                                      Body body) const {
  return Serve(context, MethodOf(request.GetDescriptor(), /*streams=*/false), request, body);
}

grpc::Status Handler::Serve(grpc::ServerContext& context, const Method& method,
                            const Message& request, Body body) const {
  const absl::StatusOr<Call> call = Admit(context, method, request);
  const absl::Status status = call.ok() ? body(*call) : call.status();
  return {static_cast<grpc::StatusCode>(status.code()), CappedMessage(status)};
}

absl::StatusOr<Call> Handler::Admit(grpc::ServerContext& context, const Method& method,
                                    const Message& request) const {
  Call call{.arrival = Clock::now(),
            .lease = Metadata(context, kLeaseMetadataKey),
            .cancelled = [&context] { return context.IsCancelled(); }};
  if (method.purpose == Purpose::kUpkeep || method.purpose == Purpose::kAdmin) return call;
  if (front_.drain.begun()) return absl::UnavailableError("the server is stopping");
  if (method.purpose == Purpose::kSetUp) return call;

  KS_ASSIGN_OR_RETURN(call.priority, PriorityOf(context));
  call.owner = OwnerOf(context, call.lease, front_.leases);
  auto place = front_.admission.Admit(call.owner, static_cast<int64_t>(request.ByteSizeLong()));
  if (!place.ok()) return WithRetryHint(place.status(), front_.admission.RetryHint(), context);
  call.admission = *std::move(place);
  return call;
}

Drain& Handler::drain() const { return front_.drain; }

}  // namespace kernelserve
