#include "emulator/core/transport/request_packets.hpp"

#include <array>

namespace rocemu::transport {
namespace {

/// The fields that are the same in every packet of the message.
wire::TransportHeaders message_headers(const QpPath& path, const SendWqe& wqe) {
  const abi::SendWqeHeader& request = wqe.request;
  wire::TransportHeaders headers = path.headers_for({}, {});
  headers.reth = {.address = request.remote_address, .rkey = request.rkey, .length = wqe.length};
  headers.immediate = {.value = request.immediate};
  headers.ieth = {.rkey = request.immediate};
  headers.xrceth = {.srq_number = request.remote_qpn};
  return headers;
}

PayloadSource source_of(const SendWqe& wqe, const memory::Pd& pd) {
  if (!wqe.inline_data.empty()) return {.inline_data = wqe.inline_data};
  return {.pd = &pd, .buffer = wqe.buffer()};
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

std::uint32_t draft_data_packets(SendWqe& wqe, const memory::Pd& pd, const QpPath& path, DataRun run,
                                 FrameBatch& batch, const DatagramAddress* datagram) {
  const abi::SendWqeHeader& request = wqe.request;
  const bool solicited = request.flags.has(abi::SendFlag::kSolicited) && takes_receive(request.opcode);
  const wire::Service service = path.service();
  const bool is_reliable = service == wire::Service::kRc || service == wire::Service::kXrc;

  wire::TransportHeaders headers = message_headers(path, wqe);
  if (datagram != nullptr) {
    headers.bth.dest_qp = datagram->dest_qp;
    headers.deth = datagram->deth;
  }
  const auto headers_for = [&](std::uint32_t index,
                               wire::Position position) -> const wire::TransportHeaders& {
    wire::Bth& bth = headers.bth;
    bth.opcode = data_opcode(service, request.opcode, position);
    bth.psn = run.psn + (index - run.first);
    bth.solicited = solicited && bth.opcode.ends_message();
    // The QP may not get another turn soon, and its timer is running, so each run asks for an ACK.
    bth.ack_request = is_reliable && index + 1 == run.first + run.count;
    return headers;
  };
  const DraftResult drafted =
      batch.draft(datagram != nullptr ? datagram->route : path.route(),
                  {.message_length = wqe.length, .mtu = path.mtu(), .first = run.first, .count = run.count},
                  headers_for, source_of(wqe, pd));
  if (drafted.error) wqe.fail_on(*drafted.error);
  return drafted.packets;
}

wire::Opcode rd_atomic_opcode(wire::Service service, abi::SendOpcode opcode) {
  switch (opcode) {
    case abi::SendOpcode::kCompareSwap: return {service, wire::Operation::kCompareSwap};
    case abi::SendOpcode::kFetchAdd: return {service, wire::Operation::kFetchAdd};
    case abi::SendOpcode::kMaskedCompareSwap: return {service, wire::Operation::kMaskedCompareSwap};
    case abi::SendOpcode::kMaskedFetchAdd: return {service, wire::Operation::kMaskedFetchAdd};
    case abi::SendOpcode::kFlush: return {service, wire::Operation::kFlush};
    case abi::SendOpcode::kAtomicWrite: return {service, wire::Operation::kAtomicWrite};
    default: return {service, wire::Operation::kReadRequest};
  }
}

bool add_rd_atomic_request(SendWqe& wqe, const memory::Pd& pd, const QpPath& path, wire::Psn psn,
                           std::uint32_t received, FrameBatch& batch) {
  const abi::SendWqeHeader& request = wqe.request;
  wire::TransportHeaders headers = message_headers(path, wqe);
  headers.bth.opcode = rd_atomic_opcode(path.service(), request.opcode);
  headers.bth.psn = psn;
  headers.bth.ack_request = true;
  headers.reth.address += received;
  headers.reth.length -= received;

  std::array<std::byte, wire::kAtomicSize> word{};
  const MutableBytes payload = wqe.kind() == abi::OperationKind::kAtomicWrite ? word : MutableBytes{};
  if (!payload.empty() && !wqe.inline_data.empty()) {
    copy_bytes(wqe.inline_data, payload);
  } else if (!payload.empty()) {
    if (const auto error = pd.read(wqe.buffer(), payload).error) wqe.fail_on(*error);
  } else if (wqe.kind() == abi::OperationKind::kAtomic) {
    headers.atomic = atomic_header(request);
  } else if (wqe.kind() == abi::OperationKind::kFlush) {
    headers.feth = {.scope = request.flush.scope, .placement = request.flush.placement};
    headers.reth.length = request.flush.length;
  }
  if (!wqe.failure) batch.add(path.route(), headers, payload);
  return !wqe.failure;
}

}  // namespace rocemu::transport
