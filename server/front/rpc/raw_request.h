#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>

#include "absl/status/statusor.h"

namespace kernelserve {

// An upper bound on the memory that a request takes once parsed, found without parsing it. Two
// bytes on the wire can stand for a message of hundreds, so its length alone says little. Refuses a
// request whose fields pass a fixed limit, having read no further than that.
absl::StatusOr<int64_t> ParsedSize(grpc::ByteBuffer& bytes,
                                   const google::protobuf::Descriptor& type);

// Frees `bytes`.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request);

}  // namespace kernelserve
