#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <vector>

#include "absl/functional/function_ref.h"

// Walks over messages. Reflection's own asks after every field, which took a third of the front's
// work on a small op. These ask only after the fields that could matter.
namespace kernelserve {

struct FieldsByKind {
  std::vector<const google::protobuf::FieldDescriptor*> enums;     // Not repeated.
  std::vector<const google::protobuf::FieldDescriptor*> messages;  // Not in a oneof.
  std::vector<const google::protobuf::OneofDescriptor*> oneofs;    // That can hold a message.
};

// Thread-safe.
const FieldsByKind& FieldsOf(const google::protobuf::Descriptor& type);

// Calls `visit` with each message that `parent` itself holds. `index` is its place in a list.
void ForEachChild(const google::protobuf::Message& parent,
                  absl::FunctionRef<void(const google::protobuf::FieldDescriptor& field, int index,
                                         const google::protobuf::Message& child)>
                      visit);

}  // namespace kernelserve
