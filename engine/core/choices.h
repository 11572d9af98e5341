#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace kernelserve {

// For each class of shapes that has been timed, the name of the fastest way to run it.
class Choices {
 public:
  // Empty if the class has not been timed.
  absl::string_view Find(const std::string& shape_class) const {
    const auto found = names.find(shape_class);
    return found == names.end() ? absl::string_view() : found->second;
  }

  std::map<std::string, std::string> names;
};

}  // namespace kernelserve
