// A client that speaks the control protocol itself.
#pragma once

#include <fcntl.h>

#include <cstring>

#include "emulator/os/control_client.hpp"
#include "emulator/os/shared_memory.hpp"
#include "tests/support/test.hpp"
#include "tests/support/waiting.hpp"

namespace rocemu::test {

/// Keeps every thread of the daemon stopped. Afterwards the daemon finds all that was sent or posted
/// meanwhile at once.
class PausedDaemon {
 public:
  PausedDaemon() { resumer_.stop_daemon(); }

 private:
  DaemonResumer resumer_;
};

template <abi::Request Request>
bool send_request(const os::UniqueFd& socket, const Request& request, std::span<const int> descriptors = {}) {
  return os::send_message(socket, os::bytes_of(abi::RequestHeader{.type = Request::kType}),
                          os::bytes_of(request), descriptors);
}

struct RawReply {
  int error = 0;
  std::vector<os::UniqueFd> descriptors;
};

inline RawReply await_reply(const os::UniqueFd& socket) {
  REQUIRE(is_readable(socket.get(), kWaitLimitMs));
  abi::ReplyHeader header{-1};
  std::optional<os::ReceivedMessage> reply =
      os::receive_message(socket, std::as_writable_bytes(std::span{&header, 1}));
  return {header.error, std::move(reply.value().descriptors)};
}

inline std::string text_in(const os::UniqueFd& report) {
  const os::Mapping text{report};
  return {reinterpret_cast<const char*>(text.data()), text.size()};
}

struct RawClient {
  std::uint64_t first_guid() { return control.call(abi::ListPorts{}).ports[0].guid; }

  std::string report(abi::Report::Subject subject) {
    os::UniqueFd file;
    control.call(abi::Report{.subject = subject}, {}, {&file, 1});
    return text_in(file);
  }

  std::array<os::UniqueFd, 3> open(const char* memory_file = "/proc/self/mem") {
    const os::UniqueFd memory{::open(memory_file, O_RDONLY | O_CLOEXEC)};
    std::array<os::UniqueFd, 3> descriptors;
    control.call(abi::OpenDevice{.guid = first_guid()}, std::array{memory.get()}, descriptors);
    return descriptors;
  }

  /// Returns the reply's errno and the rest of it.
  std::pair<int, std::string> exchange(std::span<const std::byte> head,
                                       std::span<const std::byte> body = {}) const {
    REQUIRE(os::send_message(control.socket(), head, body));
    std::array<std::byte, abi::kMaxMessageSize> buffer{};
    const std::size_t size = os::receive_message(control.socket(), buffer).value().bytes.size();
    abi::ReplyHeader header;
    REQUIRE(size >= sizeof header);
    std::memcpy(&header, buffer.data(), sizeof header);
    return {header.error, {reinterpret_cast<const char*>(&buffer[sizeof header]), size - sizeof header}};
  }

  os::ControlClient control{os::socket_path_from_environment()};
};

}  // namespace rocemu::test
