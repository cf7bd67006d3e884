// rdma_cm on a real device, with the test as the connection manager at the other end.
#pragma once

#include "tests/core/script.hpp"
#include "tests/support/cm_user.hpp"
#include "tests/support/frames.hpp"

namespace rocemu::test {

using abi::CmEventType;
using wire::CommId;
using wire::RejectReason;
using wire::serialize;

inline constexpr std::uint16_t kServicePort = 7174;
inline constexpr CommId kPeerId{0xABCD};
/// The durations for the timeout exponents 20 and 17.
inline constexpr Time kRetryInterval{4'294'967'296};
inline constexpr Time kTimeWait{536'870'912};

class CmScript {
 public:
  static wire::Route peer_route() {
    const auto& ports = Host::network().ports();
    return {.source_mac = ports[1].mac,
            .destination_mac = ports[0].mac,
            .source = ports[1].ips.front(),
            .destination = ports[0].ips.front(),
            .hop_limit = 64};
  }

  static wire::ConnectRequest request(CommId sender = kPeerId, wire::Qpn qpn = kPeerQpn) {
    const wire::Route route = peer_route();
    wire::ConnectRequest request{
        .sender = sender,
        .service_id = wire::IpService{0x106, kServicePort}.id(),
        .qpn = qpn,
        .responder_resources = 2,
        .initiator_depth = 200,
        .starting_psn = wire::Psn{500},
        .local_response_timeout = 20,
        .retry_count = 5,
        .mtu_code = 3,
        .rnr_retry = 4,
        .max_cm_retries = 3,
        .path = {.local = route.source, .remote = route.destination, .ack_timeout = 17}};
    wire::IpServiceHeader{.source_port = 1234, .source = route.source, .destination = route.destination}
        .write(request.private_data);
    return request;
  }

  static wire::SidrRequest sidr_request(CommId sender, std::uint16_t port) {
    const wire::Route route = peer_route();
    wire::SidrRequest request{
        .sender = sender,
        .service_id = wire::IpService{static_cast<std::uint16_t>(abi::PortSpace::kUdp), port}.id()};
    wire::IpServiceHeader{.source_port = 1234, .source = route.source, .destination = route.destination}
        .write(request.private_data);
    return request;
  }

  void inject_payload(Bytes payload, const wire::Route& route = peer_route(),
                      std::uint32_t qkey = wire::kManagementQkey) {
    inject_packet(route,
                  {.bth = {.opcode = {wire::Service::kUd, kSendOnly}, .dest_qp = wire::kManagementQp},
                   .deth = {.qkey = qkey, .source_qp = wire::kManagementQp}},
                  payload);
  }

  void inject_packet(const wire::Route& route, const wire::TransportHeaders& headers, Bytes payload = {}) {
    const std::vector<std::byte> frame = build_frame(route, headers, payload);
    host.receive(std::array{Bytes{frame}}, now_);
  }

  void inject(const wire::CmMessage& message, std::uint64_t transaction = 1) {
    inject_payload(serialize({.transaction = transaction, .message = message}));
  }

  /// Timers fire in order, each at its own time.
  void advance(Time duration) {
    const Time end = now_ + duration;
    for (collect(); host.device.next_deadline() <= end; collect()) {
      now_ = host.device.next_deadline();
      host.device.expire(now_);
    }
    now_ = end;
  }

  template <typename Message>
  Message expect() {
    collect();
    REQUIRE_FALSE(sent_.empty());
    const wire::Mad mad = sent_.front();
    sent_.pop_front();
    last_transaction = mad.transaction;
    REQUIRE(std::holds_alternative<Message>(mad.message));
    return std::get<Message>(mad.message);
  }

  void expect_silence(Time duration = {}) {
    advance(duration);
    REQUIRE(sent_.empty());
    REQUIRE(user.channel.unread() == 0);
  }

  abi::CmEvent expect_event(CmEventType type, int status = 0) {
    const abi::CmEvent event = user.channel.take_event().value();
    REQUIRE(std::pair{event.type, event.status} == std::pair{type, status});
    return event;
  }

  /// Returns an id that has sent its REQ or SIDR_REQ.
  rdmacm::Id& send_req(abi::PortSpace port_space = abi::PortSpace::kTcp) {
    rdmacm::Id& id = user.resolve(port_space, peer_route().source, kServicePort);
    expect_event(CmEventType::kAddressResolved);
    expect_event(CmEventType::kRouteResolved);
    id.serve(abi::Connect{.parameters = {.qpn = raw(qp.qpn), .retry_count = 6}});
    return id;
  }

  /// Returns the id that the peer's REQ has brought.
  rdmacm::Id& receive_req() {
    user.listen(abi::PortSpace::kTcp, kServicePort);
    inject(request());
    return *user.service.find(expect_event(CmEventType::kConnectRequest).new_id);
  }

  wire::ConnectReply accept(rdmacm::Id& id) {
    id.serve(abi::Accept{.parameters = {.qpn = raw(qp.qpn)}});
    return expect<wire::ConnectReply>();
  }

  /// Returns our side's communication id.
  CommId establish(rdmacm::Id& id) {
    const CommId ours = accept(id).sender;
    inject(wire::ReadyToUse{.sender = kPeerId, .receiver = ours});
    expect_event(CmEventType::kEstablished);
    return ours;
  }

  std::uint64_t count(Counter counter) const { return host.device.counters()[counter]; }

  Host host{0, 4096};
  CmUser user{host};
  Cq cq = host.create_cq(4);
  Qp qp = host.create_qp(QpType::kRc, cq, 1);
  std::uint64_t last_transaction = 0;

 private:
  void collect() {
    while (host.wants_to_transmit()) {
      for (const auto& frame : host.transmit(now_)) {
        wire::Packet packet;
        REQUIRE_FALSE(parse(frame, packet));
        if (packet.headers.bth.dest_qp != wire::kManagementQp) continue;
        REQUIRE(packet.headers.deth == wire::Deth{wire::kManagementQkey, wire::kManagementQp});
        REQUIRE_FALSE(parse_mad(packet.payload, sent_.emplace_back()));
      }
    }
  }

  Time now_{};
  std::deque<wire::Mad> sent_;
};

}  // namespace rocemu::test
