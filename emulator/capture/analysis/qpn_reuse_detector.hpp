// Notices a new RC connection on the QP number of an old one, where no CM handshake, pause or distant PSN
// shows it. Once all requests have been answered, two other things do: an MSN that starts again, and a new
// UDP port.
#pragma once

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

/// Each flow has a detector. `partner` is that of the opposite flow, or null while that is not known.
class QpnReuseDetector {
 public:
  /// The first request of a new connection between the same two QPs.
  struct Restart {
    std::uint64_t frame = 0;
    wire::Psn psn;
  };

  /// Whether the request goes back to the flow's first PSN.
  bool returns_to_start(const CapturedPacket& request) const;
  /// Whether the request has the PSN of one of the flow's first messages, and differs from that message.
  bool contradicts_opening(const CapturedPacket& request) const;
  /// Whether the packet is the first of a connection with another peer.
  bool has_new_peer(const CapturedPacket& packet, const QpnReuseDetector& partner) const;

  /// Returns the restart that a response proves, if any. The partner's detector then describes the new
  /// connection.
  std::optional<Restart> note(const CapturedPacket& packet, QpnReuseDetector* partner);

 private:
  /// The messages of a connection, of which the first few are kept.
  class Messages {
   public:
    void note(const CapturedPacket& request);
    bool contradicts(const CapturedPacket& request) const;
    /// Nothing before the first request.
    std::optional<wire::Psn> first_psn() const { return first_psn_; }
    std::uint32_t count() const { return count_; }

   private:
    struct Opening {
      wire::Psn psn;
      std::uint32_t form = 0;
    };

    std::optional<wire::Psn> first_psn_;
    std::array<Opening, 4> opening_{};
    std::uint32_t kept_ = 0;
    std::uint32_t count_ = 0;
  };

  /// A request out of sequence, which the answers may show to be a restart.
  struct RestartCandidate {
    Restart first;
    std::uint32_t earlier_msn = 0;
    Messages messages{};
    /// The number of requests that differ from the old connection's first ones.
    std::uint32_t contradictions = 0;
    /// The requests look like a retransmission so far. Then only plain ACKs count, since a repeated read or
    /// atomic may be answered with its old MSN. It takes two of them, since the network may repeat an old
    /// ACK.
    bool may_be_retry = false;
    std::optional<wire::Psn> last_ack{};
  };

  bool breaks_sequence(const CapturedPacket& request) const;
  bool may_have_used(wire::Psn psn, const QpnReuseDetector& partner) const;
  bool is_answered_by(const QpnReuseDetector& partner) const;
  void note_request(const CapturedPacket& request, const QpnReuseDetector* partner);
  std::optional<Restart> note_response(const CapturedPacket& response, QpnReuseDetector* partner);
  std::optional<Restart> weigh(RestartCandidate& candidate, const CapturedPacket& response);

  Messages messages_;
  wire::Psn last_request_;
  /// The most PSNs that the last request may take.
  std::uint32_t last_span_ = 0;
  /// The PSN after the highest that any request may have taken. A retry or a late duplicate does not lower
  /// it.
  wire::Psn used_end_;
  std::uint64_t last_request_frame_ = 0;
  std::optional<RestartCandidate> candidate_;

  /// The PSN of the flow's last response, unless that was a NAK.
  std::optional<wire::Psn> answered_;
  std::uint32_t msn_ = 0;
  std::uint64_t last_response_frame_ = 0;

  std::optional<std::uint16_t> port_;
  /// Some NICs vary the port, to spread a connection over paths.
  bool has_varied_port_ = false;
};

}  // namespace rocemu::analysis
