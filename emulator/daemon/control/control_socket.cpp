#include "emulator/daemon/control/control_socket.hpp"

#include <fmt/format.h>

#include <array>
#include <new>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

/// Removes the next message. The kernel closes its descriptors, since the call has no room for them.
ssize_t drop_message(const os::UniqueFd& socket) { return recv(socket.get(), nullptr, 0, MSG_DONTWAIT); }

std::string describe_failure(const std::system_error& error) {
  if (error.code() == std::errc::too_many_files_open) return too_many_files();
  const bool is_size_limited = error.code() == std::errc::file_too_large;
  return fmt::format("the daemon {}{}", error.what(), is_size_limited ? " for its `ulimit -f`" : "");
}

}  // namespace

ControlSocket::ControlSocket(std::shared_ptr<const os::UniqueFd> socket, ClientIdentity client,
                             Receiver& receiver, Poller& poller, BlockingCalls& blocking_calls)
    : socket_{std::move(socket)},
      client_{std::move(client)},
      receiver_{receiver},
      blocking_calls_{blocking_calls},
      watch_{poller, *socket_, EPOLLIN, [this] { on_readable(); }} {}

// Receiving a message closes those of its descriptors that find no room, and such a close can block. So the
// engine only peeks, and drops the message itself only if it has got a copy of each descriptor.
void ControlSocket::on_readable() {
  if (is_paused_ && (watch_.ready() & EPOLLHUP) != 0) receiver_.end();
  if (!is_open() || is_paused_) return;
  std::array<std::byte, abi::kMaxMessageSize> buffer;
  std::optional<os::ReceivedMessage> message = os::receive_message(*socket_, buffer, MSG_PEEK);
  if (!message && errno == EAGAIN) return;
  if (!message) return receiver_.end();

  SharedDescriptors passed;
  if (!message->descriptors.empty() || message->lost_descriptors)
    passed = blocking_calls_.adopt(
        client_, PassedDescriptors{std::move(message->descriptors), message->lost_descriptors});
  const Bytes bytes = message->bytes;
  if (!passed && receiver_.defers(bytes)) return;
  if (bytes.empty()) return receiver_.end();

  // A client whose earlier descriptors are still being closed waits for that, or they would pile up.
  if (passed && (passed->are_incomplete || blocking_calls_.is_backed_up(client_))) {
    return run_blocking([socket = socket_] { return drop_message(*socket); },
                        [this, passed, kept = std::vector(bytes.begin(), bytes.end())](ssize_t /*size*/) {
                          receiver_.receive(kept, passed);
                        });
  }
  drop_message(*socket_);
  reply_if_throws([&] { receiver_.receive(bytes, passed); });
}

// With no events asked for, epoll still reports a hang-up, and EPOLLET makes it do so only once.
void ControlSocket::pause() {
  is_paused_ = true;
  watch_.set_events(EPOLLET);
}

void ControlSocket::resume() {
  is_paused_ = false;
  watch_.set_events(EPOLLIN);
}

void ControlSocket::reply_with_descriptor(const os::UniqueFd& descriptor) {
  reply(abi::Done{}, std::array{descriptor.get()});
}

void ControlSocket::reply_if_throws(const std::function<void()>& serve) {
  try {
    serve();
  } catch (const abi::ErrnoError& error) {
    send_error(error.error(), error.what());
  } catch (const std::system_error& error) {
    send_error(error.code().value(), describe_failure(error));
  } catch (const std::invalid_argument& error) {
    send_error(EINVAL, error.what());
  } catch (const std::bad_alloc&) {
    send_error(ENOMEM, "the daemon is out of memory");
  } catch (const std::runtime_error& error) {
    send_error(EIO, error.what());
  }
}

// A client has one request open at a time, so a full socket means that it does not read its replies.
void ControlSocket::send_reply(Bytes body, std::span<const int> descriptors) {
  if (!os::send_message(*socket_, os::bytes_of(abi::ReplyHeader{}), body, descriptors)) receiver_.end();
}

void ControlSocket::send_error(int error, std::string_view reason) {
  // These mean that the daemon is short of something. A program would show only the errno, which its user
  // would take for the program's own limit.
  if ((error == EMFILE || error == ENFILE || error == EFBIG) && !std::exchange(has_warned_, true))
    os::log(os::LogLevel::kWarn, fmt::format("a request of process {} is refused: {}", client_.pid, reason));
  if (!send_error_reply(*socket_, error, reason)) receiver_.end();
}

}  // namespace rocemu::daemon
