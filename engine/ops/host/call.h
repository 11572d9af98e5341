#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/status.h"
#include "engine/ops/host/lines.h"
#include "engine/ops/host/spec.h"
#include "engine/ops/row.h"
#include "kernels/common/params/value_error.h"

namespace kernelserve {
struct VerifyScope;
}

namespace kernelserve::host {

struct CallParams {
  const Call* call = nullptr;
};

// The struct that all host ops share: a Spec, and the values of its arguments. They are looked up
// by name, so do that outside loops. One that the op lacks reads as one that was not given.
class Call {
 public:
  static constexpr int kMostTensors = 20, kMostAttributes = 12;

  explicit Call(const Spec& spec);

  // Copies only the places that the Spec uses.
  Call(const Call& other);
  Call(Call&&) = default;
  Call& operator=(const Call&) = default;
  Call& operator=(Call&&) = default;
  ~Call() = default;

  // Sets the defaults. The row's fields are members of this.
  OpRow MakeRow();

  const Spec& spec() const { return *spec_; }
  absl::string_view name() const { return spec_->name; }
  Described Describe() const;
  double Flops() const;
  CallParams Params() const { return {this}; }

  const Tensor& operator[](const char* name) const { return Operand(name).tensor; }
  const Tensor& first() const { return operands_.front().tensor; }
  const std::vector<Tensor>& list() const { return list_; }
  const Number& number(const char* name) const { return Operand(name).number; }

  // A number, or the value of a tensor with no dimensions, cast to `dtype`. 0 if it is absent.
  Number scalar(const char* name, DType dtype) const;

  bool has(const char* name) const;
  bool flag(const char* name) const { return integer(name) != 0; }
  int64_t integer(const char* name) const;
  const Dims& integers(const char* name) const { return Attribute(name).integers; }
  double real(const char* name) const { return Attribute(name).real; }
  std::vector<double> reals(const char* name) const;
  absl::string_view choice(const char* name) const;
  DType dtype_or(DType fallback) const;

  // `dim`, counted from the front of the first tensor.
  int axis() const;

  bool needs_seed() const;
  void set_seed(uint64_t seed);

 private:
  struct Setting {
    bool given = false;
    Dims integers;  // One for a bool, an integer, a dtype or a choice. A list of reals is its bits.
    double real = 0;
  };

  // Its place among the op's tensors, or among its attributes; -1 if it is not one of them.
  int Find(const char* name, bool is_attribute) const;
  const TensorOrNumber& Operand(const char* name) const;
  const Setting& Attribute(const char* name) const;

  Field TensorField(const Argument& argument);
  Field AttributeField(const Argument& argument);

  const Spec* spec_;
  int tensor_count_ = 0, attribute_count_ = 0;
  std::array<TensorOrNumber, kMostTensors> operands_;
  std::vector<Tensor> list_;
  std::array<Setting, kMostAttributes> settings_;
};

// Shape rules that many ops have or share.
Described Out(DType dtype, const Dims& shape);
Described OutLikeFirst(const Call& call);
int64_t SizeOf(const Tensor& tensor, int axis);  // 1 for a tensor with no dimensions.

// "name.shape is [2, 3]; " and then `wanted`.
absl::Status BadShape(const Call& call, const char* name, absl::string_view wanted);

// These pass an absent tensor.
absl::Status RequireShape(const Call& call, const char* name, const Dims& shape);
absl::Status RequireScalar(const Call& call, const char* name, DType fits_in);

// Empty if its Spec has none.
ValueRules RulesOf(const Call& call);

// Runs the Spec's function, on values that have been checked.
void Compute(const Call& call, ForEach for_each, ErrorRecord& errors);

// The values that a self-test gives a tensor that is changed in place. They are fixed, so that its
// results can be checked once they are gone.
void FillState(const Tensor& state);

// What the table of ops needs.
void CheckValues(const Call& call, ErrorRecord& errors);
void MakePlausible(const Call& call);
void ComputeReference(const Call& call, ErrorRecord& errors);
absl::Status VerifyResults(const Call& call, const VerifyScope& scope);

// Words for what CheckValues or the op reported. It reads no tensor's data.
absl::Status BadValue(const Call& call, const ErrorRecord& record);

}  // namespace kernelserve::host
