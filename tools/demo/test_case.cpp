#include "tools/demo/test_case.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "tools/common/plain_verbs.hpp"

namespace rocemu::demo {
namespace {

using namespace clients;
using std::chrono::steady_clock;

/// Each round posts one message for each slot of the buffer.
constexpr std::uint32_t kSlots = 32;
constexpr std::uint32_t kRounds = 64;
constexpr std::uint32_t kLargeMessage = 65536;

struct EndpointInfo {
  QpAddress qp;
  std::uint64_t buffer = 0;
  std::uint32_t rkey = 0;
};

/// Sends a value to the other process, and returns that process's value. Both sides call this at the same
/// point, so it is also a barrier.
template <typename Value>
Value exchange_with(const os::UniqueFd& peer, Value value) {
  if (send(peer.get(), &value, sizeof value, MSG_NOSIGNAL) < 0 ||
      recv(peer.get(), &value, sizeof value, 0) != sizeof value) {
    throw std::runtime_error{"the other process has given up"};
  }
  return value;
}

void require(bool holds, std::string_view what) {
  if (!holds) throw std::runtime_error{fmt::format("{} is wrong", what)};
}

/// One end of a test case: a connected QP, and a buffer that is divided into slots.
class DemoEndpoint {
 public:
  DemoEndpoint(const TestCase& test, ibv_context* device, const os::UniqueFd& peer)
      : test_{test},
        peer_{peer},
        settings_{.mtu = query_port(device).active_mtu},
        size_{message_size()},
        buffer_(kSlots * stride()),
        pd_{own(ibv_alloc_pd(device), "ibv_alloc_pd")},
        mr_{register_memory(pd_.get(), buffer_)},
        cq_{own(ibv_create_cq(device, kSlots, nullptr, nullptr, 0), "ibv_create_cq")} {
    ibv_qp_init_attr init{
        .send_cq = cq_.get(),
        .recv_cq = cq_.get(),
        .cap = {.max_send_wr = kSlots, .max_recv_wr = kSlots, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = test.type};
    qp_ = own(ibv_create_qp(pd_.get(), &init), "ibv_create_qp");
    remote_ = exchange_with(peer, EndpointInfo{address_of(qp_.get(), settings_), address(0), mr_->rkey});
    connect(qp_.get(), remote_.qp, settings_);
    ibv_ah_attr path = path_to(remote_.qp.gid, settings_);
    path_ = own(ibv_create_ah(pd_.get(), &path), "ibv_create_ah");
  }

  Measurement request() {
    steady_clock::duration elapsed{};
    for (round_ = 0; round_ < kRounds; ++round_) {
      if (!is_rd_atomic()) fill_slots();
      barrier();
      const steady_clock::time_point start = steady_clock::now();
      for (std::uint32_t slot = 0; slot < kSlots; ++slot) post_request(slot);
      await_successes();
      elapsed += steady_clock::now() - start;
      barrier();
      if (is_rd_atomic()) check_slots();
    }
    barrier();
    return {.message_size = size_,
            .messages = std::size_t{kRounds} * kSlots,
            .seconds = std::chrono::duration<double>{elapsed}.count()};
  }

  void respond() {
    for (round_ = 0; round_ < kRounds; ++round_) {
      prepare_target();
      barrier();
      barrier();
      await_arrival();
      if (!is_rd_atomic()) check_slots();
    }
    if (is_atomic()) require(word(0) == std::uint64_t{kRounds} * kSlots, "the atomics' final value");
    barrier();
  }

 private:
  bool is_atomic() const {
    return test_.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || test_.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  bool is_rd_atomic() const { return is_atomic() || test_.opcode == IBV_WR_RDMA_READ; }
  bool has_immediate() const {
    return test_.opcode == IBV_WR_SEND_WITH_IMM || test_.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  bool uses_receives() const { return has_immediate() || test_.opcode == IBV_WR_SEND; }

  std::uint32_t message_size() const {
    if (is_atomic()) return sizeof(std::uint64_t);
    return test_.type == IBV_QPT_UD ? 128U << settings_.mtu : kLargeMessage;
  }

  /// A datagram arrives behind its network header, so each slot has room for one before its data.
  std::size_t stride() const { return kGrhSize + size_; }
  std::span<std::byte> data(std::uint32_t slot) {
    return std::span{buffer_}.subspan((slot * stride()) + kGrhSize, size_);
  }
  std::uint64_t address(std::uint32_t slot) { return reinterpret_cast<std::uintptr_t>(data(slot).data()); }
  std::uint32_t number(std::uint32_t slot) const { return (round_ * kSlots) + slot; }

  std::uint64_t word(std::uint32_t slot) {
    std::uint64_t value = 0;
    std::memcpy(&value, data(slot).data(), sizeof value);
    return value;
  }

  void barrier() const { exchange_with(peer_, round_); }

  void fill_slots() {
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) fill_pattern(data(slot), number(slot));
  }

  // Every atomic raises the same word by one, so each must return its own number.
  void check_slots() {
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) {
      require(is_atomic() ? word(slot) == number(slot) : has_pattern(data(slot), number(slot)),
              "a message's data");
    }
  }

  void post_request(std::uint32_t slot) {
    ibv_sge sge{.addr = address(slot), .length = size_, .lkey = mr_->lkey};
    ibv_send_wr request{.wr_id = slot,
                        .sg_list = &sge,
                        .num_sge = 1,
                        .opcode = test_.opcode,
                        .send_flags = IBV_SEND_SIGNALED};
    request.imm_data = number(slot);
    if (test_.type == IBV_QPT_UD) {
      request.wr.ud = {.ah = path_.get(), .remote_qpn = remote_.qp.qpn, .remote_qkey = settings_.qkey};
    } else if (is_atomic()) {
      const std::uint64_t operand = test_.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : number(slot);
      request.wr.atomic = {.remote_addr = remote_.buffer,
                           .compare_add = operand,
                           .swap = number(slot) + 1,
                           .rkey = remote_.rkey};
    } else {
      request.wr.rdma = {.remote_addr = remote_.buffer + (slot * stride()), .rkey = remote_.rkey};
    }
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &request, &refused), "ibv_post_send");
  }

  void prepare_target() {
    if (test_.opcode == IBV_WR_RDMA_READ) fill_slots();
    const std::uint32_t header = test_.type == IBV_QPT_UD ? kGrhSize : 0;
    for (std::uint32_t slot = 0; slot < kSlots && uses_receives(); ++slot) {
      ibv_sge sge{.addr = address(slot) - header, .length = size_ + header, .lkey = mr_->lkey};
      ibv_recv_wr request{.wr_id = slot, .sg_list = &sge, .num_sge = 1};
      ibv_recv_wr* refused = nullptr;
      check(ibv_post_recv(qp_.get(), &request, &refused), "ibv_post_recv");
    }
  }

  std::vector<ibv_wc> await_successes() {
    std::vector<ibv_wc> completions = await_completions(cq_.get(), kSlots);
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) {
      if (completions[slot].status != IBV_WC_SUCCESS)
        throw std::runtime_error{ibv_wc_status_str(completions[slot].status)};
      require(completions[slot].wr_id == slot, "the order of completions");
    }
    return completions;
  }

  void await_arrival() {
    if (uses_receives()) {
      for (const ibv_wc& completion : await_successes()) {
        require(
            !has_immediate() || completion.imm_data == number(static_cast<std::uint32_t>(completion.wr_id)),
            "an immediate");
      }
    } else if (test_.opcode == IBV_WR_RDMA_WRITE) {
      // On UC the sender's completion does not mean arrival, and a plain write tells its target nothing.
      const steady_clock::time_point deadline = steady_clock::now() + std::chrono::seconds{30};
      while (!has_pattern(data(kSlots - 1), number(kSlots - 1)) && steady_clock::now() < deadline)
        std::this_thread::yield();
      std::atomic_thread_fence(std::memory_order_acquire);
    }
  }

  const TestCase& test_;
  const os::UniqueFd& peer_;
  LinkSettings settings_;
  std::uint32_t size_;
  std::vector<std::byte> buffer_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> cq_;
  Owned<ibv_qp> qp_;
  Owned<ibv_ah> path_;
  EndpointInfo remote_;
  std::uint32_t round_ = 0;
};

}  // namespace

Measurement run_requester(const TestCase& test, ibv_context* device, const os::UniqueFd& peer) {
  return DemoEndpoint{test, device, peer}.request();
}

void run_responder(const TestCase& test, ibv_context* device, const os::UniqueFd& peer) {
  DemoEndpoint{test, device, peer}.respond();
}

}  // namespace rocemu::demo
