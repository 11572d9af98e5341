#include "server/front/grpc/raw_request.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

// The most that each takes beside its bytes on the wire, in a list that has just doubled.
constexpr int64_t kBytesPerField = 64;
constexpr int64_t kMoreForAString = 64;
constexpr int64_t kMoreForAMessage = 448;
constexpr int64_t kBytesPerListedNumber = 16;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// Adds up what a message's fields will take. It stops at whatever it cannot follow, since the
// parser might see more fields there than it does.
class FieldScanner {
 public:
  FieldScanner(CodedInputStream& input, int64_t limit) : input_(input), limit_(limit) {}

  bool ScanMessage(const Descriptor& type, int length) {
    const CodedInputStream::Limit outer = input_.PushLimit(length);
    while (input_.BytesUntilLimit() > 0) {
      if (!ScanField(type) || field_bytes_ > limit_) return false;
    }
    input_.PopLimit(outer);
    return true;
  }

  int64_t field_bytes() const { return field_bytes_; }

 private:
  bool ScanField(const Descriptor& type) {
    const uint32_t tag = input_.ReadTag();
    const auto number = static_cast<int>(tag >> 3);
    if (number == 0) return false;
    field_bytes_ += kBytesPerField;
    uint64_t value = 0;
    switch (tag & 7) {
      case kVarint:
        return input_.ReadVarint64(&value);
      case kFixed64:
        return input_.Skip(8);
      case kFixed32:
        return input_.Skip(4);
      case kDelimited:
        return ScanDelimited(type.FindFieldByNumber(number));
      default:
        return false;  // Groups too, which proto3 does not have.
    }
  }

  // `field` is null if this server does not know it.
  bool ScanDelimited(const FieldDescriptor* field) {
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) return false;
    if (field != nullptr && field->message_type() != nullptr) {
      field_bytes_ += kMoreForAMessage;
      return ScanMessage(*field->message_type(), length);
    }
    if (field != nullptr && field->is_packable()) return ScanNumbers(*field, length);
    field_bytes_ += kMoreForAString;
    return input_.Skip(length);
  }

  bool ScanNumbers(const FieldDescriptor& field, int length) {
    // Every other list in the protos is of varints.
    const bool is_double = field.type() == FieldDescriptor::TYPE_DOUBLE;
    if (is_double || field.type() == FieldDescriptor::TYPE_FLOAT) {
      field_bytes_ += kBytesPerListedNumber * (length / (is_double ? 8 : 4));
      return input_.Skip(length);
    }
    const CodedInputStream::Limit outer = input_.PushLimit(length);
    for (uint64_t value = 0; input_.BytesUntilLimit() > 0;) {
      field_bytes_ += kBytesPerListedNumber;
      if (!input_.ReadVarint64(&value) || field_bytes_ > limit_) return false;
    }
    input_.PopLimit(outer);
    return true;
  }

  CodedInputStream& input_;
  const int64_t limit_;
  int64_t field_bytes_ = kMoreForAMessage;
};

absl::Status Malformed(const Descriptor& type) {
  return Invalid("the request is not a valid ", type.name());
}

}  // namespace

absl::StatusOr<int64_t> ParsedSize(grpc::ByteBuffer& bytes, const Descriptor& type,
                                   int64_t most_added) {
  const auto length = static_cast<int>(bytes.Length());
  grpc::ProtoBufferReader reader(&bytes);
  CodedInputStream input(&reader);
  FieldScanner scanner(input, most_added);
  if (scanner.ScanMessage(type, length)) return length + scanner.field_bytes();
  if (scanner.field_bytes() <= most_added) return Malformed(type);
  return Invalid("the ", type.name(),
                 " has too many fields and list entries: parsed, they could take over ",
                 most_added >> 20, " MiB");
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  using Traits = grpc::SerializationTraits<google::protobuf::Message>;
  if (Traits::Deserialize(&bytes, &request).ok()) return absl::OkStatus();
  return Malformed(*request.GetDescriptor());
}

}  // namespace kernelserve
