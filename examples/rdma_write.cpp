// Writes 16 KiB from the first RDMA device to the second over an RC connection, and checks the data.
// Both ends are in this one process, so they need no socket to exchange addresses and keys.
//
//   c++ -std=c++20 -o rdma_write rdma_write.cpp -libverbs
//   rocemu run -- ./rdma_write
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>
#include <exception>
#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace {

constexpr std::uint32_t kBytes = 16 * 1024;
/// One for each work request that the send queue and the receive queue can hold.
constexpr int kCqes = 2;
constexpr std::uint8_t kPort = 1;
constexpr std::uint8_t kGidIndex = 0;
constexpr unsigned kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

void check(int error, const char* verb) {
  if (error != 0) throw std::system_error{error, std::generic_category(), verb};
}

template <typename Object, typename Result = int>
using Owned = std::unique_ptr<Object, Result (*)(Object*)>;

template <typename Object, typename Result>
Owned<Object, Result> own(Object* object, Result (*destroy)(Object*), const char* verb) {
  if (object == nullptr) throw std::system_error{errno, std::generic_category(), verb};
  return {object, destroy};
}

/// One end of the connection: an open device, a registered buffer and an RC QP.
class Endpoint {
 public:
  explicit Endpoint(ibv_device* device)
      : context_{own(ibv_open_device(device), ibv_close_device, "ibv_open_device")},
        pd_{own(ibv_alloc_pd(context_.get()), ibv_dealloc_pd, "ibv_alloc_pd")},
        mr_{own(ibv_reg_mr(pd_.get(), buffer_.data(), kBytes, kAccess), ibv_dereg_mr, "ibv_reg_mr")},
        cq_{own(ibv_create_cq(context_.get(), kCqes, nullptr, nullptr, 0), ibv_destroy_cq, "ibv_create_cq")},
        qp_{create_qp()} {}

  std::vector<std::uint8_t>& buffer() { return buffer_; }
  const char* device_name() const { return ibv_get_device_name(context_->device); }

  /// Takes the QP from RESET to RTS. Both directions start at PSN 0.
  void connect_to(const Endpoint& peer) {
    ibv_qp_attr init{.qp_state = IBV_QPS_INIT, .qp_access_flags = kAccess, .port_num = kPort};
    modify_qp(init, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);

    ibv_qp_attr rtr{
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = peer.qp_->qp_num,
        .ah_attr = {.grh = {.dgid = peer.gid(), .sgid_index = kGidIndex, .hop_limit = 64},
                    .is_global = 1,
                    .port_num = kPort},
    };
    modify_qp(rtr, IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                       IBV_QP_MIN_RNR_TIMER);

    // The ACK timeout is 4.096 us * 2^14, or 67 ms.
    ibv_qp_attr rts{.qp_state = IBV_QPS_RTS, .timeout = 14, .retry_cnt = 3};
    modify_qp(rts,
              IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  /// Writes this end's buffer into the peer's, and waits for the completion.
  ibv_wc_status write_to(const Endpoint& peer) {
    ibv_sge sge{.addr = address(), .length = kBytes, .lkey = mr_->lkey};
    ibv_send_wr request{
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr = {.rdma = {.remote_addr = peer.address(), .rkey = peer.mr_->rkey}},
    };
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &request, &refused), "ibv_post_send");

    ibv_wc completion{};
    int polled = 0;
    while (polled == 0) polled = ibv_poll_cq(cq_.get(), 1, &completion);
    if (polled < 0) throw std::runtime_error{"ibv_poll_cq failed"};
    return completion.status;
  }

 private:
  Owned<ibv_qp> create_qp() {
    ibv_qp_init_attr attributes{
        .send_cq = cq_.get(),
        .recv_cq = cq_.get(),
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    return own(ibv_create_qp(pd_.get(), &attributes), ibv_destroy_qp, "ibv_create_qp");
  }

  void modify_qp(ibv_qp_attr& attributes, int mask) {
    check(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
  }

  ibv_gid gid() const {
    ibv_gid gid{};
    if (ibv_query_gid(context_.get(), kPort, kGidIndex, &gid) != 0) check(errno, "ibv_query_gid");
    return gid;
  }

  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(buffer_.data()); }

  std::vector<std::uint8_t> buffer_ = std::vector<std::uint8_t>(kBytes);
  Owned<ibv_context> context_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> cq_;
  Owned<ibv_qp> qp_;
};

void write_and_verify() {
  int count = 0;
  const auto devices = own(ibv_get_device_list(&count), ibv_free_device_list, "ibv_get_device_list");
  if (count < 2) throw std::runtime_error{"two RDMA devices are needed"};

  Endpoint writer{devices.get()[0]};
  Endpoint target{devices.get()[1]};
  writer.connect_to(target);
  target.connect_to(writer);

  std::iota(writer.buffer().begin(), writer.buffer().end(), std::uint8_t{1});
  const ibv_wc_status status = writer.write_to(target);
  if (status != IBV_WC_SUCCESS)
    throw std::runtime_error{std::string{"the write failed: "} + ibv_wc_status_str(status)};
  if (target.buffer() != writer.buffer()) throw std::runtime_error{"the target holds the wrong data"};
  std::cout << "wrote " << kBytes << " bytes from " << writer.device_name() << " to " << target.device_name()
            << '\n';
}

}  // namespace

int main() {
  try {
    write_and_verify();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "rdma_write: " << error.what() << '\n';
    return 1;
  }
}
