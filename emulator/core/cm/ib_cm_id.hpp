// What a connection and a service lookup have in common: an owner, a peer, and a message that is repeated.
#pragma once

#include <functional>

#include "emulator/abi/cm.hpp"
#include "emulator/core/cm/mad_send_queue.hpp"
#include "emulator/core/cm/peer_index.hpp"
#include "emulator/core/cm/timers.hpp"
#include "emulator/core/transport/local_port.hpp"

namespace rocemu::cm {

// What Linux uses, so that both ends of a mixed network are equally patient. Timeouts are exponents.
inline constexpr std::uint8_t kResponseTimeout = 20;
inline constexpr std::uint8_t kMaxRetries = 15;
inline constexpr std::uint8_t kDefaultAckTimeout = 17;

class Connection;
class Exchange;

/// What all the exchanges of one device share.
struct Station {
  const transport::LocalPort& port;
  std::uint64_t guid;
  transport::Counters& counters;
  std::function<std::uint32_t()> random;
  Outbox outbox{counters};
  Timers timers{};
  /// A request with a known id is a duplicate.
  PeerDirectory<wire::CommId, Exchange> by_peer_id{};
  /// A new id with a known QP shows that the peer has lost the older connection.
  PeerDirectory<wire::Qpn, Connection> by_peer_qp{};
};

struct Path {
  abi::AddressVector vector{};
  std::uint32_t mtu = 0;
  std::uint8_t ack_timeout = kDefaultAckTimeout;
};

/// A request for a service, as its sender or its receiver sees it.
struct Call {
  std::uint64_t service_id = 0;
  /// UD asks for a lookup, and the others for a connection.
  abi::QpType type{};
  Path path{};
  abi::CmParameters parameters{};
};

class Owner {
 public:
  virtual ~Owner() = default;
  /// The event has no id yet. The owner must not act on the exchange, or give it up, from in here.
  virtual void report(abi::CmEvent event) = 0;
};

inline Bytes private_data_of(const abi::CmParameters& parameters) {
  return Bytes{parameters.private_data}.first(parameters.private_size);
}

abi::CmParameters with_private_data(abi::CmParameters parameters, Bytes private_data);
/// Throws a refusal that names the limit.
void check_private_size(const abi::CmParameters& parameters, std::size_t limit);
/// Fills a message's private area, or throws that refusal.
void pack_private_data(const abi::CmParameters& parameters, MutableBytes area);

/// For the answer to the last message that needed one.
struct RetryStatus {
  bool is_retrying = false;
  unsigned attempts = 0;
  /// No more than this has passed since the first.
  Time max_elapsed{};
};

/// What the owner asks for in the wrong state throws a refusal, and changes nothing.
class Exchange {
 public:
  struct Setup {
    Station& station;
    Owner& owner;
    wire::CommId id;
    wire::Route route;
    std::uint64_t transaction;
  };

  explicit Exchange(const Setup& setup);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() { station_.timers.cancel(id_); }

  virtual void accept(const abi::CmParameters& parameters) = 0;
  virtual void reject(wire::RejectReason reason, const abi::CmParameters& parameters) = 0;
  /// Whether the peer's request has yet to be accepted or rejected.
  virtual bool awaits_answer() const = 0;
  /// Null for a lookup.
  virtual Connection* as_connection() { return nullptr; }

  wire::CommId id() const { return id_; }
  const wire::IpAddress& peer() const { return route_.destination; }
  RetryStatus retry_status() const {
    const unsigned attempts = 1U + max_retries_ - retries_left_;
    return {.is_retrying = phase_ == Phase::kRepeating,
            .attempts = attempts,
            .max_elapsed = interval_ * attempts};
  }
  /// While the first message is unanswered, the peer's id is not known.
  bool may_be_from(wire::CommId sender) const {
    return sender == peer_id_ || (peer_id_ == wire::CommId::kNone && phase_ == Phase::kRepeating);
  }
  /// False if the message makes no sense here and now.
  virtual bool receive(const wire::Mad& mad) = 0;
  void expire();
  /// The owner is gone. The exchange tells its peer, and lives on for as long as that takes.
  void abandon();
  bool is_finished() const { return owner_ == nullptr && phase_ == Phase::kQuiet; }

 protected:
  virtual void wind_up() = 0;
  virtual void on_no_answer() = 0;
  virtual void on_linger_over() {}

  Station& station() const { return station_; }
  wire::CommId peer_id() const { return peer_id_; }
  void set_peer_id(wire::CommId id);
  void set_patience(std::uint8_t timeout, std::uint8_t retries);
  /// The next messages answer this one, or with none they ask something new.
  void start_transaction(std::optional<std::uint64_t> transaction = {});

  void send(const wire::CmMessage& message);
  void send_until_answered(const wire::CmMessage& message);
  /// The peer has the message, and has asked for time.
  void wait_longer(std::uint8_t timeout);
  void stop_repeating();
  /// For a duplicate of what the last message answered. False if there is no last message.
  bool repeat_answer();
  void forget_last_message() { last_sent_.reset(); }
  /// Stays known until the packets that are still on their way have arrived.
  void linger(std::uint8_t ack_timeout);
  void report(const abi::CmEvent& event) const;

 private:
  enum class Phase : std::uint8_t { kQuiet, kRepeating, kLingering };

  Station& station_;
  Owner* owner_;
  wire::CommId id_;
  wire::CommId peer_id_{};
  decltype(Station::by_peer_id)::Entry peer_id_entry_;
  wire::Route route_;
  std::uint64_t transaction_;
  std::optional<wire::Mad> last_sent_;
  Phase phase_ = Phase::kQuiet;
  std::uint8_t timeout_ = kResponseTimeout;
  std::uint8_t max_retries_ = kMaxRetries;
  std::uint8_t retries_left_ = 0;
  Time interval_{};
};

}  // namespace rocemu::cm
