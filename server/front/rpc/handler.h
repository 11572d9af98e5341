#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/front/call.h"
#include "server/front/drain.h"
#include "server/front/memory/quota.h"
#include "server/front/rpc/methods.h"

namespace kernelserve {

struct FrontParts;

// The frame of every RPC, and the base of each service. It checks the caller, admits the call,
// parses its request, runs its body, and counts and logs how it ended. gRPC's generated bases are
// not used, since they parse first. Thread-safe.
class Handler : public grpc::Service {
 protected:
  // An RPC, which is known by its request's type. It may take the request's parts, which spares a
  // copy of any inline tensors.
  template <typename Service, typename Request, typename Response>
  using Rpc = absl::Status (Service::*)(const Call&, Request&, Response&);

  // Who refuses the fields that this server does not know.
  enum class UnknownFields : uint8_t { kRefusedHere, kRefusedByRpc };

  // `parts` outlives this.
  explicit Handler(const FrontParts& parts) : front_(parts) {}

  template <typename Service, typename Request, typename Response>
  void Route(Rpc<Service, Request, Response> rpc,
             UnknownFields unknown = UnknownFields::kRefusedHere) {
    const Method& method = MethodOf(Request::descriptor(), /*streams=*/false);
    const auto answer = [this, &method, rpc, unknown](
                            Service* service, grpc::ServerContext* context,
                            const grpc::ByteBuffer* bytes, Response* response) {
      Request request;
      // gRPC made the buffer for this call alone, so it can be freed as soon as it is parsed.
      return Serve(*context, method, const_cast<grpc::ByteBuffer&>(*bytes), request, unknown,
                   [&](const Call& call) { return (service->*rpc)(call, request, *response); });
    };
    Add(method, new grpc::internal::RpcMethodHandler<Service, grpc::ByteBuffer, Response>(
                    answer, static_cast<Service*>(this)));
  }

  // Treats each request of a stream as a call. The first error ends the stream. Between requests it
  // holds no place in the queue, and a stopping server ends it with UNAVAILABLE.
  template <typename Service, typename Request, typename Response>
  void RouteStream(Rpc<Service, Request, Response> rpc, UnknownFields unknown) {
    using Stream = grpc::ServerReaderWriter<Response, grpc::ByteBuffer>;
    const Method& method = MethodOf(Request::descriptor(), /*streams=*/true);
    const auto answer = [this, &method, rpc, unknown](
                            Service* service, grpc::ServerContext* context, Stream* stream) {
      Quota::Share open;
      if (grpc::Status refusal = OpenStream(*context, method, open); !refusal.ok()) return refusal;
      for (grpc::ByteBuffer bytes; stream->Read(&bytes);) {
        const Drain::Hold until_answered(drain());
        Request request;
        Response response;
        grpc::Status status =
            Serve(*context, method, bytes, request, unknown,
                  [&](const Call& call) { return (service->*rpc)(call, request, response); });
        if (!status.ok()) return status;
        if (!stream->Write(response)) return grpc::Status::CANCELLED;
      }
      return grpc::Status::OK;
    };
    Add(method, new grpc::internal::BidiStreamingHandler<Service, grpc::ByteBuffer, Response>(
                    answer, static_cast<Service*>(this)));
  }

 private:
  // Takes `handler` over.
  void Add(const Method& method, grpc::internal::MethodHandler* handler);

  // Fills `request` from `bytes` before it calls `body`.
  grpc::Status Serve(grpc::ServerContext& context, const Method& method, grpc::ByteBuffer& bytes,
                     google::protobuf::Message& request, UnknownFields unknown,
                     absl::FunctionRef<absl::Status(const Call&)> body) const;
  absl::StatusOr<Call> Admit(grpc::ServerContext& context, const Method& method,
                             grpc::ByteBuffer& bytes) const;
  grpc::Status OpenStream(grpc::ServerContext& context, const Method& method,
                          Quota::Share& share) const;
  absl::Status CheckCaller(const grpc::ServerContext& context, const Method& method) const;
  Drain& drain() const;

  const FrontParts& front_;
};

}  // namespace kernelserve
