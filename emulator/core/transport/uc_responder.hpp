// The UC responder. It drops a message that has lost a packet, and goes on with the next message.
#pragma once

#include <optional>

#include "emulator/core/transport/inbound_message.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/request_target.hpp"
#include "emulator/core/transport/responder.hpp"

namespace rocemu::transport {

class UcResponder final : public Responder {
 public:
  explicit UcResponder(QpContext& qp)
      : state_{qp.state},
        diagnostics_{qp.diagnostics},
        expected_{qp.attributes.receive_psn},
        target_{qp, qp.rq, qp.diagnostics},
        message_{qp, target_} {}

  ReceiveVerdict receive(const wire::Packet& request, std::optional<RejectionCause> /*forced*/) override;
  std::size_t receive_predicted(std::span<const wire::Packet> requests) override;
  void end_burst() override;
  void stop() override { target_.flush_receive(); }
  ResponderView view() const override {
    return {.expected_psn = expected_,
            .is_in_message = message_.in_progress(),
            .holds_receive = target_.holds_receive()};
  }

 private:
  std::optional<Rejection> execute(const wire::Packet& request);
  ReceiveVerdict reject(const Rejection& rejection, const wire::Packet* at_hand);
  void abandon_message();

  QpStateMachine& state_;
  QpDiagnostics& diagnostics_;
  wire::Psn expected_;
  /// Set from a gap in the PSNs until the next message starts.
  bool skips_message_ = false;
  /// Set from a rejected packet until the next message starts.
  bool has_rejected_message_ = false;
  RequestTarget target_;
  InboundMessage message_;
};

}  // namespace rocemu::transport
