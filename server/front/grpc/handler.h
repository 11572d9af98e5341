#pragma once

#include <google/protobuf/message.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/front/call.h"
#include "server/front/grpc/methods.h"
#include "server/front/grpc/raw_service.h"
#include "server/front/grpc/served_calls.h"
#include "server/front/memory/quota.h"
#include "server/front/started_call.h"

namespace kernelserve {

struct FrontParts;

// The frame of every RPC, over gRPC or a ring, and the base of each service. It checks the caller,
// admits the call, parses its request, runs its body, and counts and logs how it ended.
// Thread-safe.
class Handler {
 public:
  virtual ~Handler() = default;

  grpc::Service& service() { return service_->service(); }

  // Takes calls until the server shuts down. This outlives the loop's run.
  void Listen(CallLoop& loop, grpc::ServerCompletionQueue& queue);

 protected:
  // An RPC, which is known by its request's type. It may take the request's parts, which spares a
  // copy of any inline tensors.
  template <typename Service, typename Request, typename Response>
  using Rpc = absl::Status (Service::*)(const Call&, Request&, Response&);

  // Who refuses the fields that this server does not know.
  enum class UnknownFields : uint8_t { kRefusedHere, kRefusedByRpc };

  // `parts` outlives this.
  Handler(const FrontParts& parts, std::unique_ptr<RawService> service)
      : front_(parts), service_(std::move(service)) {}

  template <typename Service, typename Request, typename Response>
  void Route(Rpc<Service, Request, Response> rpc,
             UnknownFields unknown = UnknownFields::kRefusedHere) {
    const Method& method = MethodOf(Request::descriptor(), /*streams=*/false);
    Add(method, AnswerBy(rpc, method, unknown));
  }

  // Treats each request of a stream as a call. The first error ends the stream. Between requests it
  // holds no place in the queue, and a stopping server ends it with UNAVAILABLE. A ring tries
  // `start` first.
  template <typename Service, typename Request, typename Response>
  void RouteStream(Rpc<Service, Request, Response> rpc, UnknownFields unknown, Starter start) {
    const Method& method = MethodOf(Request::descriptor(), /*streams=*/true);
    Add(method, AnswerBy(rpc, method, unknown), std::move(start));
  }

  // The frame's two halves, for a StartedCall. The first fills `request`, and frees its bytes.
  absl::StatusOr<Call> Accept(CallContext& context, grpc::ByteBuffer& bytes, const Method& method,
                              google::protobuf::Message& request) const;
  grpc::Status Respond(Exchange& exchange, const Method& method, Time start,
                       const google::protobuf::Message& response,
                       absl::FunctionRef<absl::Status()> body) const;

 private:
  template <typename Service, typename Request, typename Response>
  Answer AnswerBy(Rpc<Service, Request, Response> rpc, const Method& method,
                  UnknownFields unknown) {
    return [this, &method, rpc, unknown](Exchange& exchange) {
      Request request;
      Response response;
      return Serve(exchange, method, request, response, unknown, [&](const Call& call) {
        return (static_cast<Service*>(this)->*rpc)(call, request, response);
      });
    };
  }

  void Add(const Method& method, Answer answer, Starter start = nullptr);

  // Fills `request` before it calls `body`, and sends `response` after.
  grpc::Status Serve(Exchange& exchange, const Method& method, google::protobuf::Message& request,
                     const google::protobuf::Message& response, UnknownFields unknown,
                     absl::FunctionRef<absl::Status(const Call&)> body) const;
  absl::StatusOr<Call> Admit(CallContext& context, grpc::ByteBuffer& bytes,
                             const Method& method) const;
  grpc::Status OpenStream(CallContext& context, const Method& method, Quota::Share& share) const;
  absl::Status CheckCaller(const CallContext& context, const Method& method) const;

  const FrontParts& front_;
  std::unique_ptr<RawService> service_;
  std::vector<std::pair<const Method*, Answer>> routes_;
};

}  // namespace kernelserve
