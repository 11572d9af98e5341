#include "server/wire/fields.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace kernelserve {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

const FieldsByKind& FieldsOf(const Descriptor& type) {
  static std::mutex mutex;
  static auto& known = *new std::map<const Descriptor*, FieldsByKind>;  // Outlives every thread.
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(&type);
  FieldsByKind& fields = entry->second;
  for (int i = 0; is_new && i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_ENUM && !field->is_repeated())
      fields.enums.push_back(field);
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (field->real_containing_oneof() == nullptr) {
      fields.messages.push_back(field);
    } else if (std::ranges::count(fields.oneofs, field->real_containing_oneof()) == 0) {
      fields.oneofs.push_back(field->real_containing_oneof());
    }
  }
  return fields;
}

void ForEachChild(const Message& parent,
                  absl::FunctionRef<void(const FieldDescriptor&, int, const Message&)> visit) {
  const google::protobuf::Reflection& reflection = *parent.GetReflection();
  const FieldsByKind& fields = FieldsOf(*parent.GetDescriptor());
  for (const FieldDescriptor* field : fields.messages) {
    if (field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(parent, field); ++i)
        visit(*field, i, reflection.GetRepeatedMessage(parent, field, i));
    } else if (reflection.HasField(parent, field)) {
      visit(*field, 0, reflection.GetMessage(parent, field));
    }
  }
  for (const google::protobuf::OneofDescriptor* oneof : fields.oneofs) {
    const FieldDescriptor* field = reflection.GetOneofFieldDescriptor(parent, oneof);
    if (field != nullptr && field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE)
      visit(*field, 0, reflection.GetMessage(parent, field));
  }
}

}  // namespace kernelserve
