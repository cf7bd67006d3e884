#include "tools/sdp/endpoint.hpp"

#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {
namespace {

/// 64 that are offered as credits, and the one that `ReceiveBuffers` leaves out.
constexpr std::uint32_t kReceiveCount = 65;
/// The last is kept for AbortConn.
constexpr std::uint32_t kSendCount = 64;
/// With room for the reads and a keepalive.
constexpr std::uint32_t kSendQueueDepth = kSendCount + kReadDepth + 1;
/// Each SrcAvail costs a round trip in which nothing is read, so it should cover many bytes.
constexpr std::size_t kOutgoingSize = 4 << 20;
constexpr std::size_t kReadMemorySize = 2 << 20;

}  // namespace

SdpEndpoint::SdpEndpoint(OwnedCmId id, const StreamSettings& settings)
    : pd_{own(ibv_alloc_pd(id->verbs), "ibv_alloc_pd")},
      cq_{id->verbs, kReceiveCount + kSendQueueDepth},
      receives_{pd_.get(), std::size_t{kReceiveCount} * settings.max_buffer_size},
      sends_{pd_.get(), std::size_t{kSendCount} * kLargestBuffer},
      reads_{pd_.get(), kReadMemorySize},
      outgoing_{pd_.get(), kOutgoingSize, settings.uses_zero_copy ? unsigned{IBV_ACCESS_REMOTE_READ} : 0U},
      stream_{{receives_.bytes(), reads_.bytes(), outgoing_.bytes(), outgoing_.rkey()}, settings},
      id_{std::move(id)} {
  ibv_qp_init_attr attributes{.send_cq = cq_.get(),
                              .recv_cq = cq_.get(),
                              .cap = {kSendQueueDepth, kReceiveCount, 1, 1},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
  check_cm(rdma_create_qp(id_.get(), pd_.get(), &attributes), "rdma_create_qp");
  post_receives();
}

void SdpEndpoint::post(Time now) {
  post_receives();
  while (const std::optional<RdmaRead> read = stream_.next_read()) {
    ibv_sge sge = reads_.sge(read->into);
    post_send(Work::kRead, {.sg_list = &sge,
                            .num_sge = 1,
                            .opcode = IBV_WR_RDMA_READ,
                            .wr = {.rdma = {read->address, read->rkey}}});
  }
  while (sends_posted_ - sends_completed_ < kSendCount - 1) {
    const std::optional<wire::SdpMessage> message = stream_.next_message(now);
    if (!message) break;
    post_message(*message, Work::kSend);
  }
  if (stream_.take_keepalive(now)) post_send(Work::kKeepalive, {.opcode = IBV_WR_RDMA_WRITE});
}

void SdpEndpoint::post_receives() {
  while (const std::optional<MutableBytes> buffer = stream_.next_receive()) {
    ibv_sge sge = receives_.sge(*buffer);
    ibv_recv_wr request{.wr_id = static_cast<std::uint64_t>(Work::kReceive), .sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(id_->qp, &request, &refused), "ibv_post_recv");
  }
}

void SdpEndpoint::post_message(const wire::SdpMessage& message, Work work) {
  ibv_sge sge = sends_.sge(message.write(sends_.slot(sends_posted_++ % kSendCount, kLargestBuffer)));
  post_send(work, {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND});
}

void SdpEndpoint::post_send(Work work, ibv_send_wr request) {
  request.wr_id = static_cast<std::uint64_t>(work);
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(id_->qp, &request, &refused), "ibv_post_send");
}

bool SdpEndpoint::poll(Time now) {
  const auto batch = cq_.poll();
  for (const ibv_wc& completion : batch) complete(completion, now);
  return !batch.empty();
}

void SdpEndpoint::complete(const ibv_wc& completion, Time now) {
  if (completion.status != IBV_WC_SUCCESS) fail(completion);
  switch (static_cast<Work>(completion.wr_id)) {
    case Work::kReceive:
      if (completion.opcode != IBV_WC_RECV) throw StreamError{"the peer wrote where it should send"};
      return stream_.on_received(completion.byte_len, now);
    case Work::kSend: ++sends_completed_; return stream_.on_send_completed();
    case Work::kRead: return stream_.on_read_completed(now);
    case Work::kKeepalive: return stream_.on_keepalive_completed(now);
    case Work::kAbort: return;
  }
}

void SdpEndpoint::fail(const ibv_wc& completion) {
  has_qp_failed_ = true;
  const char* status = ibv_wc_status_str(completion.status);
  const auto work = static_cast<Work>(completion.wr_id);
  if (completion.status == IBV_WC_WR_FLUSH_ERR) throw StreamError{"the QP has failed, and flushed its work"};
  if (work == Work::kReceive && completion.status == IBV_WC_LOC_LEN_ERR)
    throw StreamError{"the peer sent a bad length: a message was longer than its receive buffer"};
  if (work == Work::kKeepalive) throw StreamError{"the peer did not answer a keepalive: {}", status};
  if (work == Work::kRead) throw StreamError{"cannot read what the peer's SrcAvail offers: {}", status};
  throw StreamError{"a {} failed: {}", work == Work::kReceive ? "receive" : "send", status};
}

void SdpEndpoint::abort(Clock::time_point deadline) {
  const std::optional<wire::SdpMessage> message = has_qp_failed_ ? std::nullopt : stream_.abort();
  if (!message) return;
  post_message(*message, Work::kAbort);
  const auto is_abort = [](const ibv_wc& completion) {
    return static_cast<Work>(completion.wr_id) == Work::kAbort;
  };
  while (Clock::now() < deadline) {
    const auto batch = cq_.poll();
    if (std::ranges::any_of(batch, is_abort)) return;
    if (batch.empty()) await_readable({descriptor()}, deadline);
  }
}

}  // namespace rocemu::clients::sdp
