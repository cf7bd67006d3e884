// Sends one captured flow's requests to a live QP, as the analysis reaches them.
#pragma once

#include "emulator/capture/live/tap_client.hpp"
#include "emulator/capture/replay/rewriter.hpp"
#include "emulator/capture/report/report.hpp"

namespace rocemu::live {

/// Where captured requests go, and how they are adapted to that QP.
struct LiveTarget {
  wire::IpAddress destination;
  /// Zero leaves the source address to the daemon.
  wire::IpAddress source;
  /// The captured host whose requests are sent. By default it is the first that has any.
  std::optional<wire::IpAddress> sender;
  replay::Rewrites rewrites;
  /// A multiple of the captured pace, or nothing for full speed.
  std::optional<double> speed;
};

/// This is not a requester: it sends what the capture has, retransmissions included, and nothing else. But a
/// request that followed a response in the capture waits until the live QP has responded as far. That keeps
/// the captured requester's window and its limit on reads, at any speed.
class LiveSender final : public analysis::Observer {
 public:
  /// If `captured_qp` is set, only requests to that QP are chosen.
  LiveSender(const std::string& daemon_socket, const LiveTarget& target,
             std::optional<wire::Qpn> captured_qp);

  bool needs_payload() const override { return true; }
  void on_packet(const analysis::Flow* flow, const analysis::CapturedPacket& packet,
                 const analysis::PacketAnnotation& annotation) override;
  void on_response(const analysis::ResponseEvent& response) override;
  /// Waits for the last answers. Throws if the capture had nothing to send.
  report::LiveOutcome finish();

 private:
  using Clock = TapClient::Clock;

  bool is_first_to_send(const analysis::Flow& flow, const analysis::CapturedPacket& packet) const;
  void send(const analysis::CapturedPacket& packet, analysis::PsnPosition position);
  void await_answers_before(analysis::PsnPosition end);
  /// False if the deadline came first.
  bool take_answer(Clock::time_point deadline);

  const LiveTarget& target_;
  std::optional<wire::Qpn> captured_qp_;
  TapClient tap_;
  replay::Rewriter rewriter_;
  report::LiveOutcome outcome_;

  Clock::time_point start_;
  Time captured_start_{};
  // Positions are those of the captured flow.
  analysis::PsnPosition first_ = 0;
  wire::Psn first_live_psn_;
  /// One past the last request that the QP must answer.
  analysis::PsnPosition asked_ = 0;
  /// One past what the captured QP and the live QP have answered.
  analysis::PsnPosition due_ = 0;
  analysis::PsnPosition answered_ = 0;
  /// A wait for the live QP has timed out, and it has acknowledged nothing more since.
  bool is_stalled_ = false;
  std::optional<wire::TransportHeaders> last_nak_;
};

}  // namespace rocemu::live
