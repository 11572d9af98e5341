#include "engine/wire/options.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <unordered_set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/core/status.h"
#include "engine/ops/attention/attention.h"
#include "engine/ops/host/call.h"
#include "engine/ops/sample/sample.h"
#include "engine/wire/tensor.h"

namespace kernelserve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// A field of a row that is more than a tensor, beside the message's.
struct Binding {
  const Field* field;
  const FieldDescriptor* wire;
  std::vector<int> choices;  // By the enum's number; -1 if the row has no such choice.
};

// What would otherwise be looked up by name for each op.
struct Kind {
  const FieldDescriptor* field = nullptr;
  const Reflection* reflection = nullptr;  // Of the op's own message.
  const OpDefinition* definition = nullptr;
  std::vector<Binding> bindings;
  std::vector<const FieldDescriptor*> of_other_ops;  // That share the message.
  const FieldDescriptor* weight = nullptr;
};

// The protos and the table are built together, so this is a programmer's mistake.
[[noreturn]] void Mismatch(const std::string& what) {
  std::cerr << "ops.proto and the table of ops disagree: " << what << '\n';
  std::abort();
}

// LAYOUT_BSHD is the choice "bshd".
std::vector<int> ChoicesByNumber(const Field& field, const google::protobuf::EnumDescriptor& type) {
  const size_t prefix = type.value(0)->name().size() - absl::string_view("UNSPECIFIED").size();
  std::vector<int> choices;
  for (int i = 1; i < type.value_count(); ++i) {
    const auto found = std::ranges::find(
        field.choices, absl::AsciiStrToLower(type.value(i)->name().substr(prefix)));
    choices.resize(std::max<size_t>(choices.size(), type.value(i)->number() + 1), -1);
    if (found != field.choices.end())
      choices[type.value(i)->number()] = static_cast<int>(found - field.choices.begin());
  }
  return choices;
}

Kind KindOf(const FieldDescriptor& of_op) {
  const google::protobuf::Descriptor& type = *of_op.message_type();
  Kind kind{
      &of_op,
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type)->GetReflection(),
      FindOp(of_op.name())};
  if (kind.definition == nullptr) Mismatch(of_op.name() + " has no row");
  const Fields& fields = kind.definition->row().fields;
  Op prototype = kind.definition->Prototype();
  for (const Field& field : fields) {
    const FieldDescriptor* wire = type.FindFieldByName(std::string(field.name));
    if (wire == nullptr) Mismatch(absl::StrCat(type.name(), " has no field ", field.name));
    if (kind.definition->Member(prototype.state(), field) == WeightSlotOf(prototype).bytes)
      kind.weight = wire;
    if (field.kind == Field::Kind::kTensor) continue;
    kind.bindings.push_back({&field, wire});
    if (wire->enum_type() != nullptr)
      kind.bindings.back().choices = ChoicesByNumber(field, *wire->enum_type());
  }
  constexpr int kRoutingFields = 3;  // backend, device and warm_up.
  for (int i = kRoutingFields; i < type.field_count(); ++i) {
    if (std::ranges::count(fields, absl::string_view(type.field(i)->name()), &Field::name) == 0)
      kind.of_other_ops.push_back(type.field(i));
  }
  return kind;
}

const Kind& KindOf(const v1::Op& message) {
  static const std::vector<Kind>& by_number = *[] {
    auto* const kinds = new std::vector<Kind>;  // Never freed, since threads may outlive statics.
    for (int i = 0; i < v1::Op::GetDescriptor()->field_count(); ++i) {
      const FieldDescriptor& field = *v1::Op::GetDescriptor()->field(i);
      kinds->resize(std::max<size_t>(kinds->size(), field.number() + 1));
      (*kinds)[field.number()] = KindOf(field);
    }
    return kinds;
  }();
  return by_number[message.kind_case()];
}

const Message& FieldsOf(const v1::Op& message, const Kind& kind) {
  static const Reflection& reflection = *v1::Op::GetReflection();
  return reflection.GetMessage(message, kind.field);
}

bool IsSet(const Reflection& reflection, const Message& message, const FieldDescriptor* field) {
  return field->is_repeated() ? reflection.FieldSize(message, field) > 0
                              : reflection.HasField(message, field);
}

// Of a field that holds bools or numbers. `index` is for a repeated one.
AttributeValue Read(const Reflection& r, const Message& m, const FieldDescriptor* f, int index) {
  const bool listed = f->is_repeated();
  switch (f->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return listed ? r.GetRepeatedBool(m, f, index) : r.GetBool(m, f);
    case FieldDescriptor::CPPTYPE_INT64:
      return listed ? r.GetRepeatedInt64(m, f, index) : r.GetInt64(m, f);
    case FieldDescriptor::CPPTYPE_UINT64:
      return listed ? r.GetRepeatedUInt64(m, f, index) : r.GetUInt64(m, f);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return double{listed ? r.GetRepeatedFloat(m, f, index) : r.GetFloat(m, f)};
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return listed ? r.GetRepeatedDouble(m, f, index) : r.GetDouble(m, f);
    default:
      Mismatch(f->full_name() + " has a type that no attribute has");
  }
}

absl::Status SetAttribute(const Binding& binding, const Reflection& reflection,
                          const Message& message, void* member) {
  const FieldDescriptor* wire = binding.wire;
  absl::InlinedVector<AttributeValue, kMaxRank> values;
  if (wire->cpp_type() == FieldDescriptor::CPPTYPE_ENUM) {
    const int number = reflection.GetEnumValue(message, wire);
    if (number < 0 || number >= std::ssize(binding.choices) || binding.choices[number] < 0)
      return Invalid(wire->name(), " is ", reflection.GetEnum(message, wire)->name(),
                     ", which this op does not take");
    values.emplace_back(int64_t{binding.choices[number]});
  } else if (wire->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
    const Message& parts = reflection.GetMessage(message, wire);
    for (int i = 0; i < wire->message_type()->field_count(); ++i) {
      const FieldDescriptor* part = wire->message_type()->field(i);
      values.push_back(parts.GetReflection()->HasField(parts, part)
                           ? Read(*parts.GetReflection(), parts, part, 0)
                           : AttributeValue());
    }
  } else {
    const int count = wire->is_repeated() ? reflection.FieldSize(message, wire) : 1;
    values.reserve(count);
    for (int i = 0; i < count; ++i) values.push_back(Read(reflection, message, wire, i));
  }
  binding.field->set(member, values);
  return absl::OkStatus();
}

absl::Status Bind(const Binding& binding, const Reflection& reflection, const Message& message,
                  void* member) {
  if (binding.field->kind == Field::Kind::kAttribute)
    return SetAttribute(binding, reflection, message, member);
  if (binding.field->kind == Field::Kind::kTensorList) {
    static_cast<std::vector<Tensor>*>(member)->resize(
        std::min(reflection.FieldSize(message, binding.wire), kLongestTensorList));
    return absl::OkStatus();
  }
  const auto& operand =
      static_cast<const v1::Tensor&>(reflection.GetMessage(message, binding.wire));
  if (!operand.has_number()) return absl::OkStatus();
  KS_ASSIGN_OR_RETURN(static_cast<TensorOrNumber*>(member)->number,
                      NumberFromWire(binding.field->name, operand));
  return absl::OkStatus();
}

// Keeps the first error in `status`, and goes on.
Op Convert(const v1::Op& message, absl::Status& status) {
  const Kind& kind = KindOf(message);
  const Message& fields = FieldsOf(message, kind);
  Op op = kind.definition->Prototype();
  for (const FieldDescriptor* field : kind.of_other_ops) {
    if (IsSet(*kind.reflection, fields, field))
      status.Update(Invalid(field->name(), " is set, but ", Name(op), " has no such field"));
  }
  for (const Binding& binding : kind.bindings) {
    if (IsSet(*kind.reflection, fields, binding.wire))
      status.Update(Bind(binding, *kind.reflection, fields,
                         kind.definition->Member(op.state(), *binding.field)));
  }
  return op;
}

}  // namespace

const OpDefinition& DefinitionOf(const v1::Op& message) { return *KindOf(message).definition; }

absl::StatusOr<Op> OptionsFromWire(const v1::Op& message) {
  absl::Status status;
  Op op = Convert(message, status);
  KS_RETURN_IF_ERROR(status);
  return op;
}

Op OutlineFromWire(const v1::Op& message) {
  absl::Status ignored;
  return Convert(message, ignored);
}

absl::string_view WeightField(const v1::Op& message) {
  const FieldDescriptor* field = KindOf(message).weight;
  return field == nullptr ? absl::string_view() : field->name();
}

const v1::Tensor* PackedWeightOf(const v1::Op& message) {
  const Kind& kind = KindOf(message);
  if (kind.weight == nullptr) return nullptr;
  const auto& weight = static_cast<const v1::Tensor&>(
      kind.reflection->GetMessage(FieldsOf(message, kind), kind.weight));
  return weight.dtype() == v1::DTYPE_PACKED ? &weight : nullptr;
}

int64_t MissingSeeds(const Op& op) {
  if (const auto* attention = GetIf<Attention>(&op)) {
    return attention->dropout > 0 && !attention->seed && !attention->seeds.present() ? 1 : 0;
  }
  if (const auto* call = GetIf<host::Call>(&op)) return call->needs_seed() ? 1 : 0;
  const auto* sample = GetIf<Sample>(&op);
  if (sample == nullptr || sample->seeds.present()) return 0;
  return sample->seed.empty() || !sample->unseeded_rows.empty() ? sample->logits.shape[0] : 0;
}

void KeepGivenSeeds(const v1::SampleOp& given, google::protobuf::RepeatedField<uint64_t>& seeds) {
  if (given.unseeded_rows().empty()) return;
  const std::unordered_set<int64_t> unseeded(given.unseeded_rows().begin(),
                                             given.unseeded_rows().end());
  for (int row = 0; row < seeds.size(); ++row) {
    if (!unseeded.contains(row)) seeds[row] = given.seed(given.seed_size() == 1 ? 0 : row);
  }
}

void SetSeeds(const google::protobuf::RepeatedField<uint64_t>& seeds, v1::Op& message) {
  if (message.has_sample()) {
    *message.mutable_sample()->mutable_seed() = seeds;
    return;
  }
  const Kind& kind = KindOf(message);
  kind.reflection->SetUInt64(v1::Op::GetReflection()->MutableMessage(&message, kind.field),
                             kind.field->message_type()->FindFieldByName("seed"), seeds[0]);
}

}  // namespace kernelserve
