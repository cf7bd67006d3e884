// Ethernet and IP addresses.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string>

#include "wire/bytes.hpp"

namespace rocemu::wire {

struct MacAddress {
  static constexpr std::size_t kSize = 6;
  std::array<std::byte, kSize> bytes{};

  static MacAddress from_bytes(Bytes six) {
    MacAddress address;
    std::memcpy(address.bytes.data(), six.first<kSize>().data(), kSize);
    return address;
  }
  static constexpr MacAddress from_number(std::uint64_t number) {
    MacAddress address;
    Writer{address.bytes}.write<kSize>(number);
    return address;
  }

  /// The modified EUI-64, from which come a GUID and a link-local address.
  std::uint64_t eui64() const;
  bool is_multicast() const { return (bytes.front() & std::byte{1}) != std::byte{}; }
  bool operator==(const MacAddress& other) const {
    return std::memcmp(bytes.data(), other.bytes.data(), kSize) == 0;
  }
};

/// An IP address in the form of a RoCEv2 GID, where IPv4 is `::ffff:a.b.c.d`.
struct IpAddress {
  static constexpr std::size_t kSize = 16;
  static constexpr std::size_t kV4Size = 4;
  static constexpr auto kV4Mapping = std::bit_cast<std::array<std::byte, kSize>>(
      std::array<std::uint8_t, kSize>{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF});
  std::array<std::byte, kSize> gid{};

  /// From the 4 or 16 bytes of an IP header.
  static IpAddress from_bytes(Bytes bytes) {
    IpAddress address{kV4Mapping};
    std::memcpy(MutableBytes{address.gid}.last(bytes.size()).data(), bytes.data(), bytes.size());
    return address;
  }
  static constexpr IpAddress from_halves(std::uint64_t high, std::uint64_t low) {
    IpAddress address;
    Writer out{address.gid};
    out.write<8>(high);
    out.write<8>(low);
    return address;
  }
  static std::optional<IpAddress> parse(const std::string& text);

  bool is_v4() const { return std::memcmp(gid.data(), kV4Mapping.data(), kSize - kV4Size) == 0; }
  bool is_multicast() const;
  /// In fe80::/10.
  bool is_link_local() const;
  /// How many leading bits two GIDs have in common.
  unsigned common_bits(const IpAddress& other) const;
  /// The 4 or 16 bytes that go into an IP header.
  Bytes bytes() const { return Bytes{gid}.last(is_v4() ? kV4Size : kSize); }
  /// For a multicast address, the Ethernet group that carries it.
  MacAddress group_mac() const;
  auto operator<=>(const IpAddress&) const = default;
  bool operator==(const IpAddress& other) const {
    return std::memcmp(gid.data(), other.gid.data(), kSize) == 0;
  }
};

/// A host's address, and the subnet that it is in.
struct IpPrefix {
  IpAddress address{};
  unsigned length = 0;

  /// From "ADDRESS/LENGTH".
  static std::optional<IpPrefix> parse(const std::string& text);
  bool contains(const IpAddress& other) const;
};

std::string describe(const MacAddress& address);
std::string describe(const IpAddress& address);

}  // namespace rocemu::wire
