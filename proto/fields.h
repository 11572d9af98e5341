#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <vector>

namespace kernelserve {

// The fields of a message's type that a walk cares about. Reflection's own walk asks after every
// field, which is slow beside a small op.
class FieldIndex {
 public:
  using Field = google::protobuf::FieldDescriptor;
  using Message = google::protobuf::Message;

  // For a generated type. Thread-safe.
  static const FieldIndex& Of(const Message& message);
  template <typename Type>
  static const FieldIndex& Of() {
    static const FieldIndex& index = Of(Type::default_instance());
    return index;
  }

  struct Child {
    const Field& field;
    int place_in_list;
    const Message& message;
    const FieldIndex& fields;

    // Null if it is of another type.
    template <typename Type>
    const Type* As() const {
      return &fields == &Of<Type>() ? static_cast<const Type*>(&message) : nullptr;
    }
  };

  const google::protobuf::Reflection& reflection() const { return *reflection_; }
  const std::vector<const Field*>& single_enums() const { return single_enums_; }

  // For a field that holds messages.
  const FieldIndex& Inside(const Field& field) const { return *children_[field.index()]; }

  // Asks `test` of each message that `parent` itself holds, until it says yes. Protobuf
  // copies a map to show it this way, so read one that may hold inline data directly.
  template <typename Test>
  bool AnyChild(const Message& parent, Test test) const {
    const auto test_single = [&](const Field& field) {
      return test(Child{field, 0, reflection_->GetMessage(parent, &field), Inside(field)});
    };
    for (const Field* field : single_messages_) {
      if (reflection_->HasField(parent, field) && test_single(*field)) return true;
    }
    for (const Field* field : lists_) {
      for (int i = 0, size = reflection_->FieldSize(parent, field); i < size; ++i) {
        const Message& child = reflection_->GetRepeatedMessage(parent, field, i);
        if (test(Child{*field, i, child, Inside(*field)})) return true;
      }
    }
    for (const google::protobuf::OneofDescriptor* oneof : oneofs_) {
      const Field* field = reflection_->GetOneofFieldDescriptor(parent, oneof);
      if (field != nullptr && children_[field->index()] != nullptr && test_single(*field))
        return true;
    }
    return false;
  }

 private:
  static const FieldIndex& FindOrBuild(const Message& message);

  const google::protobuf::Reflection* reflection_ = nullptr;
  std::vector<const Field*> single_enums_;
  std::vector<const Field*> single_messages_, lists_;             // Not in a oneof.
  std::vector<const google::protobuf::OneofDescriptor*> oneofs_;  // That can hold a message.
  std::vector<const FieldIndex*> children_;                       // By field; null for a scalar.
};

}  // namespace kernelserve
