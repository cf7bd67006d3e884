#include "emulator/core/transport/qp_context.hpp"

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {

QpContext::QpContext(const QpSetup& setup)
    : QpSetup{setup}, send_queue{setup.send_ring, setup.type, setup.capacity, setup.pd} {}

wire::Service QpContext::service() const {
  switch (type) {
    case abi::QpType::kRc: return wire::Service::kRc;
    case abi::QpType::kUc: return wire::Service::kUc;
    case abi::QpType::kUd: return wire::Service::kUd;
    default: return wire::Service::kXrc;
  }
}

void QpContext::set_state(abi::QpState state) {
  port->trace(abi::TraceKind::kState, qpn,
              [&] { return TraceText{std::string{describe(state)}, std::string{describe(type)}}; });
  attributes.state = state;
  send_queue.publish(state);
}

void QpContext::fail(Failure why) {
  if (is_in_error()) return;
  set_state(abi::QpState::kError);
  explain(std::move(why));
}

void QpContext::explain(Failure why) {
  if (events.has_departed()) return events.explain_failure(qpn, {});
  failure = std::move(why);
  count(Counter::kQpFailures);
  if (failure.status == abi::WcStatus::kRetryExceeded) count(Counter::kRetriesExceeded);
  if (failure.status == abi::WcStatus::kRnrRetryExceeded) count(Counter::kRnrRetriesExceeded);
  events.explain_failure(qpn, failure.reason);
}

void QpContext::raise(abi::EventType event_type) const {
  port->trace(abi::TraceKind::kEvent, qpn, [&] { return TraceText{std::string{describe(event_type)}}; });
  events.deliver(abi::Handle::kNone, {.type = event_type, .object = handle});
}

void QpContext::follow_attributes() {
  port = attributes.port != 0 ? ports[attributes.port - abi::kFirstPort] : ports.front();
  pacer.set_rate(attributes.rate_limit, attributes.path.static_rate);
}

void QpContext::migrate() {
  const abi::AlternatePath alternate = std::exchange(attributes.alternate, {});
  attributes.path = alternate.vector;
  attributes.port = alternate.vector.port;
  attributes.pkey_index = alternate.pkey_index;
  attributes.timeout = alternate.timeout;
  attributes.migration_state = abi::MigrationState::kMigrated;
  route = alternate_route;
  follow_attributes();
  count(Counter::kPathMigrations);
  raise(abi::EventType::kPathMigrated);
}

SendWqe* QpContext::take_send() {
  SendWqe* wqe = send_queue.take();
  if (wqe == nullptr) return nullptr;
  port->trace(abi::TraceKind::kWork, qpn, [&] {
    const abi::SendWqeHeader& request = wqe->request;
    const bool is_remote =
        wqe->kind() != abi::OperationKind::kSend && wqe->kind() != abi::OperationKind::kLocal;
    return TraceText{std::string{describe(request.opcode)},
                     fmt::format("index={} length={}{}{}", wqe->ring_index, wqe->length,
                                 is_remote ? fmt::format(" address={:#x} rkey={:#010x}",
                                                         request.remote_address, request.rkey)
                                           : "",
                                 request.flags.has(abi::SendFlag::kSignalled) ? " signaled" : "")};
  });
  return wqe;
}

void QpContext::complete(CompletionQueue& cq, const abi::Cqe& cqe, bool solicited) const {
  port->trace(abi::TraceKind::kCompletion, qpn, [&] {
    return TraceText{std::string{describe(cqe.opcode)},
                     fmt::format("{} index={} length={}", cqe.status, cqe.tag, cqe.byte_length)};
  });
  cq.push(cqe, solicited);
}

void QpContext::complete_oldest_send(abi::WcStatus status) {
  const SendWqe& wqe = send_queue[0];
  const bool succeeded = status == abi::WcStatus::kSuccess;
  if (succeeded) count(Counter::kCompletedSends);
  if (!succeeded || wqe.request.flags.has(abi::SendFlag::kSignalled)) {
    complete(*send_cq,
             {.tag = wqe.ring_index,
              .qpn = raw(qpn),
              .byte_length = succeeded ? wqe.length : 0,
              .status = status,
              .opcode = traits_of(wqe.request.opcode).cqe_opcode},
             /*solicited=*/false);
  }
  send_queue.pop_oldest();
}

void QpContext::fail_oldest_send(const WorkFailure& work_failure) {
  const SendWqe& wqe = send_queue[0];
  // The state changes first, so that a client that sees the completion also sees the state.
  set_state(is_reliable(type) ? abi::QpState::kError : abi::QpState::kSendQueueError);
  explain({.reason = fmt::format("{} of {} bytes failed with {}: {}", wqe.request.opcode, wqe.length,
                                 work_failure.status, work_failure.reason),
           .status = work_failure.status});
  complete_oldest_send(work_failure.status);
}

bool QpContext::acquire_receive() {
  if (holds_receive) return true;
  holds_receive = receive_queue->take(receive);
  if (!holds_receive) return false;
  port->trace(abi::TraceKind::kWork, qpn, [&] {
    return TraceText{"RECV", fmt::format("index={} length={}", receive.tag, receive.capacity)};
  });
  return true;
}

abi::Cqe QpContext::give_up_receive(abi::Cqe cqe) {
  cqe.tag = receive.tag;
  cqe.qpn = raw(qpn);
  cqe.xrc_srq = selected_srq;
  holds_receive = false;
  return cqe;
}

void QpContext::deliver_receive(const abi::Cqe& cqe, bool solicited) {
  if (cqe.status == abi::WcStatus::kSuccess) count(Counter::kCompletedReceives);
  complete(*receive_cq, cqe, solicited);
}

void QpContext::fail_receive(abi::WcStatus status) {
  complete_receive({.status = status, .opcode = abi::CqeOpcode::kReceive}, /*solicited=*/false);
}

wire::Aeth QpContext::acknowledgement(std::uint32_t msn) const {
  if (shares_receives) return {.msn = msn};
  return {.syndrome = wire::Syndrome::ack_with_credits(receive_queue->available() + (holds_receive ? 1 : 0)),
          .msn = msn};
}

std::shared_ptr<XrcSrq> QpContext::find_srq(std::uint32_t number) const {
  const auto found = xrc_srqs->find(number);
  return found != xrc_srqs->end() ? found->second : nullptr;
}

bool QpContext::select_srq(std::uint32_t number) {
  const std::shared_ptr<XrcSrq> srq = find_srq(number);
  selected_ = srq;
  selected_srq = srq ? number : 0;
  receive_queue = srq ? &srq->receives : nullptr;
  receive_cq = srq ? &srq->cq : nullptr;
  pd = srq ? &srq->receives.pd() : nullptr;
  return srq != nullptr;
}

void QpContext::forget_srq_if_gone() {
  if (selected_srq == 0 || !selected_.expired()) return;
  holds_receive = false;
  select_srq(0);
}

}  // namespace rocemu::transport
