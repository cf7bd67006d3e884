// One rdma_cm_id. Like a socket it is bound to an address and a port, and then listens, or resolves a peer
// and connects. The protocol itself is in core/cm.
#pragma once

#include <optional>
#include <set>

#include "emulator/abi/cm.hpp"
#include "emulator/core/cm/agent.hpp"
#include "emulator/core/cm/connect_params.hpp"
#include "emulator/core/cm/ib_cm_id.hpp"
#include "emulator/core/device/port.hpp"
#include "emulator/core/rdmacm/manager.hpp"
#include "emulator/core/rdmacm/port_table.hpp"

namespace rocemu::rdmacm {

class EventChannel;

/// Every request is untrusted. One that cannot be served throws `abi::ErrnoError`.
class Id final : public cm::EventHandler {
 public:
  /// The Q_Key that Linux gives every datagram service and multicast group.
  static constexpr std::uint32_t kDatagramQkey = 0x0123'4567;

  Id(Manager& manager, abi::PortSpace port_space, abi::QpType type);
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  ~Id() override;

  abi::CmId handle() const { return handle_; }
  /// Null until the connect request that brings this id has been read.
  EventChannel* channel() const { return channel_; }
  const Binding& binding() const { return binding_; }
  /// The name that Linux has for the id's state.
  std::string_view state_name() const;
  abi::QpType qp_type() const { return type_; }
  /// Zero until the id has connected or accepted.
  wire::Qpn qpn() const { return qpn_; }
  bool is_datagram() const { return type_ == abi::QpType::kUd; }
  /// Null while the id has no device.
  const device::Port* local_port() const { return local_port_; }
  /// The peer's address, even while it is still being resolved.
  const abi::SocketAddress& peer() const { return remote_.is_set != 0 ? remote_ : resolution_.destination; }
  cm::RetryStatus retry_status() const { return ib_id_ ? ib_id_->retry_status() : cm::RetryStatus{}; }
  /// Throws ENXIO once the id's device has been removed. From then on the id can only be destroyed.
  void check_alive() const;

  // Addresses, routes and groups.
  abi::Done serve(const abi::SetCmOption& request);
  abi::Done serve(const abi::BindCmId& request);
  abi::Done serve(const abi::ResolveAddress& request);
  abi::Done serve(const abi::ResolveRoute& request);
  abi::QueryCmId::Reply serve(const abi::QueryCmId& request) const;
  abi::JoinGroup::Reply serve(const abi::JoinGroup& request);
  void leave(abi::CmGroup group);

  // Connections.
  abi::Done serve(const abi::Listen& request);
  abi::Done serve(const abi::Connect& request);
  abi::Done serve(const abi::Accept& request);
  abi::Done serve(const abi::Reject& request);
  abi::Done serve(const abi::NotifyEstablished& request);
  abi::Done serve(const abi::Disconnect& request);
  abi::PlanQpState::Reply serve(const abi::PlanQpState& request) const;

  abi::Done serve(const abi::WriteCmEvent& request);
  void report(abi::CmEvent event) override;

 private:
  friend class EventChannel;
  friend class Manager;

  enum class State : std::uint8_t {
    kIdle,
    kBound,
    kListening,
    kResolvingAddress,
    kAddressResolved,
    kRouteResolved,
    /// The id has sent or received a REQ or a SIDR_REQ. `ib_id_` has its state from then on.
    kConnecting,
    kRemoved,
  };

  struct Resolution {
    device::Port* local_port = nullptr;
    abi::SocketAddress destination;
    Time timeout{};
    Time deadline = kNever;
  };

  /// Offers a request to this listener, which creates a new id for it and queues the event.
  cm::Acceptor::Admission admit(device::Port& local_port, const wire::IpServiceHeader& header,
                                const cm::ConnectParams& params, const cm::Acceptor::CreateId& create_id);
  void on_port_removed(const device::Port& local_port);

  /// False while the neighbour may still answer. The timeout is checked only if `now` is given.
  bool finish_resolving(std::optional<Time> now);

  abi::PortSpace port_space() const { return abi::PortSpace{binding_.service.port_space}; }
  void bind(const wire::IpAddress& address, std::uint16_t port);
  abi::AddressVector vector_to(const wire::IpAddress& destination) const;
  static void require(bool holds, const char* message);
  /// Bounds the events that a program can cause without a peer.
  void require_room_for_event() const;
  cm::IbCmId& ib_id() const;
  cm::Connection& connection() const;

  Manager& manager_;
  abi::QpType type_;
  abi::CmId handle_;
  EventChannel* channel_ = nullptr;
  State state_ = State::kIdle;
  device::Port* local_port_ = nullptr;
  /// An id that a connect request has brought has its listener's port here, but does not reserve it.
  Binding binding_;
  Resolution resolution_;
  abi::SocketAddress remote_;
  cm::PathRecord path_;
  cm::IbCmIdPtr ib_id_;
  /// A passive id gets no events until the program has accepted, since librdmacm cannot tell whose they are.
  bool awaits_accept_ = false;
  bool has_disconnected_ = false;
  wire::Qpn qpn_{};

  std::uint8_t type_of_service_ = 0;
  std::optional<std::uint8_t> ack_timeout_;
  std::optional<bool> own_family_only_;

  std::uint32_t backlog_ = 0;
  std::uint32_t unread_requests_ = 0;
  std::set<abi::CmGroup> groups_;
};

}  // namespace rocemu::rdmacm
