/* What a rocemu device can do that <infiniband/verbs.h> cannot say. There is nothing to link with.
 *
 * Post one of these requests with ibv_post_send(), alone or in a list with others:
 *
 *   struct rocemudv_send_wr flush = {
 *       .wr = {.opcode = IBV_WR_DRIVER1, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {address, rkey}},
 *       .opcode = ROCEMUDV_WR_FLUSH,
 *       .op.flush = {.length = 4096, .placement = ROCEMUDV_FLUSH_GLOBAL}};
 *   ibv_post_send(qp, &flush.wr, &bad_wr);
 *
 * They are for RC and XRC, and each counts against max_rd_atomic.
 */
#ifndef ROCEMU_DV_H
#define ROCEMU_DV_H

#include <infiniband/verbs.h>
#include <stdint.h>
#include <string.h>

/* IBV_WR_DRIVER1 means something else to other devices, so ask first. */
static inline int rocemudv_is_supported(const struct ibv_device *device) {
  return strncmp(device->name, "rocemu", strlen("rocemu")) == 0;
}

enum rocemudv_access_flags {
  /* For a region or a window, and in qp_access_flags. It is IBV_ACCESS_FLUSH_GLOBAL from rdma-core 45. */
  ROCEMUDV_ACCESS_FLUSH_GLOBAL = 1 << 8,
  /* The region's key can be invalidated like that of a window of type 2. ibv_rereg_mr() makes it valid again. */
  ROCEMUDV_ACCESS_INVALIDATE = 1 << 29
};

enum rocemudv_wr_opcode {
  /* Completes once the QP's earlier writes to wr.rdma are placed. It has no sg_list. */
  ROCEMUDV_WR_FLUSH = 1,
  /* Both use wr.atomic like their plain forms, return the old value, and complete with the same opcodes. Only
   * another rocemu understands them on the wire. */
  ROCEMUDV_WR_MASKED_ATOMIC_CMP_AND_SWP,
  ROCEMUDV_WR_MASKED_ATOMIC_FETCH_AND_ADD,
  /* A read into one segment, whose lkey is invalidated once the data is there. */
  ROCEMUDV_WR_RDMA_READ_WITH_INV
};

/* The completion opcode of a flush. It is IBV_WC_FLUSH from rdma-core 45. */
enum { ROCEMUDV_WC_FLUSH = 8 };

enum rocemudv_flush_placement { ROCEMUDV_FLUSH_GLOBAL = 1, ROCEMUDV_FLUSH_PERSISTENT = 2 };
enum rocemudv_flush_scope { ROCEMUDV_FLUSH_RANGE = 0, ROCEMUDV_FLUSH_MR = 1 };

struct rocemudv_flush {
  uint32_t length;
  uint8_t placement;
  uint8_t scope;
};

struct rocemudv_cmp_swp_masks {
  /* Only these bits must be equal. */
  uint64_t compare;
  /* Only these bits are replaced. */
  uint64_t swap;
};

struct rocemudv_send_wr {
  /* Its opcode is IBV_WR_DRIVER1. */
  struct ibv_send_wr wr;
  enum rocemudv_wr_opcode opcode;
  union {
    struct rocemudv_flush flush;
    struct rocemudv_cmp_swp_masks masks;
    /* Each bit that is set is the top of a field: no carry goes past it. */
    uint64_t field_boundaries;
  } op;
};

#endif
