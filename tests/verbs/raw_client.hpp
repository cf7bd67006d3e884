// A client that speaks the control protocol itself.
#pragma once

#include <cstring>

#include "emulator/os/control_client.hpp"
#include "tests/verbs/fixture.hpp"

namespace rocemu::test {

struct RawClient {
  std::array<os::UniqueFd, 3> open(const char* memory_file = "/proc/self/mem") {
    const os::UniqueFd memory{::open(memory_file, O_RDONLY | O_CLOEXEC)};
    std::array<os::UniqueFd, 3> descriptors;
    control.call(abi::OpenDevice{.guid = control.call(abi::ListPorts{}).ports[0].guid},
                 std::array{memory.get()}, descriptors);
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
