// A QP's send queue (SQ): its WQEs from the moment that they leave the client's ring until they complete.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/completion_queue.hpp"
#include "emulator/core/transport/posted_entries.hpp"
#include "emulator/core/transport/qp_diagnostics.hpp"
#include "emulator/core/transport/qp_identity.hpp"
#include "emulator/core/transport/qp_state_machine.hpp"
#include "emulator/core/transport/send_wqe.hpp"

namespace rocemu::transport {

struct SendQueueSetup {
  abi::SendRing ring;
  // An XRC_RECV QP sends nothing, and has neither of these.
  CompletionQueue* cq = nullptr;
  const memory::Pd* pd = nullptr;
};

/// Position 0 is the oldest WQE that has not completed.
class SendQueue {
 public:
  SendQueue(const QpIdentity& qp, const SendQueueSetup& setup, QpStateMachine& state,
            QpDiagnostics& diagnostics);

  /// Null for an XRC_RECV QP.
  CompletionQueue* cq() const { return cq_; }
  const memory::Pd& pd() const { return *pd_; }

  /// Copies the next posted request, checks it and appends it. Null if there is none, or no room for it yet.
  /// `psn` is that of the first packet that it would send. The WQEs that were taken before may move.
  SendWqe* take(const QpPath& path, wire::Psn psn);
  std::size_t size() const { return size_; }
  SendWqe& operator[](std::size_t position) { return slots_[(oldest_ + position) & (capacity_ - 1)]; }
  /// Null if there is none.
  const SendWqe* oldest() const { return size_ > 0 ? &slots_[oldest_ & (capacity_ - 1)] : nullptr; }

  /// Retires the oldest WQE, with a CQE if it is signalled or has failed.
  void complete_oldest(abi::WcStatus status);
  /// Completes the oldest WQE in error, which takes the QP to ERR or SQE.
  void fail_oldest(const WqeFailure& failure);
  /// Executes and completes the oldest WQE, which is a bind or an invalidation. If that fails, this returns
  /// false and leaves the WQE in place with its `failure`.
  bool execute_local_wqe();
  /// Completes every WQE as flushed, including those that are still in the ring.
  void flush();
  /// Forgets every WQE, with no CQEs.
  void discard_all();

  /// The index in the ring of the next request to be taken.
  std::uint32_t next_index() const { return posted_.next_index(); }
  std::uint32_t posted_count() const { return posted_.available(); }
  bool is_corrupt() const { return posted_.is_corrupt(); }

 private:
  /// A WQE that is only being flushed meets no fault rule.
  SendWqe* take_from_ring();
  /// Doubles the slots. False if there are as many as the ring has entries.
  bool grow();
  /// Copies the part of the posted body that the WQE uses into `body`, and checks the WQE's form.
  void decode(SendWqe& wqe, std::span<abi::Sge> body) const;
  /// The headers of a TSO WQE follow its SGEs. False if they are too long.
  bool copy_tso_body(SendWqe& wqe, std::span<abi::Sge> body) const;
  void force_status(SendWqe& wqe, const QpPath& path, wire::Psn psn) const;
  void push_cqe(const SendWqe& wqe, abi::WcStatus status) const;

  const QpIdentity& qp_;
  QpStateMachine& state_;
  QpDiagnostics& diagnostics_;
  PostedEntries<abi::SendWqeHeader> posted_;
  CompletionQueue* cq_;
  const memory::Pd* pd_;
  std::size_t sges_per_slot_;
  /// The number of slots, which is zero or a power of two. A QP has only as many as it has ever used.
  std::size_t capacity_ = 0;
  std::vector<SendWqe> slots_;
  std::vector<abi::Sge> bodies_;
  std::size_t oldest_ = 0;
  std::size_t size_ = 0;
};

}  // namespace rocemu::transport
