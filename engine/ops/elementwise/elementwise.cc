#include "engine/ops/elementwise/elementwise.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/core/status.h"
#include "engine/ops/elementwise/broadcast.h"
#include "engine/ops/elementwise/conversions.h"
#include "engine/ops/elementwise/fused.h"
#include "engine/ops/elementwise/loop.h"
#include "engine/ops/elementwise/promotion.h"
#include "engine/ops/table.h"
#include "kernels/common/elementwise/formulas.h"

namespace kernelserve {
namespace {

// By the formulas' ids.
constexpr auto kRows = ElementwiseFormulas::Table(
    []<typename Formula>(Formula /*formula*/) { return &Formula::kRow; });
constexpr auto kDividesIntegers = ElementwiseFormulas::Table(
    []<typename Formula>(Formula /*formula*/) { return DividesIntegers<Formula>; });

using Refusal = const char* (*)(const ElementwiseParams&);

constexpr auto kRefusals =
    ElementwiseFormulas::Table([]<typename Formula>(Formula /*formula*/) -> Refusal {
      if constexpr (requires { &Formula::Refusal; }) return Formula::Refusal;
      return nullptr;
    });

absl::Status CheckInput(const Elementwise& op, int index) {
  const ElementwiseRow& row = op.row();
  const ElementwiseInput& rule = row.inputs[index];
  const auto& [tensor, number] = op.inputs[index];
  const Tensor& first = op.inputs[0].tensor;
  const DType dtype = tensor.present() ? tensor.dtype : number.dtype;
  if (rule.is_condition && dtype != DType::kBool)
    return Invalid(rule.name, ".dtype is ", Name(dtype), "; send bool");
  if (row.refuses_bools && dtype == DType::kBool)
    return Invalid(rule.name, " is bool, which ", row.name, " does not take; cast it first");
  if (!IsArithmetic(dtype)) return RequireArithmetic(absl::StrCat(rule.name, ".dtype"), dtype);
  if (row.refuses_integers && row.refuses_mixes && tensor.present() && IsInteger(dtype))
    return Invalid(rule.name, ".dtype is ", Name(dtype), ", which ", row.name, " does not take");
  if (rule.is_scalar) return RequireRank(rule.name, tensor, 0);
  if (rule.is_per_channel && tensor.rank() > 0) {
    const int64_t channels = first.rank() > 1 ? first.shape[1] : 1;
    KS_RETURN_IF_ERROR(RequireTable(rule.name, tensor, dtype, {{channels}, {1}}));
  }
  if (row.refuses_mixes && tensor.rank() > 0 && first.rank() > 0)
    return RequireSameDType(rule.name, tensor, row.inputs[0].name, first);
  return absl::OkStatus();
}

absl::Status CheckInputs(const Elementwise& op) {
  const ElementwiseRow& row = op.row();
  std::vector<absl::string_view> absent;
  for (int i = 0; i < row.input_count(); ++i) {
    if (op.inputs[i].present()) {
      KS_RETURN_IF_ERROR(CheckInput(op, i));
    } else if (row.inputs[i].is_optional) {
      absent.emplace_back(row.inputs[i].name);
    } else {
      return Invalid(row.inputs[i].name, " is required");
    }
  }
  if (absent.size() < 2) return absl::OkStatus();
  return Invalid(absl::StrJoin(absent, " or "), " is required");
}

absl::Status CheckCommonDType(const Elementwise& op, DType dtype) {
  const ElementwiseRow& row = op.row();
  if ((row.kinds >> static_cast<int>(KindOf(dtype)) & 1) == 0) {
    return Invalid(row.input_count() == 1 ? "input.dtype" : "the inputs' common dtype", " is ",
                   Name(dtype), ", which ", row.name,
                   op.mode != 0 ? absl::StrCat(" with a ", row.mode.attribute) : "",
                   " does not take");
  }
  for (int i = 0; i < row.input_count(); ++i) {
    const ElementwiseInput& rule = row.inputs[i];
    const auto& [tensor, number] = op.inputs[i];
    if (IsInteger(dtype) || rule.is_scalar)
      KS_RETURN_IF_ERROR(RequireFit(rule.name, number, dtype));
    if (rule.is_scalar && tensor.present() && KindOf(tensor.dtype) > KindOf(dtype))
      return Invalid(rule.name, ".dtype is ", Name(tensor.dtype), "; cast it to ", Name(dtype));
  }
  const Number& divisor = op.inputs[1].number;
  if (op.divides_integers() && divisor.present() && divisor.integer == 0)
    return Invalid(row.inputs[1].name, " is 0, which no integer can be divided by");
  return absl::OkStatus();
}

// All of the params but their loop.
ElementwiseParams NumbersOf(const Elementwise& op, DType common) {
  const ElementwiseRow& row = op.row();
  ElementwiseParams p{.formula = op.formula + op.mode,
                      .inputs = row.input_count(),
                      .arithmetic = ArithmeticOf(common),
                      .common = common,
                      .attributes = op.attributes};
  const bool rounds = row.rounds_numbers && KindOf(common) >= DTypeKind::kFloat;
  for (int i = 0; i < p.inputs; ++i) {
    Number& number = p.numbers[i];
    number = op.inputs[i].present() ? op.inputs[i].number : Number::Real(row.inputs[i].otherwise);
    if (row.inputs[i].is_scalar) number = CastNumber(number, common);
    if (!rounds) continue;
    const auto [real, imaginary] = number.As<Complex>();
    const DType part = RealPartOf(common);
    number = {DType::kComplex128, 0, {Narrowed(part, real), Narrowed(part, imaginary)}};
  }
  for (double& attribute : p.attributes) {
    if (IsInteger(common)) attribute = std::trunc(attribute);
    if (rounds) attribute = Narrowed(RealPartOf(common), attribute);
  }
  return p;
}

template <typename Wanted>
constexpr int IdOf() {
  return std::ranges::find(kRows, &Wanted::kRow) - kRows.begin();
}

// Several times faster, and what PyTorch does.
void UseProductsForPowers(ElementwiseParams& p) {
  if (p.formula != IdOf<formulas::Pow>() || p.arithmetic == Arithmetic::kComplex) return;
  const auto exponent = p.numbers[1].As<double>();
  if (exponent != 2 && exponent != 3) return;
  p.formula = exponent == 2 ? IdOf<formulas::Square>() : IdOf<formulas::Cube>();
  p.inputs = 1;
}

absl::Status CheckAttributes(const Elementwise& op, DType dtype) {
  const ElementwiseRow& row = op.row();
  for (int i = 0; i < row.attribute_count(); ++i) {
    const ElementwiseAttribute& rule = row.attributes[i];
    if (op.attributes[i] == ElementwiseAttribute::kRequired)
      return Invalid(rule.name, " is required");
    if (!IsInteger(dtype)) continue;
    KS_RETURN_IF_ERROR(RequireFit(rule.name, Number::Real(op.attributes[i]), dtype));
    if (std::abs(op.attributes[i]) >= 0x1p53)  // It came as a double, and may have been rounded.
      return Invalid(rule.name, " is ", op.attributes[i], "; for integers it must be below 2^53");
  }
  const Refusal refusal = kRefusals[op.formula + op.mode];
  const char* const why = refusal != nullptr ? refusal(NumbersOf(op, dtype)) : nullptr;
  if (why == nullptr) return absl::OkStatus();
  std::vector<std::string> given;
  for (int i = 0; i < row.input_count(); ++i) {
    if (op.inputs[i].number.present())
      given.push_back(absl::StrCat(row.inputs[i].name, " is ", op.inputs[i].number.As<double>()));
  }
  for (int i = 0; i < row.attribute_count(); ++i)
    given.push_back(absl::StrCat(row.attributes[i].name, " is ", op.attributes[i]));
  return Invalid(absl::StrJoin(given, " and "), "; ", why);
}

absl::StatusOr<Dims> BroadcastShape(const Elementwise& op) {
  Broadcast broadcast;
  for (int i = 0; i < op.row().input_count(); ++i)
    KS_RETURN_IF_ERROR(broadcast.Add(op.row().inputs[i].name, op.Aligned(i).shape));
  return broadcast.shape();
}

// For kernelctl: a dtype and shape, or a number.
const char* ExampleOf(const ElementwiseRow& row, int input, bool large) {
  const ElementwiseInput& rule = row.inputs[input];
  if (rule.is_optional || rule.is_scalar) return rule.otherwise < 0 ? "-1" : "1";
  if (rule.is_condition) return large ? "bool:64x4096" : "bool:4x256";
  if ((row.kinds & kFloats) == 0) return large ? "int32:64x4096" : "int32:4x256";
  if (!large) return input == 0 ? "float16:4x256" : "float16:256";
  return rule.is_per_channel ? "float16:4096" : "float16:64x4096";
}

Field InputField(const ElementwiseRow& row, int input, TensorOrNumber& member) {
  const ElementwiseInput& rule = row.inputs[input];
  std::string help = rule.is_condition     ? "bool; it broadcasts"
                     : rule.is_per_channel ? "One value, or one for each entry of dimension 1"
                     : rule.is_scalar      ? "One value, which is cast to the result's dtype"
                                           : "A tensor, which broadcasts, or a number";
  if (rule.is_optional)
    help += rule.is_scalar ? absl::StrCat("; default ", rule.otherwise)
                           : ". At least one such bound is required.";
  Field field = Input(rule.name, member, help, rule.is_condition ? Content::kMask : Content::kAny);
  return rule.is_optional ? field : std::move(field).Required(ExampleOf(row, input, true));
}

Field AttributeField(const ElementwiseAttribute& rule, double& member) {
  member = rule.default_value;
  Field field = Attribute(rule.name, member, absl::StrCat("Default ", member));
  field.required = member == ElementwiseAttribute::kRequired;
  if (rule.kind == ElementwiseAttribute::kInteger)
    field.default_value = static_cast<int64_t>(member);
  if (field.required || rule.kind == ElementwiseAttribute::kOptional) {
    field.default_value = {};
    field.help = field.required ? "A number" : "Default none";
  }
  return field;
}

std::string HelpOfResult(const ElementwiseRow& row) {
  if (row.result == ElementwiseResult::kBool) return "The inputs' broadcast shape, in bool";
  const bool promotes = (row.kinds & kIntegers) == 0 && !row.refuses_integers;
  return absl::StrCat("The inputs' broadcast shape, in their common dtype",
                      promotes ? "; float32 for integers" : "",
                      row.result == ElementwiseResult::kReal ? "; real for complex numbers" : "");
}

OpRow RowOf(Elementwise& op) {
  const ElementwiseRow& source = op.row();
  OpRow row{.name = source.name,
            .summary = source.summary,
            .always_in_metrics = source.always_in_metrics};
  std::vector<std::string> flags;
  for (int i = 0; i < source.input_count(); ++i) {
    row.fields.push_back(InputField(source, i, op.inputs[i]));
    flags.push_back(absl::StrCat("--", source.inputs[i].name, "=", ExampleOf(source, i, false)));
  }
  for (int i = 0; i < source.attribute_count(); ++i) {
    row.fields.push_back(AttributeField(source.attributes[i], op.attributes[i]));
    if (row.fields.back().required)
      flags.push_back(absl::StrCat("--", source.attributes[i].name, "=1"));
  }
  for (const Field& field : row.fields) row.positional.push_back(field.name);
  row.example = absl::StrJoin(flags, " ");

  std::vector<absl::string_view> modes = {source.mode.default_value};
  for (size_t id = op.formula + 1; id < kRows.size() && kRows[id]->mode.value != nullptr; ++id)
    modes.emplace_back(kRows[id]->mode.value);
  if (modes.size() > 1)
    row.fields.push_back(Choice(source.mode.attribute, op.mode, modes, "Default none"));
  row.fields.push_back(Output("out", op.out, HelpOfResult(source)));
  return row;
}

}  // namespace

Elementwise Elementwise::Named(absl::string_view name, std::initializer_list<Tensor> inputs,
                               const Tensor& out) {
  Elementwise op = Get<Elementwise>(FindOp(name)->Prototype());
  std::ranges::transform(inputs, op.inputs.begin(),
                         [](const Tensor& tensor) { return TensorOrNumber{tensor}; });
  op.out = out;
  return op;
}

int AttributeCount(int formula) { return kRows.at(formula)->attribute_count(); }

const ElementwiseRow& Elementwise::row() const { return *kRows.at(formula + mode); }
absl::string_view Elementwise::name() const { return row().name; }

DType Elementwise::common_dtype() const {
  Promotion promotion;
  for (int i = 0; i < row().input_count(); ++i) {
    const ElementwiseInput& rule = row().inputs[i];
    if (inputs[i].present() && !rule.is_condition && !rule.is_scalar) promotion.Add(inputs[i]);
  }
  const DType dtype = promotion.result();
  const bool promotes = (row().kinds & kIntegers) == 0 && !row().refuses_integers;
  return promotes && KindOf(dtype) <= DTypeKind::kInteger ? DType::kFloat32 : dtype;
}

bool Elementwise::divides_integers() const {
  return kDividesIntegers[formula + mode] && IsInteger(common_dtype());
}

Tensor Elementwise::Aligned(int input) const {
  Tensor tensor = inputs[input].tensor;
  if (!row().inputs[input].is_per_channel || tensor.rank() == 0) return tensor;
  const int rank = std::max(inputs[0].tensor.rank() - 1, 0);
  tensor.shape.resize(rank, 1);
  tensor.strides.resize(rank, 0);
  return tensor;
}

absl::StatusOr<OutputSpecs> Elementwise::Describe() const {
  KS_RETURN_IF_ERROR(CheckInputs(*this));
  DType dtype = common_dtype();
  KS_RETURN_IF_ERROR(CheckCommonDType(*this, dtype));
  KS_RETURN_IF_ERROR(CheckAttributes(*this, dtype));
  KS_ASSIGN_OR_RETURN(Dims shape, BroadcastShape(*this));
  if (row().result == ElementwiseResult::kReal) dtype = RealPartOf(dtype);
  if (row().result == ElementwiseResult::kBool) dtype = DType::kBool;
  return OutputSpecs{{"out", dtype, std::move(shape)}};
}

ElementwiseParams Elementwise::Params() const {
  ElementwiseParams p = NumbersOf(*this, common_dtype());
  UseProductsForPowers(p);
  std::array<Tensor, kMostElementwiseInputs> tensors;
  for (int i = 0; i < p.inputs; ++i) {
    if (inputs[i].tensor.present()) tensors[i] = BroadcastTo(Aligned(i), out.shape);
  }
  p.loop = LoopOver(std::span(tensors).first(p.inputs), out);
  return p;
}

void AddElementwiseOps(OpTable& table) {
  AddConversionOps(table);
  AddFusedElementwise(table);
  for (int id = kFirstTableFormula; id < std::ssize(kRows); ++id) {
    if (kRows[id]->mode.value == nullptr) table.Add(Elementwise{.formula = id}, RowOf);
  }
}

}  // namespace kernelserve
