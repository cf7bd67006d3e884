// One port of a device, with its QP 1 and whatever else sends through it without a client's QP.
#pragma once

#include <atomic>
#include <deque>

#include "emulator/core/cm/agent.hpp"
#include "emulator/fabric/held_frames.hpp"
#include "emulator/fabric/switch.hpp"
#include "emulator/fabric/link_shaper.hpp"

namespace rocemu::device {

/// Sends and receives packets with no QP behind them.
class Tap {
 public:
  virtual ~Tap() = default;

  virtual bool wants_to_transmit() const = 0;
  virtual void transmit(transport::FrameBatch& batch) = 0;
  /// Is offered each packet for a QP that does not exist. True if it takes it.
  virtual bool take(const wire::Packet& packet) = 0;
};

class Port : public transport::LocalPort {
 public:
  Port(transport::LocalPort settings, std::uint64_t guid, std::function<std::uint32_t()> random)
      : LocalPort{std::move(settings)}, guid_{guid}, cm_{*this, guid, counters, std::move(random)} {}

  /// Its device's.
  std::uint64_t guid() const { return guid_; }
  bool is_removed() const { return is_removed_; }

  abi::PortState state() const {
    abi::PortState state{.is_up = is_up ? 1U : 0U};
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

  /// False while the switch pushes back.
  bool takes_frames(Time now) const { return !switch_queue_ || !switch_queue_->pushes_back(now); }

  /// When its link to the switch takes more.
  Time sends_again_at() const { return uplink_ ? uplink_->sends_again_at() : Time{}; }
  bool has_finite_queue() const { return switch_queue_ && !switch_queue_->is_lossless(); }
  /// By rules, and by the switch's queue.
  std::size_t held_frames() const { return held_in_.size() + held_out_.size(); }
  Time holds_frames_until() const { return std::max(held_in_.last_due(), held_out_.last_due()); }

  /// For a port of the built-in switch: gives the number of frames that the switch has queued for it so far.
  void plug_into_switch(std::function<std::uint64_t()> forwarded) { forwarded_ = std::move(forwarded); }
  // Any thread may ask for these two. Frames are handled in the order in which they are forwarded.
  std::uint64_t frames_forwarded() const { return forwarded_(); }
  /// A removed port will act on none of those that are left, so nobody need wait for them.
  std::uint64_t frames_handled() const {
    return is_removed_ ? UINT64_MAX : handled_.load(std::memory_order_acquire);
  }
  /// Such responses are no longer owed by any QP, and have not yet reached the link.
  bool has_unsent_responses() const { return is_transmitting_ || !pending_acks_.empty(); }

  void attach(Tap& tap) { taps_.push_back(&tap); }
  void detach(Tap& tap) { std::erase(taps_, &tap); }

 private:
  friend class Device;

  std::uint64_t guid_;
  cm::Agent cm_;
  std::vector<Tap*> taps_;
  /// Acknowledgements that QPs still owed when they were destroyed or reset.
  std::deque<std::vector<std::byte>> pending_acks_;
  std::optional<fabric::SwitchQueue> switch_queue_;
  std::optional<fabric::Uplink> uplink_;
  std::function<std::uint64_t()> forwarded_;
  std::uint64_t taken_ = 0;
  std::atomic<std::uint64_t> handled_ = 0;
  /// Another thread can see this, since a QP that fails stops its device in the middle of a batch.
  bool is_transmitting_ = false;
  fabric::HeldFrames held_in_;
  fabric::HeldFrames held_out_;
  /// It is up while it has a link, and has not been cut off on purpose.
  bool has_link_ = is_up;
  bool is_cut_ = false;
  bool is_removed_ = false;
};

}  // namespace rocemu::device
