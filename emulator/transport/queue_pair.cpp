#include "emulator/transport/queue_pair.hpp"

#include <utility>

#include "emulator/abi/names.hpp"
#include "emulator/abi/refusal.hpp"
#include "emulator/transport/rc_requester.hpp"
#include "emulator/transport/rc_responder.hpp"
#include "emulator/transport/uc_responder.hpp"
#include "emulator/transport/ud_responder.hpp"
#include "emulator/transport/unreliable_requester.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

using abi::QpState;
using abi::QpType;

std::unique_ptr<Responder> make_responder(QpContext& qp) {
  if (qp.type == QpType::kRc) return std::make_unique<RcResponder>(qp);
  if (qp.type == QpType::kUc) return std::make_unique<UcResponder>(qp);
  return std::make_unique<UdResponder>(qp);
}

std::unique_ptr<Requester> make_requester(QpContext& qp) {
  if (qp.type == QpType::kRc) return std::make_unique<RcRequester>(qp);
  return std::make_unique<UnreliableRequester>(qp);
}

}  // namespace

void QueuePair::modify(AttributeMask mask, const abi::QpAttributes& given) {
  const abi::QpAttributes next =
      apply_attributes(context_.type, context_.attributes, mask, given, context_.port);
  if (mask.has(abi::QpAttribute::kPath)) {
    if (wire::IpAddress{next.path.destination}.is_multicast())
      throw abi::Refusal{EINVAL, "grh.dgid is a multicast address, which only UD can send to"};
    context_.port.check_path(next.path);
    context_.route = context_.port.route_to(next.path, context_.qpn, wire::Qpn{next.remote_qpn});
  }
  const QpState previous = std::exchange(context_.attributes, next).state;
  if (next.state != previous) enter(next.state);
  settle();
}

void QueuePair::enter(QpState state) {
  if (state == QpState::kReset) reset();
  if (state == QpState::kReadyToReceive) responder_ = make_responder(context_);
  if (state == QpState::kReadyToSend) requester_ = make_requester(context_);
  context_.set_state(state);
}

// Unlike the error state, a reset makes no completions.
void QueuePair::reset() {
  requester_.reset();
  responder_.reset();
  release_receive();
  if (!context_.shares_receives) context_.receive_queue.discard_all();
  context_.send_queue.discard_all();
  context_.attributes = {};
  context_.failure.clear();
  stopped_ = has_had_request_ = false;
}

void QueuePair::release_receive() {
  if (std::exchange(context_.holds_receive, false) && context_.shares_receives) {
    context_.receive_queue.put_back(context_.receive);
  }
}

abi::QpAttributes QueuePair::query() const {
  abi::QpAttributes attributes = context_.attributes;
  attributes.current_state = attributes.state;
  if (requester_) attributes.send_psn = requester_->next_psn().raw();
  if (responder_) attributes.receive_psn = responder_->expected_psn().raw();
  return attributes;
}

void QueuePair::check_queues() {
  if (context_.is_in_error() && stopped_) {
    flush();
    return;
  }
  if (context_.send_queue.is_corrupt()) {
    fail_fatally("the client overwrote the index of its send ring");
  }
  settle();
}

void QueuePair::fail_fatally(std::string reason) {
  context_.fail(std::move(reason));
  context_.raise(abi::EventType::kQpFatal);
}

void QueuePair::kill() {
  if (context_.attributes.state == QpState::kReset || context_.is_in_error())
    throw abi::Refusal{EINVAL, fmt::format("QP {} is in {}", context_.qpn, context_.attributes.state)};
  fail_fatally("it was killed by `rocemu fault kill-qp`");
  settle();
}

std::optional<Counter> QueuePair::reason_to_drop(const wire::Packet& packet) const {
  if (packet.opcode().service() != context_.service()) return Counter::kDropWrongTransport;
  const bool is_ready = packet.opcode().is_response() ? requester_ != nullptr : responder_ != nullptr;
  if (!is_ready || context_.is_in_error()) return Counter::kDropQpState;
  if (!wire::is_default_partition(packet.headers.bth.pkey)) return Counter::kDropBadPkey;
  if (context_.type != QpType::kUd && (packet.route.source != context_.route.destination ||
                                       packet.route.destination != context_.route.source)) {
    return Counter::kDropWrongPeer;
  }
  return std::nullopt;
}

void QueuePair::receive(const wire::Packet& packet, Time now) {
  if (const std::optional<Counter> reason = reason_to_drop(packet)) {
    context_.counters.add(*reason);
    return;
  }
  if (packet.opcode().is_response()) {
    requester_->receive(packet, now);
  } else {
    if (!std::exchange(has_had_request_, true) && context_.type != QpType::kUd) on_first_request();
    responder_->receive(packet);
  }
  settle();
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

void QueuePair::transmit(FrameBatch& batch, Time now) {
  // The halves take turns to go first, so that long reads and long writes do not starve each other.
  responder_goes_first_ = !responder_goes_first_;
  if (responder_ && responder_goes_first_) responder_->transmit(batch);
  if (requester_ && !context_.is_in_error()) requester_->transmit(batch, now);
  settle();
  if (responder_ && !responder_goes_first_) responder_->transmit(batch);
  settle();
}

void QueuePair::expire() {
  requester_->expire();
  settle();
}

void QueuePair::settle() {
  if (stopped_ || context_.attributes.state == QpState::kReset) return;
  if (!context_.is_in_error()) {
    if (!context_.send_cq.has_overrun() && !context_.receive_cq.has_overrun()) return;
    fail_fatally("one of its CQs overran, because it was too small or was not polled");
  }

  // An ACK that is due will still be sent, so the payload that it vouches for must be placed.
  if (responder_) responder_->end_burst();
  stopped_ = true;
  if (requester_) context_.attributes.send_psn = requester_->next_psn().raw();
  requester_.reset();
  if (responder_) responder_->stop();
  flush();
  if (context_.shares_receives) context_.raise(abi::EventType::kLastReceiveReached);
}

void QueuePair::flush() {
  SendQueue& sends = context_.send_queue;
  while (sends.size() > 0) context_.complete_oldest_send(abi::Status::kFlushed);
  for (std::uint32_t left = sends.posted_count(); left > 0 && sends.take() != nullptr; --left) {
    context_.complete_oldest_send(abi::Status::kFlushed);
  }

  if (context_.holds_receive) context_.fail_receive(abi::Status::kFlushed);
  // The receives in a shared queue are not this QP's to flush.
  if (context_.shares_receives) return;
  for (std::size_t left = context_.receive_queue.available(); left > 0 && context_.acquire_receive();
       --left) {
    context_.fail_receive(abi::Status::kFlushed);
  }
}

}  // namespace rocemu::transport
