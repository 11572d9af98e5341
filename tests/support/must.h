#pragma once

#include <stdexcept>
#include <utility>

#include "absl/status/statusor.h"

// An error becomes an exception, which GoogleTest reports as the test's failure.
namespace kernelserve {

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace kernelserve
