#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace kernelserve::jit {

struct Header {
  const char* name;
  const char* text;
};

// The build makes these from the tree's own files.
std::span<const Header> EmbeddedHeaders();

// A cubin for that compute capability, by NVRTC. It needs no GPU, and reads no file.
absl::StatusOr<std::string> Compile(const std::string& source, int sm);

}  // namespace kernelserve::jit
