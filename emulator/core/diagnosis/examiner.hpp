// Works out why something has failed, from both ends of the connection if both are in this daemon.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/device/device.hpp"
#include "emulator/core/diagnosis/incident.hpp"
#include "emulator/core/diagnosis/peer.hpp"
#include "emulator/core/rdmacm/id.hpp"

namespace rocemu::diagnosis {

/// The examiner only reads, so it can be asked in the middle of a device's work.
class Examiner {
 public:
  /// Gives what was found when that QP last failed, or null.
  using FindFailure = std::function<const Incident*(const std::string& device, wire::Qpn qpn)>;

  Examiner(std::vector<const device::Device*> devices, FindFailure find_failure)
      : devices_{std::move(devices)}, find_failure_{std::move(find_failure)} {}

  void add(const device::Device& device) { devices_.push_back(&device); }

  /// Call this at the moment when the QP reports its failure, while the failed WQE is still in its SQ.
  Incident failure(const device::Device& device, const transport::QueuePair& pair) const;
  /// Empty unless the QP has been trying one packet for a while, or has lost its path.
  std::optional<Incident> stall(const device::Device& device, const transport::QueuePair& pair,
                                Time now) const;
  /// One incident for each flow whose packets the device has lately dropped, unless the failure of a QP in
  /// this daemon reports that.
  static std::vector<Incident> drops(const device::Device& device);

  /// For a call of `ibv_modify_qp` that has failed.
  static Incident refusal(const device::Device& device, wire::Qpn qpn, const abi::ModifyQp& request,
                          const abi::ErrnoError& refusal);
  /// For a path to `peer` that was refused, since nothing answers there. `qpn` is zero for an address handle.
  static Incident missing_neighbour(const device::Device& device, wire::Qpn qpn, const wire::IpAddress& peer);
  /// Empty unless the event ends an attempt to connect.
  std::optional<Incident> connection(const rdmacm::Id& id, const abi::CmEvent& event) const;
  /// Empty unless the id's last message has been lost, or has had to be repeated.
  std::optional<Incident> stall(const rdmacm::Id& id) const;

 private:
  /// Null unless the peer is in this daemon and has failed.
  const Incident* failure_of(const Peer& peer, const transport::QpContext& qp) const;
  Verdict judge_send(const device::Device& device, const transport::QueuePair& pair,
                     abi::WcStatus status) const;

  std::vector<const device::Device*> devices_;
  FindFailure find_failure_;
};

}  // namespace rocemu::diagnosis
