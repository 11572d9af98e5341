#include "proto/fields.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace kernelserve {

const FieldIndex& FieldIndex::Of(const Message& message) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return FindOrBuild(message);
}

const FieldIndex& FieldIndex::FindOrBuild(const Message& message) {
  // Never freed, since threads may outlive statics.
  static auto& known = *new std::map<const google::protobuf::Descriptor*, FieldIndex>;
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const auto [entry, is_new] = known.try_emplace(&type);
  FieldIndex& index = entry->second;
  if (!is_new) return index;

  index.reflection_ = message.GetReflection();
  index.children_.resize(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) {
    const Field* field = type.field(i);
    if (field->cpp_type() == Field::CPPTYPE_ENUM && !field->is_repeated())
      index.single_enums_.push_back(field);
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
    index.children_[i] =
        &FindOrBuild(*index.reflection_->GetMessageFactory()->GetPrototype(field->message_type()));
    if (field->real_containing_oneof() == nullptr) {
      (field->is_repeated() ? index.lists_ : index.single_messages_).push_back(field);
    } else if (std::ranges::count(index.oneofs_, field->real_containing_oneof()) == 0) {
      index.oneofs_.push_back(field->real_containing_oneof());
    }
  }
  return index;
}

}  // namespace kernelserve
