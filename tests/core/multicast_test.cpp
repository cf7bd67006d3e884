// UD multicast, frame by frame.
#include "tests/core/script.hpp"
#include "tests/support/frames.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A datagram to a group goes to the group's MAC address and to the multicast QP") {
  const auto [group, mac] = GENERATE(table<std::string, std::string>(
      {{"239.129.2.3", "01:00:5e:01:02:03"}, {"ff0e::1:8002:3", "33:33:80:02:00:03"}}));
  const wire::IpAddress address = wire::IpAddress::parse(group).value();
  Script s{{.type = QpType::kUd}};
  s.host.post_send(s.qp,
                   {.opcode = SendOpcode::kSend,
                    .remote_qpn = 5,
                    .destination = {.destination = address.gid,
                                    .source_index = static_cast<std::uint8_t>(address.is_v4() ? 0 : 1)}},
                   {});
  const auto frames = s.host.transmit({});
  wire::Packet packet;
  REQUIRE_FALSE(parse(frames.at(0), packet));
  CHECK(std::tuple{describe(packet.route.destination_mac), packet.route.destination,
                   packet.headers.bth.dest_qp} == std::tuple{mac, address, wire::kMulticastQp});
}

TEST_CASE("A group's frame is delivered only if its address, MAC address, QP and transport are all right") {
  Script s{{.type = QpType::kUd}};
  const wire::IpAddress group = wire::IpAddress::parse("239.1.2.3").value();
  s.host.context.serve(abi::AttachToGroup{.qp = s.qp.handle, .group = group.gid});
  s.post_receive(1, {0, 100});
  wire::Route route = s.peer_route();
  route.destination = group;
  route.destination_mac = group.group_mac();
  wire::TransportHeaders headers = s.headers_of({.operation = kSendOnly});
  headers.bth.dest_qp = wire::kMulticastQp;
  const std::vector<std::byte> good = build_frame(route, headers, {});

  Counter reason = Counter::kDropNotJoined;
  SECTION("another group with the same MAC address") {
    route.destination = wire::IpAddress::parse("238.1.2.3").value();
  }
  SECTION("another group's MAC address") {
    route.destination_mac.bytes.back() = std::byte{4};
    reason = Counter::kDropWrongMac;
  }
  SECTION("the port's MAC address") {
    route.destination_mac = s.peer_route().destination_mac;
    reason = Counter::kDropWrongIp;
  }
  SECTION("the member's own QP number") {
    headers.bth.dest_qp = s.qp.qpn;
    reason = Counter::kDropUnknownQp;
  }
  SECTION("RC") {
    headers.bth.opcode = {wire::Service::kRc, kSendOnly};
    reason = Counter::kDropWrongTransport;
  }
  s.inject_bytes(build_frame(route, headers, {}));
  s.expect_no_completion();
  CHECK(s.count(reason) == 1);
  s.inject_bytes(good);
  s.expect_completion(1);
}

TEST_CASE("Both multicast limits can be reached, and a client that leaves gives its groups back") {
  Host host{0, 0};
  const Cq cq = host.create_cq(1);
  const auto attach = [&](const Qp& qp, std::uint32_t group) {
    host.context.serve(
        abi::AttachToGroup{qp.handle, wire::IpAddress::from_halves(0xFF0EULL << 48U, group).gid});
  };
  const Qp first = host.create_qp(QpType::kUd, cq, 1);
  for (std::uint32_t group = 0; group < abi::kMaxGroups; ++group) attach(first, group);
  CHECK_THROWS_WITH(attach(first, abi::kMaxGroups), has_text("limit of 8192 groups"));
  for (std::uint32_t members = 1; members < abi::Limits{}.max_mcast_qp_attach; ++members)
    attach(host.create_qp(QpType::kUd, cq, 1), 0);
  CHECK_THROWS_WITH(attach(host.create_qp(QpType::kUd, cq, 1), 0), has_text("limit of 256 QPs"));
  REQUIRE(host.context.dismantle(1000));
  CHECK(host.device.groups().all().empty());
}

}  // namespace
}  // namespace rocemu::test
