// An id's options, addresses, route and multicast groups.
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/rdmacm/event_channel.hpp"
#include "wire/format.hpp"

namespace rocemu::rdmacm {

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
  // Programs that read the address of a device's interface find that of `lo`. But libfabric binds it with no
  // port to learn whether it has a device, and would then offer no other.
  const bool is_probe =
      request.address.port == 0 && abi::PortSpace{binding_.service.port_space} == abi::PortSpace::kTcp;
  if (is_loopback(address) && !is_probe) local_port_ = service_.port_on_loopback(address);
  binding_.may_listen_soon = true;
  return {};
}

void Id::bind(const wire::IpAddress& address, std::uint16_t port) {
  device::Port* local_port = service_.port_with(address);
  if (local_port == nullptr && !is_any(address))
    throw abi::ErrnoError{EADDRNOTAVAIL, fmt::format("no device has the address {}", address)};
  binding_.service.port = port;
  binding_.address = address;
  binding_.own_family_only = own_family_only_.value_or(address.is_v4());
  service_.ports_.add(binding_);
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

  if (is_any(destination)) destination = service_.first_address_like(destination).value_or(destination);
  const std::string_view scope{request.scope.begin(), std::ranges::find(request.scope, '\0')};
  resolution_ = {.local_port = local_port_ != nullptr ? local_port_ : service_.port_for(destination, scope),
                 .destination = {.address = destination.gid, .port = request.destination.port, .is_set = 1},
                 .timeout = std::chrono::milliseconds{request.timeout_ms}};
  binding_.may_listen_soon = false;
  state_ = State::kResolvingAddress;
  if (!finish_resolving(std::nullopt)) service_.resolving_.insert(handle_);
  return {};
}

bool Id::finish_resolving(std::optional<Time> now) {
  if (state_ != State::kResolvingAddress) return true;
  const wire::IpAddress destination{resolution_.destination.address};
  const wire::Reachability reach =
      resolution_.local_port != nullptr
          ? service_.reach(*resolution_.local_port, destination, binding_.address)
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
  require(state_ == State::kAddressResolved, "the id needs a resolved address, and has only one route");
  require_room_for_event();
  const wire::IpAddress destination{remote_.address};
  if (service_.reach(*local_port_, destination, binding_.address) == wire::Reachability::kUnreachable) {
    report({.type = abi::CmEventType::kRouteError, .status = -EHOSTUNREACH});
    return {};
  }
  path_ = {.vector = vector_to(destination),
           .mtu = local_port_->mtu,
           .ack_timeout = ack_timeout_.value_or(cm::kDefaultAckTimeout)};
  // Each connection gets its own UDP source port, so that switches spread them. Zero would mean "none".
  path_.vector.flow_label = 1 + (service_.random_() % wire::kFlowLabelMask);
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
  require(address.is_multicast(), "the address is no multicast address");
  require(address.is_v4() == binding_.address.is_v4(), "the group and the id's address differ in IP version");
  if (groups_.size() == abi::kMaxGroups) throw abi::ErrnoError{ENOMEM, "the id has joined too many groups"};
  require_room_for_event();

  abi::CmGroup group{};
  while (group == abi::CmGroup::kNone || groups_.contains(group))
    group = abi::CmGroup{++service_.last_group_};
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

void Id::require_room_for_event() const {
  if (channel_->unread() >= abi::kMaxCmIds)
    throw abi::ErrnoError{ENOMEM, "the channel has too many unread events"};
}

}  // namespace rocemu::rdmacm
