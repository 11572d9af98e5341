#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/ops/operand.h"
#include "kernels/common/elementwise/row.h"
#include "kernels/common/params/value_error.h"

// A host op is one Spec: its arguments, its shape rule, and a function that computes it on the host
// in float64, which is both its CPU kernel and its reference. engine/cuda/host gives it GPU
// kernels.
namespace kernelserve::host {

class Call;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Sums and products of a few sizes up to this cannot overflow.
inline constexpr double kLargestSize = 0x1p48;

// A field of the op. What it says is checked before the op's own shape rule runs.
struct Argument {
  enum Kind : uint8_t {
    kTensor,
    kIndices,  // int32 or int64, which nobody can change once they are checked.
    kTensorOrNumber,
    kTensorList,
    kUpdate,  // Read, and changed in place.
    kOutput,
    kBool,
    kInteger,
    kIntegers,
    kDimension,  // Of the first tensor.
    kDimensions,
    kReal,
    kRealList,
    kSeed,
    kDType,
    kChoice,
  };

  Kind kind;
  const char* name;
  const char* help;
  const char* example = nullptr;  // The value of its flag in kernelctl's example.
  const char* choices = nullptr;  // With spaces between, and the default first.
  double default_value = kNan;    // NaN if it has none.
  float least = -kInf, most = kInf;
  uint8_t kinds = kAllKinds;
  bool required = false;
  bool has_first_dtype = false;

  constexpr bool is_attribute() const { return kind > kOutput; }

  template <typename T>
  constexpr Argument With(T Argument::* member, T value) const {
    Argument changed = *this;
    changed.*member = value;
    return changed;
  }

  constexpr Argument Example(const char* value) const { return With(&Argument::example, value); }
  constexpr Argument Required(const char* example_value) const {
    return Example(example_value).With(&Argument::required, true);
  }
  constexpr Argument Default(double value) const { return With(&Argument::default_value, value); }
  constexpr Argument Within(float from, float to = kInf) const {
    return With(&Argument::least, from).With(&Argument::most, to);
  }
  constexpr Argument Of(uint8_t dtype_kinds) const { return With(&Argument::kinds, dtype_kinds); }
  constexpr Argument LikeFirst() const { return With(&Argument::has_first_dtype, true); }
};

constexpr Argument AnyTensor(const char* name, const char* help) {
  return {Argument::kTensor, name, help};
}
constexpr Argument FloatTensor(const char* name, const char* help) {
  return AnyTensor(name, help).Of(kFloats);
}
constexpr Argument IndexTensor(const char* name, const char* help) {
  return {Argument::kIndices, name, help};
}
constexpr Argument Scalar(const char* name, const char* help) {
  return {Argument::kTensorOrNumber, name, help};
}
constexpr Argument State(const char* name, const char* help) {
  return Argument{Argument::kUpdate, name, help}.Of(kFloats);
}
constexpr Argument Result(const char* name, const char* help) {
  return {Argument::kOutput, name, help};
}
constexpr Argument Flag(const char* name, const char* help, bool default_value = false) {
  return Argument{Argument::kBool, name, help}.Default(default_value ? 1 : 0);
}
constexpr Argument Integer(const char* name, const char* help) {
  return {Argument::kInteger, name, help};
}
constexpr Argument Sizes(const char* name, const char* help) {
  return Argument{Argument::kIntegers, name, help}.Within(0, kLargestSize);
}
constexpr Argument Real(const char* name, const char* help) {
  return {Argument::kReal, name, help};
}
constexpr Argument RealList(const char* name, const char* help) {
  return {Argument::kRealList, name, help};
}
constexpr Argument DTypeOption(const char* help) { return {Argument::kDType, "dtype", help}; }
constexpr Argument OneOf(const char* name, const char* choices, const char* help) {
  return {.kind = Argument::kChoice, .name = name, .help = help, .choices = choices};
}

inline constexpr Argument kInput = AnyTensor("input", "Of any shape").Required("float32:4x256");
inline constexpr Argument kDim{Argument::kDimension, "dim", "If negative, from the end"};
inline constexpr Argument kKeepdim = Flag("keepdim", "Keep what is reduced, with size 1");
inline constexpr Argument kOutLikeInput = Result("out", "Like the input");

// What the values of a tensor must be. They are checked before anything is written.
struct ValueRule {
  // Of each row along the last dimension.
  enum Order : uint8_t {
    kAnyOrder,
    kDistinct,  // No value comes twice, unless it is exempt.
    kRising,
    kRisingFromZero,
    kRisingToMost,  // And from zero.
    kSumIsMost,
    kSumIsAtMost,
  };

  const char* tensor;
  double least, most;
  Order order = kAnyOrder;
  std::optional<int64_t> exempt;  // A value that is allowed too.
  const char* lengths = nullptr;  // A tensor that says how much of each row counts.
};
using ValueRules = std::vector<ValueRule>;

// For indices into something of `size` entries.
inline ValueRule IndicesBelow(const char* tensor, int64_t size) {
  return {tensor, 0, static_cast<double>(size - 1)};
}

// Calls `body` with each item below `count`, in any order and on any threads.
using ForEach = absl::FunctionRef<void(int64_t count, int64_t elements_in_item,
                                       absl::FunctionRef<void(int64_t)> body)>;

using Described = absl::StatusOr<OutputSpecs>;

struct Spec {
  const char* name;
  const char* summary;
  std::initializer_list<Argument> arguments;  // In the order of a call, and then the outputs.
  Described (*describe)(const Call&);

  // Its results must not depend on how `for_each` shares out the work.
  void (*run)(const Call&, ForEach for_each);

  ValueRules (*rules)(const Call&) = nullptr;
  double (*more_flops)(const Call&) = nullptr;  // If the work is not linear in the operands.

  // In place of `run`, if only the work can find that an input is bad. It and the op's GPU kernels
  // report ValueError::kBadItem, and `explain` puts the report into words without reading any data.
  void (*try_run)(const Call&, ForEach for_each, ErrorRecord& errors) = nullptr;
  absl::Status (*explain)(const Call&, int64_t item, int32_t value) = nullptr;

  // Makes a self-test's random inputs fit for the op, where its rules are not enough.
  void (*make_plausible)(const Call&) = nullptr;

  // Checks the outputs, where they may rightly differ from the reference's.
  absl::Status (*verify)(const Call&) = nullptr;
};

}  // namespace kernelserve::host
