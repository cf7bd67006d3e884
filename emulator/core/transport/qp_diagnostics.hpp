// What a QP records for reports and traces: its counters, its last packets, and why it failed. No decision of
// the protocol depends on any of it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "emulator/abi/wqe.hpp"
#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/packet_history.hpp"
#include "emulator/core/transport/qp_path.hpp"
#include "emulator/core/transport/rejection.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

/// Why a QP has entered ERR or SQE without being asked to.
struct QpFailure {
  /// `at_hand` is the packet that the responder is working on, or null. Placement is staged, so the request
  /// that has failed may be an earlier one.
  static QpFailure from(const Rejection& rejection, const wire::Packet* at_hand);

  std::string reason;
  /// Set if the oldest send WQE has failed.
  std::optional<abi::WcStatus> status{};
  /// Set if a request of the peer has failed. Its opcode is known only if its packet was still at hand.
  std::optional<Rejection> rejection{};
  std::optional<wire::Opcode> rejected_opcode{};
  /// A fault rule or a `rocemu fault` command has caused it.
  bool is_injected = false;
};

class QpDiagnostics {
 public:
  QpDiagnostics(wire::Qpn qpn, const QpPath& path) : path_{path}, qpn_{qpn} {}

  const QpCounters& counters() const { return counters_; }
  const PacketHistory& history() const { return history_; }
  /// Its reason is empty if the QP has not failed, or was asked to enter ERR.
  const QpFailure& failure() const { return failure_; }

  /// Counts for the QP and for its port.
  void count(Counter counter, std::uint64_t amount = 1) { count_on(path_.port(), counter, amount); }
  /// The same for a packet that may have arrived on another port.
  void count_on(LocalPort& port, Counter counter, std::uint64_t amount = 1) {
    port.counters.add(counter, amount);
    counters_.add(counter, amount);
  }

  // The device counts all frames for their port, so these three count for the QP alone.
  void note_received(std::span<const wire::Packet> packets, Time now);
  void note_sent(std::span<const FrameBatch::Summary> frames, std::size_t bytes, Time now);
  void note_raw_frame(std::size_t bytes) {
    counters_.add(Counter::kReceivedPackets);
    counters_.add(Counter::kReceivedBytes, bytes);
  }
  /// For a response that is known to come from the QP's peer.
  void note_reply(const wire::Packet& response, Time now);
  void note_failure(QpFailure why);
  void clear_failure() { failure_ = {}; }
  void clear_history() { history_ = {}; }

  /// `describe` returns a `TraceText`, and is called only if somebody is listening.
  template <typename Describe>
  void trace(abi::TraceKind kind, Describe describe) const {
    path_.port().tracer.trace(kind, qpn_, std::move(describe));
  }
  void trace_cqe(const abi::Cqe& cqe) const;

 private:
  const QpPath& path_;
  wire::Qpn qpn_;
  QpCounters counters_;
  PacketHistory history_;
  QpFailure failure_;
};

}  // namespace rocemu::transport
