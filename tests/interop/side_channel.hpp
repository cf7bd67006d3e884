// A TCP connection on which two copies of one program trade plain structs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::test {

class SideChannel {
 public:
  /// Connects to an IPv4 address, or with an empty one waits for the peer to connect.
  SideChannel(const std::string& server, std::uint16_t port);

  template <typename Value>
    requires std::is_trivially_copyable_v<Value>
  Value trade(Value value) {
    trade_bytes(std::as_writable_bytes(std::span{&value, 1}));
    return value;
  }
  /// Returns once the peer has called it too.
  void meet() { trade('.'); }

 private:
  void trade_bytes(std::span<std::byte> bytes);

  os::UniqueFd socket_;
};

}  // namespace rocemu::test
