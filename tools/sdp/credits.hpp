// SDP's sequence numbers and flow control. Each message uses up one of the peer's receives, and each BSDH
// says how many its sender has posted.
#pragma once

#include <deque>

#include "wire/sdp.hpp"

namespace rocemu::clients::sdp {

// The credits that a message needs. Stream bytes leave two, so that control messages pass a stalled reader.
// Those leave one, so that a side can always give credit back.
inline constexpr std::uint32_t kCreditsForBytes = 3;
inline constexpr std::uint32_t kCreditsForControl = 2;

class SdpCredits {
 public:
  /// Takes the Bufs of our own greeting and of the peer's.
  SdpCredits(std::uint16_t our_bufs, std::uint16_t peer_bufs);

  /// How many more messages we may send.
  std::uint32_t available() const { return peer_bufs_ - unacknowledged(); }
  bool is_acknowledged(wire::Mseq ours) const { return acknowledged_.ahead_of(ours) >= 0; }

  /// Uses a credit, and fills in Bufs, MSeq and MSeqAck.
  void stamp(wire::Bsdh& bsdh, std::uint16_t bufs);
  /// Throws `StreamError` if the message is out of sequence, or had no credit.
  void receive(const wire::Bsdh& bsdh);
  /// Whether to send a message only to tell the peer that we have `bufs` receives. `awaits_answer` says
  /// that the peer owes us a control message, for which it needs credit even if both readers have stalled.
  bool needs_update(std::uint16_t bufs, bool awaits_answer) const;

 private:
  /// What one of our messages has allowed: `bufs` messages after `mseq_ack`.
  struct Offer {
    wire::Mseq mseq_ack;
    std::uint16_t bufs = 0;

    std::int32_t left_after(wire::Mseq mseq) const { return (mseq_ack + bufs).ahead_of(mseq); }
  };

  std::uint32_t unacknowledged() const { return static_cast<std::uint32_t>(offers_.size() - 1); }

  wire::Mseq received_;
  wire::Mseq acknowledged_;
  /// One for message `acknowledged_`, and one for each that we have sent since.
  std::deque<Offer> offers_;
  std::uint16_t peer_bufs_;
  /// Since our last message, the peer has sent nothing but credit updates.
  bool has_heard_only_updates_ = true;
};

}  // namespace rocemu::clients::sdp
