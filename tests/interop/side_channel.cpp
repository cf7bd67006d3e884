#include "tests/interop/side_channel.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <stdexcept>

namespace rocemu::test {
namespace {

using os::checked;

void switch_on(const os::UniqueFd& socket, int level, int option) {
  const int on = 1;
  checked(setsockopt(socket.get(), level, option, &on, sizeof on), "setsockopt");
}

}  // namespace

SideChannel::SideChannel(const std::string& server, std::uint16_t port)
    : socket_{checked(socket(AF_INET, SOCK_STREAM, 0), "socket")} {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  const auto* raw = reinterpret_cast<const sockaddr*>(&address);
  if (server.empty()) {
    switch_on(socket_, SOL_SOCKET, SO_REUSEADDR);
    checked(bind(socket_.get(), raw, sizeof address), "bind");
    checked(listen(socket_.get(), 1), "listen");
    socket_ = os::UniqueFd{checked(accept(socket_.get(), nullptr, nullptr), "accept")};
  } else {
    if (inet_pton(AF_INET, server.c_str(), &address.sin_addr) != 1) {
      throw std::runtime_error{"'" + server + "' is not an IPv4 address"};
    }
    checked(connect(socket_.get(), raw, sizeof address), "connect");
  }
  switch_on(socket_, IPPROTO_TCP, TCP_NODELAY);
}

void SideChannel::trade_bytes(std::span<std::byte> bytes) {
  const auto size = static_cast<ssize_t>(bytes.size());
  if (send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != size ||
      recv(socket_.get(), bytes.data(), bytes.size(), MSG_WAITALL) != size) {
    throw std::runtime_error{"the peer has gone"};
  }
}

}  // namespace rocemu::test
