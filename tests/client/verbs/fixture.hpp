// For tests on the stock libibverbs interface. They run under `rocemu run`, like any other program.
#pragma once

#include <fcntl.h>
#include <rocemu/dv.h>
#include <unistd.h>

#include "tests/support/test.hpp"
#include "tests/support/waiting.hpp"
#include "tools/common/plain_verbs.hpp"

namespace rocemu::test {

inline const auto system_page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

using namespace clients;

struct Options {
  /// The second end of an XRC_SEND pair is an XRC_RECV QP, with an SRQ.
  ibv_qp_type type = IBV_QPT_RC;
  LinkSettings link{};
  std::size_t memory_size = 16 * system_page;
  ibv_qp_cap capacity{
      .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 4, .max_recv_sge = 4, .max_inline_data = 600};
  /// The device of the second end. The first end is on device 0.
  std::size_t second_device = 1;
  /// The QPs' `send_ops_flags`, which give them the `ibv_wr_*` calls.
  std::uint64_t send_operations = 0;
  /// The access flags of each end's MR.
  unsigned access = kAllAccess | IBV_ACCESS_MW_BIND;
};

/// An open device with one of everything.
struct End {
  End(std::size_t device, const Options& options);

  ibv_sge at(std::size_t offset, std::size_t length) const;
  std::span<std::byte> bytes(std::size_t offset, std::size_t length) {
    return std::span{memory}.subspan(offset, length);
  }
  std::uint64_t address(std::size_t offset = 0) const {
    return reinterpret_cast<std::uintptr_t>(memory.data()) + offset;
  }
  std::uint64_t& word(std::size_t offset) { return *reinterpret_cast<std::uint64_t*>(&memory.at(offset)); }
  ibv_qp_init_attr qp_init() const;
  Owned<ibv_srq> create_xrc_srq(ibv_xrcd* in) const;

  /// These return the verb's errno.
  int post(ibv_send_wr request, std::vector<ibv_sge> sges = {}) const;
  int post_extension(rocemudv_send_wr request, std::vector<ibv_sge> sges = {}) const;
  /// Posts to `srq` if there is one, and otherwise to the QP.
  int post_receive(std::uint64_t id, std::vector<ibv_sge> sges) const;
  int modify(ibv_qp_attr attributes, int mask) const { return ibv_modify_qp(qp.get(), &attributes, mask); }

  ibv_wc expect(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) const;
  bool cq_is_empty() const;
  ibv_qp_attr query() const;
  ibv_qp_state state() const { return query().qp_state; }
  int move_to(ibv_qp_state target) const;
  /// Takes a fresh QP to that state, connected to itself.
  void bring_to(ibv_qp_state target) const;
  /// Waits for the next asynchronous event, and acknowledges it.
  ibv_async_event next_event() const;
  /// The next asynchronous event must be of this type, and about the QP.
  void expect_event(ibv_event_type type) const;
  /// The daemon has raised whatever it would by the time that it answers a request.
  bool has_event() const { return query_port(context.get()).max_mtu != 0 && is_readable(context->async_fd); }

  Options settings;
  std::vector<std::byte> memory;
  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  Owned<ibv_mr> mr;
  Owned<ibv_comp_channel> channel;
  Owned<ibv_cq> cq;
  Owned<ibv_xrcd> xrc_domain;
  Owned<ibv_srq> srq;
  Owned<ibv_qp> qp;
};

/// Two ends, connected.
struct Pair {
  explicit Pair(const Options& options = {});

  /// A signalled request from `a`, aimed at `b`'s QP or at an offset in its memory.
  ibv_send_wr request(ibv_wr_opcode opcode, std::size_t remote_offset = 0, std::uint64_t id = 1) const;
  /// An empty send from `a`, which has arrived and completed at both ends when this returns.
  void deliver(unsigned flags = 0) const;
  /// Takes both QPs from any state through RESET to RTS.
  void reconnect() const;
  /// Moves `size` bytes between the start of `a`'s memory and that remote address, under that key.
  void transfer(ibv_wr_opcode opcode, std::uint64_t address, std::uint32_t key, std::size_t size,
                ibv_wc_status status = IBV_WC_SUCCESS) const;
  /// Like `transfer`, for an access that `b` must deny. The denial fails both QPs.
  void expect_denial(ibv_wr_opcode opcode, std::uint64_t address, std::uint32_t key, std::size_t size) const;

  End a;
  End b;
  Owned<ibv_ah> path_to_b;
};

Owned<ibv_xrcd> open_xrc_domain(ibv_context* context, int file = -1, int flags = O_CREAT);
std::uint32_t number_of(ibv_srq* srq);
int post_shared(ibv_srq* srq, std::uint64_t id, std::vector<ibv_sge> sges = {});
bool is_zero(std::span<const std::byte> bytes);

/// The errno of a verb that returns null, or zero if it returned an object.
template <typename Object>
int errno_of(Object* result) {
  if (result == nullptr) return errno;
  VerbsDeleter{}(result);
  return 0;
}

}  // namespace rocemu::test
