// Checks a send work request, and encodes it as a WQE in the send ring.
#include <endian.h>

#include "emulator/abi/operations.hpp"
#include "emulator/client/check/checker.hpp"
#include "emulator/client/verbs/ah.hpp"
#include "emulator/client/verbs/post.hpp"
#include "emulator/client/verbs/qp.hpp"

namespace rocemu::client::verbs {
namespace {

using abi::OperationKind;
using abi::SendOpcode;

constexpr unsigned kKnownSendFlags =
    IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE | IBV_SEND_IP_CSUM;

bool is_inline(const ibv_send_wr& request) { return (request.send_flags & IBV_SEND_INLINE) != 0; }

const rocemudv_send_wr& extension_of(const ibv_send_wr& request) {
  return reinterpret_cast<const rocemudv_send_wr&>(request);
}

std::optional<SendOpcode> opcode_of(const ibv_send_wr& request) {
  if (request.opcode <= IBV_WR_TSO || request.opcode == IBV_WR_ATOMIC_WRITE)
    return static_cast<SendOpcode>(request.opcode);
  if (request.opcode != IBV_WR_DRIVER1) return std::nullopt;
  switch (extension_of(request).opcode) {
    case ROCEMUDV_WR_FLUSH: return SendOpcode::kFlush;
    case ROCEMUDV_WR_MASKED_ATOMIC_CMP_AND_SWP: return SendOpcode::kMaskedCompareSwap;
    case ROCEMUDV_WR_MASKED_ATOMIC_FETCH_AND_ADD: return SendOpcode::kMaskedFetchAdd;
    case ROCEMUDV_WR_RDMA_READ_WITH_INV: return SendOpcode::kReadWithInvalidate;
  }
  return std::nullopt;
}

bool has_sges(SendOpcode opcode) {
  return kind_of(opcode) != OperationKind::kLocal && opcode != SendOpcode::kFlush;
}

std::optional<PostError> check_sges(const VerbsQp& qp, const ibv_send_wr& request, SendOpcode opcode) {
  if (request.num_sge < 0) return PostError{EINVAL, "num_sge is negative"};
  if (sges_of(request).size() > qp.capacity.send.sges)
    return PostError{ENOMEM, "num_sge is above cap.max_send_sge", sges_of(request).size(),
                     qp.capacity.send.sges};
  if (opcode == SendOpcode::kReadWithInvalidate && request.num_sge != 1)
    return PostError{EINVAL, "a read that invalidates needs exactly one SGE"};
  if (!is_inline(request)) return std::nullopt;

  if (brings_data(opcode))
    return PostError{EINVAL, "send_flags has IBV_SEND_INLINE, which reads and atomics cannot have"};
  std::uint64_t length = 0;
  for (const ibv_sge& sge : sges_of(request)) length += sge.length;
  const std::uint64_t most =
      opcode == SendOpcode::kAtomicWrite ? sizeof(std::uint64_t) : qp.capacity.inline_bytes;
  if (length > most)
    return PostError{ENOMEM, "the inline data is longer than cap.max_inline_data", length, most};
  return std::nullopt;
}

bool is_destroyed(const void* object, std::string_view field) {
  check::Checker* checker = check::Checker::get();
  return checker != nullptr && checker->refuses_use(object, "as", field);
}

std::optional<PostError> check_bind(const VerbsQp& qp, const ibv_send_wr& request, ibv_mw_type mw_type) {
  if (mw_type == IBV_MW_TYPE_1 && !abi::supports(qp.type(), SendOpcode::kBind))
    return PostError{EINVAL, "a UD QP cannot bind a window"};
  const auto& bind = request.bind_mw;
  if (is_destroyed(bind.mw, "the window of a bind") || is_destroyed(bind.bind_info.mr, "bind_info.mr"))
    return PostError{EINVAL, "the window or its region has been destroyed"};
  if (bind.mw == nullptr || bind.mw->type != mw_type)
    return PostError{EINVAL, "a work request binds a window of type 2, and ibv_bind_mw one of type 1"};
  if (bind.bind_info.mr == nullptr && bind.bind_info.length != 0)
    return PostError{EINVAL, "bind_info.mr is null"};
  return std::nullopt;
}

std::optional<PostError> check_flush(const rocemudv_flush& flush) {
  const bool is_known = flush.placement != 0 &&
                        flush.placement <= (ROCEMUDV_FLUSH_GLOBAL | ROCEMUDV_FLUSH_PERSISTENT) &&
                        flush.scope <= ROCEMUDV_FLUSH_MR;
  if (!is_known) return PostError{EINVAL, "the flush has no such placement or scope"};
  return std::nullopt;
}

std::optional<PostError> check_tso(const VerbsQp& qp, const ibv_send_wr& request) {
  const std::uint32_t most = qp.capacity.tso_header_bytes;
  if (most == 0)
    return PostError{EINVAL, "IBV_WR_TSO needs a raw packet QP that was created with max_tso_header"};
  if (request.tso.hdr_sz > most)
    return PostError{EINVAL, "tso.hdr_sz is above max_tso_header", request.tso.hdr_sz, most};
  if (request.tso.hdr == nullptr) return PostError{EINVAL, "tso.hdr is null"};
  if (is_inline(request)) return PostError{EINVAL, "send_flags has IBV_SEND_INLINE, which TSO cannot have"};
  return check_sges(qp, request, SendOpcode::kTso);
}

/// Only a UD send has `wr.ud`. In any other request that member of the union holds something else.
bool has_address_handle(const VerbsQp& qp, SendOpcode opcode) {
  return qp.type() == abi::QpType::kUd && abi::supports(qp.type(), opcode);
}

const char* describe_early_send(abi::QpState state) {
  if (state == abi::QpState::kReset) return "the QP is in RESET, and not yet in RTS";
  return state == abi::QpState::kInit ? "the QP is in INIT, and not yet in RTS"
                                      : "the QP is in RTR, and not yet in RTS";
}

// An opcode that the QP's type lacks is posted, and completes with LOC_QP_OP_ERR, as on hardware.
std::optional<PostError> check_send(const VerbsQp& qp, const ibv_send_wr& request, SendOpcode opcode,
                                    ibv_mw_type mw_type) {
  if (qp.qp_base.send_cq == nullptr) return PostError{EINVAL, "an XRC_RECV or RSS QP has no send queue"};
  if (const abi::QpState state = qp.live_state(); state < abi::QpState::kReadyToSend)
    return PostError{EINVAL, describe_early_send(state)};
  if ((request.send_flags & ~kKnownSendFlags) != 0)
    return PostError{EINVAL, "send_flags has a flag that is not supported"};
  if ((request.send_flags & IBV_SEND_IP_CSUM) != 0 && !is_raw(qp.type()))
    return PostError{EINVAL, "send_flags has IBV_SEND_IP_CSUM, which only a raw packet QP supports"};
  if (opcode == SendOpcode::kTso) return check_tso(qp, request);
  if (has_address_handle(qp, opcode) && request.wr.ud.ah == nullptr)
    return PostError{EINVAL, "wr.ud.ah is null"};
  if (has_address_handle(qp, opcode) && is_destroyed(request.wr.ud.ah, "wr.ud.ah"))
    return PostError{EINVAL, "wr.ud.ah has been destroyed"};
  if (opcode == SendOpcode::kBind) return check_bind(qp, request, mw_type);
  if (opcode == SendOpcode::kFlush) return check_flush(extension_of(request).op.flush);
  return has_sges(opcode) ? check_sges(qp, request, opcode) : std::nullopt;
}

// The encoders read only the union members that the opcode uses.

void encode_target(const ibv_send_wr& request, abi::SendWqeHeader& encoded) {
  const OperationKind kind = kind_of(encoded.opcode);
  if (kind == OperationKind::kAtomic) {
    encoded.rkey = request.wr.atomic.rkey;
    encoded.remote_address = request.wr.atomic.remote_addr;
    encoded.compare_or_add = request.wr.atomic.compare_add;
    encoded.swap = request.wr.atomic.swap;
  } else if (kind != OperationKind::kSend && kind != OperationKind::kLocal) {
    encoded.rkey = request.wr.rdma.rkey;
    encoded.remote_address = request.wr.rdma.remote_addr;
  }
}

void encode_bind(const ibv_send_wr& request, abi::SendWqeHeader& encoded) {
  constexpr std::uint32_t kOwnersByte = 0xFF;
  const ibv_mw_bind_info& info = request.bind_mw.bind_info;
  encoded.rkey = (request.bind_mw.mw->rkey & ~kOwnersByte) | (request.bind_mw.rkey & kOwnersByte);
  encoded.remote_address = info.addr;
  encoded.binding = {.length = info.length,
                     .mr_key = info.mr != nullptr ? info.mr->lkey : 0,
                     .access = info.mw_access_flags};
}

void encode_operands(const ibv_send_wr& request, abi::SendWqeHeader& encoded) {
  switch (encoded.opcode) {
    using enum SendOpcode;
    case kSendWithImmediate:
    case kWriteWithImmediate: encoded.immediate = be32toh(request.imm_data); break;
    case kSendWithInvalidate:
    case kLocalInvalidate: encoded.immediate = request.invalidate_rkey; break;
    case kTso: encoded.tso_mss = request.tso.mss; break;
    case kBind: encode_bind(request, encoded); break;
    case kFlush: {
      const rocemudv_flush& flush = extension_of(request).op.flush;
      encoded.flush = {.length = flush.length, .placement = flush.placement, .scope = flush.scope};
      break;
    }
    case kMaskedCompareSwap: {
      const rocemudv_cmp_swp_masks& masks = extension_of(request).op.masks;
      encoded.masks = {.swap_or_boundary = masks.swap, .compare = masks.compare};
      break;
    }
    case kMaskedFetchAdd:
      encoded.masks = {.swap_or_boundary = extension_of(request).op.field_boundaries};
      break;
    default: break;
  }
}

abi::SendWqeHeader encode_send(const VerbsQp& qp, const ibv_send_wr& request, SendOpcode opcode) {
  abi::SendWqeHeader encoded{
      .opcode = opcode,
      .flags = abi::Flags<abi::SendFlag>::from_bits(static_cast<std::uint8_t>(request.send_flags))};
  encoded.flags.set(abi::SendFlag::kSignalled, qp.signals_all);
  encode_target(request, encoded);
  encode_operands(request, encoded);
  if (qp.type() == abi::QpType::kXrcSend) encoded.remote_qpn = request.qp_type.xrc.remote_srqn;
  if (has_address_handle(qp, opcode)) {
    encoded.remote_qpn = request.wr.ud.remote_qpn;
    encoded.remote_qkey = request.wr.ud.remote_qkey;
    encoded.destination = static_cast<const VerbsAh*>(request.wr.ud.ah)->destination;
  }
  return encoded;
}

void encode_body(const ibv_send_wr& request, abi::SendWqeHeader& encoded, std::span<std::byte> body) {
  if (!is_inline(request)) {
    encoded.num_sge = static_cast<std::uint16_t>(request.num_sge);
    if (encoded.opcode == SendOpcode::kTso) {
      encoded.inline_length = request.tso.hdr_sz;
      std::copy_n(static_cast<const std::byte*>(request.tso.hdr), request.tso.hdr_sz,
                  body.subspan(sges_of(request).size_bytes()).begin());
    }
    return copy_sges(request, body);
  }
  for (const ibv_sge& sge : sges_of(request)) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs passes addresses as integers.
    const auto* data = reinterpret_cast<const std::byte*>(sge.addr);
    std::copy_n(data, sge.length, body.begin() + encoded.inline_length);
    encoded.inline_length += sge.length;
  }
}

}  // namespace

std::optional<PostError> stage_send(VerbsQp& qp, const ibv_send_wr& request, ibv_mw_type mw_type) {
  const std::optional<SendOpcode> opcode = opcode_of(request);
  if (!opcode) return PostError{EINVAL, "opcode is reserved, or is not supported"};
  if (const std::optional<PostError> failure = check_send(qp, request, *opcode, mw_type)) return failure;
  if (!qp.sq.wr_ids.record(request.wr_id)) return kQueueFull;

  abi::SendWqeHeader encoded = encode_send(qp, request, *opcode);
  if (has_sges(*opcode)) encode_body(request, encoded, qp.sq.ring.body(qp.sq.produced));
  qp.sq.ring.store(qp.sq.produced++, encoded);
  return std::nullopt;
}

}  // namespace rocemu::client::verbs
