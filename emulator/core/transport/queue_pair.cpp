#include "emulator/core/transport/queue_pair.hpp"

#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/core/transport/rc_requester.hpp"
#include "emulator/core/transport/rc_responder.hpp"
#include "emulator/core/transport/uc_responder.hpp"
#include "emulator/core/transport/ud_responder.hpp"
#include "emulator/core/transport/unreliable_requester.hpp"
#include "wire/congestion.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

using abi::QpState;
using abi::QpType;

std::unique_ptr<Responder> make_responder(QpContext& qp) {
  switch (qp.type) {
    case QpType::kXrcSend: return nullptr;
    case QpType::kUc: return std::make_unique<UcResponder>(qp);
    case QpType::kUd: return std::make_unique<UdResponder>(qp);
    default: return std::make_unique<RcResponder>(qp);
  }
}

std::unique_ptr<Requester> make_requester(QpContext& qp) {
  if (qp.type == QpType::kXrcReceive) return nullptr;
  if (is_reliable(qp.type)) return std::make_unique<RcRequester>(qp);
  return std::make_unique<UnreliableRequester>(qp);
}

Failure failure_from(const CompletionQueue& overrun) {
  if (overrun.is_broken_on_purpose())
    return {.reason = "one of its CQs was broken by `rocemu fault cq-error`", .is_injected = true};
  return {fmt::format("one of its CQs overran, because its {} entries are too few or it was not polled",
                      overrun.depth)};
}

}  // namespace

void QueuePair::modify(AttributeMask mask, const abi::QpAttributes& given) {
  using enum abi::QpAttribute;
  using enum abi::MigrationState;
  // What was posted in SQE is flushed, and must not start in RTS.
  settle();
  abi::QpAttributes next = apply_attributes(context_, mask, given);
  const bool has_new_route = mask.has(kPath) || (mask.has(kPort) && next.path_mtu != 0);
  const wire::Route route = has_new_route ? route_for(next.path, next.port, next.remote_qpn) : context_.route;
  if (mask.has(kAlternatePath))
    context_.alternate_route = route_for(next.alternate.vector, next.alternate.vector.port, next.remote_qpn);

  context_.route = route;
  if (next.state != QpState::kSendQueueDrained) next.is_draining = next.notifies_when_drained = 0;
  const abi::QpAttributes previous = std::exchange(context_.attributes, next);
  if (next.state != previous.state) enter(next.state, previous.state);
  context_.follow_attributes();

  if (requester_ && previous.state == QpState::kSendQueueDrained && previous.is_draining == 0)
    requester_->on_new_path();
  if (mask.has(kMigrationState)) {
    has_reported_bad_migration_ = false;
    if (previous.migration_state == kArmed && next.migration_state == kMigrated) migrate();
    if (next.migration_state != kMigrated) announce();
  }
  settle();
}

void QueuePair::enter(QpState state, QpState previous) {
  if (state == QpState::kReset) reset();
  if (state == QpState::kReadyToReceive) responder_ = make_responder(context_);
  if (state == QpState::kReadyToSend && previous == QpState::kReadyToReceive)
    requester_ = make_requester(context_);
  if (state == QpState::kReadyToSend) context_.failure = {};
  if (state == QpState::kSendQueueDrained) context_.attributes.is_draining = 1;
  context_.set_state(state);
}

// Unlike the error state, a reset makes no completions.
void QueuePair::reset() {
  requester_.reset();
  responder_.reset();
  release_receive();
  if (!context_.shares_receives) context_.receive_queue->discard_all();
  context_.send_queue.discard_all();
  context_.attributes = {};
  context_.pacer = {};
  context_.congestion = {};
  context_.history = {};
  context_.failure = {};
  notice_.reset();
  stopped_ = has_had_request_ = false;
}

void QueuePair::release_receive() {
  context_.forget_srq_if_gone();
  if (std::exchange(context_.holds_receive, false) && context_.shares_receives) {
    context_.receive_queue->put_back(context_.receive);
  }
}

abi::QpAttributes QueuePair::query() const {
  abi::QpAttributes attributes = context_.attributes;
  attributes.current_state = attributes.state;
  if (attributes.state != QpState::kSendQueueDrained) attributes.is_draining = 0;
  if (requester_) attributes.send_psn = requester_->view().next_psn.raw();
  if (responder_) attributes.receive_psn = responder_->view().expected_psn.raw();
  return attributes;
}

void QueuePair::check_queues() {
  if (context_.is_in_error() && stopped_) {
    flush();
    return;
  }
  if (context_.send_queue.is_corrupt()) {
    fail_fatally({"the client overwrote the index of its send ring"});
  }
  settle();
}

void QueuePair::fail_fatally(Failure why) {
  context_.fail(std::move(why));
  context_.raise(abi::EventType::kQpFatal);
}

void QueuePair::kill() {
  if (context_.attributes.state == QpState::kReset || context_.is_in_error())
    throw abi::ErrnoError{EINVAL, fmt::format("QP {} is in {}", context_.qpn, context_.attributes.state)};
  fail_fatally({.reason = "it was killed by `rocemu fault kill-qp`", .is_injected = true});
  settle();
}

bool QueuePair::expects(const wire::Packet& packet) const {
  return responder_ && is_reliable(context_.type) && !context_.is_in_error() &&
         !packet.opcode().is_response() && packet.psn() == responder_->view().expected_psn;
}

void QueuePair::receive(const wire::Packet& packet, LocalPort& port, Time now, std::optional<Cause> forced) {
  context_.history.note(now, packet.psn(), packet.opcode(), packet.headers.aeth.syndrome, /*is_sent=*/false);
  context_.counters.add(Counter::kReceivedPackets);
  context_.counters.add(Counter::kReceivedBytes,
                        ethernet_size(packet.route) + packet.covered.size() + wire::kIcrcSize);

  context_.arrival = {.packet = &packet, .forced = forced};
  if (const std::optional<Counter> reason = admit(packet, port)) {
    port.counters.add(*reason);
    context_.counters.add(*reason);
    log_drop(*reason, port, now);
  } else {
    dispatch(packet, now);
    if (context_.arrival.drop) log_drop(*context_.arrival.drop, port, now);
  }
  context_.arrival.packet = nullptr;
}

void QueuePair::dispatch(const wire::Packet& packet, Time now) {
  if (packet.opcode() == wire::kCnp) return on_cnp(now);
  if (is_marked_congested(packet.route)) on_congestion_mark(packet, now);
  context_.forget_srq_if_gone();
  if (packet.opcode().is_response()) {
    context_.history.note_reply(now, packet.psn(), packet.opcode(), packet.headers.aeth.syndrome);
    requester_->receive(packet, now);
  } else {
    if (!std::exchange(has_had_request_, true) && context_.type != QpType::kUd) on_first_request();
    responder_->receive(packet);
  }
  settle();
}

void QueuePair::log_drop(Counter reason, LocalPort& port, Time now) const {
  Drop& drop = port.note_drop(reason, *context_.arrival.packet, now);
  // The rest of a message only follows its first packet, whose cause is the one to keep.
  const std::optional<Rejection>& rejection = context_.arrival.rejection;
  if (!drop.rejection || !rejection || rejection->cause != Cause::kRestOfMessage) drop.rejection = rejection;
  if (reason == Counter::kDropBadQkey) drop.own_value = context_.attributes.qkey;
  if (reason == Counter::kDropBadPkey) drop.own_value = context_.pkey();
  if (reason == Counter::kDropQpState) drop.own_value = static_cast<std::uint32_t>(context_.attributes.state);
}

// A QP in RTR waits for this event. One that rdma_cm has already taken to RTS needs it only if its RTU is
// lost.
void QueuePair::on_first_request() {
  const bool completes_connection = context_.first_requests.note_first_request(
      context_.qpn, context_.route.destination, wire::Qpn{context_.attributes.remote_qpn});
  if (completes_connection || context_.attributes.state == QpState::kReadyToReceive)
    context_.raise(abi::EventType::kCommunicationEstablished);
}

void QueuePair::end_burst() {
  if (responder_ && !context_.is_in_error()) responder_->end_burst();
  if (requester_) requester_->end_burst();
  settle();
}

bool QueuePair::transmit(FrameBatch& batch, Time now) {
  const std::size_t first = batch.size();
  if (notice_) transmit_cnp(batch);
  context_.pacer.begin_turn(batch, now);
  if (context_.port->tuning.uses_dcqcn) follow_congestion(now);
  // The halves take turns to go first, so that long reads and long writes do not starve each other.
  responder_goes_first_ = !responder_goes_first_;
  if (responder_ && responder_goes_first_) responder_->transmit(batch);
  if (requester_ && !context_.is_in_error()) requester_->transmit(batch, now);
  settle();
  if (responder_ && !responder_goes_first_) responder_->transmit(batch);
  settle();
  context_.pacer.charge(batch);
  claim(batch, first, now);
  return std::exchange(context_.wants_another_turn, false) || batch.room() == 0;
}

void QueuePair::transmit_acknowledgement(FrameBatch& batch, Time now) {
  const std::size_t first = batch.size();
  responder_->transmit(batch);
  claim(batch, first, now);
}

void QueuePair::claim(FrameBatch& batch, std::size_t first, Time now) {
  for (std::size_t index = first; index < batch.size(); ++index) {
    FrameBatch::Summary& frame = batch.summary(index);
    frame.sender = context_.qpn;
    context_.history.note(now, frame.psn, frame.opcode, frame.syndrome, /*is_sent=*/true);
    context_.counters.add(Counter::kSentPackets);
    context_.counters.add(Counter::kSentBytes, batch.frame(index).size());
  }
}

void QueuePair::expire() {
  requester_->expire();
  settle();
}

void QueuePair::settle() {
  abi::QpAttributes& attributes = context_.attributes;
  if (stopped_ || attributes.state == QpState::kReset) return;
  context_.forget_srq_if_gone();
  if (attributes.state == QpState::kSendQueueError) flush_sends();
  for (const CompletionQueue* cq : {context_.send_cq, context_.receive_cq}) {
    if (cq != nullptr && cq->has_overrun() && !context_.is_in_error()) fail_fatally(failure_from(*cq));
  }
  if (context_.is_in_error()) return stop();

  if (attributes.is_draining == 0 || attributes.state != QpState::kSendQueueDrained ||
      (requester_ && !requester_->is_drained()))
    return;
  attributes.is_draining = 0;
  if (attributes.notifies_when_drained != 0) context_.raise(abi::EventType::kSendQueueDrained);
}

void QueuePair::stop() {
  // An ACK that is due will still be sent, so the payload that it vouches for must be placed.
  if (responder_) responder_->end_burst();
  stopped_ = true;
  if (requester_) context_.attributes.send_psn = requester_->view().next_psn.raw();
  requester_.reset();
  if (responder_) responder_->stop();
  flush();
  if (context_.shares_receives && context_.type != QpType::kXrcReceive)
    context_.raise(abi::EventType::kLastReceiveReached);
}

void QueuePair::flush_sends() {
  const SendQueue& sends = context_.send_queue;
  while (sends.size() > 0) context_.complete_oldest_send(abi::WcStatus::kFlushed);
  for (std::uint32_t left = sends.posted_count(); left > 0 && context_.take_send() != nullptr; --left) {
    context_.complete_oldest_send(abi::WcStatus::kFlushed);
  }
}

void QueuePair::flush() {
  flush_sends();
  if (context_.holds_receive) context_.fail_receive(abi::WcStatus::kFlushed);
  // The receives in a shared queue are not this QP's to flush.
  if (context_.shares_receives) return;
  for (std::size_t left = context_.receive_queue->available(); left > 0 && context_.acquire_receive();
       --left) {
    context_.fail_receive(abi::WcStatus::kFlushed);
  }
}

}  // namespace rocemu::transport
