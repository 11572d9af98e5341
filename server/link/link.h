#pragma once

#include <google/protobuf/message_lite.h>

#include <cstddef>
#include <deque>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/core/unique_fd.h"

// Protobuf messages, each with at most one descriptor, over a Unix stream socket. Nothing here
// blocks, so a stopped worker cannot stall the front. The two halves may be used by two threads.
namespace kernelserve {

// Where a worker finds its socket and its device's table when it starts.
inline constexpr int kWorkerSocketFd = 3;
inline constexpr int kWorkerTableFd = 4;

// Waking a thread takes longer than a small op. With cores to spare, each side watches for the
// other's next message for a moment before it sleeps.
bool SpinningPays();

class LinkWriter {
 public:
  explicit LinkWriter(int socket) : socket_(socket) {}

  // `fd` stays the caller's, and must be open until the message has been flushed.
  void Queue(const google::protobuf::MessageLite& message, int fd = -1);

  // Writes what the socket takes now. While pending(), call it again once the socket is writable.
  absl::Status Flush();
  bool pending() const { return !frames_.empty(); }

 private:
  struct Frame {
    std::string bytes;
    int fd;
  };

  int socket_;
  std::deque<Frame> frames_;
  size_t sent_ = 0;  // Of the first frame.
};

class LinkReader {
 public:
  explicit LinkReader(int socket) : socket_(socket) {}

  // Fills `message`, and `fd` if one came with it. False if no whole message has arrived, and
  // UNAVAILABLE once the peer is gone.
  absl::StatusOr<bool> Next(google::protobuf::MessageLite& message, UniqueFd& fd);

 private:
  // Reads until `size` unread bytes are in the buffer, or the socket is empty.
  absl::StatusOr<bool> Have(size_t size);

  int socket_;
  std::string buffer_;
  size_t begin_ = 0, end_ = 0;  // The unread bytes.
  std::deque<UniqueFd> fds_;
};

}  // namespace kernelserve
