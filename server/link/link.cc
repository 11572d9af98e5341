#include "server/link/link.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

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

ssize_t SendByte(int socket, int fd) { return SendWithDescriptor(socket, "!", 1, fd); }

}  // namespace

void LinkEnd::Ring() const {
  // If this fails, the socket is full or closed, and so needs no bell.
  if (!out->ringing.exchange(true)) SendByte(socket, -1);
}

void LinkWriter::Queue(const google::protobuf::MessageLite& message, int fd) {
  std::string bytes(sizeof(Header), '\0');
  message.AppendToString(&bytes);
  const Header header{static_cast<uint32_t>(bytes.size() - sizeof(Header)), fd >= 0 ? 1U : 0U};
  std::memcpy(bytes.data(), &header, sizeof(header));
  frames_.push_back({std::move(bytes), fd});
}

absl::Status LinkWriter::Flush() {
  if (!pending()) return absl::OkStatus();
  KS_RETURN_IF_ERROR(WriteWhatFits());
  if (pending()) {
    link_.out->writer_waits.store(true);
    KS_RETURN_IF_ERROR(WriteWhatFits());  // The reader may have made room before it saw that.
  }
  link_.out->has_backlog.store(pending());
  if (link_.out->watchers.load() == 0) link_.Ring();
  return absl::OkStatus();
}

absl::Status LinkWriter::WriteWhatFits() {
  for (; pending(); frames_.pop_front(), sent_ = 0) {
    Frame& frame = frames_.front();
    // First, so that it is there when its message is read.
    if (frame.fd >= 0 && SendByte(link_.socket, frame.fd) < 0)
      return errno == EAGAIN ? absl::OkStatus() : ErrnoError("writing to the link");
    frame.fd = -1;
    sent_ += link_.out->Write(std::span(frame.bytes).subspan(sent_));
    if (sent_ < frame.bytes.size()) break;
  }
  return absl::OkStatus();
}

void LinkReader::Listen() {
  std::array<char, 64> bells{};
  ssize_t received = 1;
  while (received > 0)
    received = ReceiveWithDescriptor(link_.socket, bells.data(), bells.size(), fds_);
  closed_ |= received == 0 || errno != EAGAIN;
  link_.in->ringing.store(false);
  AnnounceRoom();
}

void LinkReader::AnnounceRoom() const {
  if (link_.in->writer_waits.load() && link_.in->writer_waits.exchange(false)) link_.Ring();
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
    const size_t received = link_.in->Read(std::span(buffer_).subspan(end_));
    if (received == 0 && closed_) return absl::UnavailableError("the link is closed");
    if (received == 0) return false;
    AnnounceRoom();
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
  if (header.has_fd != 0 && fds_.empty()) Listen();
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
