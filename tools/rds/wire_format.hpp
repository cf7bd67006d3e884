// The bytes of Linux's RDS over RDMA: the header of each fragment, and the private data of a connection.
#pragma once

#include <optional>
#include <vector>

#include "wire/bytes.hpp"

namespace rocemu::clients::rds {

/// Where every RDS node listens. Sockets have ports of their own, which travel in the header.
inline constexpr std::uint16_t kIpv4CmPort = 18634;
inline constexpr std::uint16_t kIpv6CmPort = 16385;

inline constexpr std::size_t kHeaderSize = 48;
inline constexpr std::size_t kFragmentSize = 4096;
inline constexpr std::uint32_t kLargestDatagram = 1U << 20U;
/// One bit for each port.
inline constexpr std::uint32_t kCongestionMapSize = 8192;

inline constexpr std::uint8_t kCongestionMap = 0x01;
inline constexpr std::uint8_t kAckRequired = 0x02;
inline constexpr std::uint8_t kRetransmitted = 0x04;

/// Each fragment starts with one. Credits and extensions are sent as zeros, and ignored.
struct Header {
  std::uint64_t sequence = 0;
  /// The last sequence number that the sender has received.
  std::uint64_t ack = 0;
  /// The length of the whole datagram, and not of this fragment.
  std::uint32_t length = 0;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint8_t flags = 0;
};

void write_header(const Header& header, MutableBytes to);
/// Throws if the fragment is too short or the checksum is wrong.
Header read_header(Bytes fragment);

struct Version {
  std::uint8_t major = 3;
  std::uint8_t minor = 1;
};

/// The private data of a connect request or reply.
struct ConnectData {
  Version version;
  std::uint64_t ack = 0;
};

/// The addresses have 4 or 16 bytes. It offers no credits, which turns RDS's flow control off.
std::vector<std::byte> write_connect_data(Version version, Bytes source, Bytes destination);
/// Returns nothing unless the private data names these addresses and has a version in common with ours. The
/// result holds that version.
std::optional<ConnectData> read_connect_data(Bytes private_data, Bytes source, Bytes destination);

}  // namespace rocemu::clients::rds
