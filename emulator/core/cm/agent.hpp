// The connection manager of one port, on QP 1. It creates cm_ids, and gives each arriving MAD to the cm_id
// that it belongs to.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>

#include "emulator/core/cm/cm_port.hpp"
#include "emulator/core/cm/connection.hpp"
#include "emulator/core/cm/ib_cm_id.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "wire/packet.hpp"

namespace rocemu::cm {

class Agent;

/// The deleter of a cm_id. It sends a REJ or a DREQ as the cm_id's state requires, and the agent keeps the
/// cm_id until that is done.
struct ReleaseCmId {
  Agent* agent = nullptr;
  void operator()(IbCmId* cm_id) const;
};
using IbCmIdPtr = std::unique_ptr<IbCmId, ReleaseCmId>;

/// Decides which REQs and SIDR_REQs have a listener. rdma_cm implements this.
class Acceptor {
 public:
  enum class Admission : std::uint8_t { kAdmitted, kNoSuchService, kNotYet, kWrongTransport, kBacklogFull };
  using CreateId = std::function<IbCmIdPtr(EventHandler&)>;

  virtual ~Acceptor() = default;
  /// Calls `create_id` if it admits the request. A request that is not admitted leaves no state behind.
  virtual Admission admit(const wire::IpAddress& local, const ConnectParams& params,
                          const CreateId& create_id) = 0;
};

/// Every `IbCmIdPtr` must be destroyed before its agent.
class Agent final : public transport::FirstRequestSink {
 public:
  Agent(const transport::PortSettings& port, std::uint64_t guid, transport::Counters& counters,
        std::function<std::uint32_t()> random);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  /// With no acceptor, every request is rejected.
  void set_acceptor(Acceptor* acceptor) { acceptor_ = acceptor; }
  /// Sends a REQ, or a SIDR_REQ for UD. Throws `abi::ErrnoError` for bad parameters.
  IbCmIdPtr connect(const ConnectParams& params, EventHandler& handler);
  /// The number of cm_ids, including released ones that are still disconnecting or in timewait.
  std::size_t id_count() const { return cm_ids_.size(); }

  /// The counter under which a packet was dropped, if it was.
  using Dropped = std::optional<transport::Counter>;

  /// Takes a packet for QP 1 whose ICRC is good.
  Dropped receive(const wire::Packet& packet, Time now);
  /// A listener has appeared, so the requests that were told `kNotYet` are offered again.
  void retry_early_requests();
  bool note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) override;

  bool has_connection(const wire::IpAddress& peer, wire::Qpn peer_qpn) const {
    return cm_port_.by_remote_qp.find(peer, peer_qpn) != nullptr;
  }
  /// Whether the connection to that QP has had a DREQ, in either direction.
  bool is_disconnecting(const wire::IpAddress& peer, wire::Qpn peer_qpn) const {
    const Connection* connection = cm_port_.by_remote_qp.find(peer, peer_qpn);
    return connection != nullptr && connection->is_disconnecting();
  }

  bool wants_to_transmit() const { return !cm_port_.send_queue.empty() || cm_port_.timers.has_unstarted(); }
  void transmit(transport::FrameBatch& batch, Time now);
  Time next_deadline() const {
    return std::min(cm_port_.timers.next_deadline(),
                    early_.empty() ? kNever : early_.front().listener_deadline);
  }
  void expire(Time now);

 private:
  friend struct ReleaseCmId;

  /// A message with the route that leads back to its sender.
  struct ReceivedMad {
    wire::Route reply_route;
    wire::Mad mad;
    /// Until when a request may wait for a listener. `kNever` once it has waited.
    Time listener_deadline = kNever;
  };

  Dropped dispatch(const ReceivedMad& received);
  IbCmId* find_recipient(const ReceivedMad& received) const;
  Dropped receive_unmatched(const ReceivedMad& received);
  Dropped receive_request(const ReceivedMad& received, const wire::ConnectRequest& request);
  Dropped receive_request(const ReceivedMad& received, const wire::SidrRequest& request);
  std::optional<wire::RejectReason> reason_to_reject(const ReceivedMad& received,
                                                     const wire::ConnectRequest& request) const;
  template <typename Kind, typename Request>
  Acceptor::Admission offer(const ReceivedMad& received, const ConnectParams& params, const Request& request);
  Dropped drop(transport::Counter reason);
  void answer(const ReceivedMad& received, const wire::CmMessage& message);

  wire::CommId unused_id();
  IbCmIdPtr add(std::unique_ptr<IbCmId> cm_id);
  void erase_if_finished(const IbCmId& cm_id);

  CmPort cm_port_;
  Acceptor* acceptor_ = nullptr;
  std::deque<ReceivedMad> early_;
  std::unordered_map<wire::CommId, std::unique_ptr<IbCmId>> cm_ids_;
};

}  // namespace rocemu::cm
