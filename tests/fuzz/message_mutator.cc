#include "tests/fuzz/message_mutator.h"

#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cpp/tensor.h"

namespace kernelserve {
namespace {

using google::protobuf::Reflection;
using Field = MessageMutator::Field;
using Message = MessageMutator::Message;

constexpr size_t kLargestInlineTensor = 1 << 16;
constexpr int kAppend = -1;

// Sets a plain field, or an entry of a repeated one.
template <typename T>
void Store(Message& message, const Field& field, int index, T value,
           void (Reflection::*set)(Message*, const Field*, T) const,
           void (Reflection::*add)(Message*, const Field*, T) const) {
  const Reflection& reflection = *message.GetReflection();
  (reflection.*(field.is_repeated() ? add : set))(&message, &field, std::move(value));
  if (field.is_repeated() && index != kAppend) {
    reflection.SwapElements(&message, &field, index, reflection.FieldSize(message, &field) - 1);
    reflection.RemoveLast(&message, &field);
  }
}

Message& Child(Message& message, const Field& field, int index) {
  const Reflection& reflection = *message.GetReflection();
  if (!field.is_repeated()) return *reflection.MutableMessage(&message, &field);
  return index == kAppend ? *reflection.AddMessage(&message, &field)
                          : *reflection.MutableRepeatedMessage(&message, &field, index);
}

std::vector<const Field*> PresentFields(const Message& message) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

std::vector<v1::Tensor> TensorsOf(const Message& message) {
  const Reflection& reflection = *message.GetReflection();
  std::vector<v1::Tensor> tensors;
  for (const Field* field : PresentFields(message)) {
    if (field->message_type() != v1::Tensor::descriptor()) continue;
    tensors.emplace_back().CopyFrom(field->is_repeated()
                                        ? reflection.GetRepeatedMessage(message, field, 0)
                                        : reflection.GetMessage(message, field));
  }
  std::erase_if(tensors, [](const v1::Tensor& tensor) { return tensor.ByteSizeLong() == 0; });
  return tensors;
}

// Each list of numbers in square brackets.
std::vector<std::vector<int64_t>> ShapesIn(absl::string_view text) {
  std::vector<std::vector<int64_t>> shapes;
  for (const absl::string_view rest : absl::StrSplit(text, " [")) {
    std::vector<int64_t> shape;
    for (const absl::string_view size : absl::StrSplit(rest.substr(0, rest.find(']')), ',')) {
      if (int64_t number = 0; absl::SimpleAtoi(size, &number)) shape.push_back(number);
    }
    if (!shape.empty()) shapes.push_back(std::move(shape));
  }
  return shapes;
}

}  // namespace

void MessageMutator::Mutate(Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  if (type.field_count() == 0 || dice_.OneIn(500)) {
    message.GetReflection()->MutableUnknownFields(&message)->AddVarint(9000, dice_.Bits());
    return;
  }
  const std::vector<const Field*> present = PresentFields(message);
  Change(message, !present.empty() && dice_.OneIn(2)
                      ? *dice_.Pick(present)
                      : *type.field(dice_.Below(type.field_count())));
}

void MessageMutator::Repair(Message& message, absl::string_view error) {
  std::vector<const Field*> named;
  for (const absl::string_view word : absl::StrSplit(error, absl::ByAnyChar(" .,:;[]()'"))) {
    const Field* field = message.GetDescriptor()->FindFieldByName(std::string(word));
    if (field != nullptr) named.push_back(field);
  }
  hinted_shapes_ = ShapesIn(error);
  if (named.empty()) return Mutate(message);
  Change(message, dice_.OneIn(2) ? *named.front() : *dice_.Pick(named));
}

void MessageMutator::Change(Message& message, const Field& field) {
  const Reflection& reflection = *message.GetReflection();
  if (dice_.OneIn(12)) return reflection.ClearField(&message, &field);
  const int size = field.is_repeated() ? reflection.FieldSize(message, &field) : 0;
  if (size > 0 && dice_.OneIn(6)) return reflection.RemoveLast(&message, &field);
  Assign(message, field, size == 0 || dice_.OneIn(3) ? kAppend : dice_.Below(size));
}

void MessageMutator::Assign(Message& message, const Field& field, int index) {
  using R = Reflection;
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return Store<int32_t>(message, field, index, Integer(), &R::SetInt32, &R::AddInt32);
    case Field::CPPTYPE_INT64:
      return Store<int64_t>(message, field, index, Integer(), &R::SetInt64, &R::AddInt64);
    case Field::CPPTYPE_UINT32:
      return Store<uint32_t>(message, field, index, Integer(), &R::SetUInt32, &R::AddUInt32);
    case Field::CPPTYPE_UINT64:
      return Store<uint64_t>(message, field, index, Integer(), &R::SetUInt64, &R::AddUInt64);
    case Field::CPPTYPE_DOUBLE:
      return Store<double>(message, field, index, Real(), &R::SetDouble, &R::AddDouble);
    case Field::CPPTYPE_FLOAT:
      return Store<float>(message, field, index, Real(), &R::SetFloat, &R::AddFloat);
    case Field::CPPTYPE_BOOL:
      return Store<bool>(message, field, index, !dice_.OneIn(3), &R::SetBool, &R::AddBool);
    case Field::CPPTYPE_ENUM:
      return Store<int>(message, field, index, EnumNumber(field), &R::SetEnumValue,
                        &R::AddEnumValue);
    case Field::CPPTYPE_STRING:
      return Store<std::string>(message, field, index, dice_.Pick(vocabulary_.words), &R::SetString,
                                &R::AddString);
    case Field::CPPTYPE_MESSAGE:
      break;
  }
  Message& child = Child(message, field, index);
  if (auto* tensor = dynamic_cast<v1::Tensor*>(&child); tensor != nullptr && !dice_.OneIn(10)) {
    return AssignTensor(message, *tensor);
  }
  Mutate(child);
}

// An op's tensors mostly agree in dtype and in some sizes, so a new one starts as a copy.
void MessageMutator::AssignTensor(const Message& owner, v1::Tensor& tensor) {
  const std::vector<v1::Tensor> others = TensorsOf(owner);
  const bool is_new = tensor.ByteSizeLong() == 0;
  if (!others.empty() && (is_new || dice_.OneIn(3))) tensor = dice_.Pick(others);
  if (tensor.dtype() == v1::DTYPE_UNSPECIFIED || dice_.OneIn(4)) {
    const auto any =
        static_cast<v1::Dtype>(EnumNumber(*v1::Tensor::descriptor()->FindFieldByName("dtype")));
    tensor.set_dtype(dice_.Pick(std::array{v1::DTYPE_FLOAT32, v1::DTYPE_INT32, any}));
  }
  if (others.empty() || dice_.OneIn(2)) Reshape(tensor);
  Place(tensor);
}

void MessageMutator::Reshape(v1::Tensor& tensor) {
  auto& shape = *tensor.mutable_shape();
  if (!hinted_shapes_.empty() && dice_.OneIn(2)) {
    const std::vector<int64_t> hint = dice_.Pick(hinted_shapes_);
    shape.Assign(hint.begin(), hint.end());
  } else if (shape.empty() || dice_.OneIn(2)) {
    const int64_t size = dice_.Pick(std::array{1, 2, 2, 4});
    if (dice_.OneIn(2)) shape.Clear();
    shape.Resize(dice_.Below(6), size);
  } else {
    shape[dice_.Below(shape.size())] =
        dice_.Pick(std::array{0, 1, 1, 2, 3, 4, 16, 17, 32, 64, 256});
  }
}

void MessageMutator::Place(v1::Tensor& tensor) {
  tensor.clear_strides();
  tensor.clear_offset();
  if (dice_.OneIn(40)) {
    if (dice_.OneIn(2)) tensor.Clear();  // A name alone takes its dtype and shape from elsewhere.
    tensor.set_name("x");
    return;
  }
  const size_t bytes = client::DenseBytes(tensor.dtype(), tensor.shape()).value_or(0);
  if (bytes <= kLargestInlineTensor && dice_.OneIn(2)) {
    // Zeros and small numbers are valid as indices, and noise holds NaNs and wild ones.
    std::string& data = *tensor.mutable_data() = std::string(bytes, '\0');
    const int style = dice_.Below(4);
    for (size_t at = 0; style > 0 && at + sizeof(int32_t) <= bytes; at += sizeof(int32_t)) {
      const auto word = static_cast<int32_t>(style == 1   ? dice_.Bits()
                                             : style == 2 ? Integer()
                                                          : at / 4);
      std::memcpy(&data[at], &word, sizeof(word));
    }
    return;
  }
  dice_.OneIn(2) ? tensor.set_buffer_id(vocabulary_.buffer_id)
                 : tensor.set_resident_id(vocabulary_.resident_id);
  tensor.set_offset(int64_t{dice_.Below(64)} * (dice_.OneIn(8) ? 4 : 4096));
  if (!dice_.OneIn(5)) return;
  for (int i = 0; i < tensor.shape_size(); ++i) tensor.add_strides(dice_.Below(24) - 4);
}

int64_t MessageMutator::Integer() { return dice_.OneIn(6) ? dice_.Extreme() : dice_.Below(6) - 1; }

double MessageMutator::Real() {
  constexpr std::array<double, 8> kExtremes = {NAN,  INFINITY, -INFINITY, -1,
                                               -0.0, 1e-42,    3e38,      -3e38};
  return dice_.OneIn(4) ? dice_.Pick(kExtremes) : dice_.Below(9) / 4.0;
}

int MessageMutator::EnumNumber(const Field& field) {
  const google::protobuf::EnumDescriptor& type = *field.enum_type();
  return dice_.OneIn(30) ? static_cast<int>(dice_.Extreme())
                         : type.value(dice_.Below(type.value_count()))->number();
}

}  // namespace kernelserve
