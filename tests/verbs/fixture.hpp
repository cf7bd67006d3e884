// For tests on the stock libibverbs interface. They run under `rocemu run`, like any other program.
#pragma once

#include <optional>

#include "tests/support/test.hpp"
#include "tests/support/waiting.hpp"
#include "tools/clients/plain_verbs.hpp"

namespace rocemu::test {

using namespace clients;

struct Options {
  ibv_qp_type type = IBV_QPT_RC;
  LinkSettings link{};
  std::size_t memory_size = 1 << 16;
  ibv_qp_cap capacity{
      .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 4, .max_recv_sge = 4, .max_inline_data = 600};
  /// That of the second end. The first is on device 0.
  std::size_t second_device = 1;
};

/// An open device with one of everything.
struct End {
  End(std::size_t device, const Options& options);

  ibv_sge at(std::size_t offset, std::size_t length) const;
  std::span<std::byte> bytes(std::size_t offset, std::size_t length) {
    return std::span{memory}.subspan(offset, length);
  }
  ibv_qp_init_attr qp_init() const;

  /// These return the verb's errno.
  int post(ibv_send_wr request, std::vector<ibv_sge> segments = {}) const;
  int post_receive(std::uint64_t id, std::vector<ibv_sge> segments) const;

  ibv_wc expect(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) const;
  bool cq_is_empty() const;
  ibv_qp_state state() const;
  int move_to(ibv_qp_state target) const;
  /// Waits for it, and acknowledges it.
  ibv_async_event next_event() const;

  Options settings;
  std::vector<std::byte> memory;
  Owned<ibv_context> context;
  Owned<ibv_pd> domain;
  Owned<ibv_mr> region;
  Owned<ibv_comp_channel> channel;
  Owned<ibv_cq> cq;
  Owned<ibv_qp> qp;
};

/// Two ends, connected.
struct Pair {
  explicit Pair(const Options& options = {});

  /// A signalled request from `a`, aimed at `b`'s QP or at an offset in its memory.
  ibv_send_wr request(ibv_wr_opcode opcode, std::size_t remote_offset = 0, std::uint64_t id = 1) const;
  /// An empty send from `a`, which has arrived and completed at both ends when this returns.
  void deliver(unsigned flags = 0) const;

  End a;
  End b;
  Owned<ibv_ah> path_to_b;
};

/// The errno of a verb that returns null, or zero if it returned an object.
template <typename Object>
int errno_of(Object* result) {
  if (result == nullptr) return errno;
  Destroy{}(result);
  return 0;
}

}  // namespace rocemu::test
