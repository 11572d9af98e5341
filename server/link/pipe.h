#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace kernelserve {

// Bytes from one process to another, through memory that they share. One thread writes at a time,
// and one reads. Neither leaves the pipe's own memory, whatever the other has done to the counts.
class Pipe {
 public:
  static constexpr size_t kCapacity = size_t{256} << 10;

  // Both return how many bytes they moved.
  size_t Write(std::span<const char> from);
  size_t Read(std::span<char> to);

  bool empty() const { return written_.load() == read_.load(); }

  // Forgets what an earlier writer or reader left. It keeps the watchers.
  void Clear();

  // Threads that will look at the pipe again before they sleep. With none, a writer rings.
  alignas(64) std::atomic<int> watchers = 0;
  std::atomic<bool> ringing = false;       // The reader has yet to hear the last bell.
  std::atomic<bool> writer_waits = false;  // For room.
  std::atomic<bool> has_backlog = false;   // The writer has more than has fitted.

 private:
  alignas(64) std::atomic<uint64_t> written_ = 0;
  alignas(64) std::atomic<uint64_t> read_ = 0;
  alignas(64) std::array<char, kCapacity> bytes_{};
};

}  // namespace kernelserve
