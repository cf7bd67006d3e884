#include "emulator/core/transport/qp_diagnostics.hpp"

#include <fmt/format.h>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"
#include "wire/ip_headers.hpp"

namespace rocemu::transport {

QpFailure QpFailure::from(const Rejection& rejection, const wire::Packet* at_hand) {
  const bool is_at_hand = at_hand != nullptr && at_hand->psn() == rejection.psn;
  return {.reason = describe(rejection),
          .rejection = rejection,
          .rejected_opcode = is_at_hand ? std::optional{at_hand->opcode()} : std::nullopt,
          .is_injected = is_forced(rejection.cause)};
}

void QpDiagnostics::note_received(const wire::Packet& packet, Time now) {
  history_.note(now, packet.psn(), packet.opcode(), packet.headers.aeth.syndrome, /*is_sent=*/false);
  counters_.add(Counter::kReceivedPackets);
  counters_.add(Counter::kReceivedBytes,
                ethernet_size(packet.route) + packet.covered.size() + wire::kIcrcSize);
}

void QpDiagnostics::note_sent(const FrameBatch::Summary& frame, std::size_t bytes, Time now) {
  history_.note(now, frame.psn, frame.opcode, frame.syndrome, /*is_sent=*/true);
  counters_.add(Counter::kSentPackets);
  counters_.add(Counter::kSentBytes, bytes);
}

void QpDiagnostics::note_reply(const wire::Packet& response, Time now) {
  history_.note_reply(now, response.psn(), response.opcode(), response.headers.aeth.syndrome);
}

void QpDiagnostics::note_failure(QpFailure why) {
  failure_ = std::move(why);
  count(Counter::kQpFailures);
  if (failure_.status == abi::WcStatus::kRetryExceeded) count(Counter::kRetriesExceeded);
  if (failure_.status == abi::WcStatus::kRnrRetryExceeded) count(Counter::kRnrRetriesExceeded);
}

void QpDiagnostics::trace_cqe(const abi::Cqe& cqe) const {
  trace(abi::TraceKind::kCompletion, [&] {
    return TraceText{std::string{describe(cqe.opcode)},
                     fmt::format("{} index={} length={}", cqe.status, cqe.tag, cqe.byte_length)};
  });
}

}  // namespace rocemu::transport
