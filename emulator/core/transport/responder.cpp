#include "emulator/core/transport/responder.hpp"

namespace rocemu::transport {

ReceiveVerdict reject_unreliably(const Rejection& rejection, const wire::Packet* at_hand,
                                 QpStateMachine& state, RequestTarget& target) {
  const Consequence consequence = consequence_of(rejection.cause);
  // A receive that gives no access is the program's own mistake, and fails the QP. A message that is too
  // large does not, or any sender could end an unreliable QP.
  if (rejection.cause == RejectionCause::kReceiveAccess) state.fail(QpFailure::from(rejection, at_hand));
  if (consequence.counter == Counter::kDropReceiveError && consequence.receive_status)
    target.fail_receive(*consequence.receive_status);
  return {.drop = counter_of(rejection), .rejection = rejection};
}

}  // namespace rocemu::transport
