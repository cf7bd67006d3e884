// One frame as a capture file holds it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::capture {

/// The input is not a usable capture. The message is written to follow the file's name.
class UnreadableCapture : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The link types of pcap and pcapng. A file may hold any other number.
enum class LinkType : std::uint32_t {
  kBsdLoopback = 0,
  kEthernet = 1,
  /// What some systems write for `kRawIp`.
  kRawIpOfLinux = 12,
  kRawIpOfOpenBsd = 14,
  kRawIp = 101,
  kOpenBsdLoopback = 108,
  kLinuxCooked = 113,
  kErf = 197,
  kIpv4 = 228,
  kIpv6 = 229,
  kInfiniBand = 247,
  kLinuxCooked2 = 276,
  /// A record that has a frame number and holds no packet.
  kNone = 0x1'0000,
};

/// The link type's number, with its name if it has one.
std::string describe(LinkType link);

struct Record {
  /// The frame number, counted from 1 as in Wireshark.
  std::uint64_t number = 0;
  /// The time since the epoch. It is below 2^62, so that sums and differences cannot overflow.
  Time time{};
  LinkType link = LinkType::kNone;
  std::uint32_t interface = 0;
  Bytes bytes;
};

}  // namespace rocemu::capture
