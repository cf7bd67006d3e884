// End-to-end credits: how many of a requester's messages the peer has said that it has receives for.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "emulator/core/transport/send_wqe.hpp"
#include "wire/syndrome.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

/// Credits never stop a QP. A message with no credit goes as a probe, alone, and the answer to it is an RNR
/// NAK or new credits. So credits only save sending what would be thrown away.
class Credits {
 public:
  void number(SendWqe& wqe) { wqe.receive_number = takes_receive(wqe.request.opcode) ? ++numbered_ : 0; }
  void note_completed(const SendWqe& wqe) { completed_ = std::max(completed_, wqe.receive_number); }

  /// Call this once the WQEs that the response covers have completed. Receives stay posted, so a late ACK
  /// takes nothing back.
  void note_acknowledgement(wire::Syndrome syndrome) {
    const std::optional<std::uint32_t> receives = syndrome.credits();
    limit_ = receives ? std::optional{std::max(limit_.value_or(0), completed_ + *receives)} : std::nullopt;
  }
  void note_receiver_not_ready(Time delay) {
    if (!limit_) return;
    limit_ = completed_;
    probe_pause_ = std::min({std::max(2 * probe_pause_, kShortestPause), delay / 2, kLongestPause});
  }

  /// Whether a probe has lately met an RNR NAK, so that the next probe should pause first.
  bool pauses_probes() const { return probe_pause_ > kShortestPause / 8; }
  /// A probe that finds no receive costs a whole RNR delay. So once one has, later probes leave the peer a
  /// moment to post more. Returns how long, or zero if this WQE has had its pause.
  Time pause_before_probing(const SendWqe& wqe) {
    if (std::exchange(paused_for_, wqe.receive_number) == wqe.receive_number) return {};
    return std::exchange(probe_pause_, probe_pause_ * 31 / 32);
  }

  /// Empty if the peer gives no credits.
  std::optional<std::uint64_t> left() const {
    return limit_ ? std::optional{*limit_ - std::min(*limit_, numbered_)} : std::nullopt;
  }
  bool cover(const SendWqe& wqe) const { return !limit_ || wqe.receive_number <= *limit_; }

 private:
  static constexpr Time kShortestPause = std::chrono::microseconds{20};
  static constexpr Time kLongestPause = std::chrono::microseconds{200};

  Time probe_pause_{};
  std::uint64_t paused_for_ = 0;
  std::uint64_t numbered_ = 0;
  std::uint64_t completed_ = 0;
  /// The highest `receive_number` that has a credit. Empty until the peer gives credits, which soft-RoCE and
  /// QPs on an SRQ never do.
  std::optional<std::uint64_t> limit_;
};

}  // namespace rocemu::transport
