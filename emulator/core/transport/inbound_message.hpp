// Reassembly of the sends and writes that arrive on a connected QP. RC and UC share it, and differ
// only in what they do about a rejection.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/rejection.hpp"
#include "emulator/core/transport/request_target.hpp"
#include "emulator/core/transport/staged_payload.hpp"
#include "wire/message_rules.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

class InboundMessage {
 public:
  using Outcome = std::optional<Rejection>;

  InboundMessage(QpContext& qp, RequestTarget& target)
      : qp_{qp}, attributes_{qp.attributes}, path_{qp.path}, diagnostics_{qp.diagnostics}, target_{target} {}

  bool in_progress() const { return family_ != wire::Family::kUndefined; }
  /// No message is in progress, waits to be placed, or has left its receive held.
  bool is_idle() const {
    return !in_progress() && staged_.size() == 0 && ended_.empty() && !target_.holds_receive();
  }
  bool may_continue_with(wire::Opcode next) const { return wire::may_follow(family_, next); }

  /// Takes the next packet of a send or write. After `kNoReceive` nothing has changed, and the same packet
  /// may be offered again.
  [[nodiscard]] Outcome accept(const wire::Packet& packet);
  /// Places and completes the leading one-packet messages that follow on from `expected`, if nothing about
  /// them is unusual. Returns how many.
  std::size_t accept_predicted(std::span<const wire::Packet> packets, wire::Psn expected);
  /// Writes what is staged to memory, and completes the messages that have ended. Messages that have failed
  /// are not tried again.
  [[nodiscard]] Outcome place() {
    return staged_.size() == 0 && (ended_.empty() || ended_.front().staged_end > 0) ? std::nullopt
                                                                                    : place_staged();
  }
  /// Forgets the message in progress. Its receive stays held, for the next message or for a flush.
  void abandon();

  /// How many messages have ended that `place` could not complete.
  std::size_t unplaced() const { return ended_.size(); }
  /// Completes the receive of the first such message with `status`, and flushes those of the others. False if
  /// the first has no receive.
  bool fail_unplaced(abi::WcStatus status);

 private:
  /// Locates a message among the staged bytes, so that a DMA that stops short can be traced to its PSN.
  struct Extent {
    wire::Psn first_psn;
    bool is_write = false;
    std::uint64_t length = 0;
    std::size_t staged_end = 0;
    /// A write's target, or a receive's first SGE.
    abi::Sge target{};
  };
  struct EndedMessage : Extent {
    std::optional<abi::Cqe> cqe{};
    bool is_solicited = false;
  };

  Extent extent() const {
    return {first_psn_, is_write(), staged_.received(), staged_.size(),
            is_write() ? write_range_ : target_.receive().sges.front()};
  }
  Outcome place_staged();
  void complete(const EndedMessage& message);
  Rejection rejection_at(const Extent& message, std::uint64_t offset, memory::AccessError error) const;
  Outcome check(const wire::Packet& packet) const;
  Outcome check_length(const wire::Packet& packet) const;
  Outcome start(const wire::Packet& first);
  Outcome finish(const wire::Packet& last);

  bool is_write() const { return family_ == wire::Family::kWrite; }
  const memory::Pd& pd() const { return is_write() ? target_.pd() : target_.receive_pd(); }
  memory::SgList buffer() const;

  const QpIdentity& qp_;
  const abi::QpAttributes& attributes_;
  const QpPath& path_;
  QpDiagnostics& diagnostics_;
  RequestTarget& target_;

  /// That of the message in progress, or `kUndefined` between messages.
  wire::Family family_ = wire::Family::kUndefined;
  wire::Psn first_psn_;
  abi::Sge write_range_;
  StagedPayload staged_;
  std::vector<EndedMessage> ended_;
};

}  // namespace rocemu::transport
