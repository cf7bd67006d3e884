#include "tests/verbs/fixture.hpp"

namespace rocemu::test {

End::End(std::size_t device, const Options& options)
    : settings{options},
      memory(options.memory_size),
      context{open_device(device)},
      domain{own(ibv_alloc_pd(context.get()), "ibv_alloc_pd")},
      region{register_memory(domain.get(), memory)},
      channel{own(ibv_create_comp_channel(context.get()), "ibv_create_comp_channel")},
      cq{own(ibv_create_cq(context.get(), 4096, this, channel.get(), 0), "ibv_create_cq")} {
  ibv_qp_init_attr init = qp_init();
  qp = own(ibv_create_qp(domain.get(), &init), "ibv_create_qp");
}

ibv_sge End::at(std::size_t offset, std::size_t length) const {
  return {reinterpret_cast<std::uintptr_t>(memory.data()) + offset, static_cast<std::uint32_t>(length),
          region->lkey};
}

ibv_qp_init_attr End::qp_init() const {
  return {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = settings.capacity, .qp_type = settings.type};
}

int End::post(ibv_send_wr request, std::vector<ibv_sge> segments) const {
  request.sg_list = segments.data();
  request.num_sge = static_cast<int>(segments.size());
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp.get(), &request, &refused);
}

int End::post_receive(std::uint64_t id, std::vector<ibv_sge> segments) const {
  ibv_recv_wr request{.wr_id = id, .sg_list = segments.data(), .num_sge = static_cast<int>(segments.size())};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(qp.get(), &request, &refused);
}

ibv_wc End::expect(std::uint64_t id, ibv_wc_status status) const {
  const ibv_wc completion = await_completions(cq.get(), 1).front();
  REQUIRE(std::string{ibv_wc_status_str(completion.status)} == ibv_wc_status_str(status));
  REQUIRE(completion.wr_id == id);
  return completion;
}

bool End::cq_is_empty() const {
  ibv_wc completion{};
  return ibv_poll_cq(cq.get(), 1, &completion) == 0;
}

ibv_qp_state End::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &init), "ibv_query_qp");
  return attributes.qp_state;
}

int End::move_to(ibv_qp_state target) const {
  ibv_qp_attr attributes{.qp_state = target};
  return ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE);
}

ibv_async_event End::next_event() const {
  REQUIRE(is_readable(context->async_fd, kPatienceMs));
  ibv_async_event event{};
  REQUIRE(ibv_get_async_event(context.get(), &event) == 0);
  ibv_ack_async_event(&event);
  return event;
}

Pair::Pair(const Options& options) : a{0, options}, b{options.second_device, options} {
  const QpAddress address_of_b = address_of(b.qp.get(), options.link);
  connect(a.qp.get(), address_of_b, options.link);
  connect(b.qp.get(), address_of(a.qp.get(), options.link), options.link);
  ibv_ah_attr path = path_to(address_of_b.gid, options.link);
  path_to_b = own(ibv_create_ah(a.domain.get(), &path), "ibv_create_ah");
}

ibv_send_wr Pair::request(ibv_wr_opcode opcode, std::size_t remote_offset, std::uint64_t id) const {
  ibv_send_wr request{.wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(b.memory.data()) + remote_offset;
  const std::uint32_t key = b.region ? b.region->rkey : 0;
  if (a.settings.type == IBV_QPT_UD) {
    request.wr.ud = {.ah = path_to_b.get(), .remote_qpn = b.qp->qp_num, .remote_qkey = a.settings.link.qkey};
  } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {.remote_addr = address, .rkey = key};
  } else {
    request.wr.rdma = {.remote_addr = address, .rkey = key};
  }
  return request;
}

void Pair::deliver(unsigned flags) const {
  ibv_send_wr send = request(IBV_WR_SEND, 0, 901);
  send.send_flags |= flags;
  REQUIRE(b.post_receive(902, {b.at(0, kGrhSize)}) == 0);
  REQUIRE(a.post(send) == 0);
  a.expect(901);
  b.expect(902);
}

}  // namespace rocemu::test
