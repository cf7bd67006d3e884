// A QP's state and its other attributes. Every change to them goes through this class, which also raises the
// QP's asynchronous events.
#pragma once

#include <atomic>

#include "emulator/abi/event.hpp"
#include "emulator/abi/limits.hpp"
#include "emulator/abi/qp.hpp"
#include "emulator/core/transport/completion_queue.hpp"
#include "emulator/core/transport/qp_diagnostics.hpp"
#include "emulator/core/transport/qp_identity.hpp"
#include "emulator/core/transport/qp_path.hpp"
#include "emulator/core/transport/transitions.hpp"

namespace rocemu::transport {

class QpStateMachine {
 public:
  /// The client reads the state from `published`, so that posting needs no call to the daemon.
  QpStateMachine(const QpIdentity& qp, const abi::Limits& limits, std::atomic<abi::QpState>& published,
                 QpPath& path, QpDiagnostics& diagnostics)
      : qp_{qp}, limits_{limits}, published_{published}, path_{path}, diagnostics_{diagnostics} {}

  const abi::QpAttributes& attributes() const { return attributes_; }
  bool is_in_error() const { return attributes_.state == abi::QpState::kError; }
  bool may_start_sends() const { return attributes_.state == abi::QpState::kReadyToSend; }
  /// The QP is in SQD, and has not yet said that its SQ has drained.
  bool is_draining() const {
    return attributes_.is_draining != 0 && attributes_.state == abi::QpState::kSendQueueDrained;
  }

  /// Serves `ibv_modify_qp`. Throws `ErrnoError`, and then nothing has changed.
  void modify(AttributeMask mask, const abi::QpAttributes& given);
  void finish_draining();
  /// Keeps the requester's next PSN for `ibv_query_qp`, when the requester is about to be destroyed.
  void save_send_psn(wire::Psn psn) { attributes_.send_psn = psn.raw(); }

  /// Goes from REARM to ARMED.
  void arm() { attributes_.migration_state = abi::MigrationState::kArmed; }
  /// Makes the alternate path the primary one, which leaves no alternate.
  void migrate();

  // These only change the state. `QueuePair` flushes the queues once the half that called them has returned.

  /// Enters ERR, unless the QP is there already.
  void fail(QpFailure why);
  /// The same, with `IBV_EVENT_QP_FATAL`, or `IBV_EVENT_WQ_FATAL` for a WQ.
  void fail_fatally(QpFailure why);
  void fail_if_overrun(const CompletionQueue& cq) {
    if (cq.has_overrun() && !is_in_error()) fail_for_overrun(cq);
  }
  /// For a send WQE that has failed. A reliable QP enters ERR, and any other enters SQE.
  void fail_sends(QpFailure why);

  void raise(abi::EventType type) const;

 private:
  void enter(abi::QpState state);
  void report(QpFailure why);
  void fail_for_overrun(const CompletionQueue& cq);

  abi::QpAttributes attributes_;
  const QpIdentity& qp_;
  const abi::Limits& limits_;
  std::atomic<abi::QpState>& published_;
  QpPath& path_;
  QpDiagnostics& diagnostics_;
};

}  // namespace rocemu::transport
