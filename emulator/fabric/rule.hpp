// One fault rule: what it does, and to which packets.
#pragma once

#include <bitset>
#include <optional>
#include <string>

#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::fabric {

enum class Action : std::uint8_t {
  kDrop,
  kDuplicate,
  kReorder,
  kCorrupt,
  kMark,
  kDelay,
  kRate,
  kRnrNak,
  kAccessNak
};
enum class Direction : std::uint8_t { kOut, kIn };

/// What one port can hold back in one direction, for all its rules together.
inline constexpr std::size_t kMostHeldBytes = std::size_t{64} << 20U;

/// One end of a packet's way.
struct Station {
  /// Empty for a host that is not ours.
  std::string device;
  std::uint8_t port = 0;
  wire::IpAddress address{};
  /// Zero if it is not known.
  wire::Qpn qpn{};
  /// For a client's QP of ours: its place in the order in which its device has created them.
  std::optional<std::uint32_t> qp_rank{};
};

/// Which packets `opcode=` stands for.
struct PacketKinds {
  enum class Only : std::uint8_t { kAny, kAcks, kNaks, kCmMessages };

  bool contain(const wire::Packet& packet) const;

  std::bitset<256> opcodes;
  Only only = Only::kAny;
};

struct Rule {
  /// Throws `std::invalid_argument`, with the word at fault and an example.
  static Rule parse(std::string_view text);

  /// Whether the responder acts on it, and not the port.
  bool forces_nak() const { return action >= Action::kRnrNak; }
  /// False if it forces a NAK that none of its opcodes can get.
  bool can_select_an_opcode() const;
  /// By its selectors, at the end `here`. That leaves out chance and counting.
  bool selects(const wire::Packet& packet, Direction way, const Station& here, const Station& there) const;

  std::string text;
  Action action{};
  Time delay{};
  Time jitter{};
  /// In bit/s.
  double rate = 0;
  std::size_t queue_bytes = std::size_t{1} << 20U;

  std::string device;
  std::optional<std::uint8_t> port;
  /// A device, or else an address.
  std::string peer_device;
  std::optional<wire::IpAddress> peer_address;
  std::optional<Direction> direction;
  std::optional<wire::Qpn> qpn;
  std::optional<PacketKinds> kinds;
  /// The first and the last.
  std::optional<std::pair<wire::Psn, wire::Psn>> psns;

  std::optional<double> probability;
  std::optional<std::uint64_t> nth;
  /// How many matches in a row are hit, once one is.
  std::optional<std::uint64_t> burst;
};

}  // namespace rocemu::fabric
