// A queue pair: its state machine, and the gate through which packets reach its two halves.
#pragma once

#include <memory>

#include "emulator/core/transport/requester.hpp"
#include "emulator/core/transport/responder.hpp"
#include "emulator/core/transport/transitions.hpp"

namespace rocemu::transport {

class QueuePair {
 public:
  explicit QueuePair(const QpSetup& setup) : context_{setup} {}
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair() { release_receive(); }

  const QpContext& context() const { return context_; }

  /// Throws a refusal, and then nothing has changed.
  void modify(AttributeMask mask, const abi::QpAttributes& given);
  abi::QpAttributes query() const;
  // Nothing for a half that does not exist in this state.
  std::optional<RequesterView> requester() const {
    return requester_ ? std::optional{requester_->view()} : std::nullopt;
  }
  std::optional<ResponderView> responder() const {
    return responder_ ? std::optional{responder_->view()} : std::nullopt;
  }

  /// Looks at the client's rings and CQs: fails the QP if they are broken, and flushes it if it has failed.
  void check_queues();
  /// As a fault in the hardware would. Throws a refusal if the QP is not running.
  void kill();

  /// Whether it is the request that a reliable responder is waiting for.
  bool expects(const wire::Packet& packet) const;
  /// The packet's ICRC is good. Its frame must stay valid until `end_burst`. With `forced`, a request that is
  /// expected is refused for that cause.
  void receive(const wire::Packet& packet, LocalPort& port, Time now, std::optional<Cause> forced = {});
  void end_burst();

  /// Stops when the batch is full, or when there is nothing more to send for now. True if it needs another
  /// turn.
  bool transmit(FrameBatch& batch, Time now);
  bool owes_response() const { return responder_ && responder_->owes_response(); }
  bool owes_acknowledgement() const { return responder_ && responder_->owes_acknowledgement(); }
  /// Only if one is owed.
  void transmit_acknowledgement(FrameBatch& batch, Time now);

  Time deadline() const { return requester_ ? requester_->deadline() : kNever; }
  bool awaits_response() const { return requester_ && requester_->awaits_response(); }
  // Only at its deadline.
  void expire();
  void postpone_timeout(Time now) { requester_->postpone_timeout(now); }

  bool has_requester() const { return requester_ != nullptr; }
  std::uint64_t outstanding_packets() const { return requester_ ? requester_->outstanding_packets() : 0; }
  /// Before its turn: how long it has waited for that, and for how many turns in which other QPs sent.
  void note_wait(Time wait, std::uint64_t other_turns) { context_.congestion.note_wait(wait, other_turns); }

 private:
  // Paths: queue_pair_paths.cpp
  wire::Route route_for(const abi::AddressVector& vector, std::uint32_t port, std::uint32_t remote_qpn) const;
  std::optional<Counter> admit(const wire::Packet& packet, const LocalPort& port);
  std::optional<Counter> check_path(const wire::Packet& packet, const LocalPort& port) const;
  bool is_on_alternate_path(const wire::Packet& packet, const LocalPort& port) const;
  void migrate();
  void announce();

  // Congestion: queue_pair_congestion.cpp
  void on_cnp(Time now);
  void on_congestion_mark(const wire::Packet& packet, Time now);
  void follow_congestion(Time now);
  void transmit_cnp(FrameBatch& batch);

  void dispatch(const wire::Packet& packet, Time now);
  void log_drop(Counter reason, LocalPort& port, Time now) const;
  /// The frames from `first` on are this QP's.
  void claim(FrameBatch& batch, std::size_t first, Time now);
  void on_first_request();
  void fail_fatally(Failure why);
  void enter(abi::QpState state, abi::QpState previous);
  void reset();
  void release_receive();
  /// Every entry point ends here, to act on a failure that one of the halves has reported.
  void settle();
  void stop();
  void flush_sends();
  void flush();

  QpContext context_;
  std::unique_ptr<Requester> requester_;
  std::unique_ptr<Responder> responder_;
  /// The CNP that is to be sent.
  struct Notice {
    wire::Route route;
    wire::Qpn qpn;
  };
  std::optional<Notice> notice_;
  Time next_cnp_{};
  bool stopped_ = false;
  bool has_had_request_ = false;
  bool has_reported_bad_migration_ = false;
  bool responder_goes_first_ = false;
};

}  // namespace rocemu::transport
