#include "tests/support/http_get.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <stdexcept>

#include "engine/core/unique_fd.h"

namespace kernelserve {

// By hand, since an HTTP library would add 12 MB to the bundle.
HttpPage HttpGet(const std::string& address, const std::string& path) {
  const sockaddr_in loopback{.sin_family = AF_INET,
                             .sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1))),
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const UniqueFd http(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  if (connect(http.get(), reinterpret_cast<const sockaddr*>(&loopback), sizeof(loopback)) != 0 ||
      send(http.get(), request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) {
    throw std::runtime_error("nothing answers at " + address);
  }
  std::string reply;
  std::array<char, 1 << 16> chunk{};
  for (ssize_t size = 0; (size = read(http.get(), chunk.data(), chunk.size())) > 0;) {
    reply.append(chunk.data(), size);
  }
  return {std::stoi(reply.substr(reply.find(' '))), reply.substr(reply.find("\r\n\r\n") + 4)};
}

}  // namespace kernelserve
