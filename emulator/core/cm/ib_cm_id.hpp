// The base of a connection and of a SIDR request, like Linux's ib_cm_id. It holds the two communication IDs,
// retransmits a message until it is answered, and keeps the timewait period.
#pragma once

#include <optional>

#include "emulator/abi/cm.hpp"
#include "emulator/core/cm/cm_port.hpp"
#include "emulator/core/cm/connect_params.hpp"
#include "wire/mad.hpp"

namespace rocemu::cm {

class Connection;

/// Takes the events of one cm_id. Each rdma_cm id is a handler.
class EventHandler {
 public:
  virtual ~EventHandler() = default;
  /// The event's rdma_cm id is not filled in. The handler must not use or release the cm_id from in here.
  virtual void report(abi::CmEvent event) = 0;
};

/// The retransmission state of the last REQ, REP, DREQ or SIDR_REQ.
struct RetryStatus {
  bool is_retrying = false;
  unsigned attempts = 0;
  /// An upper bound of the time since the first attempt.
  Time max_elapsed{};
};

/// A call in the wrong state throws `abi::ErrnoError`, and changes nothing.
class IbCmId {
 public:
  struct Setup {
    CmPort& cm_port;
    EventHandler& handler;
    wire::CommId id;
    wire::Route route;
    std::uint64_t transaction;
  };

  explicit IbCmId(const Setup& setup);
  IbCmId(const IbCmId&) = delete;
  IbCmId& operator=(const IbCmId&) = delete;
  virtual ~IbCmId() { cm_port_.timers.cancel(local_id_); }

  virtual void accept(const abi::CmParameters& parameters) = 0;
  virtual void reject(wire::RejectReason reason, const abi::CmParameters& parameters) = 0;
  /// Whether the peer's request has yet to be accepted or rejected.
  virtual bool awaits_accept() const = 0;
  /// Null for a SIDR request.
  virtual Connection* as_connection() { return nullptr; }

  wire::CommId local_id() const { return local_id_; }
  const wire::IpAddress& peer() const { return route_.destination; }
  RetryStatus retry_status() const {
    const unsigned attempts = 1U + max_retries_ - retries_left_;
    return {.is_retrying = phase_ == Phase::kAwaitingResponse,
            .attempts = attempts,
            .max_elapsed = interval_ * attempts};
  }
  /// Until the first message is answered, the peer's ID is not known, and any is accepted.
  bool may_be_from(wire::CommId sender) const {
    return sender == remote_id_ || (remote_id_ == wire::CommId::kNone && phase_ == Phase::kAwaitingResponse);
  }
  /// False if the message is not expected in this state.
  virtual bool receive(const wire::Mad& mad) = 0;
  void expire();
  /// The handler is gone. The cm_id tells its peer, and lives on for as long as that takes.
  void release();
  bool is_finished() const { return handler_ == nullptr && phase_ == Phase::kIdle; }

 protected:
  virtual void on_release() = 0;
  virtual void on_retries_exhausted() = 0;
  virtual void on_timewait_exit() {}

  CmPort& cm_port() const { return cm_port_; }
  wire::CommId remote_id() const { return remote_id_; }
  void set_remote_id(wire::CommId id);
  void set_retry_limits(std::uint8_t timeout, std::uint8_t retries);
  /// Sets the transaction ID of the next messages: that of the request that they answer, or else a new one.
  void start_transaction(std::optional<std::uint64_t> transaction = {});

  void send(const wire::CmMessage& message);
  void send_with_retries(const wire::CmMessage& message);
  /// The peer has sent an MRA, which adds its service timeout to our own.
  void extend_timeout(std::uint8_t timeout);
  void cancel_retries();
  /// Answers a duplicate by sending the last message again. False if there is none.
  bool resend_last();
  void forget_last_message() { last_sent_.reset(); }
  /// Keeps the cm_id until the packets that are still on their way have arrived, so that they count as
  /// duplicates.
  void enter_timewait(std::uint8_t ack_timeout);
  void report(const abi::CmEvent& event) const;

 private:
  enum class Phase : std::uint8_t { kIdle, kAwaitingResponse, kTimewait };

  CmPort& cm_port_;
  EventHandler* handler_;
  wire::CommId local_id_;
  wire::CommId remote_id_{};
  decltype(CmPort::by_remote_id)::Entry remote_id_entry_;
  wire::Route route_;
  std::uint64_t transaction_;
  std::optional<wire::Mad> last_sent_;
  Phase phase_ = Phase::kIdle;
  std::uint8_t timeout_ = kResponseTimeout;
  std::uint8_t max_retries_ = kMaxRetries;
  std::uint8_t retries_left_ = 0;
  Time interval_{};
};

}  // namespace rocemu::cm
