#include "client/kernelctl/text.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace kernelserve::ctl {
namespace {

// The length of the UTF-8 character that `text` starts with; 0 if it is a control or is broken.
size_t PrintableLength(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return absl::ascii_isprint(lead) ? 1 : 0;
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  // Below these lie the C1 controls and the overlong encodings.
  constexpr std::array<uint32_t, 3> kLeast = {0xA0, 0x800, 0x10000};
  return code >= kLeast[length - 2] ? length : 0;
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) absl::StrAppendFormat(&safe, "\\x%02x", static_cast<uint8_t>(text[0]));
    safe.append(text.data(), length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string ShortName(const google::protobuf::EnumValueDescriptor& value) {
  const absl::string_view prefix = absl::StripSuffix(value.type()->value(0)->name(), "UNSPECIFIED");
  return absl::AsciiStrToLower(absl::StripPrefix(value.name(), prefix));
}

std::string ShortName(const google::protobuf::EnumDescriptor& type, int number) {
  const google::protobuf::EnumValueDescriptor* value = type.FindValueByNumber(number);
  return value != nullptr ? ShortName(*value) : std::to_string(number);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.0f us", seconds * 1e6);
  if (seconds < 1) return absl::StrFormat("%.2f ms", seconds * 1e3);
  return absl::StrFormat("%.2f s", seconds);
}

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return absl::StrFormat("%.0f B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return absl::StrFormat("%.1f %s", bytes, unit);
  }
  return absl::StrFormat("%.1f TiB", bytes / 1024);
}

std::string FormatCount(double count) {
  if (count < 1e9) return absl::StrFormat("%.1f M", count / 1e6);
  if (count < 1e12) return absl::StrFormat("%.1f G", count / 1e9);
  return absl::StrFormat("%.1f T", count / 1e12);
}

void PrintLine(absl::string_view text) { std::cout << Printable(text) << '\n'; }

void PrintTable(const Table& table) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell has nothing to line up after it.
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], Printable(row[i]).size());
    }
  }
  for (const std::vector<std::string>& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s  ", widths[i], Printable(row[i]));
    }
    PrintLine(absl::StripTrailingAsciiWhitespace(line));
  }
}

void PrintNote(absl::string_view text) { std::cerr << "kernelctl: " << Printable(text) << '\n'; }

}  // namespace kernelserve::ctl
