// Posting work: a copy into a shared ring, and a mark in the doorbell.
// Where the errno is a matter of taste, it is the one that Mellanox hardware returns.
#include <endian.h>

#include <algorithm>

#include "emulator/verbs/address_handle.hpp"
#include "emulator/verbs/operations.hpp"
#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

/// A full queue is routine, so posting reports problems by value.
struct Problem {
  int error = 0;
  const char* reason = nullptr;
};
using Verdict = std::optional<Problem>;

constexpr unsigned kKnownSendFlags =
    IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

template <typename WorkRequest>
std::span<const ibv_sge> segments_of(const WorkRequest& request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

template <typename WorkRequest>
void copy_segments(const WorkRequest& request, std::span<std::byte> body) {
  const std::span<const std::byte> bytes = std::as_bytes(segments_of(request));
  std::copy_n(bytes.begin(), bytes.size(), body.begin());
}

bool is_inline(const ibv_send_wr& request) { return (request.send_flags & IBV_SEND_INLINE) != 0; }

struct Posted {
  bool any = false;
  int error = 0;
};

/// Posts each request of a list until one fails, and publishes those before it.
template <typename Queue, typename WorkRequest, typename PostOne>
Posted post_list(std::string_view verb, const Context& home, Queue& queue, WorkRequest* request,
                 WorkRequest** bad_request, PostOne post_one) {
  Verdict problem;
  bool any = false;
  if (home.is_inherited()) {
    problem = {EIO, Context::kInheritedReason};
  } else {
    const std::scoped_lock lock{queue.mutex};
    for (; request != nullptr; request = request->next) {
      problem = post_one(*request);
      if (problem) break;
      ++queue.produced;
      any = true;
    }
    if (any) queue.ring.header().produced.store(queue.produced);
  }
  if (!problem) return {.any = any};
  if (bad_request != nullptr) *bad_request = request;
  return {.any = any, .error = refuse(verb, problem->error, problem->reason)};
}

Verdict check_send(const Qp& qp, const ibv_send_wr& request) {
  const abi::QpState state = qp.live_state();
  if (state != abi::QpState::kReadyToSend && state != abi::QpState::kError)
    return Problem{EINVAL, "the QP is not yet in RTS"};
  if (request.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD) return Problem{EOPNOTSUPP, "opcode is not supported"};
  const auto opcode = static_cast<abi::SendOpcode>(request.opcode);
  if (!abi::supports(static_cast<abi::QpType>(qp.qp_type), opcode))
    return Problem{EINVAL, "opcode does not exist for this qp_type"};
  if ((request.send_flags & ~kKnownSendFlags) != 0)
    return Problem{EINVAL, "send_flags has a flag that is not supported"};
  if (request.num_sge < 0) return Problem{EINVAL, "num_sge is negative"};
  if (segments_of(request).size() > qp.capacity.send.segments)
    return Problem{ENOMEM, "num_sge is above cap.max_send_sge"};
  if (qp.qp_type == IBV_QPT_UD && request.wr.ud.ah == nullptr) return Problem{EINVAL, "wr.ud.ah is null"};
  if (!is_inline(request)) return std::nullopt;

  if (abi::is_fetch(opcode))
    return Problem{EINVAL, "send_flags has IBV_SEND_INLINE, which reads and atomics cannot have"};
  std::uint64_t length = 0;
  for (const ibv_sge& segment : segments_of(request)) length += segment.length;
  if (length > qp.capacity.inline_bytes)
    return Problem{ENOMEM, "the inline data is longer than cap.max_inline_data"};
  return std::nullopt;
}

/// Reads only the union members that the opcode uses.
abi::SendRequest encode_send(const Qp& qp, const ibv_send_wr& request) {
  using enum abi::SendOpcode;
  abi::SendRequest encoded{
      .opcode = static_cast<abi::SendOpcode>(request.opcode),
      .flags = abi::Flags<abi::SendFlag>::from_bits(static_cast<std::uint8_t>(request.send_flags))};
  encoded.flags.set(abi::SendFlag::kSignalled, qp.signals_all);
  if (encoded.opcode == kSendWithImmediate || encoded.opcode == kWriteWithImmediate)
    encoded.immediate = be32toh(request.imm_data);

  if (qp.qp_type == IBV_QPT_UD) {
    encoded.remote_qpn = request.wr.ud.remote_qpn;
    encoded.remote_qkey = request.wr.ud.remote_qkey;
    encoded.destination = static_cast<const AddressHandle*>(request.wr.ud.ah)->destination;
  } else if (encoded.opcode == kCompareSwap || encoded.opcode == kFetchAdd) {
    encoded.rkey = request.wr.atomic.rkey;
    encoded.remote_address = request.wr.atomic.remote_addr;
    encoded.compare_or_add = request.wr.atomic.compare_add;
    encoded.swap = request.wr.atomic.swap;
  } else if (encoded.opcode != kSend && encoded.opcode != kSendWithImmediate) {
    encoded.rkey = request.wr.rdma.rkey;
    encoded.remote_address = request.wr.rdma.remote_addr;
  }
  return encoded;
}

Verdict post_one_send(Qp& qp, const ibv_send_wr& request) {
  if (const Verdict problem = check_send(qp, request)) return problem;
  if (!qp.sends.ledger.record(request.wr_id)) return Problem{ENOMEM, "the send queue is full"};

  abi::SendRequest encoded = encode_send(qp, request);
  const std::span<std::byte> body = qp.sends.ring.body(qp.sends.produced);
  if (is_inline(request)) {
    for (const ibv_sge& segment : segments_of(request)) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs passes addresses as integers.
      std::copy_n(reinterpret_cast<const std::byte*>(segment.addr), segment.length,
                  body.begin() + encoded.inline_length);
      encoded.inline_length += segment.length;
    }
  } else {
    encoded.segment_count = static_cast<std::uint16_t>(request.num_sge);
    copy_segments(request, body);
  }
  qp.sends.ring.store(qp.sends.produced, encoded);
  return std::nullopt;
}

template <typename Queue>
Verdict post_one_receive(Queue& queue, abi::QueueSize size, const ibv_recv_wr& request) {
  if (request.num_sge < 0 || segments_of(request).size() > size.segments) {
    return Problem{EINVAL, "num_sge is negative, or above what the queue was created for"};
  }
  const std::optional<std::uint32_t> tag = queue.ledger.record(request.wr_id);
  if (!tag) return Problem{ENOMEM, "the receive queue is full"};
  copy_segments(request, queue.ring.body(queue.produced));
  queue.ring.store(queue.produced,
                   {.tag = *tag, .segment_count = static_cast<std::uint32_t>(request.num_sge)});
  return std::nullopt;
}

}  // namespace

int post_send(ibv_qp* qp, ibv_send_wr* requests, ibv_send_wr** bad_request) {
  Qp& ours = Qp::of(qp);
  const auto post_one = [&](const ibv_send_wr& request) { return post_one_send(ours, request); };
  const Posted posted = post_list("ibv_post_send", ours.home, ours.sends, requests, bad_request, post_one);
  if (posted.any) ours.home.ring_doorbell(qp->qp_num);
  return posted.error;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  Qp& ours = Qp::of(qp);
  const auto post_one = [&](const ibv_recv_wr& request) -> Verdict {
    if (qp->srq != nullptr) return Problem{EINVAL, "the QP takes its receives from an SRQ"};
    if (ours.live_state() == abi::QpState::kReset) return Problem{EINVAL, "the QP is not yet in INIT"};
    return post_one_receive(ours.receives, ours.capacity.receive, request);
  };
  const Posted posted = post_list("ibv_post_recv", ours.home, ours.receives, requests, bad_request, post_one);
  // The engine looks for a receive when a packet needs one. Only a failed QP has to be told, to flush it.
  if (posted.any && ours.live_state() == abi::QpState::kError) ours.home.ring_doorbell(qp->qp_num);
  return posted.error;
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  Srq& ours = *static_cast<Srq*>(srq);
  const auto post_one = [&](const ibv_recv_wr& request) {
    return post_one_receive(ours.receives, ours.size, request);
  };
  return post_list("ibv_post_srq_recv", ours.home, ours.receives, requests, bad_request, post_one).error;
}

}  // namespace rocemu::verbs
