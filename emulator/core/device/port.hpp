// One port of a device, with its QP 1 and whatever else sends through it without a client's QP.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "emulator/core/cm/agent.hpp"
#include "emulator/core/device/port_network.hpp"
#include "emulator/core/steering/flow_steering.hpp"

namespace rocemu::device {

/// Sends and receives raw packets that belong to no QP, as `rocemu replay` does against a live peer.
class Tap {
 public:
  virtual ~Tap() = default;

  virtual bool wants_to_transmit() const = 0;
  virtual void transmit(transport::FrameBatch& batch) = 0;
  /// The tap is offered each packet that is for no client's QP. Returns true if it takes the packet.
  virtual bool take(const wire::Packet& packet) = 0;
};

class Port : public transport::LocalPort {
 public:
  Port(transport::PortSettings settings, std::uint64_t guid, std::function<std::uint32_t()> random)
      : LocalPort{std::move(settings)}, guid_{guid}, cm_{*this, guid, counters, std::move(random)} {}

  /// The GUID of the port's device.
  std::uint64_t guid() const { return guid_; }
  bool is_removed() const { return is_removed_; }
  /// True after `rocemu link down`.
  bool is_cut() const { return is_cut_; }

  abi::PortState state() const {
    abi::PortState state{.is_up = static_cast<std::uint16_t>(is_up), .gbps = gbps};
    interface.copy(state.interface.data(), state.interface.size() - 1);
    for (const wire::IpAddress& address : gids) state.gids.at(state.gid_count++) = address.gid;
    return state;
  }
  abi::PkeyTable pkey_table() const {
    abi::PkeyTable table;
    for (const std::uint16_t pkey : pkeys) table.values.at(table.count++) = pkey;
    return table;
  }

  cm::Agent& cm() { return cm_; }
  const cm::Agent& cm() const { return cm_; }

  steering::FlowSteering& flow_steering() { return flow_steering_; }
  const steering::FlowSteering& flow_steering() const { return flow_steering_; }

  /// Every port must be connected before its device gets a QP or a frame.
  void connect(PortNetwork& network) { network_ = &network; }
  bool has_finite_queue() const { return network_->has_finite_queue(); }
  std::size_t held_frames() const { return network_->held_frames(); }
  Time holds_frames_until() const { return network_->holds_frames_until(); }
  std::uint64_t frames_forwarded() const { return network_->frames_forwarded(); }
  /// A removed port acts on no more frames, so nobody needs to wait for it.
  std::uint64_t frames_handled() const { return is_removed_ ? UINT64_MAX : network_->frames_handled(); }
  /// True if the port may have responses that no QP owes any more, and that have not reached the link yet.
  bool has_unsent_responses() const { return is_transmitting_ || !pending_acks_.empty(); }

  void attach(Tap& tap) { taps_.push_back(&tap); }
  void detach(Tap& tap) { std::erase(taps_, &tap); }

 private:
  friend class Device;

  std::uint64_t guid_;
  cm::Agent cm_;
  steering::FlowSteering flow_steering_{*this};
  std::vector<Tap*> taps_;
  /// Acknowledgements that QPs still owed when they were destroyed or reset.
  std::deque<std::vector<std::byte>> pending_acks_;
  PortNetwork* network_ = nullptr;
  /// Another thread can see this flag set, since a QP that fails enters the barrier in the middle of a batch.
  bool is_transmitting_ = false;
  /// The port is up while it has a link and has not been cut off on purpose.
  bool has_link_ = is_up;
  bool is_cut_ = false;
  bool is_removed_ = false;
};

}  // namespace rocemu::device
