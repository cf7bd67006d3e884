#include "emulator/os/control_client.hpp"

#include <cstdlib>
#include <cstring>

#include "emulator/os/log.hpp"
#include "emulator/os/placement.hpp"

namespace rocemu::os {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

[[noreturn]] void refuse_connection(int error, const std::string& path) {
  if (error != ENOENT && error != ECONNREFUSED)
    throw abi::ErrnoError{error, "cannot connect to " + path + ": " + std::generic_category().message(error)};
  if (const char* cause = UnixAddress::is_abstract(path) ? explain_other_namespace() : nullptr)
    throw abi::ErrnoError{error, cause};
  const char* const scope = UnixAddress::is_abstract(path) ? " in this network namespace" : "";
  throw abi::ErrnoError{
      error, "no daemon listens at " + path + scope + ": use `rocemu run`, or start `rocemu daemon`"};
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

SocketClosed::SocketClosed(int descriptor)
    : ErrnoError{EBADF, "the program has closed or replaced descriptor " + std::to_string(descriptor) +
                            ", which was its connection to the daemon"} {}

ControlClient::ControlClient(const std::string& path, void (*on_slow_reply)())
    : socket_{open_socket()}, on_slow_reply_{on_slow_reply} {
  constexpr timeval kSlow{.tv_sec = 1};
  if (on_slow_reply != nullptr) {
    for (const int timeout : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(socket().get(), SOL_SOCKET, timeout, &kSlow, sizeof kSlow);
  }
  connect_to(path);
  // A client gives its daemon its whole address space, and anyone could have taken these names first.
  if (UnixAddress::is_abstract(path) || path == default_socket_path()) {
    const uid_t owner = peer_credentials(socket()).uid;
    if (owner != geteuid() && owner != 0) {
      throw abi::ErrnoError{EACCES, path + " belongs to another user (" + std::to_string(owner) + ")"};
    }
    if (owner != geteuid() && own_key() != abi::AccessKey{}) call(abi::ShowKey{own_key()});
  }
}

const UniqueFd& ControlClient::checked_socket() const {
  if (!socket()) throw DaemonGone{};
  if (!is_intact()) throw SocketClosed{socket().get()};
  return socket();
}

void ControlClient::connect_to(const std::string& path) {
  const UnixAddress address{path};
  while (connect(checked_socket().get(), address.get(), address.size()) < 0) {
    if (errno == EAGAIN && on_slow_reply_ != nullptr) {
      on_slow_reply_();
    } else if (errno != EINTR) {
      refuse_connection(errno, path);
    }
  }
}

// Another thread may close the socket during the wait, so each try checks it again.
std::optional<ReceivedMessage> ControlClient::await_reply(std::span<std::byte> buffer) {
  constexpr unsigned kSecondsBeforeTelling = 3;
  std::optional<ReceivedMessage> message = receive_message(checked_socket(), buffer);
  if (!message && errno == ECONNRESET) message = receive_message(checked_socket(), buffer);
  for (unsigned seconds = 1; !message && errno == EAGAIN && on_slow_reply_ != nullptr; ++seconds) {
    on_slow_reply_();
    if (seconds == kSecondsBeforeTelling)
      log(LogLevel::kInfo, "a call is waiting for the daemon, which is stopped or very slow");
    message = receive_message(checked_socket(), buffer);
  }
  return message;
}

void ControlClient::exchange(abi::RequestType type, std::span<const std::byte> request,
                             std::span<std::byte> reply, std::span<const int> send,
                             std::span<UniqueFd> receive) {
  // A daemon that rejects a client sends the reason and hangs up without reading. So after EPIPE there is
  // still a reply to read.
  if (!send_message(checked_socket(), bytes_of(abi::RequestHeader{.type = type}), request, send) &&
      errno != EPIPE && errno != ECONNRESET)
    throw_errno("cannot send to the daemon");
  std::array<std::byte, abi::kMaxMessageSize> buffer;
  std::optional<ReceivedMessage> message = await_reply(buffer);
  abi::ReplyHeader header;
  if (!message || message->bytes.size() < sizeof header) throw DaemonGone{};

  std::memcpy(&header, message->bytes.data(), sizeof header);
  const std::span<const std::byte> body = message->bytes.subspan(sizeof header);
  if (header.error != 0)
    throw abi::ErrnoError{header.error, {reinterpret_cast<const char*>(body.data()), body.size()}};
  if (message->lost_descriptors)
    throw abi::ErrnoError{EMFILE, "this process has too many open files: raise `ulimit -n`"};
  if (body.size() != reply.size() || message->descriptors.size() != receive.size()) {
    throw abi::ErrnoError{EPROTO, "the daemon's reply is malformed"};
  }
  std::ranges::copy(body, reply.begin());
  std::ranges::move(message->descriptors, receive.begin());
}

}  // namespace rocemu::os
