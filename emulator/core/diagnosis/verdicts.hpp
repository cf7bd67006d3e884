// The judgements that the examiner combines, each from one kind of evidence.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "emulator/core/diagnosis/incident.hpp"
#include "emulator/core/diagnosis/peer.hpp"

namespace rocemu::diagnosis {

// silence.cpp

/// Explains why a QP has had no answer. `peer_failure` is what was found when the peer failed, or null. Empty
/// if the peer is in this daemon and nothing is wrong, so that the answer may just be waiting for its turn.
std::optional<Verdict> judge_silence(const device::Device& device, const transport::QueuePair& pair,
                                     const Peer& peer, const Incident* peer_failure, Devices devices);

// wire_evidence.cpp

/// Explains a silence as far as is possible when the peer is on another host. `has_worked` is whether the
/// peer has ever answered.
Verdict judge_silent_wire(const transport::QueuePair& pair, const device::Port& port, const Peer& peer,
                          bool has_worked);
/// Empty unless the port's link is too small for the packet that the QP waits for.
std::optional<Verdict> check_link_mtu(const transport::QueuePair& pair);
/// Empty unless the port has lost the QP's address, or is no longer large enough for its path MTU.
std::optional<Verdict> judge_port_change(const transport::QpContext& qp);
std::string name_ip_packet(std::size_t payload, std::size_t ip_size);
/// Warns of another interface that answers ARP for the port. The text is empty, or starts with a semicolon.
std::string arp_advice(const transport::PortSettings& port);

// drops.cpp

/// `what` names the packets, as the subject of a sentence. Empty if their loss only follows from another,
/// or they were meant for another host.
std::optional<Verdict> judge_drop(const device::Device& device, const device::Port& port,
                                  const transport::Drop& drop, std::string_view what);
Verdict judge_unread(const device::Port& port, transport::Counter reason, std::uint64_t frames);

// rejections.cpp

/// Explains a request that a QP of the device has rejected. The opcode is the request's, if it is still
/// known.
Verdict judge_rejection(const device::Device& device, wire::Qpn qpn, const transport::Rejection& rejection,
                        std::optional<wire::Opcode> opcode);
/// Explains a WQE that has failed locally, with no part played by the peer.
Verdict judge_local_failure(const device::Device& device, const transport::QpContext& qp,
                            const transport::SendWqe& wqe, const transport::WqeFailure& failure);

}  // namespace rocemu::diagnosis
