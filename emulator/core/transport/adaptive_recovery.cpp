#include "emulator/core/transport/adaptive_recovery.hpp"

#include <chrono>

namespace rocemu::transport {

Time AdaptiveRecovery::probe_interval() const {
  constexpr Time kFirstInterval = std::chrono::milliseconds{4};
  constexpr Time kShortestInterval = std::chrono::microseconds{20};
  constexpr Time kLongestInterval = std::chrono::seconds{60};
  const Time interval = smoothed_ ? *smoothed_ + std::max(*smoothed_, 4 * deviation_) : kFirstInterval;
  return std::clamp(interval, kShortestInterval, kLongestInterval) * (1U << doublings_);
}

void AdaptiveRecovery::note_new_packets(std::uint64_t packet, std::uint64_t unacked, Time now) {
  if (!timed_) timed_ = {.packet = packet, .unacked = unacked, .sent_at = now};
}

void AdaptiveRecovery::note_progress(std::uint64_t unacked, std::uint64_t packets, Time now) {
  is_probing_ = false;
  loss_steps_ = std::min(loss_steps_ + packets, kMostWindow * kPacketsPerStep);
  if (!timed_ || unacked <= timed_->packet) return;
  const TimedPacket timed = *timed_;
  timed_.reset();
  const Time round_trip = std::max(now - timed.sent_at, Time{1});
  note_round_trip(round_trip);
  fit_window_to_delay(round_trip, unacked - timed.unacked);
}

void AdaptiveRecovery::note_loss() {
  const std::uint64_t window = std::min(loss_window(), delay_window_);
  loss_steps_ = std::max(window / 2, kLeastWindow) * kPacketsPerStep;
}

void AdaptiveRecovery::start_probe(std::uint64_t next) {
  if (!is_probing_) next_before_probe_ = next;
  note_rewind();
  is_probing_ = true;
  back_off();
}

void AdaptiveRecovery::note_round_trip(Time round_trip) {
  deviation_ =
      smoothed_ ? ((3 * deviation_) + std::chrono::abs(*smoothed_ - round_trip)) / 4 : round_trip / 2;
  smoothed_ = smoothed_ ? ((7 * *smoothed_) + round_trip) / 8 : round_trip;
  doublings_ = 0;
}

// The path holds what it delivers in its shortest round trip. Any more only waits in a queue, and makes the
// round trip longer. Twice that much lets the window double for as long as the rate follows.
void AdaptiveRecovery::fit_window_to_delay(Time round_trip, std::uint64_t delivered) {
  // The path may have become longer. But a round trip with a wide window includes the QP's own queue, and
  // taking that for the path's would widen the window without end.
  constexpr unsigned kOldestShortest = 16;
  const bool is_outdated = delay_window_ == kClassicWindow && ++age_of_shortest_ > kOldestShortest;
  if (round_trip <= shortest_ || is_outdated) {
    shortest_ = round_trip;
    age_of_shortest_ = 0;
  }
  const double share = std::chrono::duration<double>{shortest_} / round_trip;
  const auto wanted = static_cast<std::uint64_t>(2 * share * static_cast<double>(delivered));
  delay_window_ = std::clamp(std::max(wanted, delay_window_ * 7 / 8), kClassicWindow, kMostWindow);
}

}  // namespace rocemu::transport
