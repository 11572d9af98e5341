#include "server/front/security/text_file.h"

#include <fcntl.h>

#include <array>

#include "absl/strings/strip.h"
#include "engine/core/status.h"
#include "engine/core/unique_fd.h"

namespace kernelserve {

absl::StatusOr<std::string> ReadTextFile(absl::string_view flag, const std::string& path) {
  constexpr size_t kLargest = 4 << 20;
  const std::string what = absl::StrCat("cannot read ", path, " (", flag, ")");
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return ErrnoError(what);
  std::string text;
  std::array<char, 4096> chunk{};
  while (text.size() <= kLargest) {
    const ssize_t size = read(file.get(), chunk.data(), chunk.size());
    if (size < 0) return ErrnoError(what);
    if (size == 0) return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
    text.append(chunk.data(), size);
  }
  return Invalid(what, ": it is over ", kLargest, " bytes");
}

}  // namespace kernelserve
