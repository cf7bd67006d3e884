// The responder's record of recent reads, atomics and flushes: what it still has to answer, and what it
// needs in order to answer a duplicate.
#pragma once

#include <vector>

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

class ResponderResources {
 public:
  /// The memory of a read could not be reached when its turn came.
  struct Failure {
    wire::Psn psn;
    memory::AccessError error{};
    abi::Sge memory{};
    /// The read had been answered in full before, so the peer may no longer be waiting for it.
    bool was_answered = false;
  };

  explicit ResponderResources(QpContext& qp) : qp_{qp} {}

  /// False if the peer already has as many outstanding as it may.
  bool has_room() const;
  /// `original` is for an atomic. Returns how many PSNs the response takes.
  std::uint32_t add(const wire::Packet& request, std::uint32_t msn, std::uint64_t original);
  /// Queues the answer again. False if no record matches the duplicate.
  bool repeat(const wire::Packet& duplicate);

  std::size_t pending() const { return pending_; }
  bool has_pending() const { return pending_ > 0; }
  bool has_pending_read() const { return pending_reads_ > 0; }
  /// Adds responses in PSN order, until there is no room for the next, none is left or one fails.
  std::optional<Failure> transmit(FrameBatch& batch);
  void cancel_pending();

 private:
  /// A stretch of the responder's memory, and the PSN of its first response.
  struct Range {
    wire::Psn psn;
    abi::Sge memory;
  };

  struct Record {
    /// That of the request; undefined while the record is unused.
    wire::Family family = wire::Family::kUndefined;
    Range requested;
    std::uint32_t msn = 0;
    std::uint64_t original = 0;
    std::uint32_t xrc_srq = 0;
    bool answered = true;

    /// What is being sent. After a duplicate it is a part of `requested`.
    Range reply;
    std::uint32_t packets_sent = 0;
    bool pending = false;
  };

  /// The newest has the age 1.
  std::size_t index_at(std::size_t age) const { return (oldest_ + records_.size() - age) % records_.size(); }
  /// Null if its XRC SRQ is gone.
  const memory::Pd* pd_of(const Record& record) const;
  std::optional<Range> match(const Record& record, const wire::Packet& duplicate) const;
  void schedule(Record& record, const Range& reply);
  void retire(Record& record);
  std::optional<Failure> transmit_read(Record& record, FrameBatch& batch);
  void transmit_without_data(Record& record, FrameBatch& batch);

  QpContext& qp_;
  /// A ring. It grows to `max_dest_rd_atomic`, which a drained QP can change.
  std::vector<Record> records_;
  std::size_t oldest_ = 0;
  std::size_t pending_ = 0;
  std::size_t pending_reads_ = 0;
};

}  // namespace rocemu::transport
