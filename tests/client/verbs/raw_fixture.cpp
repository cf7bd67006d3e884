#include "tests/client/verbs/raw_fixture.hpp"

namespace rocemu::test {

RawEnd::RawEnd(std::size_t device, std::uint32_t receives, unsigned create_flags)
    : context{open_device(device)} {
  ibv_qp_init_attr_ex init{.send_cq = ibv_cq_ex_to_cq(send_cq.get()),
                           .recv_cq = ibv_cq_ex_to_cq(receive_cq.get()),
                           .cap = {.max_send_wr = 64,
                                   .max_recv_wr = kSlots,
                                   .max_send_sge = 3,
                                   .max_recv_sge = 1,
                                   .max_inline_data = 200},
                           .qp_type = IBV_QPT_RAW_PACKET,
                           .sq_sig_all = 1,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                                        IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = pd.get(),
                           .create_flags = create_flags,
                           .max_tso_header = 100,
                           .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_TSO};
  qp = own(ibv_create_qp_ex(context.get(), &init), "ibv_create_qp_ex");
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state, .port_num = kPort};
    check(ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)),
          "ibv_modify_qp");
  }
  for (std::uint32_t slot = 0; slot < receives; ++slot) post_receive(slot);
}

Owned<ibv_cq_ex> RawEnd::create_cq(std::uint32_t depth) const {
  ibv_cq_init_attr_ex init{.cqe = depth,
                           .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM |
                                       IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG};
  return own(ibv_create_cq_ex(context.get(), &init), "ibv_create_cq_ex");
}

Owned<ibv_wq> RawEnd::create_wq(unsigned flags) const {
  ibv_wq_init_attr init{.wq_type = IBV_WQT_RQ,
                        .max_wr = 4,
                        .max_sge = 1,
                        .pd = pd.get(),
                        .cq = ibv_cq_ex_to_cq(receive_cq.get()),
                        .comp_mask = IBV_WQ_INIT_ATTR_FLAGS,
                        .create_flags = flags};
  Owned<ibv_wq> wq = own(ibv_create_wq(context.get(), &init), "ibv_create_wq");
  ibv_wq_attr ready{.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY};
  check(ibv_modify_wq(wq.get(), &ready), "ibv_modify_wq");
  return wq;
}

void RawEnd::post_receive(std::uint64_t slot, ibv_wq* wq, std::optional<ibv_sge> sge) const {
  ibv_sge buffer = sge.value_or(at(slot * kSlotSize, kSlotSize));
  ibv_recv_wr request{.wr_id = slot, .sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(
      wq != nullptr ? ibv_post_wq_recv(wq, &request, &refused) : ibv_post_recv(qp.get(), &request, &refused),
      "posting a receive");
}

int RawEnd::post(ibv_send_wr request, std::vector<ibv_sge> sges) const {
  request.sg_list = sges.data();
  request.num_sge = static_cast<int>(sges.size());
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp.get(), &request, &refused);
}

ibv_wc_status RawEnd::try_send(const EthernetBytes& frame, unsigned flags) {
  std::ranges::copy(frame, memory.begin() + kSendArea);
  REQUIRE(post({.opcode = IBV_WR_SEND, .send_flags = flags}, {at(kSendArea, frame.size())}) == 0);
  return next_sent().status;
}

RawCompletion RawEnd::next_of(ibv_cq_ex* cq) const {
  ibv_poll_cq_attr nothing{};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds{kWaitLimitMs};
  while (ibv_start_poll(cq, &nothing) != 0) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("no completion has come");
  }
  RawCompletion completion{.status = cq->status,
                           .id = cq->wr_id,
                           .opcode = ibv_wc_read_opcode(cq),
                           .qpn = ibv_wc_read_qp_num(cq),
                           .flags = ibv_wc_read_wc_flags(cq),
                           .flow_tag = ibv_wc_read_flow_tag(cq),
                           .vlan_tag = ibv_wc_read_cvlan(cq)};
  if (completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV) {
    const auto frame = std::span{memory}.subspan(completion.id * kSlotSize, ibv_wc_read_byte_len(cq));
    completion.frame.assign(frame.begin(), frame.end());
  }
  ibv_end_poll(cq);
  return completion;
}

std::vector<unsigned> RawEnd::ports_received() const {
  for (std::vector<unsigned> ports;;) {
    const EthernetBytes frame = next_received().frame;
    const std::size_t ip = number_at(frame, 12, 2) == 0x8100 ? 18 : 14;
    const unsigned port = number_at(frame, ip + (number_at(frame, ip, 1) >> 4U == 4 ? 22 : 42), 2);
    if (port == kLastPort) return ports;
    ports.push_back(port);
  }
}

}  // namespace rocemu::test
