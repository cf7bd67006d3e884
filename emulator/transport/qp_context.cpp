#include "emulator/transport/qp_context.hpp"

#include <fmt/format.h>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

abi::CompletionOpcode completion_opcode(abi::SendOpcode opcode) {
  switch (opcode) {
    case abi::SendOpcode::kWrite:
    case abi::SendOpcode::kWriteWithImmediate: return abi::CompletionOpcode::kWrite;
    case abi::SendOpcode::kRead: return abi::CompletionOpcode::kRead;
    case abi::SendOpcode::kCompareSwap: return abi::CompletionOpcode::kCompareSwap;
    case abi::SendOpcode::kFetchAdd: return abi::CompletionOpcode::kFetchAdd;
    default: return abi::CompletionOpcode::kSend;
  }
}

}  // namespace

QpContext::QpContext(const QpSetup& setup)
    : QpSetup{setup}, send_queue{setup.send_ring, setup.type, setup.capacity, setup.domain} {}

wire::Service QpContext::service() const {
  if (type == abi::QpType::kRc) return wire::Service::kRc;
  return type == abi::QpType::kUc ? wire::Service::kUc : wire::Service::kUd;
}

void QpContext::set_state(abi::QpState state) {
  attributes.state = state;
  send_queue.publish(state);
}

void QpContext::fail(std::string reason) {
  if (is_in_error()) return;
  set_state(abi::QpState::kError);
  failure = std::move(reason);
  counters.add(Counter::kQpFailures);
  events.explain_failure(qpn, failure);
}

void QpContext::raise(abi::EventType event_type) const {
  events.deliver(abi::Handle::kNone, {.type = event_type, .object = handle});
}

void QpContext::complete_oldest_send(abi::Status status) {
  const SendWork& work = send_queue[0];
  const bool succeeded = status == abi::Status::kSuccess;
  if (succeeded) counters.add(Counter::kCompletedSends);
  if (!succeeded || work.request.flags.has(abi::SendFlag::kSignalled)) {
    send_cq.push({.tag = work.ring_index,
                  .qpn = raw(qpn),
                  .byte_length = succeeded ? work.length : 0,
                  .status = status,
                  .opcode = completion_opcode(work.request.opcode)},
                 /*solicited=*/false);
  }
  send_queue.pop_oldest();
}

void QpContext::fail_oldest_send(const WorkFailure& work_failure) {
  const SendWork& work = send_queue[0];
  // The state changes first, so that a client that sees the completion also sees the state.
  fail(fmt::format("{} of {} bytes failed with {}: {}", work.request.opcode, work.length, work_failure.status,
                   work_failure.reason));
  complete_oldest_send(work_failure.status);
}

bool QpContext::acquire_receive() {
  if (!holds_receive) holds_receive = receive_queue.take(receive);
  return holds_receive;
}

void QpContext::complete_receive(abi::Completion completion, bool solicited) {
  completion.tag = receive.tag;
  completion.qpn = raw(qpn);
  holds_receive = false;
  if (completion.status == abi::Status::kSuccess) counters.add(Counter::kCompletedReceives);
  receive_cq.push(completion, solicited);
}

void QpContext::fail_receive(abi::Status status) {
  complete_receive({.status = status, .opcode = abi::CompletionOpcode::kReceive}, /*solicited=*/false);
}

}  // namespace rocemu::transport
