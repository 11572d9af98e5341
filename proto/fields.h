#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <vector>

#include "absl/functional/function_ref.h"

namespace kernelserve {

// The fields of a message's type that a walk cares about. Reflection's own walk asks after every
// field, which is slow beside a small op.
class FieldIndex {
 public:
  using Field = google::protobuf::FieldDescriptor;
  using Message = google::protobuf::Message;

  // For a generated type. Thread-safe.
  static const FieldIndex& Of(const Message& message);
  explicit FieldIndex(const Message& message);

  const google::protobuf::Reflection& reflection() const { return *reflection_; }
  const std::vector<const Field*>& single_enums() const { return single_enums_; }

  // Calls `visit` with each message that `parent` itself holds. `index` is its place in a list.
  void ForEachChild(
      const Message& parent,
      absl::FunctionRef<void(const Field& field, int index, const Message& child)> visit) const;

 private:
  const google::protobuf::Reflection* reflection_;
  std::vector<const Field*> single_enums_;
  std::vector<const Field*> messages_;                            // Not in a oneof.
  std::vector<const google::protobuf::OneofDescriptor*> oneofs_;  // That can hold a message.
};

}  // namespace kernelserve
