// Carries out the fault rules on the frames that leave and reach one port of a device.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "emulator/core/device/device.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/fabric/held_frames.hpp"
#include "emulator/fabric/rule_set.hpp"

namespace rocemu::fabric {

/// A frame stays in its buffer unless a rule delays, duplicates or reorders it, or it must wait behind such a
/// frame of its own flow. An arriving frame is also copied to be altered, since other ports may share it.
class ImpairmentStage {
 public:
  /// The stage asks the device which QP a packet belongs to, and records its drops at the port.
  ImpairmentStage(RuleSet& rules, const device::Device& device, device::Port& port)
      : rules_{rules}, device_{device}, port_{port} {}

  bool has_rules() const { return rules_.has_packet_rules(); }
  const HeldFrames& held_departures() const { return departures_; }
  const HeldFrames& held_arrivals() const { return arrivals_; }
  void make_all_due(Time now);

  /// `frames` are those that the device has built in `batch`. Each frame that is dropped or held is shrunk to
  /// nothing. Returns the position after the last frame that remains.
  std::size_t impair_departures(transport::FrameBatch& batch, std::span<MutableBytes> frames, Time now);
  /// Copies the held frames that are due into the first buffers, shrinks those to size, and counts them.
  std::size_t release_departures(std::span<MutableBytes> buffers, Time now);

  /// Returns the frames that go on at once. The result is valid until the next call.
  std::span<const Bytes> impair_arrivals(std::span<const Bytes> frames, Time now) {
    return has_rules() || !arrivals_.is_empty() ? filter_arrivals(frames, now) : frames;
  }
  FrameCopy take_arrival() { return arrivals_.take(); }

  /// The NAK that a rule forces for a request which its responder is about to execute.
  std::optional<transport::RejectionCause> forced_nak(const wire::Packet& request);

 private:
  std::span<const Bytes> filter_arrivals(std::span<const Bytes> frames, Time now);
  PacketAtPort departing(const wire::Packet& packet, wire::Qpn sender) const;
  PacketAtPort arriving(const wire::Packet& packet) const;
  /// For a frame that is no RoCE packet. `sender` is zero if it arrives.
  Impairment judge_raw_frame(Bytes frame, Direction direction, wire::Qpn sender, Time now);
  void hold_or_drop(HeldFrames& held, Bytes frame, const Impairment& impairment, Time now);

  RuleSet& rules_;
  const device::Device& device_;
  device::Port& port_;
  HeldFrames departures_;
  HeldFrames arrivals_;
  std::vector<Bytes> passed_;
};

}  // namespace rocemu::fabric
