// Hooks on the calls of librdmacm that can fail, so that a fault rule can fail them before they have done
// anything, and on those that make and destroy its objects. Those that also explain a misuse are in
// misuse_hooks.cpp.
#include <rdma/rdma_verbs.h>

#include "emulator/client/ucma/stock_cm.hpp"

using namespace rocemu::client::ucma;

rdma_event_channel* rdma_create_event_channel() {
  rocemu::client::forget_call_rules();
  return note_created(ROCEMU_STOCK_CM(rdma_create_event_channel, 0, nullptr));
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  note_destroyed(channel);
  stock_cm_function<rdma_destroy_event_channel>(__func__, "RDMACM_1.0")(channel);
}

ibv_context** rdma_get_devices(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 0;
  return ROCEMU_STOCK_CM(rdma_get_devices, 0, nullptr, num_devices);
}

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints, rdma_addrinfo** res) {
  return ROCEMU_STOCK_CM(rdma_getaddrinfo, 0, nullptr, node, service, hints, res);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space ps) {
  const int result = ROCEMU_STOCK_CM(rdma_create_id, 0, nullptr, channel, id, context, ps);
  if (result == 0) note_created(*id);
  return result;
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const int result = ROCEMU_STOCK_CM(rdma_create_ep, 0, nullptr, id, res, pd, qp_init_attr);
  if (result == 0) note_created(*id);
  return result;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  note_destroyed(id);
  stock_cm_function<rdma_destroy_ep>(__func__, "RDMACM_1.0")(id);
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return ROCEMU_STOCK_CM(rdma_set_option, 0, id, id, level, optname, optval, optlen);
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return ROCEMU_STOCK_CM(rdma_bind_addr, 0, id, id, addr);
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  return ROCEMU_STOCK_CM(rdma_resolve_addr, 0, id, id, src_addr, dst_addr, timeout_ms);
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  return ROCEMU_STOCK_CM(rdma_resolve_route, 0, id, id, timeout_ms);
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  return ROCEMU_STOCK_CM(rdma_create_srq, 0, id, id, pd, attr);
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  return ROCEMU_STOCK_CM(rdma_create_srq_ex, 0, id, id, attr);
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return ROCEMU_STOCK_CM(rdma_init_qp_attr, 2, id, id, qp_attr, qp_attr_mask);
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  return ROCEMU_STOCK_CM(rdma_set_local_ece, 3, id, id, ece);
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  return ROCEMU_STOCK_CM(rdma_get_remote_ece, 3, id, id, ece);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return ROCEMU_STOCK_CM(rdma_connect, 0, id, id, conn_param);
}

int rdma_establish(rdma_cm_id* id) { return ROCEMU_STOCK_CM(rdma_establish, 2, id, id); }

int rdma_listen(rdma_cm_id* id, int backlog) { return ROCEMU_STOCK_CM(rdma_listen, 0, id, id, backlog); }

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  const int result = ROCEMU_STOCK_CM(rdma_get_request, 0, listen, listen, id);
  if (result == 0) note_created(*id);
  return result;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return ROCEMU_STOCK_CM(rdma_accept, 0, id, id, conn_param);
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return ROCEMU_STOCK_CM(rdma_reject, 0, id, id, private_data, private_data_len);
}

int rdma_reject_ece(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return ROCEMU_STOCK_CM(rdma_reject_ece, 3, id, id, private_data, private_data_len);
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return ROCEMU_STOCK_CM(rdma_notify, 0, id, id, event);
}

int rdma_disconnect(rdma_cm_id* id) { return ROCEMU_STOCK_CM(rdma_disconnect, 0, id, id); }

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  return ROCEMU_STOCK_CM(rdma_join_multicast, 0, id, id, addr, context);
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
  return ROCEMU_STOCK_CM(rdma_join_multicast_ex, 1, id, id, mc_join_attr, context);
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return ROCEMU_STOCK_CM(rdma_leave_multicast, 0, id, id, addr);
}
