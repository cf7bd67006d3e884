#include "emulator/transport/requester.hpp"

namespace rocemu::transport {
namespace {

/// In a work request, a Q_Key with this bit stands for the QP's own.
constexpr std::uint32_t kControlledQkey = 1U << 31U;

/// The fields that are the same in every packet of the message.
wire::TransportHeaders message_headers(const QpContext& qp, const SendWork& work) {
  const abi::SendRequest& request = work.request;
  wire::TransportHeaders headers = qp.headers_for({}, {});
  headers.reth = {.address = request.remote_address, .rkey = request.rkey, .length = work.length};
  headers.immediate = {.value = request.immediate};
  if (qp.type == abi::QpType::kUd) {
    const bool is_multicast = wire::IpAddress{request.destination.destination}.is_multicast();
    headers.bth.dest_qp = is_multicast ? wire::kMulticastQp : wire::Qpn{request.remote_qpn};
    headers.deth = {
        .qkey = (request.remote_qkey & kControlledQkey) != 0 ? qp.attributes.qkey : request.remote_qkey,
        .source_qp = qp.qpn};
  }
  return headers;
}

memory::Transfer copy_inline(Bytes data, std::span<const MutableBytes> payloads) {
  wire::Reader in{data};
  for (const MutableBytes payload : payloads) copy_bytes(in.take(payload.size()), payload);
  return {.bytes = data.size() - in.rest().size()};
}

}  // namespace

std::uint32_t emit_data_packets(const QpContext& qp, SendWork& work, const wire::Route& route, DataRun run,
                                FrameBatch& batch) {
  using enum abi::SendOpcode;
  const abi::SendRequest& request = work.request;
  const bool is_send = request.opcode == kSend || request.opcode == kSendWithImmediate;
  const bool has_immediate = request.opcode == kSendWithImmediate || request.opcode == kWriteWithImmediate;
  const bool solicited = request.flags.has(abi::SendFlag::kSolicited) && (is_send || has_immediate);
  const wire::Family family = is_send ? wire::Family::kSend : wire::Family::kWrite;

  wire::TransportHeaders headers = message_headers(qp, work);
  const auto headers_for = [&](std::uint32_t index,
                               wire::Position position) -> const wire::TransportHeaders& {
    wire::Bth& bth = headers.bth;
    bth.opcode = wire::Opcode::for_data(qp.service(), family, position, has_immediate);
    bth.psn = run.psn + (index - run.first);
    bth.solicited = solicited && bth.opcode.ends_message();
    // The QP may not get another turn soon, and its timer is running, so each run asks for an ACK.
    bth.ack_request = qp.type == abi::QpType::kRc && index + 1 == run.first + run.count;
    return headers;
  };
  const auto read = [&](std::uint64_t offset, std::span<const MutableBytes> payloads) {
    if (request.flags.has(abi::SendFlag::kInline))
      return copy_inline(work.inline_data.subspan(offset), payloads);
    return qp.domain.read(work.buffer(), offset, payloads);
  };

  const Emitted emitted = batch.add_run(
      route, {.message_length = work.length, .mtu = qp.mtu(), .first = run.first, .count = run.count},
      headers_for, read);
  if (emitted.fault) work.fail_on(*emitted.fault);
  return emitted.packets;
}

}  // namespace rocemu::transport
