#include "emulator/core/transport/inbound_message.hpp"

namespace rocemu::transport {

using wire::Extension;
using wire::Family;

InboundMessage::Outcome InboundMessage::accept(const wire::Packet& packet) {
  const wire::Opcode opcode = packet.opcode();
  if (const Outcome rejection = check(packet)) return rejection;

  // A write only needs a receive for its immediate, and shows that in its last packet.
  const bool is_send = opcode.family() == Family::kSend;
  if ((is_send || opcode.has(Extension::kImmediate)) && !qp_.acquire_receive()) {
    return Rejection{.cause = Cause::kNoReceive, .psn = packet.psn()};
  }
  if (opcode.starts_message()) {
    if (const Outcome rejection = start(packet)) return rejection;
  }
  if (is_send && staged_.received() + packet.payload.size() > qp_.receive.capacity) {
    return Rejection{.cause = Cause::kReceiveTooSmall,
                     .psn = packet.psn(),
                     .size = staged_.received() + packet.payload.size(),
                     .limit = qp_.receive.capacity};
  }
  const std::uint64_t offset = staged_.received();
  if (const auto error = staged_.add(pd(), buffer(), packet.payload)) {
    Rejection rejection = rejection_at(mark(), offset, *error);
    if (is_send) rejection.target = qp_.receive.bad_sge(pd());
    return rejection;
  }
  return opcode.ends_message() ? finish(packet) : std::nullopt;
}

void InboundMessage::abandon() {
  family_ = Family::kUndefined;
  staged_.start_message();
}

InboundMessage::Outcome InboundMessage::check(const wire::Packet& packet) const {
  const wire::Opcode opcode = packet.opcode();
  if (opcode.starts_message() ? in_progress() : opcode.family() != family_)
    return Rejection{.cause = Cause::kOpcodeOutOfOrder, .psn = packet.psn()};
  if (opcode.family() == Family::kWrite && !qp_.attributes.access.has(abi::Access::kRemoteWrite))
    return Rejection{.cause = Cause::kNotEnabled, .psn = packet.psn(), .rights = {abi::Access::kRemoteWrite}};
  return check_length(packet);
}

InboundMessage::Outcome InboundMessage::check_length(const wire::Packet& packet) const {
  const wire::Opcode opcode = packet.opcode();
  const std::size_t size = packet.payload.size();
  if (opcode.ends_message() ? size > qp_.mtu() : size != qp_.mtu())
    return Rejection{.cause = Cause::kWrongMtu, .psn = packet.psn(), .size = size, .limit = qp_.mtu()};

  const bool is_send = opcode.family() == Family::kSend;
  const std::uint64_t total = staged_.received() + size;
  const std::uint32_t announced = opcode.starts_message() ? packet.headers.reth.length : target_.length;
  const bool fits = is_send ? total <= wire::kMaxMessageSize
                            : announced <= wire::kMaxMessageSize &&
                                  (opcode.ends_message() ? total == announced : total < announced);
  if (fits && (opcode.position() != wire::Position::kLast || size != 0)) return std::nullopt;
  return Rejection{
      .cause = Cause::kBadLength, .psn = packet.psn(), .size = total, .limit = is_send ? 0 : announced};
}

InboundMessage::Outcome InboundMessage::start(const wire::Packet& first) {
  family_ = first.opcode().family();
  first_psn_ = first.psn();
  if (!is_write()) return std::nullopt;
  const wire::Reth& reth = first.headers.reth;
  target_ = {.address = reth.address, .length = reth.length, .key = reth.rkey};
  // The one packet of a message has its key checked as it is staged.
  const auto error = first.opcode().ends_message() ? std::nullopt : qp_.pd->check(buffer());
  return error ? Outcome{rejection_at(mark(), 0, *error)} : std::nullopt;
}

// Only RC lets a message wait for those behind it. UC would lose them all with one, XRC changes its SRQ, and
// an invalidation changes keys.
InboundMessage::Outcome InboundMessage::finish(const wire::Packet& last) {
  if (is_write() && !last.payload.empty()) staged_.order_last_byte();
  const bool invalidates = last.opcode().has(Extension::kIeth);
  const bool waits = qp_.type == abi::QpType::kRc && !invalidates;
  if (const Outcome rejection = waits ? std::nullopt : place()) return rejection;
  if (const auto error = invalidates
                             ? qp_.pd->invalidate(last.headers.ieth.rkey, qp_.serial, /*is_remote=*/true)
                             : std::nullopt)
    return Rejection{.cause = Cause::kBadInvalidation,
                     .psn = last.psn(),
                     .error = error,
                     .target = {.key = last.headers.ieth.rkey}};

  Ended& message = ended_.emplace_back(mark());
  if (!is_write() || last.opcode().has(Extension::kImmediate)) {
    message.cqe = qp_.give_up_receive(receive_completion(last, staged_.received()));
    message.is_solicited = last.headers.bth.solicited;
  }
  if (!waits) {
    complete(message);
    ended_.pop_back();
  }
  abandon();
  return std::nullopt;
}

InboundMessage::Outcome InboundMessage::place_staged() {
  const Mark present = mark();
  const memory::DmaResult placed = staged_.place();
  std::optional<CompletionQueue::Batch> together;
  if (ended_.size() > 1 && ended_.front().cqe) together.emplace(*qp_.receive_cq);
  auto next = ended_.begin();
  for (; next != ended_.end() && next->staged_end <= placed.bytes; ++next) complete(*next);
  ended_.erase(ended_.begin(), next);
  if (!placed.error) return std::nullopt;
  const Mark& failed = ended_.empty() ? present : ended_.front();
  return rejection_at(failed, failed.length - (failed.staged_end - placed.bytes), *placed.error);
}

void InboundMessage::complete(const Ended& message) {
  if (message.is_write) qp_.count(Counter::kWritesServed);
  if (message.cqe) qp_.deliver_receive(*message.cqe, message.is_solicited);
}

bool InboundMessage::fail_unplaced(abi::WcStatus status) {
  const bool has_receive = ended_.front().cqe.has_value();
  for (const Ended& message : std::exchange(ended_, {})) {
    const abi::WcStatus own = std::exchange(status, abi::WcStatus::kFlushed);
    if (message.cqe)
      qp_.deliver_receive({.tag = message.cqe->tag,
                           .qpn = message.cqe->qpn,
                           .status = own,
                           .opcode = abi::CqeOpcode::kReceive},
                          /*solicited=*/false);
  }
  return has_receive;
}

memory::SgList InboundMessage::buffer() const {
  if (!is_write()) return qp_.receive.buffer();
  return qp_.remote_buffer(target_, {abi::Access::kRemoteWrite});
}

Rejection InboundMessage::rejection_at(const Mark& message, std::uint64_t offset,
                                       memory::AccessError error) const {
  return {.cause = message.is_write ? Cause::kRemoteAccess : Cause::kReceiveFault,
          .psn = message.first_psn + (offset / qp_.mtu()),
          .error = error,
          .target = message.target,
          .rights = {message.is_write ? abi::Access::kRemoteWrite : abi::Access::kLocalWrite}};
}

abi::Cqe receive_completion(const wire::Packet& last, std::uint64_t length) {
  const bool is_send = last.opcode().family() == Family::kSend;
  abi::Cqe cqe{.byte_length = static_cast<std::uint32_t>(length),
               .immediate = last.headers.immediate.value,
               .opcode = is_send ? abi::CqeOpcode::kReceive : abi::CqeOpcode::kReceiveWriteWithImmediate};
  cqe.flags.set(abi::CqeFlag::kImmediate, last.opcode().has(Extension::kImmediate));
  if (last.opcode().has(Extension::kIeth)) {
    cqe.flags.set(abi::CqeFlag::kInvalidate);
    cqe.immediate = last.headers.ieth.rkey;
  }
  return cqe;
}

void drop_unreliably(QpContext& qp, const Rejection& rejection) {
  const Consequence consequence = consequence_of(rejection.cause);
  qp.count(counter_of(rejection));
  qp.arrival.rejection = rejection;
  // A bad receive is the program's own fault. A message that is too large is not, and any sender
  // could otherwise end an unreliable QP.
  if (rejection.cause == Cause::kReceiveFault)
    qp.fail({.reason = describe(rejection), .rejection = rejection});
  if (consequence.counter == Counter::kDropReceiveError && consequence.receive_status) {
    qp.fail_receive(*consequence.receive_status);
  }
}

}  // namespace rocemu::transport
