#pragma once

#include <google/protobuf/message.h>

#include <nlohmann/json.hpp>

#include "absl/status/status.h"

// What scripts read.
namespace kernelserve::ctl {

using Json = nlohmann::ordered_json;

// Every field, under its name in the proto. Unlike in protobuf's own JSON, 64-bit integers are
// numbers, and enums are spelled as on the command line.
Json ToJson(const google::protobuf::Message& message);

// {"code": "NOT_FOUND", "message": ...}
Json ToJson(const absl::Status& status);

template <typename Messages>
Json ToJsonList(const Messages& messages) {
  Json list = Json::array();
  for (const auto& message : messages) list.push_back(ToJson(message));
  return list;
}

// To standard output, in ASCII.
void PrintJson(const Json& json);

}  // namespace kernelserve::ctl
