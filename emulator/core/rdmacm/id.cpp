#include "emulator/core/rdmacm/id.hpp"

#include <algorithm>
#include <memory>
#include <string_view>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/cm/connection.hpp"
#include "emulator/core/rdmacm/event_channel.hpp"
#include "emulator/core/rdmacm/request_header.hpp"
#include "emulator/core/transport/routing.hpp"
#include "wire/format.hpp"

namespace rocemu::rdmacm {
namespace {

using abi::ErrnoError;

abi::QpType qp_type_for(abi::PortSpace port_space, abi::QpType asked) {
  switch (port_space) {
    case abi::PortSpace::kSdp:
    case abi::PortSpace::kTcp: return abi::QpType::kRc;
    case abi::PortSpace::kUdp: return abi::QpType::kUd;
    case abi::PortSpace::kIb:
      if (asked < abi::QpType::kRc || asked > abi::QpType::kUd)
        throw ErrnoError{EOPNOTSUPP, "qp_type must be RC, UC or UD"};
      return asked;
  }
  throw ErrnoError{EPROTONOSUPPORT,
                   "the port space must be RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, or 1 for SDP"};
}

}  // namespace

Id::Id(Manager& manager, abi::PortSpace port_space, abi::QpType type)
    : manager_{manager},
      type_{qp_type_for(port_space, type)},
      handle_{manager.register_id(*this)},
      binding_{.service = {.port_space = static_cast<std::uint16_t>(port_space)}} {}

Id::~Id() {
  manager_.ports_.remove(binding_);
  manager_.unregister_id(handle_);
}

std::string_view Id::state_name() const {
  switch (state_) {
    case State::kIdle: return "IDLE";
    case State::kBound: return "ADDR_BOUND";
    case State::kListening: return "LISTEN";
    case State::kResolvingAddress: return "ADDR_QUERY";
    case State::kAddressResolved: return "ADDR_RESOLVED";
    case State::kRouteResolved: return "ROUTE_RESOLVED";
    case State::kConnecting: return has_disconnected_ ? "DISCONNECT" : "CONNECT";
    case State::kRemoved: break;
  }
  return "DEVICE_REMOVAL";
}

void Id::check_alive() const {
  if (state_ == State::kRemoved) throw ErrnoError{ENXIO, "the id's device has been removed"};
}

void Id::on_port_removed(const device::Port& local_port) {
  if (local_port_ != &local_port) return;
  ib_id_.reset();
  manager_.ports_.remove(binding_);
  binding_.listener = nullptr;
  local_port_ = nullptr;
  state_ = State::kRemoved;
  report({.type = abi::CmEventType::kDeviceRemoval});
}

void Id::report(abi::CmEvent event) {
  if (awaits_accept_) return;
  event.id = handle_;
  has_disconnected_ |= event.type == abi::CmEventType::kDisconnected;
  channel_->observe(*this, event);
  channel_->post(event);
}

abi::Done Id::serve(const abi::WriteCmEvent& request) {
  require(is_written(request.type), "event must be RDMA_CM_EVENT_USER");
  require(!awaits_accept_, "an id that a request has brought gets no events until it is accepted");
  require_room_for_event();
  report({.type = request.type, .status = request.status, .argument = request.argument});
  return {};
}

void Id::require(bool holds, const char* message) {
  if (!holds) throw ErrnoError{EINVAL, message};
}

void Id::require_room_for_event() const {
  if (channel_->unread() >= abi::kMaxCmIds)
    throw abi::ErrnoError{ENOMEM, "the channel has too many unread events"};
}

cm::IbCmId& Id::ib_id() const {
  require(ib_id_ != nullptr, "the id has neither connected nor come with a connect request");
  return *ib_id_;
}

cm::Connection& Id::connection() const {
  cm::Connection* connection = ib_id().as_connection();
  if (connection == nullptr) throw ErrnoError{EINVAL, "a datagram id has no connection"};
  return *connection;
}

abi::Done Id::serve(const abi::SetCmOption& request) {
  switch (request.option) {
    using enum abi::SetCmOption::Option;
    case kTypeOfService: type_of_service_ = static_cast<std::uint8_t>(request.value); return {};
    case kAckTimeout:
      require(type_ == abi::QpType::kRc, "only an RC id has an ACK timeout");
      require(request.value <= 31, "the ACK timeout is an exponent from 0 to 31");
      ack_timeout_ = request.value;
      return {};
    case kReuseAddress:
      require(state_ == State::kIdle || (request.value != 0 && state_ != State::kListening),
              "it is too late to change whether the address is reused");
      binding_.reuses_address = request.value != 0;
      return {};
    case kOwnFamilyOnly:
      require(state_ <= State::kBound, "it is too late to restrict the address family");
      own_family_only_ = request.value != 0;
      binding_.own_family_only = request.value != 0;
      return {};
  }
  throw abi::ErrnoError{ENOSYS, "no such option"};
}

abi::Done Id::serve(const abi::BindCmId& request) {
  require(state_ == State::kIdle, "the id is already bound");
  const wire::IpAddress address{request.address.address};
  bind(address, request.address.port);
  // A program that looks up the address of a device's interface finds that of `lo`, so loopback stands for a
  // device. The exception is libfabric, which binds loopback with no port to learn whether that has a device,
  // and would then offer no other.
  const bool is_probe = request.address.port == 0 && port_space() == abi::PortSpace::kTcp;
  if (is_loopback(address) && !is_probe) local_port_ = manager_.port_on_loopback(channel_->view_, address);
  binding_.may_listen_soon = true;
  return {};
}

void Id::bind(const wire::IpAddress& address, std::uint16_t port) {
  // Loopback is a wildcard even if a device has that address, since `serve` decides what it stands for.
  device::Port* local_port = is_any(address) ? nullptr : manager_.port_with(channel_->view_, address);
  if (local_port == nullptr && !is_any(address))
    throw abi::ErrnoError{EADDRNOTAVAIL, fmt::format("no device has the address {}", address)};
  binding_.service.port = port;
  binding_.address = address;
  binding_.devices = local_port != nullptr ? device::DeviceView::of(*local_port) : channel_->view_;
  binding_.own_family_only = own_family_only_.value_or(address.is_v4());
  manager_.ports_.add(binding_);
  local_port_ = local_port;
  state_ = State::kBound;
}

abi::Done Id::serve(const abi::ResolveAddress& request) {
  require(state_ <= State::kBound, "the id is already in use");
  require_room_for_event();
  wire::IpAddress destination{request.destination.address};
  wire::IpAddress source = binding_.address;
  if (state_ == State::kIdle)
    source =
        request.source.is_set != 0 ? wire::IpAddress{request.source.address} : wildcard_like(destination);
  require(source.is_v4() == destination.is_v4(), "the source and the destination differ in IP version");
  if (state_ == State::kIdle) bind(source, request.source.port);

  if (is_any(destination))
    destination = manager_.first_address_like(channel_->view_, destination).value_or(destination);
  const std::string_view scope{request.scope.begin(), std::ranges::find(request.scope, '\0')};
  resolution_ = {.local_port = local_port_ != nullptr
                                   ? local_port_
                                   : manager_.port_for(channel_->view_, destination, scope),
                 .destination = {.address = destination.gid, .port = request.destination.port, .is_set = 1},
                 .timeout = std::chrono::milliseconds{request.timeout_ms}};
  binding_.may_listen_soon = false;
  state_ = State::kResolvingAddress;
  if (!finish_resolving(std::nullopt)) manager_.resolving_.insert(handle_);
  return {};
}

bool Id::finish_resolving(std::optional<Time> now) {
  if (state_ != State::kResolvingAddress) return true;
  const wire::IpAddress destination{resolution_.destination.address};
  const wire::Reachability reach =
      resolution_.local_port != nullptr
          ? manager_.reach(*resolution_.local_port, destination, binding_.address)
          : wire::Reachability::kUnreachable;
  if (now) resolution_.deadline = std::min(resolution_.deadline, *now + resolution_.timeout);
  if (reach == wire::Reachability::kResolving && now < resolution_.deadline) return false;
  if (reach != wire::Reachability::kReachable) {
    state_ = State::kBound;
    report({.type = abi::CmEventType::kAddressError,
            .status = reach == wire::Reachability::kResolving ? -ETIMEDOUT : -EHOSTUNREACH});
    return true;
  }
  local_port_ = resolution_.local_port;
  if (is_any(binding_.address))
    binding_.address = local_port_->address_like(destination).value_or(binding_.address);
  remote_ = resolution_.destination;
  path_.vector = vector_to(destination);
  state_ = State::kAddressResolved;
  report({.type = abi::CmEventType::kAddressResolved});
  return true;
}

abi::Done Id::serve(const abi::ResolveRoute& /*request*/) {
  require(state_ == State::kAddressResolved,
          "the id needs a resolved address, and can resolve its route only once");
  require_room_for_event();
  const wire::IpAddress destination{remote_.address};
  if (manager_.reach(*local_port_, destination, binding_.address) == wire::Reachability::kUnreachable) {
    report({.type = abi::CmEventType::kRouteError, .status = -EHOSTUNREACH});
    return {};
  }
  path_ = {.vector = vector_to(destination),
           .mtu = local_port_->mtu,
           .ack_timeout = ack_timeout_.value_or(cm::kDefaultAckTimeout)};
  // Each connection gets its own UDP source port, so that switches spread them. Zero would mean "none".
  path_.vector.flow_label = 1 + (manager_.random_() % wire::kFlowLabelMask);
  state_ = State::kRouteResolved;
  report({.type = abi::CmEventType::kRouteResolved});
  return {};
}

abi::AddressVector Id::vector_to(const wire::IpAddress& destination) const {
  const wire::IpAddress& bound = binding_.address;
  return {.destination = destination.gid,
          .source_index = local_port_->index_of(
              is_any(bound) ? local_port_->address_like(destination).value_or(bound) : bound),
          .hop_limit = transport::kDefaultHopLimit,
          .traffic_class = type_of_service_,
          .port = local_port_->number};
}

abi::QueryCmId::Reply Id::serve(const abi::QueryCmId& /*request*/) const {
  const std::uint16_t is_bound = state_ != State::kIdle ? 1 : 0;
  return {.guid = local_port_ != nullptr ? local_port_->guid() : 0,
          .local = {.address = binding_.address.gid, .port = binding_.service.port, .is_set = is_bound},
          .remote = remote_,
          .path = path_.vector,
          .mtu = path_.mtu,
          .ack_timeout = path_.ack_timeout,
          .port = local_port_ != nullptr ? local_port_->number : 0U};
}

// On Ethernet a join only tells the program where to send. Attaching a QP is what makes the port listen.
abi::JoinGroup::Reply Id::serve(const abi::JoinGroup& request) {
  const wire::IpAddress address{request.address};
  require(type_ == abi::QpType::kUd, "only a datagram id can join a group");
  require(local_port_ != nullptr && (state_ == State::kBound || state_ == State::kAddressResolved),
          "the id must be bound to a device, or have a resolved address");
  require(address.is_multicast(), "the address is not a multicast address");
  require(address.is_v4() == binding_.address.is_v4(), "the group and the id's address differ in IP version");
  if (groups_.size() == abi::kMaxGroups) throw abi::ErrnoError{ENOMEM, "the id has joined too many groups"};
  require_room_for_event();

  abi::CmGroup group{};
  while (group == abi::CmGroup::kNone || groups_.contains(group))
    group = abi::CmGroup{++manager_.last_group_};
  groups_.insert(group);
  report({.type = abi::CmEventType::kMulticastJoin,
          .group = group,
          .parameters = {.qpn = raw(wire::kMulticastQp), .qkey = kDatagramQkey},
          .destination = vector_to(address)});
  return {group};
}

void Id::leave(abi::CmGroup group) {
  require(groups_.erase(group) != 0, "the id has not joined that group");
  channel_->extract(handle_, group);
}

abi::Done Id::serve(const abi::Listen& request) {
  if (state_ == State::kIdle) bind(kWildcardV4, 0);
  require(state_ == State::kBound, "the id is already in use");
  manager_.ports_.make_exclusive(binding_);
  binding_.listener = this;
  binding_.may_listen_soon = false;
  backlog_ = request.backlog == 0 ? abi::kMaxBacklog : std::min(request.backlog, abi::kMaxBacklog);
  state_ = State::kListening;
  for (device::Port* local_port : manager_.local_ports_) local_port->cm().retry_early_requests();
  return {};
}

cm::Acceptor::Admission Id::admit(device::Port& local_port, const wire::IpServiceHeader& header,
                                  const cm::ConnectParams& params, const cm::Acceptor::CreateId& create_id) {
  if (local_port_ != nullptr && local_port_ != &local_port) return cm::Acceptor::Admission::kNoSuchService;
  if (params.type != type_) return cm::Acceptor::Admission::kWrongTransport;
  if (unread_requests_ == backlog_) return cm::Acceptor::Admission::kBacklogFull;

  auto id = std::make_unique<Id>(manager_, port_space(), type_);
  id->state_ = State::kConnecting;
  id->awaits_accept_ = true;
  id->local_port_ = &local_port;
  id->binding_ = {.service = binding_.service, .address = header.destination};
  manager_.ports_.add_admitted(id->binding_);
  id->remote_ = {.address = params.path.vector.destination, .port = header.source_port, .is_set = 1};
  id->path_ = params.path;
  id->ib_id_ = create_id(*id);

  const abi::CmEvent event{.type = abi::CmEventType::kConnectRequest,
                           .id = handle_,
                           .new_id = id->handle(),
                           .parameters = without_request_header(params.parameters, port_space())};
  ++unread_requests_;
  channel_->observe(*id, event);
  channel_->post(event, std::move(id));
  return cm::Acceptor::Admission::kAdmitted;
}

abi::Done Id::serve(const abi::Connect& request) {
  require(state_ == State::kRouteResolved, "the id needs a resolved route, and can connect only once");
  const std::size_t room = type_ == abi::QpType::kUd ? sizeof(wire::SidrRequest::private_data)
                                                     : sizeof(wire::ConnectRequest::private_data);
  const wire::IpServiceHeader header{
      .source_port = binding_.service.port, .source = binding_.address, .destination = {remote_.address}};
  const cm::ConnectParams params{
      .service_id = wire::IpService{binding_.service.port_space, remote_.port}.id(),
      .type = type_,
      .path = path_,
      .parameters = with_request_header(request.parameters, port_space(), header, room)};

  ib_id_ = local_port_->cm().connect(params, *this);
  qpn_ = wire::Qpn{request.parameters.qpn};
  state_ = State::kConnecting;
  return {};
}

abi::Done Id::serve(const abi::Accept& request) {
  abi::CmParameters parameters = request.parameters;
  parameters.qkey = kDatagramQkey;
  try {
    ib_id().accept(parameters);
  } catch (const ErrnoError&) {
    // librdmacm reacts by putting the QP into the error state, so the peer must not be left waiting.
    if (awaits_accept_ && ib_id().awaits_accept()) ib_id().reject(wire::RejectReason::kRefused, {});
    throw;
  }
  if (std::exchange(awaits_accept_, false)) qpn_ = wire::Qpn{parameters.qpn};
  return {};
}

abi::Done Id::serve(const abi::Reject& request) {
  const auto reason =
      request.reason == 0 ? wire::RejectReason::kRefused : static_cast<wire::RejectReason>(request.reason);
  require(reason == wire::RejectReason::kRefused || reason == wire::RejectReason::kVendorOptionNotSupported,
          "a program may reject only with reason 28 or 35");
  ib_id().reject(reason, request.parameters);
  return {};
}

abi::Done Id::serve(const abi::NotifyEstablished& /*request*/) {
  if (connection().is_established()) throw ErrnoError{EISCONN, "the connection is already established"};
  require(connection().establish(), "the id has not accepted a connection");
  return {};
}

abi::Done Id::serve(const abi::Disconnect& /*request*/) {
  if (cm::Connection* connection = ib_id().as_connection()) connection->disconnect();
  return {};
}

abi::PlanQpState::Reply Id::serve(const abi::PlanQpState& request) const {
  using enum abi::QpAttribute;
  require(local_port_ != nullptr, "the id has no device yet");
  if (type_ == abi::QpType::kUd || !ib_id_) {
    return {.mask = {kState, kPkeyIndex, kPort, type_ == abi::QpType::kUd ? kQkey : kAccess},
            .attributes = {.state = request.state, .qkey = kDatagramQkey, .port = local_port_->number}};
  }
  abi::PlanQpState::Reply plan = connection().plan(request.state);
  if (ack_timeout_) plan.attributes.timeout = *ack_timeout_;
  return plan;
}

}  // namespace rocemu::rdmacm
