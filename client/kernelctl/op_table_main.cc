// Prints the table of ops as JSON.
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "engine/ops/op.h"

namespace kernelserve {
namespace {

using Json = nlohmann::ordered_json;

Json Names(const std::vector<absl::string_view>& names) {
  Json list = Json::array();
  for (const absl::string_view name : names) {
    if (!name.empty()) list.push_back(std::string(name));
  }
  return list;
}

Json ToJson(const Field& field) {
  constexpr std::array kRoles = {"input", "output", "update"};
  constexpr std::array kContents = {
      "floats", "floats_or_quantized", "any", "as_stored", "float32", "indices",
      "mask",   "mask_or_bits"};
  const bool is_attribute = field.kind == Field::Kind::kAttribute;
  Json json = {{"name", std::string(field.name)},
               {"help", field.help},
               {"role", is_attribute ? "attribute" : kRoles.at(static_cast<size_t>(field.role))},
               {"required", field.required},
               {"takes_number", field.kind == Field::Kind::kTensorOrNumber},
               {"is_list", field.kind == Field::Kind::kTensorList}};
  if (!is_attribute) json["content"] = kContents.at(static_cast<size_t>(field.content));
  if (!field.choices.empty()) json["choices"] = Names(field.choices);
  std::visit(
      [&]<typename Value>(Value value) {
        if constexpr (std::is_arithmetic_v<Value>) json["default"] = value;
      },
      field.default_value);
  return json;
}

Json Table() {
  Json table = Json::array();
  for (const OpDefinition* op : AllOps()) {
    const OpRow& row = op->row();
    if (row.is_fusion) continue;
    Json fields = Json::array();
    for (const Field& field : row.fields) fields.push_back(ToJson(field));
    table.push_back({{"name", std::string(row.name)},
                     {"summary", row.summary},
                     {"example", row.example},
                     {"positional", Names(row.positional)},
                     {"fields", std::move(fields)}});
  }
  return table;
}

}  // namespace
}  // namespace kernelserve

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the table can throw.
int main() { std::cout << kernelserve::Table().dump(2) << '\n'; }
