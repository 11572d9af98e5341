#pragma once

#include <string>

namespace kernelserve {

struct HttpPage {
  int status;
  std::string body;
};

// From the loopback port in `address`. Throws if nothing answers.
HttpPage HttpGet(const std::string& address, const std::string& path);

}  // namespace kernelserve
