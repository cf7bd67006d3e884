// On the built-in switch, tells a peer's silence from time that a packet spends waiting inside the daemon.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <utility>
#include <vector>

#include "emulator/core/device/port.hpp"
#include "emulator/core/device/scheduler.hpp"

namespace rocemu::device {

class Device;

/// When a QP's ACK timer runs out, its request or the response may still be waiting: in the switch, for the
/// peer's turn, or for a thread to get a core. So the timeout is put off while the QP goes through three
/// steps.
///
/// 1. The peer's port handles all the frames that were on their way to it, the request among them.
/// 2. The peer is looked at. If it has a response still to send, the timer starts again.
/// 3. The QP's own port handles all the frames that were on their way to it, the response among them.
///
/// A QP that has made no progress by then has met real silence. On an idle daemon the steps take no time.
class OverdueQps {
 public:
  OverdueQps(const Device& device, Scheduler& scheduler) : device_{device}, scheduler_{scheduler} {}

  /// Names all the devices on the switch, this one included. They must outlive the device's last turn.
  void set_neighbours(std::vector<const Device*> devices) { neighbours_ = std::move(devices); }

  /// Takes a QP whose timer has expired. The QP times out at once unless its peer is on the switch.
  void add(ScheduledQp& qp);
  bool is_empty() const { return waiting_.empty(); }
  /// Takes a bounded number of steps. Returns true if there were any.
  bool advance(Time now) { return !waiting_.empty() && take_steps(now); }

 private:
  struct Peer {
    const Device* device = nullptr;
    const Port* port = nullptr;
  };
  struct Entry {
    wire::Qpn qpn{};
    /// Any progress changes the QP's deadline.
    Time deadline{};
    /// How many frames the port must have handled.
    std::uint64_t frames = 0;
    /// The peer's device, or null in the last step.
    const Device* peer = nullptr;
  };

  /// The QPs that wait for one port, in the order in which their waits will end.
  struct Queue {
    const Port* port = nullptr;
    std::deque<Entry> entries{};
  };

  Peer find_peer(const ScheduledQp& qp) const;
  void wait_for(const Port& port, const ScheduledQp& qp, const Device* peer);
  bool take_steps(Time now);
  void take_step(const Entry& entry, const Port& port, Time now);

  const Device& device_;
  Scheduler& scheduler_;
  std::vector<const Device*> neighbours_;
  /// An empty queue is removed from this list.
  std::list<Queue> waiting_;
};

}  // namespace rocemu::device
