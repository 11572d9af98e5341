#pragma once

#include <sys/random.h>

#include <cstdlib>
#include <string>

#include "absl/strings/escaping.h"

namespace kernelserve {

inline constexpr size_t kSecretLength = 32;

// 128 random bits in hexadecimal: an id that cannot be guessed.
inline std::string NewSecret() {
  std::string bytes(kSecretLength / 2, '\0');
  // Linux never fails or shortens a request this small. If it did, no id would be safe to hand out.
  if (getrandom(bytes.data(), bytes.size(), 0) != std::ssize(bytes)) std::abort();
  return absl::BytesToHexString(bytes);
}

}  // namespace kernelserve
