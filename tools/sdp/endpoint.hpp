// An SDP stream on a QP. It posts the work that the stream asks for, and tells the stream what has completed.
#pragma once

#include "tools/common/plain_cm.hpp"
#include "tools/common/registered_memory.hpp"
#include "tools/common/waiting.hpp"
#include "tools/sdp/stream.hpp"

namespace rocemu::clients::sdp {

class SdpEndpoint {
 public:
  /// Gives `id` a QP, with its receives posted.
  SdpEndpoint(OwnedCmId id, const StreamSettings& settings);

  SdpStream& stream() { return stream_; }
  const SdpStream& stream() const { return stream_; }
  rdma_cm_id* id() const { return id_.get(); }
  int descriptor() const { return cq_.descriptor(); }

  /// Posts all the work that is due.
  void post(Time now);
  /// Handles one batch of completions, and returns whether there was any. Throws `StreamError`.
  bool poll(Time now);
  /// Sends AbortConn if it can, and waits until that has arrived, has failed, or `deadline` has come.
  void abort(Clock::time_point deadline);

 private:
  /// A work request's `wr_id`. The opcode of a failed completion is undefined.
  enum class Work : std::uint8_t { kReceive, kSend, kRead, kKeepalive, kAbort };

  void post_receives();
  void post_message(const wire::SdpMessage& message, Work work);
  void post_send(Work work, ibv_send_wr request);
  void complete(const ibv_wc& completion, Time now);
  [[noreturn]] void fail(const ibv_wc& completion);

  Owned<ibv_pd> pd_;
  WaitableCq cq_;
  RegisteredMemory receives_;
  RegisteredMemory sends_;
  RegisteredMemory reads_;
  RegisteredMemory outgoing_;
  SdpStream stream_;
  OwnedCmId id_;
  std::uint64_t sends_posted_ = 0;
  std::uint64_t sends_completed_ = 0;
  bool has_qp_failed_ = false;
};

}  // namespace rocemu::clients::sdp
