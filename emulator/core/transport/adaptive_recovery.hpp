// What `--recovery adaptive` adds to go-back-N: when to probe for a loss, and how much to have in flight.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "wire/time.hpp"

namespace rocemu::transport {

/// The unacknowledged PSNs at which new requests wait, with classic recovery.
inline constexpr std::uint64_t kClassicWindow = 128;

/// A lost last packet or a lost NAK leaves a requester in silence until its ACK timeout, which programs set
/// to thousands of round trips. So after about two measured round trips, the requester sends its oldest
/// unacknowledged packet again, as a loss probe. Any responder answers that, as a duplicate or as the packet
/// that it was waiting for.
///
/// Go-back-N throws away all that is in flight behind a loss. So the window shrinks with loss, and grows
/// beyond the classic one only as far as the delay of the path needs.
///
/// Packets are counted from the QP's first, as in `RcRequester`.
class AdaptiveRecovery {
 public:
  /// While a probe is unanswered, it is the only packet in flight.
  std::uint64_t window() const { return is_probing_ ? 1 : std::min(loss_window(), delay_window_); }
  bool is_probing() const { return is_probing_; }
  /// The silence after which to probe.
  Time probe_interval() const;

  /// `packet` is the first of some that have been sent for the first time.
  void note_new_packets(std::uint64_t packet, std::uint64_t unacked, Time now);
  /// The oldest unacknowledged packet has moved on by `packets`, to `unacked`.
  void note_progress(std::uint64_t unacked, std::uint64_t packets, Time now);
  /// An answer to a packet that is sent twice could be to either copy, so it measures nothing.
  /// A rewind also ends a probe, since everything is sent again anyway.
  void note_rewind() {
    timed_.reset();
    is_probing_ = false;
  }
  void note_loss();
  /// `next` is the packet that the requester would otherwise have sent next.
  void start_probe(std::uint64_t next);
  std::uint64_t next_before_probe() const { return next_before_probe_; }
  /// Doubles the probe interval, until a round trip is next measured.
  void back_off() { doublings_ = std::min(doublings_ + 1, kMostDoublings); }

 private:
  static constexpr std::uint64_t kLeastWindow = 8;
  static constexpr std::uint64_t kMostWindow = 4096;
  /// This many acknowledged packets widen the window by one, and a loss halves it. So at any rate of loss,
  /// about a tenth of the packets are sent in vain.
  static constexpr std::uint64_t kPacketsPerStep = 16;
  static constexpr unsigned kMostDoublings = 24;

  /// The packet whose round trip is being measured.
  struct TimedPacket {
    std::uint64_t packet = 0;
    std::uint64_t unacked = 0;
    Time sent_at{};
  };

  std::uint64_t loss_window() const { return loss_steps_ / kPacketsPerStep; }
  void note_round_trip(Time round_trip);
  void fit_window_to_delay(Time round_trip, std::uint64_t delivered);

  std::optional<TimedPacket> timed_;
  /// The smoothed round trip and its mean deviation, as in RFC 6298. Empty until the first is measured.
  std::optional<Time> smoothed_;
  Time deviation_{};
  Time shortest_ = kNever;
  unsigned age_of_shortest_ = 0;
  unsigned doublings_ = 0;
  /// The window that loss allows, times `kPacketsPerStep`.
  std::uint64_t loss_steps_ = kMostWindow * kPacketsPerStep;
  std::uint64_t delay_window_ = kClassicWindow;
  bool is_probing_ = false;
  std::uint64_t next_before_probe_ = 0;
};

}  // namespace rocemu::transport
