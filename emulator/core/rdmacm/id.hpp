// One rdma_cm_id: a socket-like name for a listener, a connection, or the end of a datagram service.
#pragma once

#include <set>

#include "emulator/core/rdmacm/manager.hpp"

namespace rocemu::rdmacm {

class EventChannel;

/// Every request is untrusted. One that cannot be served throws a refusal.
class Id final : public cm::Owner {
 public:
  /// What Linux gives every datagram service and multicast group.
  static constexpr std::uint32_t kDatagramQkey = 0x0123'4567;

  Id(Manager& service, abi::PortSpace port_space, abi::QpType type);
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  ~Id() override;

  abi::CmId handle() const { return handle_; }
  /// Null until the connect request that brings this id has been read.
  EventChannel* channel() const { return channel_; }
  const Binding& binding() const { return binding_; }
  bool is_datagram() const { return type_ == abi::QpType::kUd; }
  /// Null while it has no device.
  const device::Port* local_port() const { return local_port_; }
  /// Also while that is still being resolved.
  const abi::SocketAddress& peer() const { return remote_.is_set != 0 ? remote_ : resolution_.destination; }
  cm::RetryStatus retry_status() const { return exchange_ ? exchange_->retry_status() : cm::RetryStatus{}; }
  /// Throws a refusal once the id's device is removed. From then on it can only be destroyed.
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
    /// From the request on, however it ends.
    kCalling,
    kRemoved,
  };

  struct Resolution {
    device::Port* local_port = nullptr;
    abi::SocketAddress destination;
    Time timeout{};
    Time deadline = kNever;
  };

  /// For a listener.
  cm::Acceptor::Verdict admit(device::Port& local_port, const wire::IpServiceHeader& header,
                              const cm::Call& call, const cm::Acceptor::Open& open);
  void lose(const device::Port& local_port);

  /// False while the neighbour may still answer. With no time, no timeout can pass.
  bool finish_resolving(std::optional<Time> now);

  void bind(const wire::IpAddress& address, std::uint16_t port);
  abi::AddressVector vector_to(const wire::IpAddress& destination) const;
  static void require(bool holds, const char* complaint);
  /// For the requests that make an event by themselves.
  void require_room_for_event() const;
  cm::Exchange& exchange() const;
  cm::Connection& connection() const;

  Manager& service_;
  abi::QpType type_;
  abi::CmId handle_;
  EventChannel* channel_ = nullptr;
  State state_ = State::kIdle;
  device::Port* local_port_ = nullptr;
  /// An id that a request has brought has its listener's address and port here, but does not hold them.
  Binding binding_;
  Resolution resolution_;
  abi::SocketAddress remote_;
  cm::Path path_;
  cm::Lease exchange_;
  /// librdmacm cannot tell whose events they are until the program has accepted.
  bool awaits_accept_ = false;

  std::uint8_t type_of_service_ = 0;
  std::optional<std::uint8_t> ack_timeout_;
  std::optional<bool> own_family_only_;

  std::uint32_t backlog_ = 0;
  std::uint32_t unread_requests_ = 0;
  std::set<abi::CmGroup> groups_;
};

}  // namespace rocemu::rdmacm
