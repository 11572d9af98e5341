#include "engine/core/status.h"

#include <cerrno>
#include <system_error>

#include "absl/strings/escaping.h"

namespace kernelserve {

absl::Status WithContext(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

absl::Status ErrnoError(absl::string_view what) {
  const int error = errno;
  const bool exhausted = error == ENOMEM || error == EMFILE || error == ENFILE || error == ENOSPC;
  return {exhausted ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(what, ": ", std::generic_category().message(error))};
}

std::string Quoted(absl::string_view text) {
  constexpr size_t kLongest = 64;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "\"..." : "\"");
}

}  // namespace kernelserve
