// An id's life, and its part in connections. The rest is in id_addresses.cpp.
#include "emulator/core/rdmacm/id.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/rdmacm/event_channel.hpp"

namespace rocemu::rdmacm {
namespace {

using abi::ErrnoError;

constexpr std::size_t kHeaderSize = wire::IpServiceHeader::kSize;

abi::QpType qp_type_for(abi::PortSpace port_space, abi::QpType asked) {
  switch (port_space) {
    case abi::PortSpace::kTcp: return abi::QpType::kRc;
    case abi::PortSpace::kUdp: return abi::QpType::kUd;
    case abi::PortSpace::kIb:
      if (asked < abi::QpType::kRc || asked > abi::QpType::kUd)
        throw ErrnoError{EOPNOTSUPP, "qp_type must be RC, UC or UD"};
      return asked;
  }
  throw ErrnoError{EPROTONOSUPPORT, "the port space must be RDMA_PS_TCP, RDMA_PS_UDP or RDMA_PS_IB"};
}

}  // namespace

Id::Id(Manager& service, abi::PortSpace port_space, abi::QpType type)
    : service_{service},
      type_{qp_type_for(port_space, type)},
      handle_{service.enrol(*this)},
      binding_{.service = {.port_space = static_cast<std::uint16_t>(port_space)}} {}

Id::~Id() {
  service_.ports_.remove(binding_);
  service_.strike_off(handle_);
}

void Id::check_alive() const {
  if (state_ == State::kRemoved) throw ErrnoError{ENXIO, "the id's device has been removed"};
}

void Id::lose(const device::Port& local_port) {
  if (local_port_ != &local_port) return;
  exchange_.reset();
  service_.ports_.remove(binding_);
  binding_.listener = nullptr;
  local_port_ = nullptr;
  state_ = State::kRemoved;
  report({.type = abi::CmEventType::kDeviceRemoval});
}

void Id::report(abi::CmEvent event) {
  if (awaits_accept_) return;
  event.id = handle_;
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

void Id::require(bool holds, const char* complaint) {
  if (!holds) throw ErrnoError{EINVAL, complaint};
}

cm::Exchange& Id::exchange() const {
  require(exchange_ != nullptr, "the id has neither connected nor come with a connect request");
  return *exchange_;
}

cm::Connection& Id::connection() const {
  cm::Connection* connection = exchange().as_connection();
  if (connection == nullptr) throw ErrnoError{EINVAL, "a datagram id has no connection"};
  return *connection;
}

abi::Done Id::serve(const abi::Listen& request) {
  if (state_ == State::kIdle) bind(kWildcardV4, 0);
  require(state_ == State::kBound, "the id is already in use");
  service_.ports_.make_exclusive(binding_);
  binding_.listener = this;
  binding_.may_listen_soon = false;
  backlog_ = request.backlog == 0 ? abi::kMaxBacklog : std::min(request.backlog, abi::kMaxBacklog);
  state_ = State::kListening;
  for (device::Port* local_port : service_.local_ports_) local_port->cm().offer_early_requests();
  return {};
}

cm::Acceptor::Verdict Id::admit(device::Port& local_port, const wire::IpServiceHeader& header,
                                const cm::Call& call, const cm::Acceptor::Open& open) {
  if (local_port_ != nullptr && local_port_ != &local_port) return cm::Acceptor::Verdict::kNoSuchService;
  if (call.type != type_) return cm::Acceptor::Verdict::kWrongTransport;
  if (unread_requests_ == backlog_) return cm::Acceptor::Verdict::kBacklogFull;

  auto id = std::make_unique<Id>(service_, abi::PortSpace{binding_.service.port_space}, type_);
  id->state_ = State::kCalling;
  id->awaits_accept_ = true;
  id->local_port_ = &local_port;
  id->binding_ = {.service = binding_.service, .address = header.destination};
  service_.ports_.add_admitted(id->binding_);
  id->remote_ = {.address = call.path.vector.destination, .port = header.source_port, .is_set = 1};
  id->path_ = call.path;
  id->exchange_ = open(*id);

  const Bytes private_data = cm::private_data_of(call.parameters).subspan(kHeaderSize);
  const abi::CmEvent event{.type = abi::CmEventType::kConnectRequest,
                           .id = handle_,
                           .new_id = id->handle(),
                           .parameters = cm::with_private_data(call.parameters, private_data)};
  ++unread_requests_;
  channel_->observe(*id, event);
  channel_->post(event, std::move(id));
  return cm::Acceptor::Verdict::kAdmitted;
}

abi::Done Id::serve(const abi::Connect& request) {
  require(state_ == State::kRouteResolved, "the id needs a resolved route, and can connect only once");
  const std::size_t room = type_ == abi::QpType::kUd ? sizeof(wire::SidrRequest::private_data)
                                                     : sizeof(wire::ConnectRequest::private_data);
  cm::check_private_size(request.parameters, room - kHeaderSize);

  cm::Call call{.service_id = wire::IpService{binding_.service.port_space, remote_.port}.id(),
                .type = type_,
                .path = path_,
                .parameters = request.parameters};
  const MutableBytes private_data = call.parameters.private_data;
  wire::IpServiceHeader{
      .source_port = binding_.service.port, .source = binding_.address, .destination = {remote_.address}}
      .write(private_data);
  copy_bytes(cm::private_data_of(request.parameters), private_data.subspan(kHeaderSize));
  call.parameters.private_size += kHeaderSize;

  exchange_ = local_port_->cm().call(call, *this);
  state_ = State::kCalling;
  return {};
}

abi::Done Id::serve(const abi::Accept& request) {
  abi::CmParameters parameters = request.parameters;
  parameters.qkey = kDatagramQkey;
  try {
    exchange().accept(parameters);
  } catch (const ErrnoError&) {
    // librdmacm now puts the QP into the error state, so the caller must not be left waiting.
    if (awaits_accept_ && exchange().awaits_answer()) exchange().reject(wire::RejectReason::kRefused, {});
    throw;
  }
  awaits_accept_ = false;
  return {};
}

abi::Done Id::serve(const abi::Reject& request) {
  const auto reason =
      request.reason == 0 ? wire::RejectReason::kRefused : static_cast<wire::RejectReason>(request.reason);
  require(reason == wire::RejectReason::kRefused || reason == wire::RejectReason::kVendorOptionNotSupported,
          "a program may reject only with reason 28 or 35");
  exchange().reject(reason, request.parameters);
  return {};
}

abi::Done Id::serve(const abi::NotifyEstablished& /*request*/) {
  if (connection().is_established()) throw ErrnoError{EISCONN, "the connection is already established"};
  require(connection().establish(), "the id has not accepted a connection");
  return {};
}

abi::Done Id::serve(const abi::Disconnect& /*request*/) {
  if (cm::Connection* connection = exchange().as_connection()) connection->disconnect();
  return {};
}

abi::PlanQpState::Reply Id::serve(const abi::PlanQpState& request) const {
  using enum abi::QpAttribute;
  require(local_port_ != nullptr, "the id has no device yet");
  if (type_ == abi::QpType::kUd || !exchange_) {
    return {.mask = {kState, kPkeyIndex, kPort, type_ == abi::QpType::kUd ? kQkey : kAccess},
            .attributes = {.state = request.state, .qkey = kDatagramQkey, .port = local_port_->number}};
  }
  abi::PlanQpState::Reply plan = connection().plan(request.state);
  if (ack_timeout_) plan.attributes.timeout = *ack_timeout_;
  return plan;
}

}  // namespace rocemu::rdmacm
