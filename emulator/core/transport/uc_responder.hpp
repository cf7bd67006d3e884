// The UC responder: a damaged message is dropped, and the next intact one arrives.
#pragma once

#include "emulator/core/transport/inbound_message.hpp"
#include "emulator/core/transport/responder.hpp"

namespace rocemu::transport {

class UcResponder final : public Responder {
 public:
  explicit UcResponder(QpContext& qp) : qp_{qp}, expected_{qp.attributes.receive_psn}, message_{qp} {}

  void receive(const wire::Packet& request) override;
  void end_burst() override { drop_if(message_.place()); }
  ResponderView view() const override {
    return {.expected_psn = expected_, .is_in_message = message_.in_progress()};
  }

 private:
  void abandon_message();
  void drop_if(const InboundMessage::Outcome& rejection);

  QpContext& qp_;
  wire::Psn expected_;
  /// From a gap in the PSNs until the next message starts.
  bool skips_message_ = false;
  bool has_refused_message_ = false;
  InboundMessage message_;
};

}  // namespace rocemu::transport
