#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "engine/core/status.h"

// Parsers for the values of flags. Each holds on to its target.
namespace kernelserve::ctl {

// Takes a flag's text, or says what is wrong with it.
using Parser = std::function<absl::Status(const std::string&)>;

constexpr int kMostCount = 1'000'000'000;

inline Parser TextInto(std::string& target) {
  return [&target](const std::string& text) {
    target = text;
    return absl::OkStatus();
  };
}

template <typename Target>
Parser CountInto(Target& target, int most) {
  return [&target, most](const std::string& text) {
    int count = 0;
    if (!absl::SimpleAtoi(text, &count) || count < 1 || count > most) {
      return Invalid("expected a whole number from 1 to ", most, " but got ", Quoted(text));
    }
    target = count;
    return absl::OkStatus();
  };
}

// `what` names the unit, as in "seconds".
inline Parser AmountInto(double& target, const char* what, bool may_be_zero = false) {
  return [=, &target](const std::string& text) {
    constexpr int kMost = 1'000'000;
    if (absl::SimpleAtod(text, &target) && (may_be_zero ? target >= 0 : target > 0) &&
        target <= kMost) {
      return absl::OkStatus();
    }
    return Invalid("expected ", what, may_be_zero ? ", at least 0" : ", above 0", " and at most ",
                   kMost, ", but got ", Quoted(text));
  };
}

}  // namespace kernelserve::ctl
