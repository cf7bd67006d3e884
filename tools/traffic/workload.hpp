// What a run consists of. Each message follows from the seed, so both sides know it without being told.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <optional>

#include "tools/common/program.hpp"
#include "tools/common/sizes.hpp"

namespace rocemu::clients::traffic {

struct WorkloadOp {
  std::string_view name;
  ibv_wr_opcode opcode;

  bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
  bool is_write() const { return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM; }
  bool is_read() const { return opcode == IBV_WR_RDMA_READ; }
  bool is_atomic() const { return !is_send() && !is_write() && !is_read(); }
  bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  bool takes_receive() const { return is_send() || has_immediate(); }
};

inline constexpr std::array<WorkloadOp, 7> kOperations{{{"send", IBV_WR_SEND},
                                                        {"send-imm", IBV_WR_SEND_WITH_IMM},
                                                        {"write", IBV_WR_RDMA_WRITE},
                                                        {"write-imm", IBV_WR_RDMA_WRITE_WITH_IMM},
                                                        {"read", IBV_WR_RDMA_READ},
                                                        {"compare-swap", IBV_WR_ATOMIC_CMP_AND_SWP},
                                                        {"fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD}}};

/// An empty send with this bit in its immediate is a mark, and no message. The other bits count messages.
inline constexpr std::uint32_t kMarkBit = 1U << 31U;
/// Zeros after a write or a read, which show if it placed too much.
inline constexpr std::size_t kGuardSize = 16;

struct WorkloadMessage {
  /// Counted from 0 on each QP.
  std::uint64_t number = 0;
  const WorkloadOp* operation = nullptr;
  std::uint32_t size = 0;
  /// Where its data starts in the pattern that both sides hold.
  std::uint32_t pattern_offset = 0;
  std::uint32_t immediate = 0;
  /// What an atomic adds or swaps in.
  std::uint64_t operand = 0;
  bool compare_matches = false;

  /// What the QP's atomic word holds after this message.
  std::uint64_t applied_to(std::uint64_t word) const;
};

/// The options that define a workload, which the client passes on to the server.
inline constexpr std::array kWorkloadOptions{"transport", "mix",    "size", "qps",         "depth",
                                             "sge",       "inline", "seed", "ack-timeout", "allow-loss"};

struct Workload {
  explicit Workload(const Options& options);

  WorkloadMessage message(std::uint32_t qp_index, std::uint64_t number) const;
  bool is_reliable() const { return transport == IBV_QPT_RC; }
  /// How far a QP's messages may run ahead of those that the server has verified.
  std::uint32_t window() const { return 2 * depth; }
  std::uint32_t server_receives() const;

  std::size_t pattern_size() const;
  std::size_t receive_size() const;
  std::size_t result_size() const { return slot_size(&WorkloadOp::is_read); }
  std::size_t target_size() const { return slot_size(&WorkloadOp::is_write); }
  /// A QP's part of the server's writable memory: its atomic word, then a target for each message of the
  /// window.
  std::size_t area_size() const { return target_offset(0) + (window() * target_size()); }
  std::size_t target_offset(std::uint64_t number) const {
    return sizeof(std::uint64_t) + (number % window() * target_size());
  }

  ibv_qp_type transport;
  /// Each operation appears as often as its weight.
  std::vector<const WorkloadOp*> mix;
  Sizes sizes;
  std::uint32_t qps;
  std::uint32_t depth;
  std::uint32_t sges;
  std::uint32_t inline_limit;
  std::uint64_t seed;
  bool allows_loss;
  std::optional<std::uint8_t> ack_timeout;

 private:
  std::size_t slot_size(bool (WorkloadOp::*uses_slot)() const) const;
};

/// Counts the messages that one side has finished.
struct MessageCounts {
  void add(const WorkloadMessage& message);
  Statistics report(const Workload& workload, double seconds) const;

  std::array<std::uint64_t, kOperations.size()> messages{};
  std::uint64_t bytes = 0;
  std::uint64_t lost = 0;
};

}  // namespace rocemu::clients::traffic
