// Reassembly of the sends and writes that arrive on a connected QP. RC and UC share it, and differ
// only in what they do about a rejection.
#pragma once

#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/rejection.hpp"
#include "emulator/core/transport/staged_payload.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

class InboundMessage {
 public:
  using Outcome = std::optional<Rejection>;

  explicit InboundMessage(QpContext& qp) : qp_{qp} {}

  bool in_progress() const { return family_ != wire::Family::kUndefined; }

  /// Takes the next packet of a send or write. After `kNoReceive` nothing has changed, and the same packet
  /// may be offered again.
  [[nodiscard]] Outcome accept(const wire::Packet& packet);
  /// Writes what is staged to memory, and completes the messages that have ended. Those that have failed are
  /// not tried again.
  [[nodiscard]] Outcome place() {
    return staged_.size() == 0 && (ended_.empty() || ended_.front().staged_end > 0) ? std::nullopt
                                                                                    : place_staged();
  }
  /// Forgets the message in progress. Its receive stays with the QP.
  void abandon();

  /// Messages that have ended, and that `place` could not complete.
  std::size_t unplaced() const { return ended_.size(); }
  /// The receive of the first of those gets `status`, and the others are flushed. False if the first has
  /// none.
  bool fail_unplaced(abi::WcStatus status);

 private:
  /// Where the staged bytes of a message end.
  struct Mark {
    wire::Psn first_psn;
    bool is_write = false;
    std::uint64_t length = 0;
    std::size_t staged_end = 0;
    /// A write's target, or a receive's first SGE.
    abi::Sge target{};
  };
  struct Ended : Mark {
    std::optional<abi::Cqe> cqe{};
    bool is_solicited = false;
  };

  Mark mark() const {
    return {first_psn_, is_write(), staged_.received(), staged_.size(),
            is_write() ? target_ : qp_.receive.sges.front()};
  }
  Outcome place_staged();
  void complete(const Ended& message);
  Rejection rejection_at(const Mark& message, std::uint64_t offset, memory::AccessError error) const;
  Outcome check(const wire::Packet& packet) const;
  Outcome check_length(const wire::Packet& packet) const;
  Outcome start(const wire::Packet& first);
  Outcome finish(const wire::Packet& last);

  bool is_write() const { return family_ == wire::Family::kWrite; }
  const memory::Pd& pd() const { return is_write() ? *qp_.pd : qp_.receive_queue->pd(); }
  memory::SgList buffer() const;

  QpContext& qp_;
  wire::Family family_ = wire::Family::kUndefined;
  wire::Psn first_psn_;
  /// Where a write goes.
  abi::Sge target_;
  StagedPayload staged_;
  std::vector<Ended> ended_;
};

/// The completion of a receive whose message ended with `last`.
abi::Cqe receive_completion(const wire::Packet& last, std::uint64_t length);

/// What UC and UD do about a rejection: count it, and report only what concerns a receive.
void drop_unreliably(QpContext& qp, const Rejection& rejection);

}  // namespace rocemu::transport
