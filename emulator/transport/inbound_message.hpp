// Reassembly of the sends and writes that arrive on a connected QP. RC and UC share it, and differ
// only in what they do about a rejection.
#pragma once

#include "emulator/transport/qp_context.hpp"
#include "emulator/transport/rejection.hpp"
#include "emulator/transport/staged_payload.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

class InboundMessage {
 public:
  using Outcome = std::optional<Rejection>;

  explicit InboundMessage(QpContext& qp) : qp_{qp} {}

  bool in_progress() const { return family_ != wire::Family::kUndefined; }

  /// Takes the next packet of a send or write. With the last one, the message is placed and completed.
  /// After `kNoReceive` nothing has changed, and the same packet may be offered again.
  [[nodiscard]] Outcome accept(const wire::Packet& packet);
  /// Writes what is staged to memory.
  [[nodiscard]] Outcome place() {
    return staged_.is_empty() ? std::nullopt : rejection_for(staged_.place(domain(), buffer()));
  }
  /// Forgets the message. Its receive stays with the QP.
  void abandon();

 private:
  std::optional<Cause> check(const wire::Packet& packet) const;
  bool has_legal_length(const wire::Packet& packet) const;
  Outcome start(const wire::Packet& first);
  Outcome finish(const wire::Packet& last);

  bool is_write() const { return family_ == wire::Family::kWrite; }
  const memory::ProtectionDomain& domain() const {
    return is_write() ? *qp_.domain : qp_.receive_queue->domain();
  }
  memory::Buffer buffer() const;
  Outcome rejection_for(std::optional<memory::Fault> fault) const;

  QpContext& qp_;
  wire::Family family_ = wire::Family::kUndefined;
  wire::Psn first_psn_;
  /// Where a write goes.
  abi::Segment target_;
  StagedPayload staged_;
};

/// The completion of a receive whose message ended with `last`.
abi::Completion receive_completion(const wire::Packet& last, std::uint64_t length);

/// What UC and UD do about a rejection: count it, and report only what concerns a receive.
void drop_unreliably(QpContext& qp, const Rejection& rejection);

}  // namespace rocemu::transport
