#include "wire/address.hpp"

#include <arpa/inet.h>

#include <cstring>

namespace rocemu::wire {
namespace {

constexpr std::array<unsigned char, 12> kV4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};

}  // namespace

MacAddress MacAddress::from_bytes(Bytes six) {
  MacAddress address;
  copy_bytes(six.first<kSize>(), address.bytes);
  return address;
}

IpAddress IpAddress::from_bytes(Bytes bytes) {
  IpAddress address;
  std::memcpy(address.gid.data(), kV4Prefix.data(), kV4Prefix.size());
  copy_bytes(bytes, MutableBytes{address.gid}.last(bytes.size()));
  return address;
}

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  std::array<std::byte, kSize> bytes{};
  if (inet_pton(AF_INET, text.c_str(), bytes.data()) == 1) return from_bytes(Bytes{bytes}.first(kV4Size));
  if (inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1) return from_bytes(bytes);
  return std::nullopt;
}

bool IpAddress::is_v4() const { return std::memcmp(gid.data(), kV4Prefix.data(), kV4Prefix.size()) == 0; }

bool IpAddress::is_multicast() const {
  const auto first = std::to_integer<unsigned>(bytes().front());
  return is_v4() ? (first & 0xF0U) == 0xE0 : first == 0xFF;
}

MacAddress IpAddress::group_mac() const {
  const auto low = Reader{Bytes{gid}.last(kV4Size)}.read<std::uint32_t>();
  MacAddress mac;
  Writer{mac.bytes}.write<MacAddress::kSize>(is_v4() ? 0x0100'5E00'0000U | (low & 0x7F'FFFFU)
                                                     : 0x3333'0000'0000U | low);
  return mac;
}

std::string describe(const MacAddress& address) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : address.bytes) {
    const auto value = std::to_integer<unsigned>(byte);
    if (!text.empty()) text += ':';
    text += {kDigits[value >> 4U], kDigits[value & 0xFU]};
  }
  return text;
}

std::string describe(const IpAddress& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address.is_v4() ? AF_INET : AF_INET6, address.bytes().data(), text.data(), text.size());
  return text.data();
}

}  // namespace rocemu::wire
