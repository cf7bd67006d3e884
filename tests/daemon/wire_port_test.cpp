// A port on a wire, with the test as the link and the rest of the network, in virtual time.
#include "emulator/daemon/netdev/wire_port.hpp"

#include <random>
#include <tuple>

#include "emulator/core/device/gid_table.hpp"
#include "emulator/core/transport/port_settings.hpp"
#include "emulator/core/transport/routing.hpp"
#include "emulator/daemon/netdev/own_stack.hpp"
#include "tests/support/frames.hpp"
#include "tests/support/scripted_link.hpp"
#include "tests/support/test.hpp"

namespace rocemu::netdev {
namespace {

using namespace std::chrono_literals;
using wire::Icmp;
using wire::MacAddress;
using wire::Reachability;
using Frame = std::vector<std::byte>;

constexpr MacAddress kOurMac = ScriptedLink::kMac;
constexpr MacAddress kPeerMac = MacAddress::from_number(0x0200'0000'0002);

wire::IpAddress ip(const std::string& text) { return wire::IpAddress::parse(text).value(); }

struct Wire {
  explicit Wire(std::optional<wire::VlanTag> tag = {})
      : vlan{tag},
        stack{{.addresses = {{ip("192.0.2.1"), 24}, {ip("2001:db8::1"), 64}},
               .gateways = {ip("192.0.2.254")},
               .vlan = tag}},
        port{link,
             stack,
             {.on_change = [](auto&&...) {},
              .on_loss =
                  [this](auto loss, auto frames, Bytes frame) {
                    lost[loss] += frames;
                    if (wire::Packet packet; !parse(frame, packet))
                      lost_psns[loss].push_back(packet.psn().raw());
                  }}} {
    advance({});
    announcements = std::exchange(link.sent, {}).size();
  }

  void advance(Time duration) {
    const Time end = now + duration;
    for (port.tick(now); port.next_deadline() <= end && port.next_deadline() > now; port.tick(now))
      now = port.next_deadline();
    now = end;
  }

  /// Returns how many frames reach the device.
  std::size_t inject(const Frame& frame) {
    link.inbound.push_back(frame);
    const std::size_t count = port.receive().size();
    advance({});
    return count;
  }

  void send(const std::string& destination, std::uint32_t psn = 0, std::size_t length = 0) {
    const wire::IpAddress to = ip(destination);
    const Frame frame =
        test::build_frame({.source_mac = kOurMac,
                           .destination_mac = to.is_multicast() ? to.group_mac() : WirePort::kNextHop,
                           .vlan = vlan,
                           .source = ip(to.is_v4() ? "192.0.2.1" : "2001:db8::1"),
                           .destination = to},
                          {.bth = {.psn = wire::Psn{psn}}}, Frame(length));
    const std::span<MutableBytes> buffers = port.transmit_buffers();
    copy_bytes(frame, buffers.front());
    buffers.front() = buffers.front().first(frame.size());
    port.transmit(buffers);
    advance({});
  }

  wire::Route from_peer(const std::string& source, const std::string& destination) const {
    return {.source_mac = kPeerMac,
            .destination_mac = kOurMac,
            .vlan = vlan,
            .source = ip(source),
            .destination = ip(destination),
            .hop_limit = 64};
  }

  Frame take() {
    REQUIRE_FALSE(link.sent.empty());
    Frame frame = link.sent.front();
    link.sent.erase(link.sent.begin());
    return frame;
  }

  void expect_packet(std::uint32_t psn) {
    const Frame frame = take();
    wire::Packet packet;
    REQUIRE_FALSE(parse(frame, packet));
    CHECK(std::tuple{packet.route.source_mac, packet.route.destination_mac, packet.psn().raw(),
                     packet.has_good_icrc()} == std::tuple{kOurMac, kPeerMac, psn, true});
  }

  std::optional<wire::VlanTag> vlan;
  ScriptedLink link;
  OwnStack stack;
  std::map<WirePort::Loss, std::uint64_t> lost;
  std::map<WirePort::Loss, std::vector<std::uint32_t>> lost_psns;
  WirePort port;
  Time now{};
  std::size_t announcements = 0;
};

TEST_CASE("Frames wait for their next hop's answer, and then leave in order") {
  Wire w{GENERATE(std::optional<wire::VlanTag>{}, std::optional{wire::VlanTag{.id = 7}})};
  const auto [destination, hop] =
      GENERATE(table<std::string, std::string>({{"192.0.2.2", "192.0.2.2"}, {"203.0.113.5", "192.0.2.254"}}));
  CHECK(w.announcements == 3);
  w.send(destination, 1);
  w.send(destination, 2);
  const wire::Arp question = wire::parse_arp(w.take()).value();
  CHECK(std::tuple{question.is_request, question.route.destination, question.route.vlan} ==
        std::tuple{true, ip(hop), w.vlan});
  CHECK((w.link.sent.empty() && w.port.reach(ip(destination)) == Reachability::kResolving));
  w.inject(build_frame(wire::Arp{w.from_peer(hop, "192.0.2.1"), false}));
  w.send(destination, 3);
  for (const std::uint32_t psn : {1U, 2U, 3U}) w.expect_packet(psn);
}

TEST_CASE("Neighbour discovery works both ways, and only with a neighbour") {
  Wire w;
  w.send("2001:db8::ab:cdef", 1);
  const Frame asked = w.take();
  const Icmp question = wire::parse_icmp(asked).value();
  CHECK(std::pair{describe(question.route.destination), describe(question.route.destination_mac)} ==
        std::pair<std::string, std::string>{"ff02::1:ffab:cdef", "33:33:ff:ab:cd:ef"});
  const wire::Route route = w.from_peer("2001:db8::ab:cdef", "2001:db8::1");
  const Frame solicitation = build_frame(route, Icmp::kNeighbourSolicitation, {.target = route.destination});

  Icmp routed = wire::parse_icmp(solicitation).value();
  routed.route.hop_limit = 254;
  CHECK((w.inject(build_frame(routed)) == 1 && w.link.sent.empty()));
  w.inject(solicitation);
  const Frame answered = w.take();
  const auto answer = parse_neighbour_message(wire::parse_icmp(answered).value()).value();
  CHECK(std::tuple{answer.target, answer.mac, answer.is_solicited} ==
        std::tuple{route.destination, kOurMac, true});
  w.expect_packet(1);
}

TEST_CASE("A neighbour that never answers is given up after three seconds, and can then be asked anew") {
  Wire w;
  for (std::uint32_t psn = 0; psn < 300; ++psn) w.send("192.0.2.9", psn);
  CHECK(w.lost[WirePort::Loss::kNoNeighbour] == 300 - 256);
  w.advance(1250ms);
  w.link.now.mtu = 1400;
  w.advance(1749ms);
  CHECK((w.link.sent.size() == 6 && w.port.reach(ip("192.0.2.9")) == Reachability::kResolving));
  w.advance(1ms);
  CHECK((w.lost[WirePort::Loss::kNoNeighbour] == 300 &&
         w.port.reach(ip("192.0.2.9")) == Reachability::kUnreachable));
  CHECK(w.lost_psns[WirePort::Loss::kNoNeighbour].size() == 300);
  w.advance(200ms);
  CHECK(w.port.reach(ip("192.0.2.9")) == Reachability::kResolving);
  CHECK(w.port.reach(ip("2001:db8:9::9")) == Reachability::kUnreachable);
}

TEST_CASE("A neighbour is kept while it is in use, even if it falls silent, and forgotten once it is not") {
  Wire w;
  w.port.reach(ip("192.0.2.2"));
  w.inject(build_frame(wire::Arp{w.from_peer("192.0.2.2", "192.0.2.1"), false}));
  for (int round = 0; round < 20; ++round) {
    w.advance(10s);
    REQUIRE(w.port.reach(ip("192.0.2.2")) == Reachability::kReachable);
  }
  w.advance(2min);
  w.link.sent.clear();
  w.advance(2min);
  CHECK((w.link.sent.empty() && w.port.reach(ip("192.0.2.2")) == Reachability::kResolving));
}

TEST_CASE("Local frames stay off the wire, a group's go both ways, and what cannot leave is counted") {
  Wire w;
  w.send("2001:db8::1");
  CHECK((w.port.receive().size() == 1 && w.link.sent.empty()));
  w.send("239.1.1.1");
  CHECK((w.port.receive().size() == 1 && w.link.sent.size() == 1));
  w.send("192.0.2.2", 5, 2048);
  w.link.now.is_up = false;
  w.advance(100ms);
  w.send("192.0.2.2", 6);
  CHECK(std::pair{w.lost[WirePort::Loss::kTooLarge], w.lost[WirePort::Loss::kLinkDown]} ==
        std::pair{1UL, 1UL});
  CHECK(w.lost_psns[WirePort::Loss::kTooLarge] == std::vector{5U});
  CHECK(w.lost_psns[WirePort::Loss::kLinkDown] == std::vector{6U});
}

TEST_CASE("A frame's VLAN priority is the low three bits of its service level, and a reply keeps it") {
  const transport::PortSettings port{
      .vlan = wire::VlanTag{.id = 7},
      .gids = {ip("192.0.2.1")},
      .find_neighbour = [](const wire::IpAddress& /*address*/) { return kPeerMac; }};
  const auto [level, priority] =
      GENERATE(table<std::uint8_t, std::uint8_t>({{0, 0}, {3, 3}, {8, 0}, {15, 7}}));
  const wire::Route route =
      transport::route_to(port, {.destination = ip("192.0.2.2").gid, .service_level = level}, {}, {});
  CHECK(route.vlan == wire::VlanTag{.id = 7, .priority = priority});
  CHECK(transport::reply_route(port, route).vlan == route.vlan);
}

/// A link that carries nothing, but has a multicast filter and losses.
struct FilteringLink final : Link {
  std::span<const Bytes> receive() override { return {}; }
  std::span<MutableBytes> transmit_buffers() override { return {}; }
  void transmit(std::span<const MutableBytes> /*frames*/) override {}
  LinkState state() override { return {.mac = kOurMac, .mtu = 1500, .is_up = true}; }
  LinkLosses take_losses() override { return std::exchange(losses, {}); }
  void listen_to(std::span<const MacAddress> groups) override {
    filter = fmt::format("{}", fmt::join(groups, " "));
  }

  LinkLosses losses;
  std::string filter;
};

TEST_CASE("A link is told the multicast addresses of neighbour discovery and of each group") {
  FilteringLink link;
  OwnStack stack{{.addresses = {{ip("2001:db8::ab:cdef"), 64}}}};
  WirePort port{link, stack, {.on_change = [](auto&&...) {}, .on_loss = [](auto&&...) {}}};
  port.tick({});
  const std::string for_discovery = "33:33:00:00:00:01 33:33:ff:ab:cd:ef 33:33:ff:00:00:01";
  CHECK(link.filter == for_discovery);
  // These two share a MAC address.
  port.set_membership(ip("239.1.1.1"), true);
  port.set_membership(ip("238.1.1.1"), true);
  port.set_membership(ip("239.1.1.1"), false);
  CHECK(link.filter == for_discovery + " 01:00:5e:01:01:01");
  port.set_membership(ip("238.1.1.1"), false);
  CHECK(link.filter == for_discovery);
}

TEST_CASE("All the frames that a link has not sent are counted, and the first come with their bytes") {
  FilteringLink link;
  OwnStack stack{{}};
  std::uint64_t counted = 0;
  std::size_t bytes = 0;
  const auto on_loss = [&](WirePort::Loss loss, std::uint64_t frames, Bytes frame) {
    if (loss == WirePort::Loss::kUnsent) counted += frames;
    bytes += frame.size();
  };
  WirePort port{link, stack, {.on_change = [](auto&&...) {}, .on_loss = on_loss}};
  for (int frame = 0; frame < 100; ++frame) link.losses.add_unsent(Frame(70));
  port.tick({});
  CHECK(std::pair{counted, bytes} == std::pair{100UL, LinkLosses::kMostKept * 70});
}

TEST_CASE("A link that cannot wake the engine is polled less often as it stays quiet") {
  Wire w;
  CHECK(w.port.next_deadline() - w.now == 100ms);
  w.link.notification = RxNotification::Kind::kPolled;
  CHECK(w.port.next_deadline() - w.now == 20us);
  w.advance(50ms);
  w.port.tick(w.now);
  CHECK(w.port.next_deadline() - w.now == 2ms);
}

TEST_CASE("A ping is answered in kind, and no damaged frame does harm") {
  Wire w;
  const Frame body(33, std::byte{7});
  const std::array frames{
      build_frame(Icmp{w.from_peer("192.0.2.2", "192.0.2.1"), Icmp::kEchoRequestV4, body}),
      build_frame(Icmp{w.from_peer("2001:db8::2", "2001:db8::1"), Icmp::kEchoRequestV6, body}),
      build_frame(wire::Arp{w.from_peer("192.0.2.2", "192.0.2.1"), true})};
  for (const Frame& ping : std::span{frames}.first(2)) {
    CHECK(w.inject(ping) == 0);
    const Frame answer = w.take();
    CHECK(std::ranges::equal(wire::parse_icmp(answer).value().body, body));
  }

  std::mt19937 random{GENERATE(1U, 2U)};
  for (int round = 0; round < 3000; ++round) {
    Frame frame = frames.at(random() % frames.size());
    frame.at(random() % frame.size()) = static_cast<std::byte>(random());
    frame.resize(random() % 2 == 0 ? frame.size() : random() % frame.size());
    w.inject(frame);
    // With a good checksum, so that the options are reached.
    Frame options(20 + (random() % 30));
    for (std::byte& byte : options) byte = static_cast<std::byte>(random() % 3);
    wire::Route route = w.from_peer("2001:db8::2", "2001:db8::1");
    route.hop_limit = 255;
    w.inject(build_frame(Icmp{route, Icmp::kNeighbourAdvertisement, options}));
  }
  for (const Frame& answer : w.link.sent) REQUIRE((wire::parse_arp(answer) || wire::parse_icmp(answer)));
}

TEST_CASE("An address keeps its GID index, and IPv4 has the first two") {
  std::vector<wire::IpAddress> table;
  const auto arrange = [&](std::initializer_list<const char*> texts) {
    std::vector<wire::IpAddress> addresses;
    for (const char* text : texts) addresses.push_back(ip(text));
    table = device::arrange_gids(table, addresses);
    return fmt::format("{}", fmt::join(table, " "));
  };
  CHECK(arrange({"fe80::1", "2001:db8::1"}) == "2001:db8::1 2001:db8::1 2001:db8::1 fe80::1");
  CHECK(arrange({"192.0.2.1", "192.0.2.5", "fe80::1", "2001:db8::1"}) ==
        "192.0.2.1 192.0.2.1 2001:db8::1 fe80::1 192.0.2.5");
  CHECK(arrange({"192.0.2.5", "192.0.2.1"}) == "192.0.2.1 192.0.2.1 :: :: 192.0.2.5");
  CHECK(arrange({}).empty());
}

}  // namespace
}  // namespace rocemu::netdev
