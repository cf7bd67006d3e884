// The responder's record of recent reads, atomics and flushes: what it still has to answer, and what it
// needs in order to answer a duplicate.
#pragma once

#include <optional>
#include <vector>

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

class ResponderResources {
 public:
  /// The memory of a read could not be reached when its turn came.
  struct ReadFailure {
    wire::Psn psn;
    memory::AccessError error{};
    abi::Sge memory{};
    /// The read had been answered in full before, so the peer may no longer be waiting for it.
    bool was_answered = false;
  };

  explicit ResponderResources(QpContext& qp)
      : attributes_{qp.attributes}, path_{qp.path}, rq_{qp.rq}, serial_{qp.serial} {}

  /// False if the peer already has `max_dest_rd_atomic` requests outstanding, counting `ahead` that are
  /// still to be added.
  bool has_room(std::size_t ahead = 0) const;
  /// Records a request that has been executed, and queues its response. `original` is the value that an
  /// atomic found. Returns how many PSNs the response takes.
  std::uint32_t add(const wire::Packet& request, std::uint32_t msn, std::uint32_t xrc_srq,
                    std::uint64_t original);
  /// Queues the recorded response again, so that a duplicate atomic gets its first result. False if no record
  /// matches the duplicate.
  bool repeat(const wire::Packet& duplicate);

  std::size_t pending() const { return pending_; }
  bool has_pending() const { return pending_ > 0; }
  bool has_pending_read() const { return pending_reads_ > 0; }
  /// Adds responses in PSN order, until there is no room for the next, none is left or one fails.
  /// `ack` is the syndrome that they carry.
  std::optional<ReadFailure> transmit(FrameBatch& batch, wire::Syndrome ack);
  void cancel_pending();

 private:
  /// A stretch of the responder's memory, and the PSN of its first response.
  struct Range {
    wire::Psn psn;
    abi::Sge memory;
  };

  struct Record {
    /// The family of the request, or `kUndefined` while the record is unused.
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

  /// The newest record has the age 1.
  std::size_t index_at(std::size_t age) const {
    return oldest_ >= age ? oldest_ - age : oldest_ + records_.size() - age;
  }
  /// Null if the request's XRC SRQ has been destroyed.
  const memory::Pd* pd_of(const Record& record) const;
  std::optional<Range> match(const Record& record, const wire::Packet& duplicate) const;
  void schedule(Record& record, const Range& reply);
  void grow_to(std::size_t size);
  void retire(Record& record);
  /// The age of the oldest record whose response is pending, or zero.
  std::size_t oldest_pending() const;
  /// Drafts as much of the rest of the response as there is room for.
  std::optional<memory::AccessError> draft_read(const Record& record, wire::TransportHeaders& headers,
                                                FrameBatch& batch);
  void add_without_data(const Record& record, wire::TransportHeaders& headers, FrameBatch& batch) const;
  std::uint32_t packets_left(const Record& record) const {
    return wire::packets_for(record.reply.memory.length, path_.mtu()) - record.packets_sent;
  }

  const abi::QpAttributes& attributes_;
  QpPath& path_;
  const QpReceiveSide& rq_;
  memory::QpSerial serial_;

  /// A ring that grows to `max_dest_rd_atomic`, which a drained QP can change.
  std::vector<Record> records_;
  std::size_t oldest_ = 0;
  std::size_t pending_ = 0;
  std::size_t pending_reads_ = 0;
};

}  // namespace rocemu::transport
