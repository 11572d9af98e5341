#pragma once

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

// One line on standard error for each call. Thread-safe. Control characters are escaped, so no text
// can forge a line.
namespace kernelserve {

enum class Severity : uint8_t { kInfo, kWarning, kError };

void LogLine(Severity severity, absl::string_view text);

template <typename... Parts>
void Log(Severity severity, const Parts&... parts) {
  LogLine(severity, absl::StrCat(parts...));
}

}  // namespace kernelserve
