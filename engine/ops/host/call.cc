// A call's arguments: how they are found, and the checks that their Spec asks for.
#include "engine/ops/host/call.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "absl/strings/str_split.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/reduction/dimensions.h"

namespace kernelserve::host {
namespace {

absl::Status CheckDType(const Call& call, const Argument& argument, absl::string_view field,
                        DType dtype) {
  KS_RETURN_IF_ERROR(RequireArithmetic(field, dtype));
  if ((argument.kinds >> static_cast<int>(KindOf(dtype)) & 1) != 0) return absl::OkStatus();
  return Invalid(field, " is ", Name(dtype), ", which ", call.name(), " does not take");
}

absl::Status CheckTensor(const Call& call, const Argument& argument) {
  const Tensor& tensor = call[argument.name];
  if (!tensor.present()) return absl::OkStatus();
  const std::string field = absl::StrCat(argument.name, ".dtype");
  if (argument.kind == Argument::kIndices && tensor.dtype != DType::kInt32 &&
      tensor.dtype != DType::kInt64)
    return Invalid(field, " is ", Name(tensor.dtype), "; send int32 or int64");
  KS_RETURN_IF_ERROR(CheckDType(call, argument, field, tensor.dtype));
  if (!argument.has_first_dtype) return absl::OkStatus();
  return RequireSameDType(argument.name, tensor, call.spec().arguments.begin()->name, call.first());
}

absl::Status CheckRange(const Argument& argument, absl::string_view verb, double value) {
  const bool is_free = argument.least == -kInf && argument.most == kInf;
  if (is_free || (value >= argument.least && value <= argument.most)) return absl::OkStatus();
  return Invalid(argument.name, verb, value, "; it must be ",
                 argument.most == kInf
                     ? absl::StrCat(argument.least, " or more")
                     : absl::StrCat("from ", argument.least, " to ", argument.most));
}

absl::Status CheckAttribute(const Call& call, const Argument& argument) {
  const Dims& integers = call.integers(argument.name);
  if (argument.kind == Argument::kDimension || argument.kind == Argument::kDimensions) {
    return CheckDimensions(argument.name, integers, call.spec().arguments.begin()->name,
                           call.first().rank());
  }
  if (!call.has(argument.name)) return absl::OkStatus();
  if (argument.kind == Argument::kReal)
    return CheckRange(argument, " is ", call.real(argument.name));
  if (argument.kind == Argument::kRealList) {
    for (const double value : call.reals(argument.name))
      KS_RETURN_IF_ERROR(CheckRange(argument, " holds ", value));
    return absl::OkStatus();
  }
  if (argument.kind == Argument::kDType)
    return CheckDType(call, argument, "dtype", call.dtype_or(DType::kNone));
  for (const int64_t value : integers) {
    KS_RETURN_IF_ERROR(CheckRange(argument,
                                  argument.kind == Argument::kIntegers ? " holds " : " is ",
                                  static_cast<double>(value)));
  }
  return absl::OkStatus();
}

// With each size of 0 counted as 1, since loops still run over the other dimensions.
double Extent(const Tensor& tensor) {
  double count = tensor.present() ? 1 : 0;
  for (const int64_t size : tensor.shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count;
}

}  // namespace

Call::Call(const Spec& spec) : spec_(&spec) {
  for (const Argument& argument : spec.arguments)
    ++(argument.is_attribute() ? attribute_count_ : tensor_count_);
}

Call::Call(const Call& other)
    : spec_(other.spec_),
      tensor_count_(other.tensor_count_),
      attribute_count_(other.attribute_count_),
      list_(other.list_) {
  for (int i = 0; i < tensor_count_; ++i) operands_.at(i) = other.operands_.at(i);
  for (int i = 0; i < attribute_count_; ++i) settings_.at(i) = other.settings_.at(i);
}

int Call::Find(const char* name, bool is_attribute) const {
  int place = 0;
  for (const Argument& argument : spec_->arguments) {
    if (argument.is_attribute() != is_attribute) continue;
    if (std::strcmp(argument.name, name) == 0) return place;
    ++place;
  }
  return -1;
}

const TensorOrNumber& Call::Operand(const char* name) const {
  static const auto& absent = *new TensorOrNumber;  // Never freed, as threads may outlive statics.
  const int place = Find(name, /*is_attribute=*/false);
  return place < 0 ? absent : operands_.at(place);
}

const Call::Setting& Call::Attribute(const char* name) const {
  static const auto& unset = *new Setting;
  const int place = Find(name, /*is_attribute=*/true);
  return place < 0 ? unset : settings_.at(place);
}

Number Call::scalar(const char* name, DType dtype) const {
  const auto& [tensor, given] = Operand(name);
  if (!tensor.present()) return CastNumber(given.present() ? given : Number::Integer(0), dtype);
  const Line line(tensor);
  return CastNumber(ArithmeticOf(tensor.dtype) == Arithmetic::kInt64
                        ? Number::Integer(line.Integer(0))
                        : Number{DType::kComplex128, 0, line.Get<Complex>(0)},
                    dtype);
}

bool Call::has(const char* name) const { return Operand(name).present() || Attribute(name).given; }

int64_t Call::integer(const char* name) const {
  const Dims& values = integers(name);
  return values.empty() ? 0 : values.front();
}

std::vector<double> Call::reals(const char* name) const {
  std::vector<double> values;
  for (const int64_t bits : integers(name)) values.push_back(std::bit_cast<double>(bits));
  return values;
}

absl::string_view Call::choice(const char* name) const {
  for (const Argument& argument : spec_->arguments) {
    if (std::strcmp(argument.name, name) != 0) continue;
    const std::vector<absl::string_view> choices = absl::StrSplit(argument.choices, ' ');
    return choices.at(integer(name));
  }
  return {};
}

DType Call::dtype_or(DType fallback) const {
  return has("dtype") ? static_cast<DType>(integer("dtype")) : fallback;
}

int Call::axis() const {
  const int64_t dim = integer("dim");
  return static_cast<int>(dim < 0 ? dim + std::max(first().rank(), 1) : dim);
}

bool Call::needs_seed() const {
  const bool drops_nothing = name() == "dropout" && (!flag("training") || real("p") == 0);
  return Find("seed", /*is_attribute=*/true) >= 0 && !has("seed") && !drops_nothing &&
         !has("_random_samples");
}

void Call::set_seed(uint64_t seed) {
  settings_.at(Find("seed", /*is_attribute=*/true)) = {true, {static_cast<int64_t>(seed)}};
}

Described Call::Describe() const {
  for (const Argument& argument : spec_->arguments) {
    // The wire cannot tell an empty list from none.
    const bool is_list =
        argument.kind == Argument::kTensorList || argument.kind == Argument::kIntegers ||
        argument.kind == Argument::kRealList || argument.kind == Argument::kDimensions;
    if (argument.required && !is_list && !has(argument.name))
      return Invalid(argument.name, " is required");
    if (argument.kind == Argument::kOutput) continue;
    KS_RETURN_IF_ERROR(argument.is_attribute() ? CheckAttribute(*this, argument)
                                               : CheckTensor(*this, argument));
  }
  return spec_->describe(*this);
}

double Call::Flops() const {
  constexpr double kFlopsPerElement = 32;
  double elements = 0;
  for (int i = 0; i < tensor_count_; ++i) elements += Extent(operands_.at(i).tensor);
  for (const Tensor& tensor : list_) elements += Extent(tensor);
  return kFlopsPerElement * elements +
         (spec_->more_flops != nullptr ? spec_->more_flops(*this) : 0);
}

void Compute(const Call& call, ForEach for_each, ErrorRecord& errors) {
  const Spec& spec = call.spec();
  spec.try_run != nullptr ? spec.try_run(call, for_each, errors) : spec.run(call, for_each);
}

Described Out(DType dtype, const Dims& shape) { return OutputSpecs{{"out", dtype, shape}}; }

Described OutLikeFirst(const Call& call) { return Out(call.first().dtype, call.first().shape); }

int64_t SizeOf(const Tensor& tensor, int axis) {
  return tensor.rank() == 0 ? 1 : tensor.shape[axis];
}

absl::Status BadShape(const Call& call, const char* name, absl::string_view wanted) {
  return Invalid(name, ".shape is ", ToString(call[name].shape), "; ", wanted);
}

absl::Status RequireShape(const Call& call, const char* name, const Dims& shape) {
  if (!call[name].present() || call[name].shape == shape) return absl::OkStatus();
  return BadShape(call, name, "send " + ToString(shape));
}

absl::Status RequireScalar(const Call& call, const char* name, DType fits_in) {
  KS_RETURN_IF_ERROR(RequireShape(call, name, {}));
  return RequireFit(name, call.number(name), fits_in);
}

}  // namespace kernelserve::host
