// What is at the other end of a connected QP, as far as it is ours.
#pragma once

#include "emulator/device/device.hpp"
#include "emulator/diagnosis/incident.hpp"

namespace rocemu::diagnosis {

using Devices = std::span<const device::Device* const>;

struct Peer {
  static Peer of(const transport::QpContext& qp, Devices devices);

  /// Such as "QP 0x000200 on rocemu1".
  std::string name() const;

  wire::IpAddress address;
  wire::Qpn qpn{};
  // Each is null unless it exists and is ours.
  const device::Device* device = nullptr;
  const device::Port* port = nullptr;
  const transport::QpContext* qp = nullptr;
};

/// Whether `one` sends to `other`.
bool aims_at(const transport::QpContext& one, const transport::QpContext& other);

/// For a QP whose retries bring no answer. `peer_failure` is what was found when the peer failed, or null.
Verdict judge_silence(const transport::QueuePair& pair, const Peer& peer, const Incident* peer_failure,
                      Devices devices);

/// For a request that the QP has refused. `headers` are the request's, or null if they are no longer at hand.
Verdict judge_rejection(const device::Device& device, const transport::Rejection& rejection,
                        const wire::TransportHeaders* headers);

/// The cause that a fault in the use of a key stands for.
Cause cause_of(memory::Fault fault);

}  // namespace rocemu::diagnosis
