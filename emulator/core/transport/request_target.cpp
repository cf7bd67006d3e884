#include "emulator/core/transport/request_target.hpp"

#include <fmt/format.h>

namespace rocemu::transport {

std::shared_ptr<const ReceiveResources> QpReceiveSide::find_srq(std::uint32_t number) const {
  const auto found = xrc_srqs->find(number);
  return found != xrc_srqs->end() ? found->second : nullptr;
}

RequestTarget::~RequestTarget() {
  forget_srq_if_gone();
  if (holds_receive_ && rq_.is_shared) resources_.queue->put_back(receive_);
}

bool RequestTarget::select_srq(std::uint32_t number) {
  const std::shared_ptr<const ReceiveResources> srq = rq_.find_srq(number);
  if (!srq) {
    deselect_srq();
    return false;
  }
  resources_ = *srq;
  srq_ = srq;
  srq_number_ = number;
  return true;
}

void RequestTarget::deselect_srq() {
  resources_ = {};
  srq_.reset();
  srq_number_ = 0;
  holds_receive_ = false;
}

bool RequestTarget::acquire_receive() {
  if (holds_receive_) return true;
  holds_receive_ = resources_.queue->take(receive_);
  if (!holds_receive_) return false;
  diagnostics_.trace(abi::TraceKind::kWork, [&] {
    return TraceText{"RECV", fmt::format("index={} length={}", receive_.tag, receive_.capacity)};
  });
  return true;
}

abi::Cqe RequestTarget::identify(abi::Cqe cqe, std::uint32_t tag) const {
  cqe.tag = tag;
  cqe.qpn = raw(qp_.qpn);
  cqe.xrc_srq = srq_number_;
  return cqe;
}

abi::Cqe RequestTarget::release_receive(const abi::Cqe& cqe) {
  holds_receive_ = false;
  return identify(cqe, receive_.tag);
}

void RequestTarget::push_cqe(const abi::Cqe& cqe, bool solicited) {
  if (cqe.status == abi::WcStatus::kSuccess) diagnostics_.count(Counter::kCompletedReceives);
  diagnostics_.trace_cqe(cqe);
  cq().push(cqe, solicited);
}

void RequestTarget::fail_receive(abi::WcStatus status) {
  complete_receive({.status = status, .opcode = abi::CqeOpcode::kReceive}, /*solicited=*/false);
}

void RequestTarget::flush_receive() {
  forget_srq_if_gone();
  if (holds_receive_) fail_receive(abi::WcStatus::kFlushed);
}

wire::Syndrome RequestTarget::ack_syndrome() const {
  if (rq_.is_shared) return wire::Syndrome::ack();
  return wire::Syndrome::ack_with_credits(rq_.queue->available() + (holds_receive_ ? 1 : 0));
}

abi::Cqe receive_cqe(const wire::Packet& last, std::uint64_t length) {
  const bool is_send = last.opcode().family() == wire::Family::kSend;
  abi::Cqe cqe{.byte_length = static_cast<std::uint32_t>(length),
               .immediate = last.headers.immediate.value,
               .opcode = is_send ? abi::CqeOpcode::kReceive : abi::CqeOpcode::kReceiveWriteWithImmediate};
  cqe.flags.set(abi::CqeFlag::kImmediate, last.opcode().has(wire::Extension::kImmediate));
  if (last.opcode().has(wire::Extension::kIeth)) {
    cqe.flags.set(abi::CqeFlag::kInvalidate);
    cqe.immediate = last.headers.ieth.rkey;
  }
  return cqe;
}

abi::Cqe whole_message_cqe(const wire::Packet& only) {
  // RoCE has no service level on the wire. Mellanox hardware reports the IP version in its place, and UCX
  // relies on that.
  constexpr std::uint8_t kServiceLevelIpv6 = 1;
  constexpr std::uint8_t kServiceLevelIpv4 = 2;
  abi::Cqe cqe = receive_cqe(only, only.payload.size());
  if (!only.opcode().has(wire::Extension::kDeth)) return cqe;
  cqe.byte_length += wire::kGrhSize;
  cqe.flags.set(abi::CqeFlag::kGrh);
  cqe.source_qpn = raw(only.headers.deth.source_qp);
  cqe.service_level = only.route.source.is_v4() ? kServiceLevelIpv4 : kServiceLevelIpv6;
  return cqe;
}

}  // namespace rocemu::transport
