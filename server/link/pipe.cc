#include "server/link/pipe.h"

#include <algorithm>

namespace kernelserve {

size_t Pipe::Write(std::span<const char> from) {
  const uint64_t written = written_.load();
  const size_t used = std::min<uint64_t>(written - read_.load(), kCapacity);
  const size_t size = std::min(from.size(), kCapacity - used);
  const size_t start = written % kCapacity, before_wrap = std::min(size, kCapacity - start);
  std::copy_n(from.data(), before_wrap, bytes_.data() + start);
  std::copy_n(from.data() + before_wrap, size - before_wrap, bytes_.data());
  written_.store(written + size);
  return size;
}

size_t Pipe::Read(std::span<char> to) {
  const uint64_t read = read_.load();
  const size_t size = std::min<uint64_t>({written_.load() - read, kCapacity, to.size()});
  if (size == 0) return 0;
  const size_t start = read % kCapacity, before_wrap = std::min(size, kCapacity - start);
  std::copy_n(bytes_.data() + start, before_wrap, to.data());
  std::copy_n(bytes_.data(), size - before_wrap, to.data() + before_wrap);
  read_.store(read + size);
  return size;
}

void Pipe::Clear() {
  read_.store(written_.load());
  ringing.store(false);
  writer_waits.store(false);
  has_backlog.store(false);
}

}  // namespace kernelserve
