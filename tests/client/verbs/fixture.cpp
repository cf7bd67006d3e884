#include "tests/client/verbs/fixture.hpp"

#include <cstring>

namespace rocemu::test {

End::End(std::size_t device, const Options& options)
    : settings{options},
      memory(options.memory_size),
      context{open_device(device)},
      pd{own(ibv_alloc_pd(context.get()), "ibv_alloc_pd")},
      mr{register_memory(pd.get(), memory, options.access)},
      channel{own(ibv_create_comp_channel(context.get()), "ibv_create_comp_channel")},
      cq{own(ibv_create_cq(context.get(), 4096, this, channel.get(), 0), "ibv_create_cq")} {
  ibv_qp_init_attr_ex init{.send_cq = cq.get(),
                           .recv_cq = cq.get(),
                           .cap = settings.capacity,
                           .qp_type = settings.type,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = pd.get(),
                           .send_ops_flags = settings.send_operations};
  if (settings.send_operations != 0) init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  if (settings.type == IBV_QPT_XRC_RECV) {
    xrc_domain = open_xrc_domain(context.get());
    srq = create_xrc_srq(xrc_domain.get());
    init = {.qp_type = settings.type, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrc_domain.get()};
  }
  qp = own(ibv_create_qp_ex(context.get(), &init), "ibv_create_qp_ex");
}

Owned<ibv_srq> End::create_xrc_srq(ibv_xrcd* in) const {
  ibv_srq_init_attr_ex init{
      .attr = {.max_wr = settings.capacity.max_recv_wr, .max_sge = settings.capacity.max_recv_sge},
      .comp_mask =
          IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
      .srq_type = IBV_SRQT_XRC,
      .pd = pd.get(),
      .xrcd = in,
      .cq = cq.get()};
  return own(ibv_create_srq_ex(context.get(), &init), "ibv_create_srq_ex");
}

ibv_sge End::at(std::size_t offset, std::size_t length) const {
  return {address(offset), static_cast<std::uint32_t>(length), mr->lkey};
}

ibv_qp_init_attr End::qp_init() const {
  return {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = settings.capacity, .qp_type = settings.type};
}

int End::post(ibv_send_wr request, std::vector<ibv_sge> sges) const {
  return post_extension({.wr = request}, std::move(sges));
}

int End::post_extension(rocemudv_send_wr request, std::vector<ibv_sge> sges) const {
  request.wr.sg_list = sges.data();
  request.wr.num_sge = static_cast<int>(sges.size());
  if (request.opcode != rocemudv_wr_opcode{}) request.wr.opcode = IBV_WR_DRIVER1;
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp.get(), &request.wr, &refused);
}

int End::post_receive(std::uint64_t id, std::vector<ibv_sge> sges) const {
  if (srq) return post_shared(srq.get(), id, std::move(sges));
  ibv_recv_wr request{.wr_id = id, .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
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

ibv_qp_attr End::query() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &init), "ibv_query_qp");
  return attributes;
}

int End::move_to(ibv_qp_state target) const { return modify({.qp_state = target}, IBV_QP_STATE); }

void End::bring_to(ibv_qp_state target) const {
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (next > target) return;
    const Transition step =
        transition_to(next, settings.type, address_of(qp.get(), settings.link), settings.link);
    REQUIRE(modify(step.attributes, step.mask) == 0);
  }
  if (target != IBV_QPS_SQE) return check(move_to(target), "ibv_modify_qp");
  ibv_ah_attr path = path_to(address_of(qp.get(), settings.link).gid, settings.link);
  const auto self = own(ibv_create_ah(pd.get(), &path), "ibv_create_ah");
  ibv_send_wr send{.wr_id = 1, .opcode = IBV_WR_SEND};
  send.wr.ud.ah = self.get();
  REQUIRE(post(send, {at(memory.size(), 1)}) == 0);
  expect(1, IBV_WC_LOC_PROT_ERR);
}

ibv_async_event End::next_event() const {
  REQUIRE(is_readable(context->async_fd, kWaitLimitMs));
  ibv_async_event event{};
  REQUIRE(ibv_get_async_event(context.get(), &event) == 0);
  ibv_ack_async_event(&event);
  return event;
}

void End::expect_event(ibv_event_type type) const {
  const ibv_async_event event = next_event();
  REQUIRE(std::string{ibv_event_type_str(event.event_type)} == ibv_event_type_str(type));
  REQUIRE(event.element.qp == qp.get());
}

namespace {

Options for_second_end(Options options) {
  if (options.type == IBV_QPT_XRC_SEND) options.type = IBV_QPT_XRC_RECV;
  return options;
}

}  // namespace

Pair::Pair(const Options& options) : a{0, options}, b{options.second_device, for_second_end(options)} {
  reconnect();
  ibv_ah_attr path = path_to(address_of(b.qp.get(), options.link).gid, options.link);
  path_to_b = own(ibv_create_ah(a.pd.get(), &path), "ibv_create_ah");
}

ibv_send_wr Pair::request(ibv_wr_opcode opcode, std::size_t remote_offset, std::uint64_t id) const {
  ibv_send_wr request{.wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  const std::uint64_t address = b.address(remote_offset);
  if (b.xrc_domain && b.srq) request.qp_type.xrc.remote_srqn = number_of(b.srq.get());
  const std::uint32_t key = b.mr ? b.mr->rkey : 0;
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

void Pair::reconnect() const {
  for (const End* end : {&a, &b}) check(end->move_to(IBV_QPS_RESET), "ibv_modify_qp");
  const LinkSettings& link = a.settings.link;
  connect(a.qp.get(), address_of(b.qp.get(), link), link);
  connect(b.qp.get(), address_of(a.qp.get(), link), link);
}

void Pair::transfer(ibv_wr_opcode opcode, std::uint64_t address, std::uint32_t key, std::size_t size,
                    ibv_wc_status status) const {
  ibv_send_wr work = request(opcode);
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    work.wr.atomic = {.remote_addr = address, .compare_add = 1, .rkey = key};
  } else {
    work.wr.rdma = {.remote_addr = address, .rkey = key};
  }
  REQUIRE(a.post(work, {a.at(0, size)}) == 0);
  a.expect(1, status);
}

void Pair::expect_denial(ibv_wr_opcode opcode, std::uint64_t address, std::uint32_t key,
                         std::size_t size) const {
  const std::vector<std::byte> before = b.memory;
  transfer(opcode, address, key, size, IBV_WC_REM_ACCESS_ERR);
  b.expect_event(IBV_EVENT_QP_ACCESS_ERR);
  CHECK(a.state() == IBV_QPS_ERR);
  CHECK(b.state() == IBV_QPS_ERR);
  CHECK((b.memory == before));
}

Owned<ibv_xrcd> open_xrc_domain(ibv_context* context, int file, int flags) {
  ibv_xrcd_init_attr init{
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = file, .oflags = flags};
  return own(ibv_open_xrcd(context, &init), "ibv_open_xrcd");
}

std::uint32_t number_of(ibv_srq* srq) {
  std::uint32_t number = 0;
  check(ibv_get_srq_num(srq, &number), "ibv_get_srq_num");
  return number;
}

int post_shared(ibv_srq* srq, std::uint64_t id, std::vector<ibv_sge> sges) {
  ibv_recv_wr request{.wr_id = id, .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_srq_recv(srq, &request, &refused);
}

bool is_zero(std::span<const std::byte> bytes) {
  return bytes.empty() ||
         (bytes.front() == std::byte{} && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0);
}

}  // namespace rocemu::test
