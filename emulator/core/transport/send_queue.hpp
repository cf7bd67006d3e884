// Send work from the moment it leaves the client's ring until it completes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "emulator/abi/operations.hpp"
#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/posted_entries.hpp"

namespace rocemu::transport {

struct WorkFailure {
  abi::WcStatus status{};
  std::string reason;
  /// If it is about a key.
  std::optional<memory::AccessError> error{};
};

/// A private, checked copy of one send work request.
struct SendWqe {
  abi::SendWqeHeader request{};
  std::uint32_t ring_index = 0;
  std::span<const abi::Sge> sges;
  Bytes inline_data;
  std::uint32_t length = 0;
  /// A local error. It is reported in order, once all earlier work has completed.
  std::optional<WorkFailure> failure;

  /// The work's PSNs, counted in packets from the QP's first. Unlike PSNs, these never wrap.
  std::uint64_t first_packet = 0;
  std::uint64_t end_packet = 0;

  /// Its place among the QP's messages that take a receive, from 1. Zero if it takes none.
  std::uint64_t receive_number = 0;

  abi::OperationKind kind() const { return kind_of(request.opcode); }
  bool is_rd_atomic() const { return abi::is_rd_atomic(request.opcode); }
  memory::SgList buffer() const {
    return {.sges = sges,
            .rights = brings_data(request.opcode) ? abi::Flags{abi::Access::kLocalWrite}
                                                  : abi::Flags<abi::Access>{}};
  }
  void fail_on(memory::AccessError error);
  /// For a bind or an invalidation.
  void fail_to_change_key(memory::AccessError error);
};

/// Position 0 is the oldest work that has not completed.
class SendQueue {
 public:
  /// Each piece of work takes at least one packet, so more than a send window's worth is never needed.
  static constexpr std::uint32_t kMaxInProgress = 128;

  SendQueue(abi::SendRing ring, abi::QpType type, const abi::QpCapacity& capacity, const memory::Pd* pd);

  /// Appends the next posted request. Null if there is none, or no room for it yet.
  SendWqe* take();
  std::size_t size() const { return size_; }
  SendWqe& operator[](std::size_t position) { return slots_[(oldest_ + position) & (slots_.size() - 1)]; }
  /// Null if there is none.
  const SendWqe* oldest() const { return size_ > 0 ? &slots_[oldest_ & (slots_.size() - 1)] : nullptr; }
  void pop_oldest();
  /// The index in the ring of the next request to be taken.
  std::uint32_t next_index() const { return posted_.next_index(); }

  std::uint32_t posted_count() const { return posted_.available(); }
  bool is_corrupt() const { return posted_.is_corrupt(); }
  void discard_all();
  void publish(abi::QpState state) { posted_.ring().header().qp_state.store(state); }

 private:
  std::optional<WorkFailure> decode(SendWqe& wqe, std::span<const abi::Sge> body) const;

  PostedEntries<abi::SendWqeHeader> posted_;
  abi::QpType type_;
  /// Null for a QP that has no sends.
  const memory::Pd* pd_;
  std::size_t max_sges_;
  std::size_t sges_per_slot_;
  std::vector<SendWqe> slots_;
  std::vector<abi::Sge> bodies_;
  std::size_t oldest_ = 0;
  std::size_t size_ = 0;
};

}  // namespace rocemu::transport
