// A queue pair: its state machine, and the gate through which packets reach its two halves.
#pragma once

#include <memory>

#include "emulator/transport/requester.hpp"
#include "emulator/transport/responder.hpp"
#include "emulator/transport/transitions.hpp"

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

  /// Looks at the client's rings and CQs: fails the QP if they are broken, and flushes it if it has failed.
  void check_queues();
  /// As a fault in the hardware would. Throws a refusal if the QP is not running.
  void kill();

  /// The packet's ICRC is good. Its frame must stay valid until `end_burst`.
  void receive(const wire::Packet& packet, LocalPort& port, Time now);
  void end_burst();

  /// Stops when the batch is full, or when there is nothing more to send for now. True if it needs another
  /// turn.
  bool transmit(FrameBatch& batch, Time now);
  bool owes_acknowledgement() const { return responder_ && responder_->owes_acknowledgement(); }
  /// Only if one is owed.
  void transmit_acknowledgement(FrameBatch& batch) { responder_->transmit(batch); }

  Time deadline() const {
    return std::min(requester_ ? requester_->deadline() : kNever, context_.pacer.deadline());
  }
  void expire(Time now);

 private:
  // Paths: queue_pair_paths.cpp
  wire::Route route_for(const abi::AddressVector& vector, std::uint32_t port, std::uint32_t remote_qpn) const;
  std::optional<Counter> admit(const wire::Packet& packet, const LocalPort& port);
  bool is_on_alternate_path(const wire::Packet& packet, const LocalPort& port) const;
  void migrate();
  void announce();

  void on_first_request();
  void fail_fatally(std::string reason);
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
  bool stopped_ = false;
  bool has_had_request_ = false;
  bool has_reported_bad_migration_ = false;
  bool responder_goes_first_ = false;
};

}  // namespace rocemu::transport
