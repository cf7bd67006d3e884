// Works out why something has failed, from both ends where both are ours.
#pragma once

#include <deque>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/device/device.hpp"
#include "emulator/core/diagnosis/peer.hpp"
#include "emulator/core/rdmacm/id.hpp"

namespace rocemu::diagnosis {

/// It only reads, so it can be asked in the middle of a device's work.
class Examiner {
 public:
  /// Gives what was found when that QP last failed, or null.
  using Earlier = std::function<const Incident*(const std::string& device, wire::Qpn qpn)>;

  Examiner(std::vector<const device::Device*> devices, Earlier earlier)
      : devices_{std::move(devices)}, earlier_{std::move(earlier)} {}

  /// At the moment when the QP says so, while its work is still there.
  Incident failure(const device::Device& device, const transport::QueuePair& pair) const;
  /// Nothing unless the QP has been trying one packet for a while, or has lost its path.
  std::optional<Incident> stall(const device::Device& device, const transport::QueuePair& pair,
                                Time now) const;
  /// One for each flow that the device has lately dropped packets of, unless a QP of this daemon tells of
  /// that.
  static std::vector<Incident> drops(const device::Device& device);

  /// Of `ibv_modify_qp`.
  static Incident refusal(const device::Device& device, wire::Qpn qpn, const abi::ModifyQp& request,
                          const abi::ErrnoError& refusal);
  /// A path to `peer` was refused, since nothing answers there. The QP is zero for an address handle.
  static Incident missing_neighbour(const device::Device& device, wire::Qpn qpn, const wire::IpAddress& peer);
  /// Nothing unless the event ends an attempt to connect.
  std::optional<Incident> connection(const rdmacm::Id& id, const abi::CmEvent& event) const;
  /// Nothing unless the id's last message has been lost, or has had to be repeated.
  std::optional<Incident> stall(const rdmacm::Id& id) const;

 private:
  /// Null unless the peer is ours and has failed.
  const Incident* failure_of(const Peer& peer, const transport::QpContext& qp) const;
  Verdict judge_send(const device::Device& device, const transport::QueuePair& pair,
                     abi::WcStatus status) const;

  std::vector<const device::Device*> devices_;
  Earlier earlier_;
};

}  // namespace rocemu::diagnosis
