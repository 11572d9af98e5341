#include "server/link/link.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <thread>

#include "engine/core/status.h"
#include "server/link/descriptors.h"

namespace kernelserve {
namespace {

struct Header {
  uint32_t size;
  uint32_t has_fd;
};

// The read buffer grows to fit a large message, and goes back to this.
constexpr size_t kUsualBufferSize = size_t{64} << 10;

}  // namespace

bool SpinningPays() {
  static const bool pays = std::thread::hardware_concurrency() >= 8;
  return pays;
}

void LinkWriter::Queue(const google::protobuf::MessageLite& message, int fd) {
  std::string bytes(sizeof(Header), '\0');
  message.AppendToString(&bytes);
  const Header header{static_cast<uint32_t>(bytes.size() - sizeof(Header)), fd >= 0 ? 1U : 0U};
  std::memcpy(bytes.data(), &header, sizeof(header));
  // Small messages that wait together leave in one system call.
  if (fd < 0 && pending() && frames_.back().fd < 0 &&
      frames_.back().bytes.size() + bytes.size() <= kUsualBufferSize) {
    frames_.back().bytes += bytes;
  } else {
    frames_.push_back({std::move(bytes), fd});
  }
}

absl::Status LinkWriter::Flush() {
  while (pending()) {
    const Frame& frame = frames_.front();
    const ssize_t sent = SendWithDescriptor(socket_, frame.bytes.data() + sent_,
                                            frame.bytes.size() - sent_, sent_ == 0 ? frame.fd : -1);
    if (sent < 0) return errno == EAGAIN ? absl::OkStatus() : ErrnoError("writing to the link");
    sent_ += sent;
    if (sent_ == frame.bytes.size()) {
      frames_.pop_front();
      sent_ = 0;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LinkReader::Have(size_t size) {
  if (end_ - begin_ >= size) return true;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  if (const size_t wanted = std::max(size, kUsualBufferSize); wanted != buffer_.size()) {
    buffer_.resize(wanted);
    buffer_.shrink_to_fit();
  }
  while (end_ < size) {
    const ssize_t received =
        ReceiveWithDescriptor(socket_, buffer_.data() + end_, buffer_.size() - end_, fds_);
    if (received < 0 && errno == EAGAIN) return false;
    if (received <= 0) return absl::UnavailableError("the link is closed");
    end_ += received;
  }
  return true;
}

absl::StatusOr<bool> LinkReader::Next(google::protobuf::MessageLite& message, UniqueFd& fd) {
  Header header{};
  KS_ASSIGN_OR_RETURN(const bool has_header, Have(sizeof(header)));
  if (!has_header) return false;
  std::memcpy(&header, buffer_.data() + begin_, sizeof(header));
  KS_ASSIGN_OR_RETURN(const bool has_body, Have(sizeof(header) + header.size));
  if (!has_body) return false;

  const char* body = buffer_.data() + begin_ + sizeof(header);
  begin_ += sizeof(header) + header.size;
  if (!message.ParseFromArray(body, static_cast<int>(header.size)) ||
      (header.has_fd != 0 && fds_.empty())) {
    return absl::InternalError("a damaged message came over the link");
  }
  fd = UniqueFd();
  if (header.has_fd != 0) {
    fd = std::move(fds_.front());
    fds_.pop_front();
  }
  return true;
}

}  // namespace kernelserve
