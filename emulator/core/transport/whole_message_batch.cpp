#include "emulator/core/transport/whole_message_batch.hpp"

namespace rocemu::transport {

WholeMessageBatch::WholeMessageBatch(RequestTarget& target, QpDiagnostics& diagnostics)
    : target_{target}, diagnostics_{diagnostics}, most_receives_{target.queue().most_to_peek()} {}

bool WholeMessageBatch::peek_receive(const wire::Packet& packet) {
  const auto ahead = static_cast<std::uint32_t>(cqes_.size());
  if (ahead == most_receives_ || !target_.cq().has_room(ahead + 1) || !target_.queue().peek(receive_, ahead))
    return false;
  cqes_.push_back({&packet, receive_.tag});
  return true;
}

bool WholeMessageBatch::end_message() {
  Totals& totals = messages_.emplace_back();
  totals.bytes = writes_.bytes();
  totals.writes = write_count_;
  totals.receives = static_cast<std::uint32_t>(cqes_.size());
  return true;
}

bool WholeMessageBatch::add_write(const wire::Packet& packet, memory::QpSerial qp) {
  if (packet.opcode().has(wire::Extension::kImmediate) && !peek_receive(packet)) return false;
  const abi::Sge range = sge_of(packet.headers.reth);
  if (writes_.add(target_.pd(), memory::remote_access(range, {abi::Access::kRemoteWrite}, qp), 0,
                  packet.payload,
                  /*is_ordered=*/true))
    return false;
  if (!packet.payload.empty()) writes_.order_last_byte();
  ++write_count_;
  return end_message();
}

bool WholeMessageBatch::add_send(const wire::Packet& packet, std::span<const Bytes> pieces) {
  if (!peek_receive(packet) || memory::total_size(pieces) > receive_.capacity) return false;
  return !writes_.add(target_.receive_pd(), receive_.buffer(), 0, pieces, /*is_ordered=*/true) &&
         end_message();
}

[[gnu::flatten]] std::size_t WholeMessageBatch::place() {
  if (messages_.empty()) return 0;
  writes_.take_back_to(messages_.back().bytes);
  const std::size_t placed = writes_.run().bytes;
  while (!messages_.empty() && messages_.back().bytes > placed) messages_.pop_back();
  const Totals done = messages_.empty() ? Totals{} : messages_.back();

  diagnostics_.count(Counter::kWritesServed, done.writes);
  target_.queue().take_peeked(done.receives);
  const CompletionQueue::Batch together{target_.cq()};
  for (const PlannedCqe& planned : std::span{cqes_.data(), done.receives})
    target_.push_cqe(target_.identify(whole_message_cqe(*planned.packet), planned.tag),
                     planned.packet->headers.bth.solicited);
  return messages_.size();
}

}  // namespace rocemu::transport
