#include "tools/rds/connection.hpp"

#include <utility>

namespace rocemu::clients::rds {
namespace {

// The receives have the first slots, and the sends the rest. A `wr_id` is a slot.
constexpr std::uint32_t kReceiveSlots = 512;
constexpr std::uint32_t kSendSlots = 128;
constexpr std::size_t kSlotSize = kHeaderSize + kFragmentSize;
constexpr std::uint8_t kRnrTimer320Us = 10;

}  // namespace

RdsConnection::RdsConnection(OwnedCmId id)
    : pd_{own(ibv_alloc_pd(id->verbs), "ibv_alloc_pd")},
      cq_{id->verbs, kReceiveSlots + kSendSlots},
      buffers_{pd_.get(), kSlotSize * (kReceiveSlots + kSendSlots)},
      id_{std::move(id)} {
  make_nonblocking(id_->verbs->async_fd);
  ibv_qp_init_attr attributes{.send_cq = cq_.get(),
                              .recv_cq = cq_.get(),
                              .cap = {kSendSlots, kReceiveSlots, 1, 1},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
  check_cm(rdma_create_qp(id_.get(), pd_.get(), &attributes), "rdma_create_qp");
  for (std::uint32_t slot = 0; slot < kReceiveSlots; ++slot) post_receive(slot);
}

void RdsConnection::shorten_rnr_delay() {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTS, .min_rnr_timer = kRnrTimer320Us};
  note(ibv_modify_qp(id_->qp, &attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER), "ibv_modify_qp");
}

bool RdsConnection::has_room() const { return !failure_ && acks_in_flight_.size() < kSendSlots; }

void RdsConnection::send(const Fragment& fragment) {
  const std::uint64_t slot = kReceiveSlots + (posted_++ % kSendSlots);
  const MutableBytes buffer = buffers_.slot(slot, kSlotSize).first(kHeaderSize + fragment.payload.size());
  write_header(fragment.header, buffer);
  copy_bytes(fragment.payload, buffer.subspan(kHeaderSize));
  ibv_sge sge = buffers_.sge(buffer);
  // Linux wakes only for solicited completions.
  ibv_send_wr request{.wr_id = slot,
                      .sg_list = &sge,
                      .num_sge = 1,
                      .opcode = IBV_WR_SEND,
                      .send_flags = fragment.ends_message ? unsigned{IBV_SEND_SOLICITED} : 0U};
  ibv_send_wr* refused = nullptr;
  note(ibv_post_send(id_->qp, &request, &refused), "ibv_post_send");
  acks_in_flight_.push_back(fragment.header.ack);
}

bool RdsConnection::poll(const std::function<void(Bytes)>& receive) {
  const auto batch = cq_.poll();
  for (const ibv_wc& completion : batch) {
    if (completion.status != IBV_WC_SUCCESS) {
      if (!failure_) failure_ = ibv_wc_status_str(completion.status);
    } else if (completion.wr_id >= kReceiveSlots) {
      delivered_ack_ = acks_in_flight_.front();
      acks_in_flight_.pop_front();
    } else {
      if (completion.opcode != IBV_WC_RECV) throw std::runtime_error{"the peer wrote where it should send"};
      receive(buffers_.slot(completion.wr_id, kSlotSize).first(completion.byte_len));
      post_receive(completion.wr_id);
    }
  }
  return !batch.empty();
}

void RdsConnection::post_receive(std::uint64_t slot) {
  if (failure_) return;
  ibv_sge sge = buffers_.sge(buffers_.slot(slot, kSlotSize));
  ibv_recv_wr request{.wr_id = slot, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  note(ibv_post_recv(id_->qp, &request, &refused), "ibv_post_recv");
}

void RdsConnection::note(int error, const char* verb) {
  if (error != 0 && !failure_) failure_ = std::system_error{error, std::generic_category(), verb}.what();
}

}  // namespace rocemu::clients::rds
