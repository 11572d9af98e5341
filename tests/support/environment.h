#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>

#include "absl/strings/numbers.h"

namespace kernelserve {

// The number in an environment variable, or `otherwise` if that is unset or empty.
inline int64_t NumberFromEnvironment(const std::string& name, int64_t otherwise) {
  const char* text = std::getenv(name.c_str());
  if (text == nullptr || *text == '\0') return otherwise;
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= 0) return number;
  throw std::invalid_argument(name + " is " + text + "; give a whole number");
}

// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), /*overwrite=*/1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace kernelserve
