// The implementation under test, as far as a case can set it up and look into it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "emulator/abi/names.hpp"
#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::conformance {

using Payload = std::vector<std::byte>;
using AccessFlags = abi::Flags<abi::Access>;

inline constexpr AccessFlags kRemoteAccess{abi::Access::kRemoteWrite, abi::Access::kRemoteRead,
                                           abi::Access::kRemoteAtomic};
inline constexpr std::uint32_t kPeerQkey = 0x1234'5678;

struct PeerTraits {
  /// The peer chooses this text.
  std::string name;
  /// In rising order. A case that needs no particular one takes the first.
  std::vector<std::uint32_t> mtus;
  /// The most reads and atomics that a QP can have outstanding, in either role.
  std::uint8_t reads = 1;
  /// The one-sided operations that it serves.
  AccessFlags operations = kRemoteAccess;
};

/// An MR, as the tester addresses it.
struct PeerRegion {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t rkey = 0;
};

/// Some bytes of the peer's buffer.
struct PeerRange {
  std::uint32_t offset = 0;
  std::uint32_t length = 0;
};

/// What a case asks of a QP. It leaves empty what does not matter to it, so that a fixed QP can serve.
struct PeerQpSettings {
  abi::QpType type = abi::QpType::kRc;
  abi::QpState state = abi::QpState::kReadyToSend;
  std::optional<std::uint32_t> mtu{};
  /// The first PSN, in both directions.
  std::optional<wire::Psn> psn{};
  std::optional<AccessFlags> access{};
  /// How many reads and atomics may be outstanding.
  std::optional<std::uint8_t> reads{};
  /// By default the timer is off, so that a slow tester never makes the peer send again.
  std::uint8_t timeout = 0;
  std::uint8_t retry_count = 7;
  std::uint8_t rnr_retry = 7;
  std::uint8_t min_rnr_timer = 12;
};

/// A QP of the peer's, and the tester's QP that it is connected to.
struct PeerQp {
  abi::QpType type = abi::QpType::kRc;
  wire::Qpn qpn{};
  wire::Qpn tester_qpn{};
  /// The first PSN that the peer expects, and the first that it sends.
  wire::Psn receive_psn{};
  wire::Psn send_psn{};
  std::uint32_t mtu = 0;
  std::uint8_t reads = 0;
};

/// A send work request with one SGE, or with none if its range is empty.
struct PeerWork {
  std::uint32_t id = 0;
  abi::SendOpcode opcode = abi::SendOpcode::kSend;
  PeerRange range{};
  abi::Flags<abi::SendFlag> flags{abi::SendFlag::kSignalled};
  std::uint64_t remote_address = 0;
  std::uint32_t rkey = 0;
  /// The immediate data, or the key to invalidate.
  std::uint32_t immediate = 0;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  std::uint32_t qkey = 0;
};

struct PeerCompletion {
  std::uint32_t id = 0;
  abi::WcStatus status{};
  abi::CqeOpcode opcode{};
  std::uint32_t length = 0;
  abi::Flags<abi::CqeFlag> flags{};
  /// The immediate data, or the key that was invalidated.
  std::uint32_t immediate = 0;
  wire::Qpn source_qpn{};
};

struct PeerCmEvent {
  abi::CmEventType type{};
  int status = 0;
  Payload private_data;
};

/// The program on the peer's host. It has one buffer, one CQ, one QP and one connection at a time, and does
/// nothing unasked. Every function may throw `CaseSkip`.
class PeerHost {
 public:
  virtual ~PeerHost() = default;

  virtual void store(std::uint32_t offset, Bytes bytes) = 0;
  virtual Payload load(PeerRange range) = 0;
  // These two return an rkey.
  virtual std::uint32_t register_mr(PeerRange range, AccessFlags access, bool is_in_other_pd) = 0;
  virtual std::uint32_t bind_mw(PeerRange range) = 0;
  virtual void deregister_mr(std::uint32_t rkey) = 0;

  virtual void post_receive(std::uint32_t id, PeerRange range) = 0;
  virtual void post_send(const PeerWork& work) = 0;
  virtual std::optional<PeerCompletion> poll() = 0;

  /// Returns the port.
  virtual std::uint16_t listen(abi::PortSpace port_space) = 0;
  // These two make the QP, and return its number.
  virtual wire::Qpn connect(std::uint16_t port, Bytes private_data) = 0;
  virtual wire::Qpn accept(Bytes private_data) = 0;
  virtual void reject(Bytes private_data) = 0;
  virtual void disconnect() = 0;
  virtual std::optional<PeerCmEvent> next_event() = 0;
};

class TestedPeer {
 public:
  virtual ~TestedPeer() = default;

  virtual const PeerTraits& traits() const = 0;
  /// Ends all that the last case has set up. Returns the whole buffer, with every right.
  virtual PeerRegion reset() = 0;
  /// `proposal` lacks only the peer's QP number. A peer may change what the settings leave open.
  virtual PeerQp create_qp(const PeerQpSettings& settings, PeerQp proposal) = 0;
  /// Null for a design that has no host.
  virtual PeerHost* host() = 0;
};

}  // namespace rocemu::conformance
