// One fault rule: what it does, and to which packets, WQEs or calls.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "emulator/abi/calls.hpp"
#include "emulator/core/transport/wqe_faults.hpp"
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
  kAccessNak,
  kFailWqe,
  kFailCall
};
enum class Direction : std::uint8_t { kOut, kIn };

/// The most that all rules together may hold back at one port, in one direction. It bounds a switch queue
/// too.
inline constexpr std::size_t kMostHeldBytes = std::size_t{64} << 20U;

/// The sender or the receiver of a packet.
struct Endpoint {
  /// The device's name, which the device owns. It is empty for a host outside this daemon.
  std::string_view device;
  std::uint8_t port = 0;
  wire::IpAddress address{};
  /// Zero if the QP is not known.
  wire::Qpn qpn{};
  /// For a client's QP in this daemon: its position in the order in which its device created QPs.
  std::optional<std::uint32_t> qp_rank{};
};

/// Which packets `opcode=` stands for.
struct PacketKinds {
  enum class Only : std::uint8_t { kAny, kAcks, kNaks, kCmMessages };

  bool contain(const wire::Packet& packet) const;

  std::bitset<256> opcodes;
  Only only = Only::kAny;
};

/// Whether a responder's NAK is what gives a WQE this status.
constexpr bool is_remote_error(abi::WcStatus status) {
  return status >= abi::WcStatus::kRemoteInvalidRequest && status <= abi::WcStatus::kRemoteOperationError;
}

struct FaultRule {
  /// Throws `std::invalid_argument`, with the word at fault and an example.
  static FaultRule parse(std::string_view text);

  bool acts_on_packets() const { return action < Action::kFailWqe; }
  /// True for the rules on packets that a QP's responder carries out. The impairment stage carries out the
  /// others.
  bool forces_nak() const { return action == Action::kRnrNak || action == Action::kAccessNak; }
  /// False if the rule forces a NAK that none of its opcodes can get.
  bool can_select_an_opcode() const;
  // A packet that passes `here` is selected if both of these hold. Probability, `nth` and `burst` come later.
  bool selects(Direction way, const Endpoint& here, const Endpoint& there) const;
  bool selects(const wire::Packet& packet) const;
  /// A raw frame has no opcode and no PSN.
  bool selects_raw_frames() const { return !kinds && !psns; }

  bool selects(const transport::TakenWqe& wqe, const Endpoint& here) const;
  bool selects(const abi::JudgeCall& made, std::string_view its_device) const;

  std::string text;
  Action action{};
  abi::WcStatus status{};
  Time delay{};
  Time jitter{};
  /// In bit/s.
  double rate = 0;
  std::size_t queue_bytes = std::size_t{1} << 20U;
  /// Only a `fail` rule has these three.
  std::optional<abi::CallIndex> call;
  int error = 0;
  std::optional<std::uint64_t> site;

  std::string device;
  /// `peer=` names a device or an address, and sets one of these two.
  std::string peer_device;
  std::optional<wire::IpAddress> peer_address;
  std::optional<std::uint8_t> port;
  std::optional<Direction> direction;
  std::optional<wire::Qpn> qpn;
  std::optional<PacketKinds> kinds;
  /// The first and the last PSN of the range.
  std::optional<std::pair<wire::Psn, wire::Psn>> psns;

  std::optional<double> probability;
  std::optional<std::uint64_t> nth;
  /// How many matches in a row are hit, counting the hit that starts the burst.
  std::optional<std::uint64_t> burst;
};

}  // namespace rocemu::fabric
