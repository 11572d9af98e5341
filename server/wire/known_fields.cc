#include "server/wire/known_fields.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/unknown_field_set.h>

#include <vector>

#include "engine/core/status.h"

namespace kernelserve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status Check(const Message& message, const FieldDescriptor* held_in) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return Invalid(held_in != nullptr ? held_in->name() : message.GetDescriptor()->name(),
                   " has field number ", unknown.field(0).number(),
                   ", which this server does not know; the client may be newer than the server");
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_ENUM && !field->is_repeated()) {
      const int value = reflection.GetEnumValue(message, field);
      if (field->enum_type()->FindValueByNumber(value) != nullptr) continue;
      return Invalid(held_in != nullptr ? held_in->name() + "." : "", field->name(), " is ", value,
                     ", which is not a ", field->enum_type()->name(), " that this server knows");
    }
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) {
      KS_RETURN_IF_ERROR(Check(reflection.GetMessage(message, field), field));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      KS_RETURN_IF_ERROR(Check(reflection.GetRepeatedMessage(message, field, i), field));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKnownFields(const Message& message) { return Check(message, nullptr); }

}  // namespace kernelserve
