#include "emulator/core/transport/uc_responder.hpp"

#include <tuple>

namespace rocemu::transport {

ReceiveVerdict UcResponder::receive(const wire::Packet& request, std::optional<RejectionCause> /*forced*/) {
  const bool in_sequence = request.psn() == expected_;
  expected_ = request.psn() + 1;
  if (!in_sequence) diagnostics_.count(Counter::kOutOfSequenceRequests);
  if (!in_sequence || request.opcode().starts_message()) abandon_message();
  skips_message_ = (skips_message_ || !in_sequence) && !request.opcode().starts_message();

  const std::optional<Rejection> rejection = execute(request);
  return rejection ? reject(*rejection, &request) : ReceiveVerdict{};
}

std::size_t UcResponder::receive_predicted(std::span<const wire::Packet> requests) {
  const std::size_t count = message_.accept_predicted(requests, expected_);
  expected_ = expected_ + count;
  if (count > 0) skips_message_ = has_rejected_message_ = false;
  return count;
}

std::optional<Rejection> UcResponder::execute(const wire::Packet& request) {
  using enum RejectionCause;
  if (request.opcode().family() == wire::Family::kUndefined)
    return Rejection{kUnsupportedOpcode, request.psn()};
  if (skips_message_) return Rejection{kAfterGap, request.psn()};
  if (has_rejected_message_ && !request.opcode().starts_message())
    return Rejection{kRestOfMessage, request.psn()};
  has_rejected_message_ = false;
  return message_.accept(request);
}

void UcResponder::end_burst() {
  const std::optional<Rejection> rejection = message_.place();
  if (!rejection) return;
  // The packets are no longer at hand, so this drop is counted but not logged.
  if (const ReceiveVerdict verdict = reject(*rejection, nullptr); verdict.drop)
    diagnostics_.count(*verdict.drop);
}

ReceiveVerdict UcResponder::reject(const Rejection& rejection, const wire::Packet* at_hand) {
  abandon_message();
  has_rejected_message_ = true;
  return reject_unreliably(rejection, at_hand, state_, target_);
}

// The part of the message that has arrived may reach memory, as on hardware, but not after the next message
// has begun.
void UcResponder::abandon_message() {
  std::ignore = message_.place();
  message_.abandon();
}

}  // namespace rocemu::transport
