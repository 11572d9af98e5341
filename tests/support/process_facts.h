#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

// What /proc says of a process.
namespace kernelserve {

int64_t OpenDescriptors(pid_t pid);
int64_t ThreadCount(pid_t pid);

// The memory that it holds now, and the most that it has ever held.
int64_t ResidentBytes(pid_t pid);
int64_t PeakResidentBytes(pid_t pid);

// Whether it maps a file whose name holds `text`.
bool Maps(pid_t pid, const std::string& text);

// A sanitizer keeps freed memory and a shadow of the rest, so under one the sizes mean nothing.
#if defined(__SANITIZE_ADDRESS__) || defined(_GLIBCXX_TSAN)
inline constexpr bool kMemoryIsMeasurable = false;
#else
inline constexpr bool kMemoryIsMeasurable = true;
#endif

}  // namespace kernelserve
