#include "emulator/core/transport/qp_diagnostics.hpp"

#include <fmt/format.h>

#include <functional>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"
#include "wire/ip_headers.hpp"

namespace rocemu::transport {
namespace {

/// The packets of a run that its later ones would not push out of the history. Only middle packets share an
/// entry.
template <typename Item, typename OpcodeOf>
std::span<const Item> still_in_history(std::span<const Item> run, OpcodeOf opcode_of) {
  std::size_t first = run.size();
  for (std::size_t entries = 0; first > 0 && entries < PacketHistory::kSize;) {
    if (std::invoke(opcode_of, run[--first]).position() != wire::Position::kMiddle) ++entries;
  }
  return run.subspan(first);
}

}  // namespace

QpFailure QpFailure::from(const Rejection& rejection, const wire::Packet* at_hand) {
  const bool is_at_hand = at_hand != nullptr && at_hand->psn() == rejection.psn;
  return {.reason = describe(rejection),
          .rejection = rejection,
          .rejected_opcode = is_at_hand ? std::optional{at_hand->opcode()} : std::nullopt,
          .is_injected = is_forced(rejection.cause)};
}

void QpDiagnostics::note_received(std::span<const wire::Packet> packets, Time now) {
  std::size_t bytes = 0;
  for (const wire::Packet& packet : packets)
    bytes += ethernet_size(packet.route) + packet.covered.size() + wire::kIcrcSize;
  counters_.add(Counter::kReceivedPackets, packets.size());
  counters_.add(Counter::kReceivedBytes, bytes);
  for (const wire::Packet& packet : still_in_history(packets, &wire::Packet::opcode))
    history_.note(now, packet.psn(), packet.opcode(), packet.headers.aeth.syndrome, /*is_sent=*/false);
}

void QpDiagnostics::note_sent(std::span<const FrameBatch::Summary> frames, std::size_t bytes, Time now) {
  counters_.add(Counter::kSentPackets, frames.size());
  counters_.add(Counter::kSentBytes, bytes);
  if (!frames.empty() && frames.front().is_raw) return;
  for (const FrameBatch::Summary& frame : still_in_history(frames, &FrameBatch::Summary::opcode))
    history_.note(now, frame.psn, frame.opcode, frame.syndrome, /*is_sent=*/true);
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
