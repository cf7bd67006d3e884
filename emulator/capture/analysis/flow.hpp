// A flow is all the packets from one address to one QP: the sender's requests, and its responses to that QP's
// requests. A connection is two flows, which are each other's partners.
#pragma once

#include <vector>

#include "emulator/capture/analysis/flow_stats.hpp"
#include "emulator/capture/analysis/mtu_estimate.hpp"
#include "wire/hasher.hpp"
#include "wire/mad.hpp"

namespace rocemu::analysis {

using capture::CapturedPacket;
using wire::Hasher;

/// A PSN that is counted from the start of its flow in the capture, and so never wraps.
using PsnPosition = std::int64_t;

struct FlowKey {
  wire::IpAddress source;
  wire::IpAddress destination;
  wire::Qpn destination_qp{};
  /// Only datagrams show this.
  wire::Qpn source_qp{};
  wire::Service service{};

  static FlowKey of(const CapturedPacket& packet) {
    return {packet.route.source, packet.route.destination, packet.headers.bth.dest_qp,
            packet.headers.deth.source_qp, packet.opcode().service()};
  }
  bool fits(const CapturedPacket& packet) const {
    return destination_qp == packet.headers.bth.dest_qp && source == packet.route.source &&
           destination == packet.route.destination && source_qp == packet.headers.deth.source_qp &&
           service == packet.opcode().service();
  }
  FlowKey reversed() const { return {destination, source, source_qp, destination_qp, service}; }
  bool operator==(const FlowKey&) const = default;
};

/// What has shown that two flows are one connection.
enum class PairingEvidence : std::uint8_t {
  kNone,
  kCm,
  kPsns,
  /// The headers name both QPs, or the UDP port follows from them.
  kQpNumbers,
  /// No other flows run between the two hosts.
  kOnlyChoice,
  /// Other flows fit as well, so the two have not been checked against each other.
  kGuess,
};

struct CapturedCmSession;

struct Flow {
  std::uint32_t index = 0;
  FlowKey key;
  /// The two addresses, as text.
  std::string sender;
  std::string receiver;
  capture::Encapsulation encapsulation{};
  std::uint16_t source_port = 0;

  /// The opposite direction of the connection, or null while that is not known.
  Flow* partner = nullptr;
  PairingEvidence evidence = PairingEvidence::kNone;
  /// The flow's responses fit the requests of several flows.
  bool has_ambiguous_partner = false;
  /// The frame of the last response that went unchecked because the partner was not known.
  std::uint64_t last_unmatched_response = 0;
  const CapturedCmSession* session = nullptr;
  /// The first PSN and the MTU, if the capture has the CM handshake.
  std::optional<wire::Psn> cm_start_psn;
  std::uint32_t cm_mtu = 0;
  MtuEstimate mtu_estimate;
  /// The PSNs of the first three requests.
  std::vector<wire::Psn> first_psns;
  bool has_rd_atomics = false;

  /// The same connection's flow on the path that it has migrated from.
  const Flow* migrated_from = nullptr;
  /// The flow of a later connection that has the same key, from `successor_frame` on.
  Flow* successor = nullptr;
  std::uint64_t successor_frame = 0;

  FlowStats stats;
  /// The PSN of the flow's last NAK, if that was an RNR NAK.
  std::optional<wire::Psn> rnr_psn;
  /// The analysis has forgotten the requests before this position, and its observers may too.
  PsnPosition oldest_logged = 0;

  bool is_reliable() const { return key.service == wire::Service::kRc || key.service == wire::Service::kXrc; }
  bool is_datagram() const { return key.service == wire::Service::kUd; }
  bool is_connected() const { return is_reliable() || key.service == wire::Service::kUc; }
  bool is_management() const { return is_datagram() && raw(key.destination_qp) <= raw(wire::kManagementQp); }
  /// The sender's QP number, or nothing if the capture does not show it.
  std::optional<wire::Qpn> source_qp() const {
    if (is_datagram()) return key.source_qp;
    return partner != nullptr ? std::optional{partner->key.destination_qp} : std::nullopt;
  }
  Mtu mtu() const {
    if (cm_mtu != 0) return {.bytes = cm_mtu, .is_certain = true};
    return mtu_estimate.together_with(partner != nullptr ? partner->mtu_estimate : MtuEstimate{});
  }
};

inline void join(Flow& one, Flow& other, PairingEvidence evidence) {
  one.partner = &other;
  other.partner = &one;
  one.evidence = other.evidence = evidence;
}

struct HashFlowKey {
  std::size_t operator()(const FlowKey& key) const {
    const std::uint64_t qps = std::uint64_t{raw(key.destination_qp)} << 32U | raw(key.source_qp) << 8U;
    return Hasher{}.add(key.source).add(key.destination).add(qps | static_cast<unsigned>(key.service)).hash();
  }
};

/// The key with no QP numbers, which all flows from one host to another share.
inline FlowKey hosts_of(const FlowKey& key) { return {key.source, key.destination, {}, {}, key.service}; }

}  // namespace rocemu::analysis
