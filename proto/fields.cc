#include "proto/fields.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace kernelserve {

const FieldIndex& FieldIndex::Of(const Message& message) {
  static std::mutex mutex;
  // Never freed, since threads may outlive statics.
  static auto& known = *new std::map<const google::protobuf::Descriptor*, FieldIndex>;
  const google::protobuf::Descriptor* type = message.GetDescriptor();
  const std::lock_guard lock(mutex);
  return known.try_emplace(type, message).first->second;
}

FieldIndex::FieldIndex(const Message& message) : reflection_(message.GetReflection()) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const Field* field = type.field(i);
    if (field->cpp_type() == Field::CPPTYPE_ENUM && !field->is_repeated())
      single_enums_.push_back(field);
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
    if (field->real_containing_oneof() == nullptr) {
      messages_.push_back(field);
    } else if (std::ranges::count(oneofs_, field->real_containing_oneof()) == 0) {
      oneofs_.push_back(field->real_containing_oneof());
    }
  }
}

void FieldIndex::ForEachChild(
    const Message& parent, absl::FunctionRef<void(const Field&, int, const Message&)> visit) const {
  for (const Field* field : messages_) {
    if (field->is_repeated()) {
      for (int i = 0, size = reflection_->FieldSize(parent, field); i < size; ++i)
        visit(*field, i, reflection_->GetRepeatedMessage(parent, field, i));
    } else if (reflection_->HasField(parent, field)) {
      visit(*field, 0, reflection_->GetMessage(parent, field));
    }
  }
  for (const google::protobuf::OneofDescriptor* oneof : oneofs_) {
    const Field* field = reflection_->GetOneofFieldDescriptor(parent, oneof);
    if (field != nullptr && field->cpp_type() == Field::CPPTYPE_MESSAGE)
      visit(*field, 0, reflection_->GetMessage(parent, field));
  }
}

}  // namespace kernelserve
