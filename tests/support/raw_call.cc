#include "tests/support/raw_call.h"

#include <grpcpp/generic/generic_stub.h>

#include <stdexcept>

#include "kernelserve/v1/admin.pb.h"
#include "kernelserve/v1/kernels.pb.h"
#include "kernelserve/v1/memory.pb.h"

namespace kernelserve {
namespace {

std::string PathOf(const std::string& rpc) {
  for (const auto* method : EveryRpc()) {
    if (method->name() == rpc) return "/" + method->service()->full_name() + "/" + rpc;
  }
  throw std::invalid_argument("no RPC is named " + rpc);
}

}  // namespace

std::vector<const google::protobuf::MethodDescriptor*> EveryRpc() {
  std::vector<const google::protobuf::MethodDescriptor*> rpcs;
  for (const auto* message : {v1::GemmRequest::descriptor(), v1::CreateLeaseRequest::descriptor(),
                              v1::GetInfoRequest::descriptor()}) {
    const auto& service = *message->file()->service(0);
    for (int i = 0; i < service.method_count(); ++i) rpcs.push_back(service.method(i));
  }
  return rpcs;
}

absl::StatusOr<std::string> RawCall(const std::shared_ptr<grpc::Channel>& channel,
                                    grpc::ClientContext& context, const std::string& rpc,
                                    const std::string& request) {
  grpc::CompletionQueue queue;
  const grpc::Slice bytes(request);
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(
      &context, PathOf(rpc), grpc::ByteBuffer(&bytes, 1), &queue);
  grpc::ByteBuffer reply;
  grpc::Status status;
  call->StartCall();
  call->Finish(&reply, &status, &queue);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  grpc::Slice whole;
  if (status.ok()) status = reply.DumpToSingleSlice(&whole);
  if (status.ok()) return std::string(whole.begin(), whole.end());
  return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
}

}  // namespace kernelserve
