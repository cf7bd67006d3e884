// A device's QP 1: it starts exchanges, and gives each arriving message to the one that it belongs to.
#pragma once

#include <unordered_map>

#include "emulator/core/cm/connection.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "wire/packet.hpp"

namespace rocemu::cm {

class Agent;

/// An owner's hold on an exchange. Letting go rejects or disconnects, as the state requires.
struct Abandon {
  Agent* agent = nullptr;
  void operator()(Exchange* exchange) const;
};
using Lease = std::unique_ptr<Exchange, Abandon>;

/// Whoever knows which services are offered.
class Acceptor {
 public:
  enum class Verdict : std::uint8_t { kAdmitted, kNoSuchService, kNotYet, kWrongTransport, kBacklogFull };
  using Open = std::function<Lease(Owner&)>;

  virtual ~Acceptor() = default;
  /// Calls `open` if it admits the call. A call that is not admitted leaves no state behind.
  virtual Verdict admit(const wire::IpAddress& local, const Call& call, const Open& open) = 0;
};

/// Every lease must end before its agent does.
class Agent final : public transport::FirstRequestSink {
 public:
  Agent(const transport::LocalPort& port, std::uint64_t guid, transport::Counters& counters,
        std::function<std::uint32_t()> random);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  /// With none, no service is offered.
  void set_acceptor(Acceptor* acceptor) { acceptor_ = acceptor; }
  /// Throws a refusal.
  Lease call(const Call& call, Owner& owner);
  /// Those that have an owner, and those that are winding up without one.
  std::size_t id_count() const { return exchanges_.size(); }

  /// Why a packet was dropped, if it was. It has been counted under that.
  using Dropped = std::optional<transport::Counter>;

  /// A packet for QP 1 with a good ICRC.
  Dropped receive(const wire::Packet& packet, Time now);
  /// A service has appeared. Offers again the requests for which the verdict was "not yet".
  void offer_early_requests();
  bool note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) override;

  bool has_connection(const wire::IpAddress& peer, wire::Qpn peer_qpn) const {
    return station_.by_peer_qp.find(peer, peer_qpn) != nullptr;
  }
  /// Whether the connection to that QP has had a DREQ, in either direction.
  bool is_disconnecting(const wire::IpAddress& peer, wire::Qpn peer_qpn) const {
    const Connection* connection = station_.by_peer_qp.find(peer, peer_qpn);
    return connection != nullptr && connection->is_disconnecting();
  }

  bool wants_to_transmit() const { return !station_.outbox.empty() || station_.timers.has_unstarted(); }
  void transmit(transport::FrameBatch& batch, Time now);
  Time next_deadline() const {
    return std::min(station_.timers.next_deadline(), early_.empty() ? kNever : early_.front().patient_until);
  }
  void expire(Time now);

 private:
  friend struct Abandon;

  /// A message with the route that leads back to its sender.
  struct Arrival {
    wire::Route way_back;
    wire::Mad mad;
    /// How long a request may wait for its listener. `kNever` once it has.
    Time patient_until = kNever;
  };

  Dropped dispatch(const Arrival& arrival);
  Exchange* addressee_of(const Arrival& arrival) const;
  Dropped receive_from_stranger(const Arrival& arrival);
  Dropped receive_request(const Arrival& arrival, const wire::ConnectRequest& request);
  Dropped receive_request(const Arrival& arrival, const wire::SidrRequest& request);
  std::optional<wire::RejectReason> reason_to_reject(const Arrival& arrival,
                                                     const wire::ConnectRequest& request) const;
  template <typename Kind, typename Request>
  Acceptor::Verdict offer(const Arrival& arrival, const Call& call, const Request& request);
  Dropped drop(transport::Counter reason);
  void answer(const Arrival& arrival, const wire::CmMessage& message);

  wire::CommId unused_id();
  Lease keep(std::unique_ptr<Exchange> exchange);
  void forget_if_finished(const Exchange& exchange);

  Station station_;
  Acceptor* acceptor_ = nullptr;
  std::deque<Arrival> early_;
  std::unordered_map<wire::CommId, std::unique_ptr<Exchange>> exchanges_;
};

}  // namespace rocemu::cm
