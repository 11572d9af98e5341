#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/front/call.h"
#include "server/front/drain.h"
#include "server/front/memory/quota.h"
#include "server/front/rpc/methods.h"

namespace kernelserve {

struct FrontParts;

// The frame of every RPC, and a base of each service. It checks the caller, admits the call, runs
// its body, and counts and logs how it ended. Thread-safe.
class Handler {
 protected:
  using Message = google::protobuf::Message;
  using Body = absl::FunctionRef<absl::Status(const Call&)>;

  // `parts` outlives this.
  explicit Handler(const FrontParts& parts) : front_(parts) {}

  // Also refuses unknown fields in `request`.
  grpc::Status Handle(grpc::ServerContext& context, const Message& request, Body body) const;

  // For a body that checks the request's fields itself.
  grpc::Status HandleUnchecked(grpc::ServerContext& context, const Message& request,
                               Body body) const;

  // Treats each request of a stream as HandleUnchecked does a call, with
  // `absl::Status body(const Call&, Request&, Response&)`. The first error ends the stream. Between
  // requests it holds no place in the queue, and a stopping server ends it with UNAVAILABLE.
  template <typename Request, typename Response, typename StreamBody>
  grpc::Status HandleStream(grpc::ServerContext& context,
                            grpc::ServerReaderWriter<Response, Request>& stream,
                            StreamBody body) const {
    const Method& method = MethodOf(Request::descriptor(), /*streams=*/true);
    Quota::Share open;
    if (grpc::Status refusal = OpenStream(context, method, open); !refusal.ok()) return refusal;
    while (true) {
      Request request;
      if (!stream.Read(&request)) return grpc::Status::OK;
      const Drain::Hold until_answered(drain());
      Response response;
      grpc::Status status = Serve(context, method, request,
                                  [&](const Call& call) { return body(call, request, response); });
      if (!status.ok()) return status;
      if (!stream.Write(response)) return grpc::Status::CANCELLED;
    }
  }

 private:
  grpc::Status Serve(grpc::ServerContext& context, const Method& method, const Message& request,
                     Body body) const;
  absl::StatusOr<Call> Admit(grpc::ServerContext& context, const Method& method,
                             const Message& request) const;
  grpc::Status OpenStream(grpc::ServerContext& context, const Method& method,
                          Quota::Share& share) const;
  absl::Status CheckCaller(const grpc::ServerContext& context, const Method& method) const;
  Drain& drain() const;

  const FrontParts& front_;
};

// gRPC parses a request for the handler alone, and drops it afterwards. So the handler may take its
// parts, which spares a copy of any inline tensors.
template <typename Request>
Request& Consumable(const Request* request) {
  return const_cast<Request&>(*request);
}

}  // namespace kernelserve
