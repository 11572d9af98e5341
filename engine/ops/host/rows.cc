// Makes a row of the table from each Spec.
#include <array>
#include <bit>
#include <cmath>
#include <string>

#include "absl/strings/str_split.h"
#include "engine/ops/host/call.h"
#include "engine/ops/host/families.h"
#include "engine/ops/table.h"

namespace kernelserve {
namespace host {

Field Call::TensorField(const Argument& argument) {
  TensorOrNumber& member = operands_.at(Find(argument.name, /*is_attribute=*/false));
  const bool takes_integers = (argument.kinds & kIntegers) != 0;
  const Content content = takes_integers ? Content::kAny : Content::kFloats;
  switch (argument.kind) {
    case Argument::kIndices:
      return Indices(argument.name, member.tensor, argument.help);
    case Argument::kTensorOrNumber:
      return Input(argument.name, member, argument.help, content);
    case Argument::kTensorList: {
      Field field = Input(argument.name, list_, argument.help);
      field.content = content;
      return field;
    }
    case Argument::kUpdate:
      return Update(argument.name, member.tensor, argument.help);
    case Argument::kOutput:
      return Output(argument.name, member.tensor, argument.help);
    default:
      return Input(argument.name, member.tensor, argument.help, content);
  }
}

Field Call::AttributeField(const Argument& argument) {
  Setting& member = settings_.at(Find(argument.name, /*is_attribute=*/true));
  Field field{argument.name, argument.help, Field::Kind::kAttribute, &member};
  field.set = [](void* to, AttributeValues values) {
    // One too many for the longest list, pad's, is enough for an op to refuse it.
    constexpr size_t kMostValues = 2 * kMaxRank + 1;
    Setting& setting = *static_cast<Setting*>(to);
    setting.given = true;
    setting.integers.clear();
    for (const AttributeValue& value : values.first(std::min(values.size(), kMostValues))) {
      if (std::holds_alternative<double>(value)) {
        setting.real = std::get<double>(value);
        setting.integers.push_back(std::bit_cast<int64_t>(setting.real));
      } else {
        SetMember(setting.integers.emplace_back(), {&value, 1});
      }
    }
  };
  if (argument.kind == Argument::kDType) {
    DType unused = DType::kNone;
    field.choices = DTypeChoice(argument.name, unused, "").choices;
  }
  if (argument.choices != nullptr) field.choices = absl::StrSplit(argument.choices, ' ');
  if (std::isnan(argument.default_value)) return field;

  if (argument.kind == Argument::kReal) {
    field.default_value = member.real = argument.default_value;
  } else {
    member.integers = {static_cast<int64_t>(argument.default_value)};
    field.default_value = member.integers.front();
  }
  if (argument.kind == Argument::kBool) {
    field.default_value = argument.default_value != 0;
    if (argument.default_value != 0) field.help += "; default true";
  } else {
    absl::StrAppend(&field.help, "; default ", argument.default_value);
  }
  return field;
}

OpRow Call::MakeRow() {
  // The sequence ops' kernels read int32, as does the undo log that saves their states.
  const bool reads_int64 = Find("cu_seqlens", /*is_attribute=*/false) < 0;
  OpRow row{.name = spec_->name, .summary = spec_->summary, .reads_int64 = reads_int64};
  for (const Argument& argument : spec_->arguments) {
    Field& field = row.fields.emplace_back(argument.is_attribute() ? AttributeField(argument)
                                                                   : TensorField(argument));
    field.required = argument.required;
    if (argument.kind != Argument::kOutput && argument.kind != Argument::kSeed)
      row.positional.push_back(field.name);
    if (argument.example == nullptr) continue;
    if (field.required) field.typical = argument.example;
    absl::StrAppend(&row.example, row.example.empty() ? "--" : " --", field.name, "=",
                    argument.example);
  }
  return row;
}

}  // namespace host

void AddHostOps(OpTable& table) {
  // clang-format off
  constexpr std::array kFamilies = {
      host::StatisticSpecs,
      host::ScanSpecs,
      host::CausalConvolutionSpecs,
      host::RecurrenceSpecs,
      host::StreamSpecs,
      host::RowSpecs,
      host::ChannelNormSpecs,
      host::RearrangingSpecs,
      host::FactorySpecs,
      host::ScatterSpecs,
      host::SegmentSpecs,
      host::SortingSpecs,
      host::CountingSpecs,
      host::RandomSpecs,
      host::ConvolutionSpecs,
      host::ColumnSpecs,
      host::PoolingSpecs,
      host::ResizeSpecs,
      host::GridSpecs,
      host::RegionSpecs,
      host::FftSpecs,
      host::LinalgSpecs,
      host::PointwiseLossSpecs,
      host::ClassLossSpecs,
      host::MarginLossSpecs,
      host::CtcSpecs,
      host::BackwardSpecs,
  };
  // clang-format on
  for (const auto family : kFamilies) {
    for (const host::Spec& spec : family())
      table.Add(host::Call(spec), [](host::Call& call) { return call.MakeRow(); });
  }
}

}  // namespace kernelserve
