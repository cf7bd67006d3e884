// Where a responder delivers a request: a PD for its rkey, a queue of receives, and a CQ.
#pragma once

#include <memory>
#include <unordered_map>

#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/completion_queue.hpp"
#include "emulator/core/transport/qp_diagnostics.hpp"
#include "emulator/core/transport/qp_identity.hpp"
#include "emulator/core/transport/receive_queue.hpp"
#include "wire/packet.hpp"
#include "wire/syndrome.hpp"

namespace rocemu::transport {

/// The objects that a request needs at the responder. A QP has its own. An XRC request names an SRQ, which
/// supplies all three.
struct ReceiveResources {
  ReceiveQueue* queue = nullptr;
  CompletionQueue* cq = nullptr;
  const memory::Pd* pd = nullptr;
};

/// The SRQs of one XRC domain, by number. They belong to other processes, so any can go between two turns.
using XrcSrqs = std::unordered_map<std::uint32_t, std::shared_ptr<const ReceiveResources>>;

/// A QP's receive side (RQ). It does not change after the QP is created.
struct QpReceiveSide : ReceiveResources {
  /// Other QPs take receives from the same queue.
  bool is_shared = false;
  /// Only an XRC_RECV QP has these, and it has no resources of its own.
  const XrcSrqs* xrc_srqs = nullptr;

  /// Null if the XRC domain has no such SRQ.
  std::shared_ptr<const ReceiveResources> find_srq(std::uint32_t number) const;
};

/// The resources of the message in progress, and the receive WQE that it has taken.
class RequestTarget {
 public:
  RequestTarget(const QpIdentity& qp, const QpReceiveSide& rq, QpDiagnostics& diagnostics)
      : qp_{qp}, rq_{rq}, diagnostics_{diagnostics}, resources_{rq} {}
  RequestTarget(const RequestTarget&) = delete;
  RequestTarget& operator=(const RequestTarget&) = delete;
  /// A receive that came from an SRQ and was never completed goes back there.
  ~RequestTarget();

  /// For XRC, whose requests have no target until this succeeds. False if there is no SRQ with that number.
  bool select_srq(std::uint32_t number);
  void deselect_srq();
  /// The SRQ's owner may have destroyed it since the last turn, and the held receive with it.
  void forget_srq_if_gone() {
    if (srq_number_ != 0 && srq_.expired()) deselect_srq();
  }
  /// Zero unless an XRC SRQ is selected.
  std::uint32_t srq_number() const { return srq_number_; }

  /// The PD in which the request's rkey must be valid.
  const memory::Pd& pd() const { return *resources_.pd; }
  /// The PD in which the receive's lkeys must be valid. An SRQ's PD need not be the QP's.
  const memory::Pd& receive_pd() const { return resources_.queue->pd(); }
  ReceiveQueue& queue() const { return *resources_.queue; }
  CompletionQueue& cq() const { return *resources_.cq; }

  bool holds_receive() const { return holds_receive_; }
  /// Takes a receive, unless one is still held, as it is after a dropped UC message. False if none is posted.
  bool acquire_receive();
  const RecvWqe& receive() const { return receive_; }
  /// Returns `cqe` with the fields that identify the receive with that tag.
  abi::Cqe identify(abi::Cqe cqe, std::uint32_t tag) const;
  /// Lets go of the held receive, and returns `cqe` with those fields for it.
  abi::Cqe release_receive(const abi::Cqe& cqe);
  void push_cqe(const abi::Cqe& cqe, bool solicited);
  void complete_receive(const abi::Cqe& cqe, bool solicited) { push_cqe(release_receive(cqe), solicited); }
  void fail_receive(abi::WcStatus status);
  /// Completes the held receive as flushed, if there is one.
  void flush_receive();

  /// The syndrome of an ACK. It counts the posted receives as credits, unless other QPs can take them too.
  wire::Syndrome ack_syndrome() const;

 private:
  const QpIdentity& qp_;
  const QpReceiveSide& rq_;
  QpDiagnostics& diagnostics_;
  ReceiveResources resources_;
  std::weak_ptr<const ReceiveResources> srq_;
  std::uint32_t srq_number_ = 0;
  bool holds_receive_ = false;
  RecvWqe receive_;
};

constexpr abi::Sge sge_of(const wire::Reth& reth) {
  return {.address = reth.address, .length = reth.length, .key = reth.rkey};
}

/// The CQE for a message of `length` bytes that ended with the packet `last`.
abi::Cqe receive_cqe(const wire::Packet& last, std::uint64_t length);
/// The CQE for a message of one packet, which may be a datagram.
abi::Cqe whole_message_cqe(const wire::Packet& only);

}  // namespace rocemu::transport
