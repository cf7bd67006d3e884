#include "emulator/core/transport/queue_pair.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/core/transport/raw_requester.hpp"
#include "emulator/core/transport/rc_requester.hpp"
#include "emulator/core/transport/rc_responder.hpp"
#include "emulator/core/transport/uc_responder.hpp"
#include "emulator/core/transport/ud_responder.hpp"
#include "emulator/core/transport/unreliable_requester.hpp"
#include "wire/congestion.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

using abi::MigrationState;
using abi::QpState;
using abi::QpType;

std::unique_ptr<Responder> make_responder(QpContext& qp) {
  if (is_raw(qp.type)) return nullptr;
  switch (qp.type) {
    case QpType::kXrcSend: return nullptr;
    case QpType::kUc: return std::make_unique<UcResponder>(qp);
    case QpType::kUd: return std::make_unique<UdResponder>(qp);
    default: return std::make_unique<RcResponder>(qp);
  }
}

std::unique_ptr<Requester> make_requester(QpContext& qp) {
  if (qp.type == QpType::kXrcReceive) return nullptr;
  if (is_raw(qp.type)) return std::make_unique<RawRequester>(qp);
  if (is_reliable(qp.type)) return std::make_unique<RcRequester>(qp);
  return std::make_unique<UnreliableRequester>(qp);
}

}  // namespace

QueuePair::QueuePair(const QpSetup& setup) : qp_{setup}, first_requests_{setup.first_requests} {
  if (setup.sq.cq != nullptr) setup.sq.cq->add_user(send_cq_user_);
  if (setup.rq.cq != nullptr && setup.rq.cq != setup.sq.cq) setup.rq.cq->add_user(receive_cq_user_);
}

void QueuePair::modify(AttributeMask mask, const abi::QpAttributes& given) {
  // WQEs that were posted in SQE are flushed, and must not start in RTS.
  follow_state();
  const abi::QpAttributes previous = qp_.attributes;
  qp_.state.modify(mask, given);
  if (qp_.attributes.state != previous.state) on_state_change(previous.state);

  if (requester_ && previous.state == QpState::kSendQueueDrained && previous.is_draining == 0)
    requester_->on_new_path();
  if (mask.has(abi::QpAttribute::kMigrationState)) {
    has_reported_bad_migration_ = false;
    if (qp_.attributes.migration_state != MigrationState::kMigrated) {
      announce_path();
    } else if (previous.migration_state == MigrationState::kArmed) {
      migrate();
    }
  }
  follow_state();
}

void QueuePair::on_state_change(QpState previous) {
  const QpState state = qp_.attributes.state;
  if (state == QpState::kReset) reset();
  if (state == QpState::kReadyToReceive) responder_ = make_responder(qp_);
  if (state == QpState::kReadyToSend && previous == QpState::kReadyToReceive)
    requester_ = make_requester(qp_);
}

// Unlike the error state, a reset makes no CQEs.
void QueuePair::reset() {
  requester_.reset();
  responder_.reset();
  if (!qp_.rq.is_shared) qp_.rq.queue->discard_all();
  qp_.sq.discard_all();
  qp_.path.reset_rate();
  qp_.diagnostics.clear_history();
  cnps_.cancel();
  is_stopped_ = has_had_request_ = false;
}

void QueuePair::migrate() {
  qp_.state.migrate();
  if (requester_) requester_->on_new_path();
  announce_path();
}

// The peer would otherwise not learn the path or the migration state until there is traffic.
void QueuePair::announce_path() {
  if (responder_) responder_->announce();
}

abi::QpAttributes QueuePair::query() const {
  abi::QpAttributes attributes = qp_.attributes;
  attributes.current_state = attributes.state;
  if (attributes.state != QpState::kSendQueueDrained) attributes.is_draining = 0;
  if (requester_) attributes.send_psn = requester_->view().next_psn.raw();
  if (responder_) attributes.receive_psn = responder_->view().expected_psn.raw();
  return attributes;
}

void QueuePair::check_queues() {
  if (is_stopped_) {
    qp_.sq.flush();
    flush_receives();
    return;
  }
  if (qp_.sq.is_corrupt()) qp_.state.fail_fatally({"the client overwrote the index of its send ring"});
  follow_state();
}

void QueuePair::kill() {
  if (qp_.attributes.state == QpState::kReset || qp_.state.is_in_error())
    throw abi::ErrnoError{EINVAL, fmt::format("QP {} is in {}", qp_.qpn, qp_.attributes.state)};
  qp_.state.fail_fatally({.reason = "it was killed by `rocemu fault kill-qp`", .is_injected = true});
  follow_state();
}

bool QueuePair::expects(const wire::Packet& packet) const {
  return responder_ && is_reliable(qp_.type) && !qp_.state.is_in_error() && !packet.opcode().is_response() &&
         packet.psn() == responder_->view().expected_psn;
}

void QueuePair::receive(const wire::Packet& packet, LocalPort& port, Time now,
                        std::optional<RejectionCause> forced) {
  place_requests_before(packet);
  qp_.diagnostics.note_received({&packet, 1}, now);
  if (const std::optional<Counter> reason = admit(packet, port))
    return record_drop(*reason, std::nullopt, packet, port, now);
  if (packet.opcode() == wire::kCnp)
    return qp_.diagnostics.count(qp_.path.slow_down(now) ? Counter::kCnpsHandled : Counter::kCnpsIgnored);

  const ReceiveVerdict verdict = dispatch(packet, now, forced);
  follow_state();
  if (verdict.drop) record_drop(*verdict.drop, verdict.rejection, packet, port, now);
}

void QueuePair::receive(std::span<const wire::Packet> packets, LocalPort& port, Time now) {
  while (!packets.empty()) {
    const std::size_t predicted = port.tuning.predicts ? receive_predicted(packets, port, now) : 0;
    if (predicted == 0) receive(packets.front(), port, now);
    packets = packets.subspan(std::max<std::size_t>(predicted, 1));
  }
}

void QueuePair::receive(std::span<const SteeredFrame> frames, LocalPort& port) {
  receive_raw_frames(qp_, frames, port);
  follow_state();
}

// The order of CQEs then does not depend on which path has taken the requests.
void QueuePair::place_requests_before(const wire::Packet& packet) {
  const bool is_response = packet.opcode().is_response();
  if (std::exchange(follows_request_, !is_response) && is_response) end_burst();
}

bool QueuePair::has_overrun_cq() const {
  return (qp_.sq.cq() != nullptr && qp_.sq.cq()->has_overrun()) ||
         (qp_.rq.cq != nullptr && qp_.rq.cq->has_overrun());
}

std::span<const wire::Packet> QueuePair::plain_run(std::span<const wire::Packet> packets,
                                                   const LocalPort& port) const {
  const bool is_response = packets.front().opcode().is_response();
  const auto is_plain = [&](const wire::Packet& packet) {
    const wire::Opcode opcode = packet.opcode();
    return opcode.position() == wire::Position::kOnly && opcode.family() != wire::Family::kAcknowledge &&
           opcode.is_response() == is_response && opcode.service() == qp_.path.service() &&
           !is_marked_congested(packet.route) && !qp_.path.check_primary(packet, port);
  };
  if (!is_plain(packets.front())) return {};
  std::size_t count = 1;
  while (count < packets.size() && (packets[count].is_like_previous || is_plain(packets[count]))) ++count;
  return packets.first(count);
}

// With an alternate path, any packet can change the QP's migration state.
std::size_t QueuePair::receive_predicted(std::span<const wire::Packet> packets, const LocalPort& port,
                                         Time now) {
  place_requests_before(packets.front());
  const bool is_response = packets.front().opcode().is_response();
  if (qp_.state.is_in_error() || has_overrun_cq() ||
      qp_.attributes.migration_state != MigrationState::kMigrated ||
      (is_response ? !requester_ : !has_had_request_))
    return 0;
  packets = plain_run(packets, port);
  if (packets.empty()) return 0;
  packets = packets.first(is_response ? requester_->receive_predicted(packets, now)
                                      : responder_->receive_predicted(packets));
  if (packets.empty()) return 0;
  qp_.diagnostics.note_received(packets, now);
  if (is_response) qp_.diagnostics.note_reply(packets.back(), now);
  follow_state();
  return packets.size();
}

// A QP sets MigReq while it is migrated, and clears the bit once it has an alternate path. So a QP in REARM
// that sees the bit clear knows that both ends are ready, and an armed QP that sees it set is asked to
// migrate.
std::optional<Counter> QueuePair::admit(const wire::Packet& packet, const LocalPort& port) {
  const wire::Bth& bth = packet.headers.bth;
  const abi::QpAttributes& attributes = qp_.state.attributes();
  const bool is_cnp = bth.opcode == wire::kCnp;
  if (is_raw(qp_.type) || (!is_cnp && bth.opcode.service() != qp_.path.service()))
    return Counter::kDropWrongTransport;
  if (attributes.state < QpState::kReadyToReceive || qp_.state.is_in_error()) return Counter::kDropQpState;
  // A CNP must come by the QP's path, or anybody could slow the QP down. Its MigReq bit means nothing.
  if (is_cnp) return qp_.path.check_primary(packet, port);

  if (attributes.migration_state == MigrationState::kArmed && bth.migrated) {
    if (!qp_.path.is_on_alternate(packet, port, attributes.alternate)) {
      if (!std::exchange(has_reported_bad_migration_, true))
        qp_.state.raise(abi::EventType::kPathMigrationError);
      return Counter::kDropBadMigration;
    }
    migrate();
  }
  if (const std::optional<Counter> reason = qp_.path.check_primary(packet, port)) return reason;

  if (attributes.migration_state == MigrationState::kRearm && !bth.migrated) {
    qp_.state.arm();
    announce_path();
  }
  const bool is_ready = bth.opcode.is_response() ? requester_ != nullptr : responder_ != nullptr;
  return is_ready ? std::nullopt : std::optional{Counter::kDropQpState};
}

ReceiveVerdict QueuePair::dispatch(const wire::Packet& packet, Time now,
                                   std::optional<RejectionCause> forced) {
  if (is_marked_congested(packet.route)) {
    qp_.diagnostics.count(Counter::kMarkedPackets);
    cnps_.on_marked_packet(packet, qp_.path, now);
  }
  if (packet.opcode().is_response()) {
    qp_.diagnostics.note_reply(packet, now);
    return requester_->receive(packet, now);
  }
  if (!std::exchange(has_had_request_, true) && qp_.type != QpType::kUd) on_first_request();
  return responder_->receive(packet, forced);
}

// A QP in RTR waits for this event. A QP that rdma_cm has already taken to RTS needs it only if the RTU is
// lost.
void QueuePair::on_first_request() {
  const bool completes_connection =
      first_requests_.note_first_request(qp_.qpn, qp_.path.route().destination, qp_.path.dest_qp());
  if (completes_connection || qp_.attributes.state == QpState::kReadyToReceive)
    qp_.state.raise(abi::EventType::kCommunicationEstablished);
}

void QueuePair::record_drop(Counter reason, const std::optional<Rejection>& rejection,
                            const wire::Packet& packet, LocalPort& port, Time now) {
  qp_.diagnostics.count_on(port, reason);
  Drop& drop = port.note_drop(reason, packet, now);
  // The rest of a message is dropped only because of an earlier packet, whose cause is the one to keep.
  if (!drop.rejection || !rejection || rejection->cause != RejectionCause::kRestOfMessage)
    drop.rejection = rejection;
  if (reason == Counter::kDropBadQkey) drop.own_value = qp_.attributes.qkey;
  if (reason == Counter::kDropBadPkey) drop.own_value = qp_.path.pkey();
  if (reason == Counter::kDropQpState) drop.own_value = static_cast<std::uint32_t>(qp_.attributes.state);
}

void QueuePair::end_burst() {
  follows_request_ = false;
  if (responder_ && !qp_.state.is_in_error()) responder_->end_burst();
  if (requester_) requester_->end_burst();
  follow_state();
}

bool QueuePair::transmit(FrameBatch& batch, Time now) {
  const std::size_t first = batch.size();
  const std::size_t bytes_before = batch.bytes();
  if (cnps_.transmit(batch, qp_.path.pkey())) qp_.diagnostics.count(Counter::kCnpsSent);
  qp_.path.begin_turn(batch, now);
  // The halves take turns to go first, so that long reads and long writes do not starve each other.
  responder_goes_first_ = !responder_goes_first_;
  if (responder_ && responder_goes_first_) responder_->transmit(batch);
  const bool has_local_wqes_left = requester_ && !qp_.state.is_in_error() && requester_->transmit(batch, now);
  follow_state();
  if (responder_ && !responder_goes_first_) responder_->transmit(batch);
  follow_state();
  qp_.path.end_turn(batch);
  note_sent(batch, first, bytes_before, now);
  return has_local_wqes_left || batch.room() == 0;
}

void QueuePair::transmit_acknowledgement(FrameBatch& batch, Time now) {
  const std::size_t first = batch.size();
  const std::size_t bytes_before = batch.bytes();
  responder_->transmit(batch);
  note_sent(batch, first, bytes_before, now);
}

void QueuePair::note_sent(FrameBatch& batch, std::size_t first, std::size_t bytes_before, Time now) {
  const std::span<FrameBatch::Summary> frames = batch.summaries().subspan(first);
  for (FrameBatch::Summary& frame : frames) frame.sender = qp_.qpn;
  qp_.diagnostics.note_sent(frames, batch.bytes() - bytes_before, now);
}

void QueuePair::expire() {
  requester_->expire();
  follow_state();
}

void QueuePair::follow_state() {
  const QpState state = qp_.state.attributes().state;
  if (is_stopped_ || state == QpState::kReset) return;
  if (state == QpState::kSendQueueError) qp_.sq.flush();
  for (const CompletionQueue* cq : {qp_.sq.cq(), qp_.rq.cq}) {
    if (cq != nullptr) qp_.state.fail_if_overrun(*cq);
  }
  if (qp_.state.is_in_error()) return stop();
  if (qp_.state.is_draining() && (!requester_ || requester_->is_drained())) qp_.state.finish_draining();
}

void QueuePair::stop() {
  // An ACK that is due will still be sent, so the payload that it acknowledges must be placed.
  if (responder_) responder_->end_burst();
  is_stopped_ = true;
  if (requester_) qp_.state.save_send_psn(requester_->view().next_psn);
  requester_.reset();
  qp_.sq.flush();
  if (responder_) responder_->stop();
  flush_receives();
  if (qp_.rq.is_shared && qp_.type != QpType::kXrcReceive)
    qp_.state.raise(abi::EventType::kLastReceiveReached);
}

void QueuePair::flush_receives() {
  // The receives in an SRQ are not this QP's to flush.
  if (qp_.rq.is_shared) return;
  RequestTarget target{qp_, qp_.rq, qp_.diagnostics};
  for (std::size_t left = qp_.rq.queue->available(); left > 0 && target.acquire_receive(); --left)
    target.fail_receive(abi::WcStatus::kFlushed);
}

}  // namespace rocemu::transport
