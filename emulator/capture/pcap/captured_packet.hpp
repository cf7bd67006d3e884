// An RDMA packet as a capture shows it: perhaps cut, damaged or wrapped, and on any kind of link.
#pragma once

#include <string>

#include "wire/route.hpp"
#include "wire/time.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::capture {

enum class Encapsulation : std::uint8_t { kRoceV2, kRoceV1, kInfiniBand };

std::string_view describe(Encapsulation encapsulation);

/// LIDs are kept as addresses in 100::/64, the IPv6 discard prefix, which no host has.
inline constexpr std::uint64_t kLidPrefix = std::uint64_t{1} << 56U;

constexpr wire::IpAddress address_of_lid(std::uint16_t lid) {
  return wire::IpAddress::from_halves(kLidPrefix, lid);
}

/// An IP address, a GID, or "lid:N".
std::string name_of(const wire::IpAddress& address);

/// An ICRC with its bytes in the order of the wire, as Wireshark shows it.
std::string describe_icrc(std::uint32_t icrc);

struct CapturedPacket {
  enum class Icrc : std::uint8_t { kNotCaptured, kGood, kBad };

  std::uint64_t frame = 0;
  Time time{};
  /// Fields that the link does not have are zero. Of two VLAN tags, this is the inner one.
  wire::Route route{};
  /// Fields that the capture has cut off are zero.
  wire::TransportHeaders headers{};
  /// As much of the payload as the capture has. It points into the record.
  Bytes payload;
  /// The payload's size on the wire, without the padding.
  std::uint32_t payload_size = 0;
  /// A hash of the payload's start, which tells packets apart after the payload has been dropped.
  std::uint32_t payload_digest = 0;
  std::uint32_t stored_icrc = 0;
  std::uint32_t computed_icrc = 0;
  /// A hash of the headers that differ between two capture points, such as the interface, MAC addresses and
  /// TTL.
  std::uint32_t capture_point = 0;
  std::uint16_t ip_id = 0;
  std::uint8_t extension_bytes_captured = 0;
  Encapsulation encapsulation{};
  Icrc icrc{};

  wire::Opcode opcode() const { return headers.bth.opcode; }
  wire::Psn psn() const { return headers.bth.psn; }
  bool has_all_headers() const { return extension_bytes_captured == opcode().extension_bytes(); }
  /// An AETH is always the first extension.
  bool shows_aeth() const { return opcode().has(wire::Extension::kAeth) && extension_bytes_captured >= 4; }
  wire::Syndrome syndrome() const { return headers.aeth.syndrome; }
  bool has_all_payload() const { return payload.size() == payload_size; }
  bool is_ecn_marked() const { return (route.traffic_class & 3U) == 3 || headers.bth.fecn; }
  /// The route as it was before any switch set the ECN mark.
  wire::Route unmarked_route() const {
    wire::Route unmarked = route;
    if ((route.traffic_class & 3U) == 3) --unmarked.traffic_class;
    return unmarked;
  }
};

}  // namespace rocemu::capture
