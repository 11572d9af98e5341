#include "client/kernelctl/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>

#include "engine/core/status.h"

namespace kernelserve::ctl {

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (!fd.valid() || fstat(fd.get(), &about) != 0) return absl::ErrnoToStatus(errno, "cannot open");
  if (!S_ISREG(about.st_mode)) return Invalid("not a regular file");
  return InputFile(std::move(fd), about.st_size);
}

absl::Status InputFile::Require(absl::string_view what, uint64_t offset, uint64_t bytes) const {
  const auto size = static_cast<uint64_t>(size_);
  if (offset <= size && bytes <= size - offset) return absl::OkStatus();
  return Invalid("truncated or damaged: ", what, " needs ", bytes, " bytes at offset ", offset,
                 " but the file has ", size, " in all");
}

absl::StatusOr<std::string> InputFile::Read(absl::string_view what, uint64_t offset,
                                            uint64_t bytes) const {
  KS_RETURN_IF_ERROR(Require(what, offset, bytes));
  std::string text(bytes, '\0');
  KS_RETURN_IF_ERROR(ReadInto(static_cast<int64_t>(offset), std::ssize(text), text.data()));
  return text;
}

absl::Status InputFile::ReadInto(int64_t offset, int64_t bytes, void* destination) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(fd_.get(), static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read");
    if (count == 0) return Invalid("the file shrank while it was being read");
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> InputFile::ReadNumber(absl::string_view what, int64_t offset,
                                               int bytes) const {
  static_assert(std::endian::native == std::endian::little);
  KS_RETURN_IF_ERROR(Require(what, offset, bytes));
  uint64_t number = 0;
  KS_RETURN_IF_ERROR(ReadInto(offset, bytes, &number));
  return number;
}

absl::StatusOr<OutputFile> OutputFile::Create(const std::string& path) {
  // The rename must replace what a link points to, and never a device or a pipe.
  std::error_code error;
  std::filesystem::path target = std::filesystem::canonical(path, error);
  if (error) {
    target = path;
  } else if (!std::filesystem::is_regular_file(target, error)) {
    return Invalid("not a regular file");
  }
  const std::filesystem::path temporary =
      target.parent_path() / absl::StrCat(".kernelctl-", absl::Hex(std::random_device()()));
  UniqueFd fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "cannot create");
  return OutputFile(std::move(fd), temporary, target);
}

OutputFile::~OutputFile() {
  if (fd_.valid()) unlink(temporary_path_.c_str());
}

absl::Status OutputFile::Append(absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd_.get(), bytes.data(), bytes.size());
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot write");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (fsync(fd_.get()) != 0 || rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write");
  }
  fd_ = UniqueFd();
  return absl::OkStatus();
}

}  // namespace kernelserve::ctl
