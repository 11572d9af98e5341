#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/generated_enum_reflection.h>

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// What people read.
namespace kernelserve::ctl {

// `text` with control characters and broken UTF-8 escaped. Everything that is printed passes
// through here, since a server or a file could otherwise drive the terminal.
std::string Printable(absl::string_view text);

// An enum value as people type it: ACTIVATION_GELU_TANH is "gelu_tanh".
std::string ShortName(const google::protobuf::EnumValueDescriptor& value);

// The number, for a value from a newer server.
std::string ShortName(const google::protobuf::EnumDescriptor& type, int number);

template <typename Enum>
  requires google::protobuf::is_proto_enum<Enum>::value
std::string ShortName(Enum value) {
  return ShortName(*google::protobuf::GetEnumDescriptor<Enum>(), value);
}

// "1.25 ms", "64.0 MiB", "31.5 T"
std::string FormatSeconds(double seconds);
std::string FormatBytes(double bytes);
std::string FormatCount(double count);

using Table = std::vector<std::vector<std::string>>;

// To standard output; the table in aligned columns.
void PrintLine(absl::string_view text);
void PrintTable(const Table& table);

// To standard error, after the program's name.
void PrintNote(absl::string_view text);

}  // namespace kernelserve::ctl
