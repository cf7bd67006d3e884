// A device's port on a real wire: it gives each frame its MAC addresses, and keeps local traffic off the
// wire.
#pragma once

#include <deque>
#include <functional>
#include <set>

#include "emulator/daemon/netdev/neighbours.hpp"

namespace rocemu::netdev {

/// No ICRC covers a MAC address, so frames are addressed only as they leave. A QP thereby follows a change
/// of route or neighbour without knowing of it.
class WirePort final : public FramePort, private IpLayer::Listener {
 public:
  /// The destination that the device gives a frame which this class is to address. Any other frame, such as
  /// that of a raw packet QP, keeps the addresses that it has.
  static constexpr wire::MacAddress kNextHop = wire::MacAddress::from_number(0x026E'6578'7468);

  enum class Loss : std::uint8_t { kLinkDown, kNoNeighbour, kTooLarge, kMissed, kUnsent };

  struct Hooks {
    /// Called at the first tick, and after each change of the link or its addresses.
    std::function<void(const LinkState&, const std::vector<wire::IpAddress>&)> on_change;
    /// `frame` is empty if the bytes are not known. Otherwise it is the one lost frame, of any protocol.
    std::function<void(Loss, std::uint64_t frames, Bytes frame)> on_loss;
    /// Sees each frame once, in either direction. May be empty.
    std::function<void(Bytes frame)> on_frame;
  };

  WirePort(Link& link, IpLayer& layer, Hooks hooks);
  WirePort(const WirePort&) = delete;
  WirePort& operator=(const WirePort&) = delete;

  /// Starts resolving, if that is needed. The source is zero if none has been chosen yet.
  wire::Reachability reach(const wire::IpAddress& destination, const wire::IpAddress& source = {});
  /// The same, for a caller that addresses its frames itself.
  Neighbours::Answer find_next_hop(const wire::IpAddress& destination, const wire::IpAddress& source) {
    return neighbours_.find(destination, source);
  }
  /// Throws if the group cannot be joined.
  void set_membership(const wire::IpAddress& group, bool is_member);
  /// See `Link::set_promiscuous`. The device then also gets the frames that the IP layer has answered.
  void set_promiscuous(bool is_on) {
    link_.set_promiscuous(is_on);
    is_promiscuous_ = is_on;
  }

  std::span<const Bytes> receive() override;
  std::span<MutableBytes> transmit_buffers() override;
  void transmit(std::span<const MutableBytes> frames) override;
  std::size_t buffers_in_use() const override { return link_.buffers_in_use(); }
  RxNotification rx_notification() const override { return link_.rx_notification(); }
  void tick(Time now) override;
  Time next_deadline() const override;

 private:
  using Frame = std::vector<std::byte>;
  enum class Disposition : std::uint8_t { kSend, kHold, kDrop };

  void on_neighbour(const wire::IpAddress& address, const wire::MacAddress& mac) override;
  void on_change() override;
  void send(Frame frame) override;

  void check_link();
  void report_link_losses();
  void update_multicast_filter();
  /// Fills in the MAC addresses, and loops a copy back if the frame is local or multicast.
  Disposition address(MutableBytes frame);
  Disposition loop_back(Bytes frame);
  Disposition drop(Loss loss, Bytes frame) const;
  Disposition admit_to_wire(Bytes frame) const;
  void release_held();
  void send_queued();
  bool is_local(const wire::IpAddress& address) const;

  Link& link_;
  IpLayer& layer_;
  Hooks hooks_;
  Neighbours neighbours_;
  LinkState state_;
  std::vector<wire::IpAddress> addresses_;
  std::set<wire::IpAddress> groups_;
  bool has_changed_ = true;
  bool is_promiscuous_ = false;

  /// Frames that wait for a neighbour's answer.
  std::deque<Frame> held_;
  /// Frames that are addressed, and wait for the link's buffers.
  std::deque<Frame> queued_;
  /// Frames from the device to itself.
  std::vector<Frame> looped_;
  std::vector<Frame> looped_in_use_;
  std::vector<Bytes> received_;
  std::vector<MutableBytes> outgoing_;

  Time now_{};
  Time next_check_{};
  Time last_traffic_{};
};

}  // namespace rocemu::netdev
