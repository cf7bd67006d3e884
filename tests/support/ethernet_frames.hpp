// TCP and UDP frames for the tests of raw packet QPs. They are built without wire/, so that they can check
// it.
#pragma once

#include <arpa/inet.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rocemu::test {

using EthernetBytes = std::vector<std::byte>;

/// The MAC address of the first port of a device on the switch.
constexpr std::uint64_t mac_of_device(std::size_t index) { return 0x0200'7F4D'0001 + index; }

inline void append_number(EthernetBytes& bytes, std::uint64_t value, unsigned size) {
  while (size-- > 0) bytes.push_back(static_cast<std::byte>(value >> (8 * size)));
}

inline std::uint32_t number_at(const EthernetBytes& bytes, std::size_t offset, unsigned size) {
  std::uint32_t value = 0;
  for (unsigned index = 0; index < size; ++index)
    value = value << 8U | std::to_integer<unsigned>(bytes.at(offset + index));
  return value;
}

/// Both checksums are left zero.
struct FrameSketch {
  bool is_ipv6() const { return source.find(':') != std::string::npos; }

  EthernetBytes build() const {
    EthernetBytes frame;
    append_number(frame, destination_mac, 6);
    append_number(frame, source_mac, 6);
    if (vlan_tag) append_number(frame, 0x8100'0000 | *vlan_tag, 4);
    const std::size_t segment_size = (is_tcp ? 20 : 8) + payload_size;
    append_ip_header(frame, segment_size);
    append_number(frame, source_port, 2);
    append_number(frame, destination_port, 2);
    if (is_tcp) {
      append_number(frame, std::uint64_t{sequence} << 32U | 1, 8);
      append_number(frame, 0x5000'FFFF'0000'0000 | std::uint64_t{tcp_flags} << 48U, 8);
    } else {
      append_number(frame, segment_size << 16U, 4);
    }
    for (std::size_t index = 0; index < payload_size; ++index) append_number(frame, index + 1, 1);
    return frame;
  }

  void append_ip_header(EthernetBytes& frame, std::size_t segment_size) const {
    const unsigned protocol = is_tcp ? 6 : 17;
    if (is_ipv6()) {
      append_number(frame, 0x86DD'6000'0000 | std::uint64_t{traffic_class} << 20U | flow_label, 6);
      append_number(frame, segment_size << 16U | protocol << 8U | 64U, 4);
    } else {
      append_number(frame, 0x0800'4500U | traffic_class, 4);
      append_number(frame, (20 + segment_size) << 32U | 0x1234'0000U | fragment, 6);
      append_number(frame, 0x4000'0000U | protocol << 16U, 4);
    }
    for (const std::string& text : {source, destination}) {
      std::array<std::byte, 16> address{};
      inet_pton(is_ipv6() ? AF_INET6 : AF_INET, text.c_str(), address.data());
      frame.insert(frame.end(), address.begin(), address.begin() + (is_ipv6() ? 16 : 4));
    }
  }

  std::uint64_t destination_mac = mac_of_device(1);
  std::uint64_t source_mac = mac_of_device(0);
  std::optional<std::uint16_t> vlan_tag{};
  std::string source = "192.0.2.1";
  std::string destination = "192.0.2.2";
  std::uint8_t traffic_class = 0;
  std::uint32_t flow_label = 0;
  /// IPv4's flags and fragment offset.
  std::uint16_t fragment = 0x4000;
  bool is_tcp = false;
  std::uint16_t source_port = 1000;
  std::uint16_t destination_port = 2000;
  std::uint32_t sequence = 0;
  std::uint8_t tcp_flags = 0x10;
  std::size_t payload_size = 100;
};

/// The RSS verification suite, which Microsoft publishes and the datasheet of Intel's 82599 repeats.
struct RssVector {
  const char* source;
  const char* destination;
  std::uint16_t source_port;
  std::uint16_t destination_port;
  std::uint32_t hash_of_addresses;
  std::uint32_t hash_with_ports;
};
inline constexpr std::array<std::uint8_t, 40> kRssVectorKey{
    0x6D, 0x5A, 0x56, 0xDA, 0x25, 0x5B, 0x0E, 0xC2, 0x41, 0x67, 0x25, 0x3D, 0x43, 0xA3,
    0x8F, 0xB0, 0xD0, 0xCA, 0x2B, 0xCB, 0xAE, 0x7B, 0x30, 0xB4, 0x77, 0xCB, 0x2D, 0xA3,
    0x80, 0x30, 0xF2, 0x0C, 0x6A, 0x42, 0xB7, 0x3B, 0xBE, 0xAC, 0x01, 0xFA};
inline constexpr auto kRssVectors = std::to_array<RssVector>({
    {"66.9.149.187", "161.142.100.80", 2794, 1766, 0x323E8FC2, 0x51CCC178},
    {"199.92.111.2", "65.69.140.83", 14230, 4739, 0xD718262A, 0xC626B0EA},
    {"24.19.198.95", "12.22.207.184", 12898, 38024, 0xD2D0A5DE, 0x5C2B394A},
    {"38.27.205.30", "209.142.163.6", 48228, 2217, 0x82989176, 0xAFC7327F},
    {"153.39.163.191", "202.188.127.2", 44251, 1303, 0x5D1809C5, 0x10E828A2},
    {"3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 2794, 1766, 0x2CC18CD5, 0x40207D3D},
    {"3ffe:501:8::260:97ff:fe40:efab", "ff02::1", 14230, 4739, 0x0F0C461C, 0xDDE51BBF},
    {"3ffe:1900:4545:3:200:f8ff:fe21:67cf", "fe80::200:f8ff:fe21:67cf", 44251, 38024, 0x4B61E985, 0x02D1FEEF},
});

inline FrameSketch sketch_of(const RssVector& vector, bool is_tcp) {
  return {.source = vector.source,
          .destination = vector.destination,
          .is_tcp = is_tcp,
          .source_port = vector.source_port,
          .destination_port = vector.destination_port};
}

}  // namespace rocemu::test
