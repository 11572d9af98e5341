#pragma once

#include <sys/types.h>

#include <cstddef>
#include <deque>

#include "engine/core/unique_fd.h"

// send and recv for Unix sockets, with descriptors alongside the bytes. Neither blocks, and both
// return what the system call does.
namespace kernelserve {

// Attaches `fd` to the first byte, unless it is negative.
ssize_t SendWithDescriptor(int socket, const char* bytes, size_t size, int fd);

// Appends any descriptor to `fds`. One that this process had no room for is appended as invalid.
ssize_t ReceiveWithDescriptor(int socket, char* bytes, size_t size, std::deque<UniqueFd>& fds);

}  // namespace kernelserve
