// Everything that a frame passes between one port of a device and that port's link:
//
//     out:  device -> link shaper -> impairment stage -> link
//     in:   link -> the switch's queue -> impairment stage -> device
//
// The daemon, the simulator and the packet scripts all move frames through this class.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "emulator/core/device/device.hpp"
#include "emulator/core/device/port.hpp"
#include "emulator/fabric/impairment_stage.hpp"
#include "emulator/fabric/link_shaper.hpp"
#include "emulator/fabric/rule_set.hpp"
#include "emulator/fabric/switch.hpp"

namespace rocemu::fabric {

class PortPipeline final : private device::PortNetwork, private transport::WqeFaults {
 public:
  /// `switch_port` is null on a wire. The pipeline must outlive the device's last context.
  PortPipeline(device::Device& device, device::Port& port, RuleSet& rules, SwitchPort* switch_port);
  PortPipeline(const PortPipeline&) = delete;
  PortPipeline& operator=(const PortPipeline&) = delete;

  device::Port& port() const { return port_; }
  bool is_on_switch() const { return switch_port_ != nullptr; }
  /// See `SwitchPort::is_stalled`. The caller must not transmit meanwhile.
  bool is_stalled() const { return is_on_switch() && switch_port_->is_stalled(); }

  bool wants_to_transmit() const { return sends_again_at() <= device_.now() && has_frames_to_send(); }
  /// Puts frames into the first buffers, which must all have one size, and shrinks each to its frame. Returns
  /// how many buffers it has used. Some of those are empty if a rule has dropped or held their frames.
  std::size_t transmit(std::span<MutableBytes> buffers, Time now);

  /// Call this once the link has taken those frames.
  void count_undelivered() {
    if (is_on_switch())
      port_.counters.add(transport::Counter::kDropNoNeighbour, switch_port_->take_undelivered());
  }

  /// False while the switch pushes back. The caller then leaves frames in the link.
  bool takes_frames(Time now) const { return queue_ == nullptr || !queue_->pushes_back(now); }
  /// True if the switch has forwarded frames that `receive` has not had yet. Any thread may ask.
  bool has_unread_frames() const { return frames_forwarded() > received_.load(std::memory_order_relaxed); }
  /// The frames may have any content.
  void receive(std::span<const Bytes> frames, Time now);

  /// Gives the device a bounded number of the waiting frames that are due. Returns true if there were any.
  bool deliver_due_frames(Time now) {
    if (next_arrival() > now) return false;
    deliver_some(now);
    return true;
  }
  /// When `deliver_due_frames` or `transmit` next has work that waits for its time.
  Time next_deadline() const;
  /// Makes every frame that a rule holds back due at once.
  void release_held_frames() { impairments_.make_all_due(device_.now()); }

 private:
  bool has_fault_rules() const override { return impairments_.has_rules(); }
  bool forces_naks() const override { return rules_.forces_naks(); }
  std::optional<transport::RejectionCause> forced_nak(const wire::Packet& request) override {
    return impairments_.forced_nak(request);
  }
  bool has_wqe_rules() const override { return rules_.has_wqe_rules(); }
  std::optional<abi::WcStatus> forced_status(const transport::TakenWqe& wqe) override {
    const auto lock = rules_.lock();
    return rules_.judge_wqe(wqe);
  }
  void note_new_qp(wire::Qpn qpn) override { rules_.note_new_qp(device_.name(), qpn); }
  bool has_finite_queue() const override { return queue_ != nullptr && !queue_->is_lossless(); }
  std::size_t held_frames() const override;
  Time holds_frames_until() const override;
  std::uint64_t frames_forwarded() const override {
    return is_on_switch() ? switch_port_->frames_forwarded() : 0;
  }
  std::uint64_t frames_handled() const override { return handled_.load(std::memory_order_acquire); }

  Time sends_again_at() const { return shaper_ ? shaper_->sends_again_at() : Time{}; }
  bool has_frames_to_send() const {
    return device_.wants_to_transmit(port_) || impairments_.held_departures().next_due() <= device_.now();
  }
  Time next_arrival() const {
    return std::min(impairments_.held_arrivals().next_due(), queue_ != nullptr ? queue_->next_due() : kNever);
  }
  std::size_t release_departures(std::span<MutableBytes> buffers, Time now);
  void enqueue(Bytes frame, Time now);
  void deliver_some(Time now);
  void count_handled(Time now);

  device::Device& device_;
  device::Port& port_;
  RuleSet& rules_;
  SwitchPort* switch_port_;
  EgressQueue* queue_;
  std::optional<LinkShaper> shaper_;
  ImpairmentStage impairments_;
  /// Only the device's own thread writes these two.
  std::atomic<std::uint64_t> received_ = 0;
  std::atomic<std::uint64_t> handled_ = 0;
};

}  // namespace rocemu::fabric
