#include "emulator/core/transport/requester.hpp"

namespace rocemu::transport {
namespace {

/// In a work request, a Q_Key with this bit stands for the QP's own.
constexpr std::uint32_t kControlledQkey = 1U << 31U;

/// The fields that are the same in every packet of the message.
wire::TransportHeaders message_headers(const QpContext& qp, const SendWqe& wqe) {
  const abi::SendWqeHeader& request = wqe.request;
  wire::TransportHeaders headers = qp.headers_for({}, {});
  headers.reth = {.address = request.remote_address, .rkey = request.rkey, .length = wqe.length};
  headers.immediate = {.value = request.immediate};
  headers.ieth = {.rkey = request.immediate};
  headers.xrceth = {.srq_number = request.remote_qpn};
  if (qp.type == abi::QpType::kUd) {
    const bool is_multicast = wire::IpAddress{request.destination.destination}.is_multicast();
    headers.bth.dest_qp = is_multicast ? wire::kMulticastQp : wire::Qpn{request.remote_qpn};
    headers.deth = {
        .qkey = (request.remote_qkey & kControlledQkey) != 0 ? qp.attributes.qkey : request.remote_qkey,
        .source_qp = qp.qpn};
  }
  return headers;
}

Source source_of(const QpContext& qp, const SendWqe& wqe) {
  if (!wqe.inline_data.empty()) return {.at_hand = wqe.inline_data};
  return {.pd = qp.pd, .buffer = wqe.buffer()};
}

wire::Opcode data_opcode(wire::Service service, abi::SendOpcode opcode, wire::Position position) {
  if (opcode == abi::SendOpcode::kSendWithInvalidate) {
    if (position == wire::Position::kLast) return {service, wire::Operation::kSendLastInvalidate};
    if (position == wire::Position::kOnly) return {service, wire::Operation::kSendOnlyInvalidate};
  }
  const wire::Family family =
      kind_of(opcode) == abi::OperationKind::kSend ? wire::Family::kSend : wire::Family::kWrite;
  return wire::Opcode::for_data(service, family, position, has_immediate(opcode));
}

wire::Operation fetch_operation(abi::SendOpcode opcode) {
  switch (opcode) {
    case abi::SendOpcode::kCompareSwap: return wire::Operation::kCompareSwap;
    case abi::SendOpcode::kFetchAdd: return wire::Operation::kFetchAdd;
    case abi::SendOpcode::kMaskedCompareSwap: return wire::Operation::kMaskedCompareSwap;
    case abi::SendOpcode::kMaskedFetchAdd: return wire::Operation::kMaskedFetchAdd;
    case abi::SendOpcode::kFlush: return wire::Operation::kFlush;
    case abi::SendOpcode::kAtomicWrite: return wire::Operation::kAtomicWrite;
    default: return wire::Operation::kReadRequest;
  }
}

wire::AtomicEth atomic_header(const abi::SendWqeHeader& request) {
  const bool swaps = traits_of(request.opcode).cqe_opcode == abi::CqeOpcode::kCompareSwap;
  return {.address = request.remote_address,
          .rkey = request.rkey,
          .swap_or_add = swaps ? request.swap : request.compare_or_add,
          .compare = swaps ? request.compare_or_add : 0,
          .masks = {.swap_or_boundary = request.masks.swap_or_boundary,
                    .compare = swaps ? request.masks.compare : 0}};
}

}  // namespace

std::uint32_t draft_data_packets(const QpContext& qp, SendWqe& wqe, const wire::Route& route, DataRun run,
                                 FrameBatch& batch) {
  const abi::SendWqeHeader& request = wqe.request;
  const bool solicited = request.flags.has(abi::SendFlag::kSolicited) && takes_receive(request.opcode);

  wire::TransportHeaders headers = message_headers(qp, wqe);
  const auto headers_for = [&](std::uint32_t index,
                               wire::Position position) -> const wire::TransportHeaders& {
    wire::Bth& bth = headers.bth;
    bth.opcode = data_opcode(qp.service(), request.opcode, position);
    bth.psn = run.psn + (index - run.first);
    bth.solicited = solicited && bth.opcode.ends_message();
    // The QP may not get another turn soon, and its timer is running, so each run asks for an ACK.
    bth.ack_request = is_reliable(qp.type) && index + 1 == run.first + run.count;
    return headers;
  };
  const Drafted drafted = batch.draft(
      route, {.message_length = wqe.length, .mtu = qp.mtu(), .first = run.first, .count = run.count},
      headers_for, source_of(qp, wqe));
  if (drafted.error) wqe.fail_on(*drafted.error);
  return drafted.packets;
}

bool emit_rd_atomic_request(const QpContext& qp, SendWqe& wqe, wire::Psn psn, std::uint32_t received,
                            FrameBatch& batch) {
  const abi::SendWqeHeader& request = wqe.request;
  wire::TransportHeaders headers = message_headers(qp, wqe);
  headers.bth.opcode = {qp.service(), fetch_operation(request.opcode)};
  headers.bth.psn = psn;
  headers.bth.ack_request = true;
  headers.reth.address += received;
  headers.reth.length -= received;

  std::array<std::byte, wire::kAtomicSize> word{};
  const MutableBytes payload = wqe.kind() == abi::OperationKind::kAtomicWrite ? word : MutableBytes{};
  if (!payload.empty() && !wqe.inline_data.empty()) {
    copy_bytes(wqe.inline_data, payload);
  } else if (!payload.empty()) {
    if (const auto error = qp.pd->read(wqe.buffer(), payload).error) wqe.fail_on(*error);
  } else if (wqe.kind() == abi::OperationKind::kAtomic) {
    headers.atomic = atomic_header(request);
  } else if (wqe.kind() == abi::OperationKind::kFlush) {
    headers.feth = {.scope = request.flush.scope, .placement = request.flush.placement};
    headers.reth.length = request.flush.length;
  }
  if (!wqe.failure) batch.add(qp.route, headers, payload);
  return !wqe.failure;
}

bool do_local_work(QpContext& qp, std::size_t& budget) {
  qp.wants_another_turn = budget == 0;
  if (budget == 0) return false;
  --budget;
  SendWqe& wqe = qp.send_queue[0];
  const abi::SendWqeHeader& request = wqe.request;
  const std::optional<memory::AccessError> error =
      request.opcode == abi::SendOpcode::kBind
          ? qp.pd->bind(request.rkey, request.remote_address, request.binding, qp.serial)
          : qp.pd->invalidate(request.immediate, qp.serial, /*is_remote=*/false);
  if (error) wqe.fail_to_change_key(*error);
  if (!error) qp.complete_oldest_send(abi::WcStatus::kSuccess);
  return !error;
}

}  // namespace rocemu::transport
