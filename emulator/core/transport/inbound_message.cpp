#include "emulator/core/transport/inbound_message.hpp"

#include <utility>

#include "emulator/core/transport/whole_message_batch.hpp"

namespace rocemu::transport {

using wire::Extension;
using wire::Family;

[[gnu::flatten]] InboundMessage::Outcome InboundMessage::accept(const wire::Packet& packet) {
  const wire::Opcode opcode = packet.opcode();
  if (const Outcome rejection = check(packet)) return rejection;

  // A write only needs a receive for its immediate, and shows that in its last packet.
  const bool is_send = opcode.family() == Family::kSend;
  if ((is_send || opcode.has(Extension::kImmediate)) && !target_.acquire_receive()) {
    return Rejection{.cause = RejectionCause::kNoReceive, .psn = packet.psn()};
  }
  if (opcode.starts_message()) {
    if (const Outcome rejection = start(packet)) return rejection;
  }
  if (is_send && staged_.received() + packet.payload.size() > target_.receive().capacity) {
    return Rejection{.cause = RejectionCause::kReceiveTooSmall,
                     .psn = packet.psn(),
                     .size = staged_.received() + packet.payload.size(),
                     .limit = target_.receive().capacity};
  }
  const std::uint64_t offset = staged_.received();
  if (const auto error = staged_.add(pd(), buffer(), packet.payload)) {
    Rejection rejection = rejection_at(extent(), offset, *error);
    if (is_send) rejection.target = target_.receive().bad_sge(pd());
    return rejection;
  }
  return opcode.ends_message() ? finish(packet) : std::nullopt;
}

[[gnu::flatten]] std::size_t InboundMessage::accept_predicted(std::span<const wire::Packet> packets,
                                                              wire::Psn expected) {
  if (!is_idle()) return 0;
  const bool allows_writes = attributes_.access.has(abi::Access::kRemoteWrite);
  const std::uint32_t mtu = path_.mtu();
  WholeMessageBatch messages{target_, diagnostics_};
  for (const wire::Packet& packet : packets) {
    const wire::Opcode opcode = packet.opcode();
    const std::size_t size = packet.payload.size();
    if (packet.psn() != expected || size > mtu) break;
    const bool is_added =
        opcode.family() == Family::kWrite
            ? allows_writes && size == packet.headers.reth.length && messages.add_write(packet, qp_.serial)
            : opcode.family() == Family::kSend && !opcode.has(Extension::kIeth) &&
                  messages.add_send(packet, {&packet.payload, 1});
    if (!is_added) break;
    expected = expected + 1;
  }
  return messages.place();
}

void InboundMessage::abandon() {
  family_ = Family::kUndefined;
  staged_.start_message();
}

InboundMessage::Outcome InboundMessage::check(const wire::Packet& packet) const {
  const wire::Opcode opcode = packet.opcode();
  if (!may_continue_with(opcode))
    return Rejection{.cause = RejectionCause::kOpcodeOutOfOrder, .psn = packet.psn()};
  if (opcode.family() == Family::kWrite && !attributes_.access.has(abi::Access::kRemoteWrite))
    return Rejection{
        .cause = RejectionCause::kNotEnabled, .psn = packet.psn(), .rights = {abi::Access::kRemoteWrite}};
  return check_length(packet);
}

InboundMessage::Outcome InboundMessage::check_length(const wire::Packet& packet) const {
  const wire::Opcode opcode = packet.opcode();
  const std::size_t size = packet.payload.size();
  const bool is_send = opcode.family() == Family::kSend;
  const std::uint64_t total = staged_.received() + size;
  const std::uint32_t announced = opcode.starts_message() ? packet.headers.reth.length : write_range_.length;
  const bool fits_packet = wire::payload_bounds(opcode, path_.mtu()).contains(size);
  // An empty Last packet is wrong at any MTU, so it is no hint that the two ends' MTUs differ.
  const bool is_empty_last = size == 0 && opcode.ends_message();
  if (!fits_packet && !is_empty_last)
    return Rejection{
        .cause = RejectionCause::kWrongMtu, .psn = packet.psn(), .size = size, .limit = path_.mtu()};

  const bool fits_message =
      is_send ? wire::is_legal_message_length(total)
              : wire::is_legal_message_length(announced) && wire::fits_write_length(opcode, total, announced);
  if (fits_packet && fits_message) return std::nullopt;
  return Rejection{.cause = RejectionCause::kBadLength,
                   .psn = packet.psn(),
                   .size = total,
                   .limit = is_send ? 0 : announced};
}

InboundMessage::Outcome InboundMessage::start(const wire::Packet& first) {
  family_ = first.opcode().family();
  first_psn_ = first.psn();
  if (!is_write()) return std::nullopt;
  write_range_ = sge_of(first.headers.reth);
  // A one-packet write has its key checked when it is staged.
  const auto error = first.opcode().ends_message() ? std::nullopt : target_.pd().check(buffer());
  return error ? Outcome{rejection_at(extent(), 0, *error)} : std::nullopt;
}

// Only RC lets a finished message wait, to share one DMA with those behind it. UC would lose them all if one
// failed, an XRC message has its own target, and an invalidation changes keys.
InboundMessage::Outcome InboundMessage::finish(const wire::Packet& last) {
  if (is_write() && !last.payload.empty()) staged_.order_last_byte();
  const bool invalidates = last.opcode().has(Extension::kIeth);
  const bool waits = qp_.type == abi::QpType::kRc && !invalidates;
  if (const Outcome rejection = waits ? std::nullopt : place()) return rejection;
  if (const auto error = invalidates
                             ? target_.pd().invalidate(last.headers.ieth.rkey, qp_.serial, /*is_remote=*/true)
                             : std::nullopt)
    return Rejection{.cause = RejectionCause::kBadInvalidation,
                     .psn = last.psn(),
                     .error = error,
                     .target = {.key = last.headers.ieth.rkey}};

  EndedMessage& message = ended_.emplace_back(extent());
  if (!is_write() || last.opcode().has(Extension::kImmediate)) {
    message.cqe = target_.release_receive(receive_cqe(last, staged_.received()));
    message.is_solicited = last.headers.bth.solicited;
  }
  if (!waits) {
    complete(message);
    ended_.pop_back();
  }
  abandon();
  return std::nullopt;
}

[[gnu::noinline]] InboundMessage::Outcome InboundMessage::place_staged() {
  const Extent present = extent();
  const memory::DmaResult placed = staged_.place();
  std::optional<CompletionQueue::Batch> together;
  if (ended_.size() > 1 && ended_.front().cqe) together.emplace(target_.cq());
  auto next = ended_.begin();
  for (; next != ended_.end() && next->staged_end <= placed.bytes; ++next) complete(*next);
  ended_.erase(ended_.begin(), next);
  if (!placed.error) return std::nullopt;
  const Extent& failed = ended_.empty() ? present : ended_.front();
  return rejection_at(failed, failed.length - (failed.staged_end - placed.bytes), *placed.error);
}

void InboundMessage::complete(const EndedMessage& message) {
  if (message.is_write) diagnostics_.count(Counter::kWritesServed);
  if (message.cqe) target_.push_cqe(*message.cqe, message.is_solicited);
}

bool InboundMessage::fail_unplaced(abi::WcStatus status) {
  const bool has_receive = ended_.front().cqe.has_value();
  for (const EndedMessage& message : std::exchange(ended_, {})) {
    const abi::WcStatus own = std::exchange(status, abi::WcStatus::kFlushed);
    if (message.cqe)
      target_.push_cqe({.tag = message.cqe->tag,
                        .qpn = message.cqe->qpn,
                        .status = own,
                        .opcode = abi::CqeOpcode::kReceive},
                       /*solicited=*/false);
  }
  return has_receive;
}

memory::SgList InboundMessage::buffer() const {
  if (!is_write()) return target_.receive().buffer();
  return memory::remote_access(write_range_, {abi::Access::kRemoteWrite}, qp_.serial);
}

Rejection InboundMessage::rejection_at(const Extent& message, std::uint64_t offset,
                                       memory::AccessError error) const {
  return {.cause = message.is_write ? RejectionCause::kRemoteAccess : RejectionCause::kReceiveAccess,
          .psn = message.first_psn + (offset / path_.mtu()),
          .error = error,
          .target = message.target,
          .rights = {message.is_write ? abi::Access::kRemoteWrite : abi::Access::kLocalWrite}};
}

}  // namespace rocemu::transport
