#include "emulator/transport/uc_responder.hpp"

namespace rocemu::transport {

void UcResponder::receive(const wire::Packet& request) {
  const bool in_sequence = request.psn() == expected_;
  expected_ = request.psn() + 1;
  if (!in_sequence) qp_.count(Counter::kOutOfSequenceRequests);
  if (!in_sequence || request.opcode().starts_message()) message_.abandon();

  skips_message_ = (skips_message_ || !in_sequence) && !request.opcode().starts_message();

  if (request.opcode().family() == wire::Family::kUndefined) {
    drop_if(Rejection{.cause = Cause::kUnsupportedOpcode, .psn = request.psn()});
  } else if (skips_message_) {
    drop_if(Rejection{.cause = Cause::kAfterGap, .psn = request.psn()});
  } else {
    drop_if(message_.accept(request));
  }
}

void UcResponder::drop_if(const InboundMessage::Outcome& rejection) {
  if (!rejection) return;
  message_.abandon();
  drop_unreliably(qp_, *rejection);
}

}  // namespace rocemu::transport
