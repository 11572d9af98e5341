#include "server/link/descriptors.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace kernelserve {
namespace {

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes = {};
};

}  // namespace

ssize_t SendWithDescriptor(int socket, const char* bytes, size_t size, int fd) {
  iovec data{const_cast<char*>(bytes), size};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  Control control;
  if (fd >= 0) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = control.bytes.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof(fd));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// NOLINTNEXTLINE(readability-non-const-parameter): written through the iovec.
ssize_t ReceiveWithDescriptor(int socket, char* bytes, size_t size, std::deque<UniqueFd>& fds) {
  iovec data{bytes, size};
  Control control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (received <= 0) return received;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    fds.emplace_back(fd);
  } else if ((message.msg_flags & MSG_CTRUNC) != 0) {
    fds.emplace_back();
  }
  return received;
}

}  // namespace kernelserve
