// Builds the library's messages. It does without fmt, so that programs need not load that.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>

namespace rocemu::client {

struct Hex {
  std::uint64_t value = 0;

  friend std::ostream& operator<<(std::ostream& out, Hex number) {
    return out << "0x" << std::hex << number.value << std::dec;
  }
};

template <typename... Parts>
std::string joined(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace rocemu::client
