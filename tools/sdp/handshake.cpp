#include "tools/sdp/handshake.hpp"

#include "tools/sdp/greeting.hpp"
#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {
namespace {

/// Credits ensure that every send finds a receive, so an RNR NAK is a failure.
constexpr ConnectionLimits kLimits{.reads_and_atomics = kReadDepth, .retry_count = 5, .rnr_retry_count = 0};

}  // namespace

SdpHandshake::SdpHandshake(const HandshakeSettings& settings)
    : settings_{settings}, channel_{static_cast<rdma_port_space>(wire::kSdpPortSpace)} {}

std::unique_ptr<SdpEndpoint> SdpHandshake::accept(const Address& local) {
  OwnedCmId listener = channel_.listen(local);
  AckedCmEvent request = await(RDMA_CM_EVENT_CONNECT_REQUEST, Clock::time_point::max(), "cannot listen");
  listener.reset();
  // If this throws, the request's id is destroyed, which rejects it.
  const wire::SdpHello hello = read_greeting(wire::SdpMid::kHello, request.private_data);
  set_ack_timeout(request.id);
  auto endpoint = std::make_unique<SdpEndpoint>(std::move(request.request), settings_.stream);
  accept_connection(request, endpoint->stream().greeting(wire::SdpMid::kHelloAck), kLimits);
  await(RDMA_CM_EVENT_ESTABLISHED, Clock::now() + settings_.timeout, "cannot accept the connection");
  endpoint->stream().start(hello, stream_time());
  return endpoint;
}

std::unique_ptr<SdpEndpoint> SdpHandshake::connect(const std::optional<Address>& local,
                                                   const Address& remote) {
  const Clock::time_point deadline = Clock::now() + settings_.timeout;
  const std::string doing = "cannot connect to " + remote.name();
  OwnedCmId id = channel_.resolve(local, remote);
  await(RDMA_CM_EVENT_ADDR_RESOLVED, deadline, doing);
  set_ack_timeout(id.get());
  resolve_route(id.get());
  await(RDMA_CM_EVENT_ROUTE_RESOLVED, deadline, doing);
  auto endpoint = std::make_unique<SdpEndpoint>(std::move(id), settings_.stream);
  request_connection(endpoint->id(), endpoint->stream().greeting(wire::SdpMid::kHello), kLimits);
  const AckedCmEvent reply = await(RDMA_CM_EVENT_ESTABLISHED, deadline, doing);
  endpoint->stream().start(read_greeting(wire::SdpMid::kHelloAck, reply.private_data), stream_time());
  return endpoint;
}

AckedCmEvent SdpHandshake::await(rdma_cm_event_type type, Clock::time_point deadline,
                                 std::string_view doing) {
  for (;;) {
    if (std::optional<AckedCmEvent> event = channel_.next_event()) {
      if (event->type != type) throw StreamError{"{}: {}", doing, event->failure()};
      return std::move(*event);
    }
    if (Clock::now() >= deadline)
      throw StreamError{"{}: no answer for {} s", doing, settings_.timeout.count()};
    await_readable({channel_.descriptor()}, deadline);
  }
}

void SdpHandshake::set_ack_timeout(rdma_cm_id* id) const {
  if (auto timeout = settings_.ack_timeout) {
    check_cm(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &*timeout, sizeof *timeout),
             "cannot set --ack-timeout");
  }
}

}  // namespace rocemu::clients::sdp
