// Preloaded into a test client, it does the one wrong thing that SABOTAGE names.
//
// Most kinds hit the third request that has VICTIM_SIZE bytes. `flip` changes its byte at FLIP_OFFSET: before
// a send or write leaves, or once a read or atomic has completed. `pause` stops the process before and after
// its first rdma_connect.
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kVictimOrdinal = 3;

ibv_context_ops real_ops;
int candidates = 0;
unsigned char* flip_on_completion = nullptr;

bool is_asked(const char* kind) { return std::strcmp(std::getenv("SABOTAGE"), kind) == 0; }
unsigned long setting(const char* name) { return std::strtoul(std::getenv(name), nullptr, 10); }

void sabotage(const ibv_qp* qp, ibv_send_wr& request) {
  if (is_asked("flip")) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an SGE holds its address as an integer.
    auto* byte = reinterpret_cast<unsigned char*>(request.sg_list->addr) + setting("FLIP_OFFSET");
    if (request.opcode >= IBV_WR_RDMA_READ) {
      flip_on_completion = byte;
    } else {
      *byte ^= 1U;
    }
  }
  if (is_asked("immediate")) request.imm_data ^= 1U;
  if (is_asked("operand")) request.wr.atomic.compare_add ^= 1U;
  if (is_asked("lengthen")) request.sg_list->length += 4;
  if (is_asked("shorten")) request.sg_list->length -= 4;
  if (is_asked("misdirect"))
    (qp->qp_type == IBV_QPT_UD ? request.wr.ud.remote_qkey : request.wr.rdma.rkey) ^= 0x55U;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
  const unsigned size = request->num_sge == 0 ? 0 : request->sg_list->length;
  if (size == setting("VICTIM_SIZE") && ++candidates == kVictimOrdinal) sabotage(qp, *request);
  return real_ops.post_send(qp, request, refused);
}

int poll_cq(ibv_cq* cq, int room, ibv_wc* completions) {
  const int count = real_ops.poll_cq(cq, room, completions);
  for (int index = 0; index < count && flip_on_completion != nullptr; ++index) {
    if (completions[index].opcode == IBV_WC_SEND || (completions[index].opcode & IBV_WC_RECV)) continue;
    *flip_on_completion ^= 1U;
    flip_on_completion = nullptr;
  }
  return count;
}

template <typename Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// The data path's verbs are inline functions that call through the context, so that is where to get in.
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (ibv_context_ops& ops = id->verbs->ops; ops.post_send != post_send) {
    real_ops = ops;
    ops.post_send = post_send;
    ops.poll_cq = poll_cq;
  }
  return next<decltype(rdma_create_qp)>("rdma_create_qp")(id, pd, qp_init_attr);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  static int calls = 0;
  const bool pauses = is_asked("pause") && ++calls == 1;
  if (pauses) static_cast<void>(std::raise(SIGSTOP));
  const int result = next<decltype(rdma_connect)>("rdma_connect")(id, conn_param);
  if (pauses) static_cast<void>(std::raise(SIGSTOP));
  return result;
}
