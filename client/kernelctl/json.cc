#include "client/kernelctl/json.h"

#include <iostream>
#include <string>

#include "client/kernelctl/text.h"

namespace kernelserve::ctl {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// `index` is ignored unless the field is repeated.
Json Element(const Message& message, const FieldDescriptor* field, int index) {
  using R = google::protobuf::Reflection;
  const R* reflection = message.GetReflection();
  const auto get = [&](auto single, auto repeated) {
    return field->is_repeated() ? (reflection->*repeated)(message, field, index)
                                : (reflection->*single)(message, field);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&R::GetBool, &R::GetRepeatedBool);
    case FieldDescriptor::CPPTYPE_INT32:
      return get(&R::GetInt32, &R::GetRepeatedInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return get(&R::GetInt64, &R::GetRepeatedInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return get(&R::GetUInt32, &R::GetRepeatedUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return get(&R::GetUInt64, &R::GetRepeatedUInt64);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return get(&R::GetFloat, &R::GetRepeatedFloat);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&R::GetDouble, &R::GetRepeatedDouble);
    case FieldDescriptor::CPPTYPE_STRING:
      return get(&R::GetString, &R::GetRepeatedString);
    case FieldDescriptor::CPPTYPE_ENUM:
      return ShortName(*field->enum_type(), get(&R::GetEnumValue, &R::GetRepeatedEnumValue));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(field->is_repeated() ? reflection->GetRepeatedMessage(message, field, index)
                                         : reflection->GetMessage(message, field));
  }
  return nullptr;
}

}  // namespace

Json ToJson(const Message& message) {
  Json object = Json::object();
  for (int n = 0; n < message.GetDescriptor()->field_count(); ++n) {
    const FieldDescriptor* field = message.GetDescriptor()->field(n);
    if (!field->is_repeated()) {
      object[field->name()] = Element(message, field, 0);
      continue;
    }
    Json& list = object[field->name()] = Json::array();
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      list.push_back(Element(message, field, i));
    }
  }
  return object;
}

Json ToJson(const absl::Status& status) {
  return {{"code", absl::StatusCodeToString(status.code())},
          {"message", std::string(status.message())}};
}

void PrintJson(const Json& json) {
  std::cout << json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace kernelserve::ctl
