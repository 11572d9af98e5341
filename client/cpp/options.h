#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace kernelserve::client {

// How a Workspace's tensors reach the server.
enum class Transport : uint8_t {
  kAuto,    // Shared memory where it can be had, or else inline.
  kShm,     // Shared memory, or an error that says why not.
  kInline,  // In the messages themselves.
};

struct Options {
  Transport transport = Transport::kAuto;

  // For each call. Unset waits as long as the work takes.
  std::optional<std::chrono::milliseconds> timeout;

  // For Connect, and for mapping or releasing memory.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(5);

  // How long the server keeps this client's memory once it stops hearing from it. Unset means the
  // server's default.
  std::optional<std::chrono::milliseconds> lease_ttl;
};

}  // namespace kernelserve::client
