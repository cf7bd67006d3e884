// End-to-end credits: how many of a requester's messages the peer has said that it has receives for.
#pragma once

#include "emulator/transport/send_queue.hpp"
#include "wire/syndrome.hpp"

namespace rocemu::transport {

/// They never stop a QP. A message with no credit goes as a probe, alone, and the answer to it is an RNR NAK
/// or new credits. So they only save sending what would be thrown away.
class Credits {
 public:
  void number(SendWork& work) {
    if (takes_receive(work.request.opcode)) work.receive_number = ++numbered_;
  }
  void note_completed(const SendWork& work) { completed_ = std::max(completed_, work.receive_number); }

  /// Once the work that the response covers has completed. Receives stay posted, so a late ACK takes nothing
  /// back.
  void note_acknowledgement(wire::Syndrome syndrome) {
    const std::optional<std::uint32_t> receives = syndrome.credits();
    limit_ = receives ? std::optional{std::max(limit_.value_or(0), completed_ + *receives)} : std::nullopt;
  }
  void note_receiver_not_ready() {
    if (limit_) limit_ = completed_;
  }

  /// Nothing if the peer does not count.
  std::optional<std::uint64_t> left() const {
    return limit_ ? std::optional{*limit_ - std::min(*limit_, numbered_)} : std::nullopt;
  }
  bool cover(const SendWork& work) const { return !limit_ || work.receive_number <= *limit_; }

 private:
  std::uint64_t numbered_ = 0;
  std::uint64_t completed_ = 0;
  /// Nothing until the peer counts. Soft-RoCE never does, nor does a QP on an SRQ.
  std::optional<std::uint64_t> limit_;
};

}  // namespace rocemu::transport
