#include "emulator/os/control_client.hpp"

#include <cstdlib>
#include <cstring>

namespace rocemu::os {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

UniqueFd connect_to(const std::string& path) {
  UniqueFd socket = open_socket();
  const SocketAddress address{path};
  while (connect(socket.get(), address.get(), address.size()) < 0) {
    const int error = errno;
    if (error == EINTR) continue;
    if (error == ENOENT || error == ECONNREFUSED) {
      throw abi::Refusal{error,
                         "no daemon listens at " + path + ": use `rocemu run`, or start `rocemu daemon`"};
    }
    throw abi::Refusal{error, "cannot connect to " + path + ": " + std::generic_category().message(error)};
  }
  return socket;
}

}  // namespace

std::string default_socket_path() {
  const std::string directory = environment("XDG_RUNTIME_DIR");
  return directory.empty() ? "/tmp/rocemu-" + std::to_string(geteuid()) + ".sock"
                           : directory + "/rocemu.sock";
}

std::string socket_path_from_environment() {
  const std::string path = environment(kSocketVariable);
  return path.empty() ? default_socket_path() : path;
}

ControlClient::ControlClient(const std::string& path, void (*on_slow_reply)())
    : socket_{connect_to(path)}, inode_{socket_inode(socket_.get())}, on_slow_reply_{on_slow_reply} {
  constexpr timeval kSlow{.tv_sec = 1};
  if (on_slow_reply != nullptr) setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &kSlow, sizeof kSlow);
  // A client gives its daemon its whole address space, and anyone could have taken these names first.
  if (SocketAddress::is_abstract(path) || path == default_socket_path()) {
    const uid_t owner = peer_credentials(socket_).uid;
    if (owner != geteuid() && owner != 0) {
      throw abi::Refusal{EACCES, path + " belongs to another user (" + std::to_string(owner) + ")"};
    }
  }
}

void ControlClient::disconnect() {
  forget_if_closed();
  socket_.reset();
}

void ControlClient::forget_if_closed() {
  if (socket_inode(socket_.get()) != inode_) socket_.release();
}

void ControlClient::exchange(abi::RequestType type, std::span<const std::byte> request,
                             std::span<std::byte> reply, std::span<const int> send,
                             std::span<UniqueFd> receive) {
  if (!send_message(socket_, bytes_of(abi::RequestHeader{.type = type}), request, send)) {
    if (!socket_) throw DaemonGone{};
    // A daemon that turns a client away says why, and hangs up without reading.
    if (errno != EPIPE && errno != ECONNRESET) throw_errno("cannot send to the daemon");
  }
  std::array<std::byte, abi::kMaxMessageSize> buffer;
  std::optional<Message> message = receive_message(socket_, buffer);
  if (!message && errno == ECONNRESET) message = receive_message(socket_, buffer);
  for (; !message && errno == EAGAIN && on_slow_reply_ != nullptr; message = receive_message(socket_, buffer))
    on_slow_reply_();
  abi::ReplyHeader header;
  if (!message || message->bytes.size() < sizeof header) throw DaemonGone{};

  std::memcpy(&header, message->bytes.data(), sizeof header);
  const std::span<const std::byte> body = message->bytes.subspan(sizeof header);
  if (header.error != 0)
    throw abi::Refusal{header.error, {reinterpret_cast<const char*>(body.data()), body.size()}};
  if (message->lost_descriptors) throw abi::Refusal{EMFILE, "this process has too many open files"};
  if (body.size() != reply.size() || message->descriptors.size() != receive.size()) {
    throw abi::Refusal{EPROTO, "the daemon's reply is malformed"};
  }
  std::ranges::copy(body, reply.begin());
  std::ranges::move(message->descriptors, receive.begin());
}

}  // namespace rocemu::os
