/* Uses each request of the rocemu/dv.h beside it, which is that of release 0.1.0, on a QP that is connected to itself. */
#include <inttypes.h>
#include <rocemu/dv.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t words[2] = {0x00ff00ff, 0};
static struct ibv_qp *qp;
static struct ibv_mr *local;

static void connect_to_itself(unsigned access) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = access,
                             .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .max_dest_rd_atomic = 1,
                             .max_rd_atomic = 1, .timeout = 14, .retry_cnt = 7, .ah_attr = {.is_global = 1, .port_num = 1}};
  int error = ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid);
  error |= ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  attr.qp_state = IBV_QPS_RTR;
  error |= ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  attr.qp_state = IBV_QPS_RTS;
  error |= ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                        IBV_QP_MAX_QP_RD_ATOMIC);
  if (error) exit(1);
}

static void post(const char *name, struct rocemudv_send_wr request) {
  struct ibv_sge result = {(uintptr_t)&words[1], sizeof words[1], local->lkey};
  struct ibv_send_wr *bad;
  struct ibv_wc wc;
  request.wr.opcode = IBV_WR_DRIVER1;
  request.wr.send_flags = IBV_SEND_SIGNALED;
  request.wr.sg_list = &result;
  request.wr.num_sge = request.opcode != ROCEMUDV_WR_FLUSH;
  if (ibv_post_send(qp, &request.wr, &bad)) exit(1);
  while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0) {
  }
  printf("%s: status %d, opcode %d, word %" PRIx64 ", result %" PRIx64 "\n", name, wc.status, wc.status ? 0 : wc.opcode,
         words[0], words[1]);
}

int main(void) {
  const unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | ROCEMUDV_ACCESS_FLUSH_GLOBAL;
  const uint64_t address = (uintptr_t)words;
  struct ibv_device *device = ibv_get_device_list(NULL)[0];
  if (!rocemudv_is_supported(device)) return 1;
  struct ibv_context *context = ibv_open_device(device);
  struct ibv_pd *pd = ibv_alloc_pd(context);
  struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
  qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC});
  local = ibv_reg_mr(pd, words, sizeof words, IBV_ACCESS_LOCAL_WRITE | ROCEMUDV_ACCESS_INVALIDATE);
  struct ibv_mr *mr = ibv_reg_mr(pd, words, sizeof words, IBV_ACCESS_LOCAL_WRITE | access);
  connect_to_itself(access);

  post("flush", (struct rocemudv_send_wr){.wr.wr.rdma = {address, mr->rkey}, .opcode = ROCEMUDV_WR_FLUSH,
                                          .op.flush = {8, ROCEMUDV_FLUSH_GLOBAL, ROCEMUDV_FLUSH_RANGE}});
  post("masked add", (struct rocemudv_send_wr){.wr.wr.atomic = {address, 0x00010001, 0, mr->rkey},
                                               .opcode = ROCEMUDV_WR_MASKED_ATOMIC_FETCH_AND_ADD,
                                               .op.field_boundaries = 0x80});
  post("masked swap", (struct rocemudv_send_wr){.wr.wr.atomic = {address, 0x01ffffff, 0xabcd, mr->rkey},
                                                .opcode = ROCEMUDV_WR_MASKED_ATOMIC_CMP_AND_SWP,
                                                .op.masks = {.compare = 0xff000000, .swap = 0xff}});
  const struct rocemudv_send_wr read = {.wr.wr.rdma = {address, mr->rkey}, .opcode = ROCEMUDV_WR_RDMA_READ_WITH_INV};
  post("read with invalidate", read);
  post("the same again", read);
  return 0;
}
