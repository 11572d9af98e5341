#include "server/front/grpc/handler.h"

#include <grpcpp/impl/codegen/proto_utils.h>

#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "engine/core/status.h"
#include "engine/wire/known_fields.h"
#include "engine/wire/status.h"
#include "server/front/grpc/raw_request.h"
#include "server/front/grpc/services.h"

namespace kernelserve {
namespace {

absl::Status Serialize(const google::protobuf::Message& response, grpc::ByteBuffer& bytes) {
  bool owned = false;
  using Traits = grpc::SerializationTraits<google::protobuf::Message>;
  if (Traits::Serialize(response, &bytes, &owned).ok()) return absl::OkStatus();
  return absl::InternalError("the reply cannot be serialised");
}

absl::StatusOr<int> PriorityOf(const CallContext& context) {
  const absl::string_view name = context.Metadata(kPriorityKey);
  if (name.empty() || name == "normal") return 0;
  if (name == "high") return 1;
  if (name == "low") return -1;
  return Invalid(kPriorityKey, " is ", Quoted(name), "; the choices are low, normal, high");
}

// Only a live lease counts, or a caller could make up a new owner for each call.
void SetOwner(const CallContext& context, Leases& leases, Call& call) {
  const absl::Hash<absl::string_view> hash;
  if (!call.lease.empty()) call.lease_number = leases.NumberOf(call.lease);
  if (call.lease_number == 0) call.caller = context.peer();
  call.owner = call.lease_number == 0 ? hash(call.caller) : hash(call.lease);
}

// The socket of a call through a proxy belongs to the proxy's user, and says nothing of the
// caller's.
Peer CallerOf(const CallContext& context) {
  return context.through_proxy() ? Peer{"a proxy"} : IdentifyPeer(context.peer());
}

absl::Status CheckIsOperator(const Access& access, const CallContext& context) {
  return access.CheckAdminChange(context.Metadata(kAuthorizationKey),
                                 [&] { return CallerOf(context); });
}

// The hint also tells a client that nothing of the call has run.
absl::Status WithRetryHint(const absl::Status& refusal, std::chrono::milliseconds wait,
                           CallContext& context) {
  context.SetRetryHint(wait);
  return {refusal.code(), absl::StrCat(refusal.message(), "; retry in ", wait.count(), " ms")};
}

grpc::Status Conclude(const FrontParts& front, const Method& method, CallLog::Entry& entry,
                      const absl::Status& status) {
  front.rpc_metrics.Record(method, status.code());
  entry.Finish(status);
  return {static_cast<grpc::StatusCode>(status.code()), CappedMessage(status)};
}

}  // namespace

void Handler::Add(const Method& method, Answer answer, Starter start) {
  service_->Take(method.index);
  front_.rings.Offer({&method, answer, std::move(start)});
  routes_.emplace_back(&method, std::move(answer));
}

void Handler::Listen(CallLoop& loop, grpc::ServerCompletionQueue& queue) {
  for (const auto& route : routes_) {
    const Method* const method = route.first;
    const Answer& answer = route.second;
    const int index = method->index;
    if (method->streams) {
      const auto ask = [this, index, &queue](auto& context, auto& responder, void* tag) {
        service_->AskForStream(index, context, responder, queue, tag);
      };
      const auto open = [this, method](auto& context, Quota::Share& share) {
        return OpenStream(context, *method, share);
      };
      TakeCalls(StreamRpc{ask, open, answer}, loop, front_.drain);
    } else {
      const auto ask = [this, index, &queue](auto& context, auto& request, auto& responder,
                                             void* tag) {
        service_->AskForUnary(index, context, request, responder, queue, tag);
      };
      if (method->purpose == Purpose::kHold) {
        TakeHeldCalls(UnaryRpc{ask, answer}, loop, front_.drain);
      } else {
        TakeCalls(UnaryRpc{ask, answer}, loop, front_.drain);
      }
    }
  }
}

grpc::Status Handler::Serve(Exchange& exchange, const Method& method,
                            google::protobuf::Message& request,
                            const google::protobuf::Message& response, UnknownFields unknown,
                            absl::FunctionRef<absl::Status(const Call&)> body) const {
  absl::StatusOr<Call> call;
  return Respond(exchange, method, Clock::now(), response, [&] {
    call = Accept(exchange.context, exchange.request, method, request);
    KS_RETURN_IF_ERROR(call.status());
    if (method.purpose == Purpose::kHold) call->open = exchange.open;
    if (unknown == UnknownFields::kRefusedHere) KS_RETURN_IF_ERROR(CheckKnownFields(request));
    return body(*call);
  });
}

absl::StatusOr<Call> Handler::Accept(CallContext& context, grpc::ByteBuffer& bytes,
                                     const Method& method,
                                     google::protobuf::Message& request) const {
  KS_ASSIGN_OR_RETURN(Call call, Admit(context, bytes, method));
  KS_RETURN_IF_ERROR(Parse(bytes, request));
  call.arrival = Clock::now();  // Parsing is no part of the wait for a device.
  return call;
}

grpc::Status Handler::Respond(Exchange& exchange, const Method& method, Time start,
                              const google::protobuf::Message& response,
                              absl::FunctionRef<absl::Status()> body) const {
  CallLog::Entry entry(front_.call_log, exchange.context, method, start);
  absl::Status status = body();
  if (status.ok()) status = Serialize(response, exchange.reply);
  // Or a client would take an operator's cancel for a closing server, and send the work again.
  if (absl::IsCancelled(status)) exchange.context.SetRetryHint(std::chrono::milliseconds(-1));
  return Conclude(front_, method, entry, status);
}

grpc::Status Handler::OpenStream(CallContext& context, const Method& method,
                                 Quota::Share& share) const {
  CallLog::Entry entry(front_.call_log, context, method);
  const absl::Status status = [&] {
    KS_RETURN_IF_ERROR(CheckCaller(context, method));
    absl::StatusOr<Quota::Share> taken = front_.admission.AdmitStream();
    if (!taken.ok()) return WithRetryHint(taken.status(), front_.admission.RetryHint(), context);
    share = *std::move(taken);
    return absl::OkStatus();
  }();
  return status.ok() ? grpc::Status::OK : Conclude(front_, method, entry, status);
}

absl::Status Handler::CheckCaller(const CallContext& context, const Method& method) const {
  const absl::string_view authorization = context.Metadata(kAuthorizationKey);
  if (method.purpose == Purpose::kInspect) return front_.access.CheckAdmin(authorization);
  if (method.purpose != Purpose::kAdmin) return front_.access.CheckClient(authorization);
  return CheckIsOperator(front_.access, context);
}

absl::StatusOr<Call> Handler::Admit(CallContext& context, grpc::ByteBuffer& bytes,
                                    const Method& method) const {
  KS_RETURN_IF_ERROR(CheckCaller(context, method));
  const int64_t most_added =
      method.purpose == Purpose::kWork ? kMostAddedToWork : kMostAddedToOtherCalls;
  KS_ASSIGN_OR_RETURN(const int64_t size, ParsedSize(bytes, *method.request, most_added));
  Call call{
      .lease = context.Metadata(kLeaseMetadataKey),
      .cancelled = [&context] { return context.Cancelled(); },
      .context = &context,
      .deadline = context.deadline(),
      .identify = [&context] { return CallerOf(context); },
      .check_is_operator = [this, &context] { return CheckIsOperator(front_.access, context); }};
  if (method.purpose != Purpose::kWork && method.purpose != Purpose::kSetUp) return call;
  if (front_.drain.begun()) return absl::UnavailableError("the server is stopping");
  KS_RETURN_IF_ERROR(front_.health.CheckSomeDeviceIsLeft());
  if (method.purpose == Purpose::kSetUp) {
    call.caller = context.peer();
    return call;
  }

  KS_ASSIGN_OR_RETURN(call.priority, PriorityOf(context));
  SetOwner(context, front_.leases, call);
  auto place = front_.admission.Admit(call.owner, size);
  if (!place.ok()) return WithRetryHint(place.status(), front_.admission.RetryHint(), context);
  call.admission = *std::move(place);
  return call;
}

}  // namespace kernelserve
