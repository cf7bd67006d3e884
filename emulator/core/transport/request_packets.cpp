#include "emulator/core/transport/request_packets.hpp"

#include <array>

#include "wire/message_rules.hpp"

namespace rocemu::transport {
namespace {

constexpr wire::Opcode data_opcode(wire::Service service, abi::SendOpcode opcode, wire::Position position) {
  if (opcode == abi::SendOpcode::kSendWithInvalidate) {
    if (position == wire::Position::kLast) return {service, wire::Operation::kSendLastInvalidate};
    if (position == wire::Position::kOnly) return {service, wire::Operation::kSendOnlyInvalidate};
  }
  const wire::Family family =
      kind_of(opcode) == abi::OperationKind::kSend ? wire::Family::kSend : wire::Family::kWrite;
  return wire::Opcode::for_data(service, family, position, has_immediate(opcode));
}

/// `data_opcode` for the services and the WQE opcodes that have one, as a table.
constexpr auto kDataOpcodes = [] {
  constexpr auto kOpcodes = static_cast<std::size_t>(abi::SendOpcode::kSendWithInvalidate) + 1;
  constexpr auto kServices = static_cast<std::size_t>(wire::Service::kXrc) + 1;
  std::array<std::array<std::array<wire::Opcode, 4>, kOpcodes>, kServices> table{};
  for (std::size_t service = 0; service < kServices; ++service) {
    for (std::size_t opcode = 0; opcode < kOpcodes; ++opcode) {
      for (std::size_t position = 0; position < 4; ++position)
        table[service][opcode][position] =
            data_opcode(static_cast<wire::Service>(service), static_cast<abi::SendOpcode>(opcode),
                        static_cast<wire::Position>(position));
    }
  }
  return table;
}();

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

RequestBuilder::RequestBuilder(const memory::Pd& pd, const QpPath& path, FrameBatch& batch)
    : pd_{pd},
      batch_{batch},
      service_{path.service()},
      mtu_{path.mtu()},
      outer_{path.outer_headers()},
      headers_{path.headers_for({}, {})} {}

void RequestBuilder::address_to(const wire::Route& route, wire::Qpn dest_qp, wire::Deth deth) {
  model_.reset();
  outer_ = wire::HeaderTemplate{route};
  headers_.bth.dest_qp = dest_qp;
  headers_.deth = deth;
}

void RequestBuilder::start_message(const SendWqe& wqe) {
  const abi::SendWqeHeader& request = wqe.request;
  headers_.reth = {.address = request.remote_address, .rkey = request.rkey, .length = wqe.length};
  headers_.immediate = {.value = request.immediate};
  headers_.ieth = {.rkey = request.immediate};
  headers_.xrceth = {.srq_number = request.remote_qpn};
}

wire::FrameDraft RequestBuilder::start_packet(const SendWqe& wqe, wire::Position position,
                                              std::uint32_t size) {
  model_.reset();
  const abi::SendWqeHeader& request = wqe.request;
  wire::Bth& bth = headers_.bth;
  bth.opcode = kDataOpcodes[static_cast<std::size_t>(service_)][static_cast<std::size_t>(request.opcode)]
                           [static_cast<std::size_t>(position)];
  bth.solicited = request.flags.has(abi::SendFlag::kSolicited) && takes_receive(request.opcode) &&
                  bth.opcode.ends_message();
  return {batch_.next_buffer(), outer_, headers_, size};
}

bool RequestBuilder::add_draft(SendWqe& wqe, const wire::FrameDraft& frame, std::uint32_t offset) {
  const PayloadSource source{.pd = wqe.inline_data.empty() ? &pd_ : nullptr,
                             .buffer = {.sges = wqe.sges},
                             .inline_data = wqe.inline_data};
  const std::optional<memory::AccessError> error = batch_.add_draft(frame, headers_, source, offset);
  if (error) wqe.fail_on(*error);
  return !error;
}

[[gnu::flatten]] std::uint32_t RequestBuilder::draft(SendWqe& wqe, DataRun run) {
  start_message(wqe);
  const std::uint32_t last = wire::packets_for(wqe.length, mtu_) - 1;
  for (std::uint32_t done = 0; done < run.count; ++done) {
    const std::uint32_t index = run.first + done;
    headers_.bth.psn = run.psn + done;
    // The QP may not get another turn soon, and its timer is running, so each run asks for an ACK.
    headers_.bth.ack_request = is_reliable_ && done + 1 == run.count;
    const wire::FrameDraft frame = start_packet(wqe, wire::position_in_message(index == 0, index == last),
                                                wire::payload_size_at(wqe.length, mtu_, index));
    if (!add_draft(wqe, frame, index * mtu_)) return done;
  }
  return run.count;
}

bool RequestBuilder::draft_only_packet(SendWqe& wqe, wire::Psn psn) {
  start_message(wqe);
  headers_.bth.psn = psn;
  headers_.bth.ack_request = is_reliable_;
  const bool is_solicited = wqe.request.flags.has(abi::SendFlag::kSolicited);
  if (model_ && model_->opcode == wqe.request.opcode && model_->is_solicited == is_solicited &&
      model_->frame.payload().size() == wqe.length) [[likely]]
    return add_draft(wqe, {batch_.next_buffer(), model_->frame, headers_}, 0);
  const wire::FrameDraft frame = start_packet(wqe, wire::Position::kOnly, wqe.length);
  if (!add_draft(wqe, frame, 0)) return false;
  model_ = {wqe.request.opcode, is_solicited, frame};
  return true;
}

bool RequestBuilder::add_rd_atomic(SendWqe& wqe, wire::Psn psn, std::uint32_t received) {
  const abi::SendWqeHeader& request = wqe.request;
  start_message(wqe);
  model_.reset();
  headers_.bth.opcode = rd_atomic_opcode(service_, request.opcode);
  headers_.bth.psn = psn;
  headers_.bth.solicited = false;
  headers_.bth.ack_request = true;
  headers_.reth.address += received;
  headers_.reth.length -= received;

  std::array<std::byte, wire::kAtomicSize> word{};
  const MutableBytes payload = wqe.kind() == abi::OperationKind::kAtomicWrite ? word : MutableBytes{};
  if (!payload.empty() && !wqe.inline_data.empty()) {
    copy_bytes(wqe.inline_data, payload);
  } else if (!payload.empty()) {
    if (const auto error = pd_.read(wqe.buffer(), payload).error) wqe.fail_on(*error);
  } else if (wqe.kind() == abi::OperationKind::kAtomic) {
    headers_.atomic = atomic_header(request);
  } else if (wqe.kind() == abi::OperationKind::kFlush) {
    headers_.feth = {.scope = request.flush.scope, .placement = request.flush.placement};
    headers_.reth.length = request.flush.length;
  }
  if (!wqe.failure) batch_.add(outer_, headers_, payload);
  return !wqe.failure;
}

}  // namespace rocemu::transport
