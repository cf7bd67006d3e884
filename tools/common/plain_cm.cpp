#include "tools/common/plain_cm.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tools/common/waiting.hpp"

namespace rocemu::clients {
namespace {

constexpr int kResolveTimeoutMs = 5000;
constexpr int kBacklog = 16;
// Reasons in a REJ message.
constexpr int kInvalidServiceId = 8;
constexpr int kConsumerReject = 28;

std::string errno_text(int error) { return std::generic_category().message(error); }

std::string why_unusable(int error) {
  return error == ENODEV || error == EADDRNOTAVAIL ? "no RDMA device has that address" : errno_text(error);
}

rdma_conn_param connection_parameters(ibv_context* context, std::span<const std::byte> private_data,
                                      const ConnectionLimits& limits) {
  ibv_device_attr device{};
  check(ibv_query_device(context, &device), "ibv_query_device");
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(private_data.size()),
          .responder_resources =
              static_cast<std::uint8_t>(std::min(device.max_qp_rd_atom, limits.reads_and_atomics)),
          .initiator_depth =
              static_cast<std::uint8_t>(std::min(device.max_qp_init_rd_atom, limits.reads_and_atomics)),
          .retry_count = limits.retry_count,
          .rnr_retry_count = limits.rnr_retry_count};
}

}  // namespace

Address::Address(std::string host, std::uint16_t port) : host_{std::move(host)}, port_{port} {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host_.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    throw UsageError{fmt::format("'{}' is not an IPv4 or IPv6 address", host_)};
  }
  std::memcpy(&storage_, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
}

std::span<const std::byte> Address::ip() const {
  const auto bytes = std::as_bytes(std::span{&storage_, 1});
  return is_ipv6() ? bytes.subspan(offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr))
                   : bytes.subspan(offsetof(sockaddr_in, sin_addr), sizeof(in_addr));
}

std::string Address::name() const { return port_ == 0 ? host_ : fmt::format("{} port {}", host_, port_); }

void CmDeleter::operator()(rdma_cm_id* id) const {
  if (id->qp != nullptr) {
    rdma_disconnect(id);  // Fails harmlessly if there is no connection.
    rdma_destroy_qp(id);
  }
  rdma_destroy_id(id);
}

bool AckedCmEvent::found_no_listener() const {
  return type == RDMA_CM_EVENT_REJECTED && status == kInvalidServiceId;
}

std::string AckedCmEvent::failure() const {
  if (found_no_listener()) return "nobody listens there";
  switch (type) {
    case RDMA_CM_EVENT_REJECTED:
      return status == kConsumerReject ? "the peer refused" : fmt::format("rejected with reason {}", status);
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR: return "no RDMA device reaches that address";
    case RDMA_CM_EVENT_UNREACHABLE: return "the peer does not answer";
    case RDMA_CM_EVENT_DISCONNECTED: return "the peer disconnected";
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return "the device was removed";
    default: return fmt::format("{} with status {}", rdma_event_str(type), status);
  }
}

CmEventChannel::CmEventChannel(rdma_port_space port_space)
    : channel_{rdma_create_event_channel()}, port_space_{port_space} {
  if (!channel_) throw UsageError{"there is no RDMA device: rdma_create_event_channel: " + errno_text(errno)};
  make_nonblocking(channel_->fd);
}

OwnedCmId CmEventChannel::create_id() {
  rdma_cm_id* id = nullptr;
  check_cm(rdma_create_id(channel_.get(), &id, nullptr, port_space_), "rdma_create_id");
  return OwnedCmId{id};
}

OwnedCmId CmEventChannel::listen(Address local) {
  OwnedCmId id = create_id();
  if (rdma_bind_addr(id.get(), local.raw()) != 0 || rdma_listen(id.get(), kBacklog) != 0) {
    const int error = errno;
    // Linux also gives this one when a listener on all addresses has the port, as its own RDS does.
    const char* doubt = error == EADDRNOTAVAIL ? ", or the port is taken" : "";
    throw UsageError{fmt::format("cannot listen on {}: {}{}", local.name(), why_unusable(error), doubt)};
  }
  return id;
}

OwnedCmId CmEventChannel::resolve(std::optional<Address> local, Address remote) {
  if (local && local->is_ipv6() != remote.is_ipv6())
    throw UsageError{"one address is IPv4 and the other IPv6"};
  OwnedCmId id = create_id();
  if (local && rdma_bind_addr(id.get(), local->raw()) != 0) {
    const std::string reason = why_unusable(errno);
    throw UsageError{fmt::format("cannot connect from {}: {}", local->name(), reason)};
  }
  if (rdma_resolve_addr(id.get(), local ? local->raw() : nullptr, remote.raw(), kResolveTimeoutMs) != 0) {
    const std::string reason = errno_text(errno);
    throw UsageError{fmt::format("cannot reach {}: {}", remote.name(), reason)};
  }
  return id;
}

std::optional<AckedCmEvent> CmEventChannel::next_event() {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_.get(), &event) != 0) {
    if (errno != EAGAIN) check(errno, "rdma_get_cm_event");
    return std::nullopt;
  }
  const rdma_conn_param& offered = event->param.conn;
  const auto* data = static_cast<const std::byte*>(offered.private_data);
  AckedCmEvent copy{.type = event->event,
                    .status = event->status,
                    .id = event->id,
                    .request = OwnedCmId{event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id : nullptr},
                    .private_data = {data, data + (data == nullptr ? 0 : offered.private_data_len)},
                    .responder_resources = offered.responder_resources,
                    .initiator_depth = offered.initiator_depth};
  rdma_ack_cm_event(event);
  return copy;
}

void resolve_route(rdma_cm_id* id) {
  check_cm(rdma_resolve_route(id, kResolveTimeoutMs), "rdma_resolve_route");
}

void request_connection(rdma_cm_id* id, std::span<const std::byte> private_data,
                        const ConnectionLimits& limits) {
  rdma_conn_param parameters = connection_parameters(id->verbs, private_data, limits);
  check_cm(rdma_connect(id, &parameters), "rdma_connect");
}

void accept_connection(const AckedCmEvent& request, std::span<const std::byte> private_data,
                       const ConnectionLimits& limits) {
  rdma_conn_param parameters = connection_parameters(request.id->verbs, private_data, limits);
  parameters.responder_resources = std::min(parameters.responder_resources, request.responder_resources);
  parameters.initiator_depth = std::min(parameters.initiator_depth, request.initiator_depth);
  check_cm(rdma_accept(request.id, &parameters), "rdma_accept");
}

}  // namespace rocemu::clients
