// The verbs that <infiniband/verbs.h> inlines. They reach the library through a table in the context,
// and an empty slot there makes its verb fail with EOPNOTSUPP.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace rocemu::verbs {

int post_send(ibv_qp* qp, ibv_send_wr* requests, ibv_send_wr** bad_request);
int post_recv(ibv_qp* qp, ibv_recv_wr* requests, ibv_recv_wr** bad_request);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* requests, ibv_recv_wr** bad_request);
int poll_cq(ibv_cq* cq, int count, ibv_wc* completions);
int req_notify_cq(ibv_cq* cq, int solicited_only);
int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes, std::size_t size);
int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attributes, std::size_t size);

void install_operations(verbs_context& context);

}  // namespace rocemu::verbs
