#include "client/kernelctl/ops/op_flags.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/kernelctl/text.h"
#include "engine/core/status.h"
#include "engine/wire/options.h"

namespace kernelserve::ctl {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

const FieldDescriptor* KindField(const v1::Op& op) {
  return v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
}

Message& MutableKind(v1::Op& op) {
  return *v1::Op::GetReflection()->MutableMessage(&op, KindField(op));
}

std::string ElementSyntax(const FieldDescriptor& field) {
  std::vector<std::string> parts;
  if (const auto* type = field.enum_type()) {
    for (int i = 1; i < type->value_count(); ++i) parts.push_back(ShortName(*type->value(i)));
    return absl::StrJoin(parts, "|");
  }
  if (const auto* type = field.message_type()) {
    for (int i = 0; i < type->field_count(); ++i) parts.push_back(type->field(i)->name());
    return absl::AsciiStrToUpper(absl::StrJoin(parts, ","));
  }
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) return "NAME";
  return absl::AsciiStrToUpper(field.cpp_type_name());
}

std::string Syntax(const FieldDescriptor& field) {
  return ElementSyntax(field) + (field.is_repeated() ? ",..." : "");
}

// Abseil's parsers take a number past the type's range as infinity, or as 0.
template <typename T>
bool ParseReal(absl::string_view text, T* value) {
  text = absl::StripPrefix(absl::StripAsciiWhitespace(text), "+");
  const auto [end, error] = std::from_chars(text.begin(), text.end(), *value);
  return error == std::errc() && end == text.end();
}

// Parses text into one field. Each method returns whether the text was well formed.
class FieldWriter {
 public:
  FieldWriter(Message& message, const FieldDescriptor* field)
      : message_(&message), field_(field), reflection_(message.GetReflection()) {}

  bool Write(absl::string_view text) const {
    if (!field_->is_repeated()) return WriteElement(text);
    for (const absl::string_view element : absl::StrSplit(text, ',')) {
      if (!WriteElement(element)) return false;
    }
    return true;
  }

 private:
  template <typename T>
  using Setter = void (Reflection::*)(Message*, const FieldDescriptor*, T) const;

  template <typename T>
  void Store(T value, Setter<T> set, Setter<T> add) const {
    (reflection_->*(field_->is_repeated() ? add : set))(message_, field_, std::move(value));
  }

  template <typename T>
  bool Parse(absl::string_view text, bool (*parse)(absl::string_view, T*), Setter<T> set,
             Setter<T> add) const {
    T value{};
    if (!parse(text, &value)) return false;
    Store(value, set, add);
    return true;
  }

  bool WriteElement(absl::string_view text) const {
    using R = Reflection;
    switch (field_->cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL:
        return Parse<bool>(text, absl::SimpleAtob, &R::SetBool, &R::AddBool);
      case FieldDescriptor::CPPTYPE_INT32:
        return Parse<int32_t>(text, absl::SimpleAtoi, &R::SetInt32, &R::AddInt32);
      case FieldDescriptor::CPPTYPE_INT64:
        return Parse<int64_t>(text, absl::SimpleAtoi, &R::SetInt64, &R::AddInt64);
      case FieldDescriptor::CPPTYPE_UINT32:
        return Parse<uint32_t>(text, absl::SimpleAtoi, &R::SetUInt32, &R::AddUInt32);
      case FieldDescriptor::CPPTYPE_UINT64:
        return Parse<uint64_t>(text, absl::SimpleAtoi, &R::SetUInt64, &R::AddUInt64);
      case FieldDescriptor::CPPTYPE_FLOAT:
        return Parse<float>(text, ParseReal, &R::SetFloat, &R::AddFloat);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return Parse<double>(text, ParseReal, &R::SetDouble, &R::AddDouble);
      case FieldDescriptor::CPPTYPE_STRING:
        Store(std::string(text), &R::SetString, &R::AddString);
        return true;
      case FieldDescriptor::CPPTYPE_ENUM:
        return WriteEnum(text);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return !field_->is_repeated() && WriteMessage(text);
    }
    return false;
  }

  bool WriteEnum(absl::string_view text) const {
    const google::protobuf::EnumDescriptor& type = *field_->enum_type();
    for (int i = 1; i < type.value_count(); ++i) {
      if (ShortName(*type.value(i)) != text) continue;
      Store(type.value(i), &Reflection::SetEnum, &Reflection::AddEnum);
      return true;
    }
    return false;
  }

  // One part for each field, in order; an empty part leaves its field unset.
  bool WriteMessage(absl::string_view text) const {
    const std::vector<absl::string_view> parts = absl::StrSplit(text, ',');
    const google::protobuf::Descriptor& type = *field_->message_type();
    if (std::ssize(parts) != type.field_count()) return false;
    Message& nested = *reflection_->MutableMessage(message_, field_);
    for (int i = 0; i < type.field_count(); ++i) {
      if (!parts[i].empty() && !FieldWriter(nested, type.field(i)).Write(parts[i])) return false;
    }
    return true;
  }

  Message* message_;
  const FieldDescriptor* field_;
  const Reflection* reflection_;
};

}  // namespace

std::vector<std::string> OpNames() {
  std::vector<std::string> names;
  for (const OpDefinition* op : AllOps()) {
    if (!op->row().example.empty()) names.emplace_back(op->name());
  }
  std::ranges::sort(names);
  return names;
}

v1::Op EmptyOp(const std::string& name) {
  v1::Op op;
  v1::Op::GetReflection()->MutableMessage(&op, v1::Op::descriptor()->FindFieldByName(name));
  return op;
}

std::vector<OpFlag> OpFlags(const v1::Op& op) {
  using Kind = OpFlag::Kind;
  std::vector<OpFlag> flags;
  const google::protobuf::Descriptor& type = *KindField(op)->message_type();
  const auto add_option = [&](const std::string& name) {
    const FieldDescriptor& field = *type.FindFieldByName(name);
    const bool is_switch = field.type() == FieldDescriptor::TYPE_BOOL && !field.is_repeated();
    // No op takes every dtype, and the list would fill two lines.
    const std::string syntax =
        field.enum_type() == v1::Dtype_descriptor() ? "DTYPE" : Syntax(field);
    flags.push_back({name, is_switch ? Kind::kSwitch : Kind::kValue, syntax});
  };
  for (const char* routing : {"backend", "device", "warm_up"}) add_option(routing);
  for (const Field& field : DefinitionOf(op).row().fields) {
    if (field.needs_cache || field.role == Role::kUpdate) continue;
    if (field.kind == Field::Kind::kAttribute) {
      add_option(std::string(field.name));
    } else {
      flags.push_back({.name = std::string(field.name),
                       .kind = field.role == Role::kInput ? Kind::kInput : Kind::kOutput,
                       .takes_number = field.kind == Field::Kind::kTensorOrNumber});
    }
  }
  return flags;
}

std::optional<std::string> WeightInput(const v1::Op& op) {
  const absl::string_view name = WeightField(op);
  return name.empty() ? std::nullopt : std::optional(std::string(name));
}

bool IsSpeltAsNumber(absl::string_view text) {
  return ParseNumber(text).ok() ||
         (text.find_first_not_of("+-0123456789.,_eEj") == absl::string_view::npos &&
          text.find_first_of("+-0123456789.") == 0 &&
          text.find_first_of("0123456789") < text.size());
}

absl::StatusOr<v1::Number> ParseNumber(absl::string_view text) {
  v1::Number number;
  const std::string lower = absl::AsciiStrToLower(text);
  if (lower == "true" || lower == "false") {
    number.set_boolean(lower == "true");
    return number;
  }
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) {
    number.set_integer(integer);
    return number;
  }
  // An integer past int64 must not become a float, which would change the result's dtype.
  const bool is_integer = text.find_first_not_of("+-0123456789") == absl::string_view::npos;
  if (double real = 0; !is_integer && ParseReal(text, &real)) {
    number.set_real(real);
    return number;
  }
  if (absl::string_view parts = text; absl::ConsumeSuffix(&parts, "j")) {
    for (size_t sign = 0; sign < parts.size(); sign = parts.find_first_of("+-", sign + 1)) {
      double real = 0, imaginary = 0;
      if ((sign == 0 || ParseReal(parts.substr(0, sign), &real)) &&
          ParseReal(parts.substr(sign), &imaginary)) {
        number.set_real(real);
        number.set_imaginary(imaginary);
        return number;
      }
    }
  }
  return Invalid(
      "expected a number that int64 or float64 holds, such as 2, 0.5 or 1+2j; "
      "a file of that name needs ./ before it");
}

absl::Status SetOption(v1::Op& op, const std::string& name, absl::string_view text) {
  const FieldDescriptor* field = KindField(op)->message_type()->FindFieldByName(name);
  if (FieldWriter(MutableKind(op), field).Write(text)) return absl::OkStatus();
  double number = 0;
  const bool too_far =
      field->cpp_type() == FieldDescriptor::CPPTYPE_FLOAT && absl::SimpleAtod(text, &number);
  return Invalid("expected ", Syntax(*field), " but got ", Quoted(text),
                 too_far ? ", which does not fit in float32" : "");
}

void RequestOutput(v1::Op& op, const std::string& output) {
  Message& kind = MutableKind(op);
  const std::string option = output.starts_with("row_") ? "return_stats" : "return_" + output;
  if (const auto* field = kind.GetDescriptor()->FindFieldByName(option)) {
    kind.GetReflection()->SetBool(&kind, field, true);
  }
}

v1::Tensor& MutableTensor(v1::Op& op, absl::string_view name) {
  Message& kind = MutableKind(op);
  const FieldDescriptor* field = kind.GetDescriptor()->FindFieldByName(std::string(name));
  return dynamic_cast<v1::Tensor&>(*kind.GetReflection()->MutableMessage(&kind, field));
}

std::string RequestedDevice(const v1::Op& op) {
  const Message& kind = v1::Op::GetReflection()->GetMessage(op, KindField(op));
  return kind.GetReflection()->GetString(kind, kind.GetDescriptor()->FindFieldByName("device"));
}

}  // namespace kernelserve::ctl
