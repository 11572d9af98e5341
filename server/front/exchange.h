#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <exception>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "server/front/call_context.h"
#include "server/front/grpc/open_call.h"

namespace kernelserve {

// One request, and the place for its reply, whichever transport it came by. Both are bytes here.
struct Exchange {
  CallContext& context;
  grpc::ByteBuffer& request;
  grpc::ByteBuffer reply;
  std::weak_ptr<OpenCall> open;  // Set by TakeHeldCalls.
};

using Answer = std::function<grpc::Status(Exchange&)>;

inline grpc::Status AnswerCatching(absl::FunctionRef<grpc::Status(Exchange&)> answer,
                                   Exchange& exchange) {
  try {
    return answer(exchange);
  } catch (const std::exception& error) {
    return {grpc::StatusCode::UNKNOWN, error.what()};
  }
}

}  // namespace kernelserve
