// Makes every call that a fault rule can fail, under rules that fail the first of each with EXDEV. It prints
// the name of each call that has failed as its manual page says. A verb that succeeds the second time is
// undone.
#include <fcntl.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <iostream>
#include <stdexcept>
#include <string>

#include "tools/common/plain_verbs.hpp"

// rdma-core 65 has these.
extern "C" [[gnu::weak]] void* ibv_alloc_buf(ibv_pd* pd, std::size_t size, struct ibv_buf** buf);

namespace {

using namespace rocemu::clients;

void expect(bool has_failed, const std::string& call) {
  const std::string name = call.substr(0, call.find('('));
  if (!has_failed) throw std::runtime_error{name + " has not failed as it should"};
  std::cout << name << '\n';
  errno = 0;
}

// The four ways in which a call reports a failure.
#define GIVES_ERRNO(call) expect((call) == EXDEV, #call)
#define GIVES_NEGATIVE(call) expect((call) < 0 && errno == EXDEV, #call)
#define GIVES_MINUS_ONE(call) expect((call) == -1 && errno == EXDEV, #call)
#define GIVES_NULL(call) expect((call) == nullptr && errno == EXDEV, #call)

// These make the call again, which must now work.
#define CREATED(call) (expect((call) == nullptr && errno == EXDEV, #call), own(call, #call).release())
#define DESTROY(call) (GIVES_ERRNO(call), check(call, #call))

void fail_queries(ibv_context* context) {
  ibv_device_attr_ex device{};
  GIVES_ERRNO(ibv_query_device(context, &device.orig_attr));
  GIVES_ERRNO(ibv_query_device_ex(context, nullptr, &device));
  ibv_port_attr port{};
  GIVES_ERRNO(ibv_query_port(context, 1, &port));
  ibv_gid_entry entry{};
  GIVES_MINUS_ONE(ibv_query_gid(context, 1, 0, &entry.gid));
  GIVES_ERRNO(ibv_query_gid_ex(context, 1, 0, &entry, 0));
  GIVES_NEGATIVE(ibv_query_gid_table(context, &entry, 1, 0));
  __be16 pkey = 0xFFFF;
  GIVES_MINUS_ONE(ibv_query_pkey(context, 1, 0, &pkey));
  GIVES_MINUS_ONE(ibv_get_pkey_index(context, 1, pkey));
  ibv_values_ex values{};
  GIVES_ERRNO(ibv_query_rt_values_ex(context, &values));
  ibv_async_event event{};
  GIVES_MINUS_ONE(ibv_get_async_event(context, &event));
}

void fail_memory(ibv_context* context, ibv_pd* pd) {
  std::array<std::byte, 64> bytes{};
  ibv_mr* const mr = CREATED(ibv_reg_mr(pd, bytes.data(), bytes.size(), unsigned{IBV_ACCESS_LOCAL_WRITE}));
  GIVES_MINUS_ONE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, pd, nullptr, 0, 0));
  GIVES_ERRNO(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, nullptr, 0));
  DESTROY(ibv_dereg_mr(mr));
  GIVES_NULL(ibv_alloc_null_mr(pd));
  GIVES_NULL(ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, 0));
  ibv_buf* buffer = nullptr;
  GIVES_NULL(ibv_alloc_buf(pd, 1, &buffer));

  ibv_alloc_dm_attr size{.length = bytes.size()};
  ibv_dm* const dm = CREATED(ibv_alloc_dm(context, &size));
  GIVES_ERRNO(ibv_memcpy_to_dm(dm, 0, bytes.data(), bytes.size()));
  GIVES_ERRNO(ibv_memcpy_from_dm(bytes.data(), dm, 0, bytes.size()));
  GIVES_NULL(ibv_reg_dm_mr(pd, dm, 0, bytes.size(), IBV_ACCESS_ZERO_BASED));
  DESTROY(ibv_free_dm(dm));
}

void fail_domains(ibv_context* context, ibv_pd* pd) {
  ibv_td_init_attr no_hints{};
  ibv_td* const td = CREATED(ibv_alloc_td(context, &no_hints));
  ibv_parent_domain_init_attr parent{.pd = pd};
  GIVES_NULL(ibv_alloc_parent_domain(context, &parent));
  DESTROY(ibv_dealloc_td(td));
  ibv_xrcd_init_attr file{
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = O_CREAT};
  ibv_xrcd* const xrcd = CREATED(ibv_open_xrcd(context, &file));
  ibv_qp_open_attr unknown{};
  GIVES_NULL(ibv_open_qp(context, &unknown));
  DESTROY(ibv_close_xrcd(xrcd));

  ibv_ah_attr path =
      path_to({.raw = {0xFD, 0x77, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}}, {.gid_index = 2});
  ibv_ah* const ah = CREATED(ibv_create_ah(pd, &path));
  DESTROY(ibv_destroy_ah(ah));
  ibv_wc completion{};
  GIVES_MINUS_ONE(ibv_init_ah_from_wc(context, 1, &completion, nullptr, &path));
  GIVES_NULL(ibv_create_ah_from_wc(pd, &completion, nullptr, 1));
}

void fail_srq(ibv_context* context, ibv_pd* pd) {
  ibv_srq_init_attr shape{.attr = {.max_wr = 1, .max_sge = 1}};
  ibv_srq* const srq = CREATED(ibv_create_srq(pd, &shape));
  ibv_srq_init_attr_ex xrc{.comp_mask = IBV_SRQ_INIT_ATTR_XRCD};
  GIVES_NULL(ibv_create_srq_ex(context, &xrc));
  GIVES_ERRNO(ibv_modify_srq(srq, &shape.attr, IBV_SRQ_LIMIT));
  GIVES_ERRNO(ibv_query_srq(srq, &shape.attr));
  std::uint32_t number = 0;
  GIVES_ERRNO(ibv_get_srq_num(srq, &number));
  ibv_recv_wr receive{};
  ibv_recv_wr* refused = nullptr;
  GIVES_ERRNO(ibv_post_srq_recv(srq, &receive, &refused));
  if (refused != &receive) throw std::runtime_error{"bad_wr is not set"};
  // The queue has one place, which the failed post must have left free.
  check(ibv_post_srq_recv(srq, &receive, &refused), "ibv_post_srq_recv");
  DESTROY(ibv_destroy_srq(srq));
}

void fail_posts(ibv_qp* qp, ibv_cq_ex* cq) {
  ibv_recv_wr receive{};
  ibv_recv_wr* refused_receive = nullptr;
  GIVES_ERRNO(ibv_post_recv(qp, &receive, &refused_receive));
  ibv_send_wr write{.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* refused_send = nullptr;
  GIVES_ERRNO(ibv_post_send(qp, &write, &refused_send));
  if (refused_receive != &receive || refused_send != &write) throw std::runtime_error{"bad_wr is not set"};
  ibv_qp_ex* const batch = ibv_qp_to_qp_ex(qp);
  ibv_wr_start(batch);
  ibv_wr_rdma_write(batch, 0, 0);
  GIVES_ERRNO(ibv_wr_complete(batch));
  ibv_mw* const mw = CREATED(ibv_alloc_mw(qp->pd, IBV_MW_TYPE_1));
  ibv_mw_bind bind{};
  GIVES_ERRNO(ibv_bind_mw(qp, mw, &bind));
  DESTROY(ibv_dealloc_mw(mw));

  // The queue has one place, which the failed posts must have left free.
  write.wr_id = 2;
  check(ibv_post_send(qp, &write, &refused_send), "ibv_post_send");
  ibv_wc completion{};
  GIVES_NEGATIVE(ibv_poll_cq(qp->send_cq, 1, &completion));
  ibv_poll_cq_attr nothing{};
  GIVES_ERRNO(ibv_start_poll(cq, &nothing));
  while (ibv_start_poll(cq, &nothing) == ENOENT) {
  }
  if (cq->wr_id != 2) throw std::runtime_error{"a failed post has completed"};
  GIVES_ERRNO(ibv_next_poll(cq));
  ibv_end_poll(cq);
}

void fail_steering(ibv_context* context, ibv_pd* pd, ibv_cq* cq) {
  ibv_wq_init_attr shape{.max_wr = 1, .pd = pd, .cq = cq};
  ibv_wq* wq = CREATED(ibv_create_wq(context, &shape));
  ibv_wq_attr nothing{};
  GIVES_ERRNO(ibv_modify_wq(wq, &nothing));
  ibv_recv_wr receive{};
  ibv_recv_wr* refused = nullptr;
  GIVES_ERRNO(ibv_post_wq_recv(wq, &receive, &refused));
  ibv_rwq_ind_table_init_attr entries{.ind_tbl = &wq};
  ibv_rwq_ind_table* const table = CREATED(ibv_create_rwq_ind_table(context, &entries));
  DESTROY(ibv_destroy_rwq_ind_table(table));
  DESTROY(ibv_destroy_wq(wq));

  ibv_counters_init_attr plain{};
  ibv_counters* const counters = CREATED(ibv_create_counters(context, &plain));
  ibv_counter_attach_attr point{};
  GIVES_ERRNO(ibv_attach_counters_point_flow(counters, &point, nullptr));
  GIVES_ERRNO(ibv_read_counters(counters, nullptr, 0, 0));
  DESTROY(ibv_destroy_counters(counters));

  ibv_qp_init_attr raw{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET};
  const Owned<ibv_qp> qp = own(ibv_create_qp(pd, &raw), "ibv_create_qp");
  ibv_flow_attr everything{};
  ibv_flow* const flow = CREATED(ibv_create_flow(qp.get(), &everything));
  DESTROY(ibv_destroy_flow(flow));
}

void fail_queues(ibv_context* context, ibv_pd* pd) {
  ibv_comp_channel* const channel = CREATED(ibv_create_comp_channel(context));
  GIVES_NULL(ibv_create_cq(context, 1, nullptr, channel, 0));
  ibv_cq_init_attr_ex depth{.cqe = 2, .channel = channel};
  ibv_cq_ex* const cq_ex = CREATED(ibv_create_cq_ex(context, &depth));
  ibv_cq* cq = ibv_cq_ex_to_cq(cq_ex);
  GIVES_ERRNO(ibv_resize_cq(cq, 8));
  ibv_modify_cq_attr moderation{.attr_mask = IBV_CQ_ATTR_MODERATE};
  GIVES_ERRNO(ibv_modify_cq(cq, &moderation));
  GIVES_ERRNO(ibv_req_notify_cq(cq, 0));
  void* cq_context = nullptr;
  GIVES_MINUS_ONE(ibv_get_cq_event(channel, &cq, &cq_context));

  ibv_qp_init_attr plain{.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
  GIVES_NULL(ibv_create_qp(pd, &plain));
  ibv_qp_init_attr_ex shape{.send_cq = cq,
                            .recv_cq = cq,
                            .cap = {1, 1, 1, 1},
                            .qp_type = IBV_QPT_RC,
                            .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                            .pd = pd,
                            .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  ibv_qp* const qp = CREATED(ibv_create_qp_ex(context, &shape));
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  GIVES_ERRNO(ibv_modify_qp(qp, &attributes, IBV_QP_STATE));
  GIVES_ERRNO(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &plain));
  ibv_qp_rate_limit_attr rate{};
  GIVES_ERRNO(ibv_modify_qp_rate_limit(qp, &rate));
  const ibv_gid group{};
  GIVES_ERRNO(ibv_attach_mcast(qp, &group, 0));
  GIVES_ERRNO(ibv_detach_mcast(qp, &group, 0));
  connect(qp, address_of(qp, {}), {});
  fail_posts(qp, cq_ex);

  DESTROY(ibv_destroy_qp(qp));
  fail_steering(context, pd, cq);
  DESTROY(ibv_destroy_cq(cq));
  DESTROY(ibv_destroy_comp_channel(channel));
}

void fail_verbs() {
  GIVES_ERRNO(ibv_fork_init());
  GIVES_NULL(ibv_get_device_list(nullptr));
  ibv_device** const devices = ibv_get_device_list(nullptr);
  ibv_context* const context = CREATED(ibv_open_device(devices[0]));
  ibv_free_device_list(devices);
  fail_queries(context);
  ibv_pd* const pd = CREATED(ibv_alloc_pd(context));
  fail_memory(context, pd);
  fail_domains(context, pd);
  fail_srq(context, pd);
  fail_queues(context, pd);
  DESTROY(ibv_dealloc_pd(pd));
  GIVES_MINUS_ONE(ibv_close_device(context));
  check(ibv_close_device(context), "ibv_close_device");
}

/// No argument is looked at before the call fails.
void fail_cm_calls() {
  GIVES_NULL(rdma_get_devices(nullptr));
  GIVES_NULL(rdma_create_event_channel());
  rdma_event_channel* const channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  GIVES_MINUS_ONE(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  GIVES_MINUS_ONE(rdma_getaddrinfo(nullptr, nullptr, nullptr, nullptr));
  GIVES_MINUS_ONE(rdma_create_ep(&id, nullptr, nullptr, nullptr));
  check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  GIVES_MINUS_ONE(rdma_set_option(id, 0, 0, nullptr, 0));
  GIVES_MINUS_ONE(rdma_migrate_id(id, channel));
  GIVES_MINUS_ONE(rdma_bind_addr(id, nullptr));
  GIVES_MINUS_ONE(rdma_resolve_addr(id, nullptr, nullptr, 0));
  GIVES_MINUS_ONE(rdma_resolve_route(id, 0));
  ibv_qp_init_attr plain{};
  GIVES_MINUS_ONE(rdma_create_qp(id, nullptr, &plain));
  GIVES_MINUS_ONE(rdma_create_qp_ex(id, nullptr));
  GIVES_MINUS_ONE(rdma_create_srq(id, nullptr, nullptr));
  GIVES_MINUS_ONE(rdma_create_srq_ex(id, nullptr));
  GIVES_MINUS_ONE(rdma_init_qp_attr(id, nullptr, nullptr));
  GIVES_MINUS_ONE(rdma_set_local_ece(id, nullptr));
  GIVES_MINUS_ONE(rdma_get_remote_ece(id, nullptr));
  GIVES_MINUS_ONE(rdma_connect(id, nullptr));
  GIVES_MINUS_ONE(rdma_establish(id));
  GIVES_MINUS_ONE(rdma_listen(id, 1));
  GIVES_MINUS_ONE(rdma_get_request(id, nullptr));
  GIVES_MINUS_ONE(rdma_accept(id, nullptr));
  GIVES_MINUS_ONE(rdma_reject(id, nullptr, 0));
  GIVES_MINUS_ONE(rdma_reject_ece(id, nullptr, 0));
  GIVES_MINUS_ONE(rdma_notify(id, IBV_EVENT_COMM_EST));
  GIVES_MINUS_ONE(rdma_disconnect(id));
  GIVES_MINUS_ONE(rdma_join_multicast(id, nullptr, nullptr));
  GIVES_MINUS_ONE(rdma_join_multicast_ex(id, nullptr, nullptr));
  GIVES_MINUS_ONE(rdma_leave_multicast(id, nullptr));
  GIVES_MINUS_ONE(rdma_get_cm_event(channel, nullptr));
  GIVES_MINUS_ONE(rdma_destroy_id(id));
  check(rdma_destroy_id(id), "rdma_destroy_id");
  rdma_destroy_event_channel(channel);
}

}  // namespace

int main() try {
  fail_verbs();
  fail_cm_calls();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "failing_calls: " << error.what() << '\n';
  return 1;
}
