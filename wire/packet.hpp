// Parsing of untrusted Ethernet frames into RoCEv2 packets.
#pragma once

#include <optional>

#include "wire/icrc.hpp"
#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::wire {

enum class ParseError : std::uint8_t {
  kNotRoce,
  kTruncated,
  kBadIpHeader,
  kBadIpChecksum,
  kFragment,
  kBadLength,
  kBadTransportVersion,
};

/// A well-formed packet. It borrows its frame and must not outlive it.
struct Packet {
  Route route{};
  TransportHeaders headers{};
  Bytes ip_header{};
  /// The payload without its padding.
  Bytes payload{};
  /// The bytes that the ICRC covers.
  Bytes covered{};
  std::uint32_t icrc = 0;
  /// `parse_alike` has filled it, so whatever was decided from those headers holds for this packet too.
  bool is_like_previous = false;

  Opcode opcode() const { return headers.bth.opcode; }
  Psn psn() const { return headers.bth.psn; }
  /// Separate from parsing, so that a damaged packet can still be looked at.
  bool has_good_icrc() const { return compute_icrc(covered) == icrc; }
};

/// Fills `packet`, or says why it cannot. Bytes past the IP length (padding, an FCS) are ignored.
[[nodiscard]] std::optional<ParseError> parse(Bytes frame, Packet& packet);

}  // namespace rocemu::wire
