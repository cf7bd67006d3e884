#include "emulator/core/transport/uc_responder.hpp"

namespace rocemu::transport {

void UcResponder::receive(const wire::Packet& request) {
  const bool in_sequence = request.psn() == expected_;
  expected_ = request.psn() + 1;
  if (!in_sequence) qp_.count(Counter::kOutOfSequenceRequests);
  if (!in_sequence || request.opcode().starts_message()) abandon_message();

  skips_message_ = (skips_message_ || !in_sequence) && !request.opcode().starts_message();

  if (request.opcode().family() == wire::Family::kUndefined) {
    drop_if(Rejection{.cause = Cause::kUnsupportedOpcode, .psn = request.psn()});
  } else if (skips_message_) {
    drop_if(Rejection{.cause = Cause::kAfterGap, .psn = request.psn()});
  } else if (has_refused_message_ && !request.opcode().starts_message()) {
    drop_if(Rejection{.cause = Cause::kRestOfMessage, .psn = request.psn()});
  } else {
    has_refused_message_ = false;
    drop_if(message_.accept(request));
  }
}

// What has come of it may land, as on hardware, but not after the next message has begun.
void UcResponder::abandon_message() {
  std::ignore = message_.place();
  message_.abandon();
}

void UcResponder::drop_if(const InboundMessage::Outcome& rejection) {
  if (!rejection) return;
  abandon_message();
  has_refused_message_ = true;
  drop_unreliably(qp_, *rejection);
}

}  // namespace rocemu::transport
