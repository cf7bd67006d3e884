// Building, parsing and printing.
#include "wire/packet.hpp"

#include <random>

#include "tests/support/frames.hpp"
#include "tests/support/test.hpp"

namespace rocemu::wire {
namespace {

Route route_over(bool ipv6, bool vlan) {
  return {.source_mac = {{std::byte{2}, {}, {}, {}, {}, std::byte{1}}},
          .destination_mac = {{std::byte{2}, {}, {}, {}, {}, std::byte{2}}},
          .vlan = vlan ? std::optional{VlanTag{.id = 4094, .priority = 5}} : std::nullopt,
          .source = IpAddress::parse(ipv6 ? "2001:db8::1" : "192.0.2.1").value(),
          .destination = IpAddress::parse(ipv6 ? "2001:db8::2" : "192.0.2.2").value(),
          .traffic_class = 0xA6,
          .hop_limit = 17,
          .flow_label = ipv6 ? 0xF'1234U : 0,
          .source_port = 0xC123};
}

TransportHeaders every_header(Opcode opcode) {
  return {.bth = {.opcode = opcode,
                  .solicited = true,
                  .pkey = 0x8001,
                  .becn = true,
                  .dest_qp = Qpn{0xAB'CDEF},
                  .ack_request = true,
                  .psn = Psn{0xFE'DCBA}},
          .xrceth = {0x12'3456},
          .deth = {0x8001'0000, Qpn{0x65'4321}},
          .feth = {1, 2},
          .reth = {0xF102'0304'0506'0708, 0x0A0B'0C0D, 0x8000'0000},
          .atomic = {0x1000, 0x77, 0xFFEE'DDCC'BBAA'9988, 3},
          .aeth = {Syndrome{0x62}, 0xFF'FFFF},
          .atomic_ack = {0x8000'0000'0000'0001},
          .immediate = {0x1122'3344},
          .ieth = {0x5566'7788}};
}

TEST_CASE("Every opcode survives building and parsing, over each encapsulation and with each padding") {
  const Route route = route_over(GENERATE(false, true), GENERATE(false, true));
  const std::vector payload(GENERATE(0U, 1U, 2U, 3U, 4096U), std::byte{0x5A});
  for (unsigned raw_opcode = 0; raw_opcode < 256; ++raw_opcode) {
    const TransportHeaders headers = every_header(Opcode{static_cast<std::uint8_t>(raw_opcode)});
    const std::vector<std::byte> frame = test::build_frame(route, headers, payload);
    REQUIRE(frame.size() >= 60);
    REQUIRE(frame.size() <= kMaxFrameSize);

    Packet packet;
    REQUIRE_FALSE(parse(frame, packet));
    REQUIRE(packet.has_good_icrc());
    REQUIRE(packet.route == route);
    REQUIRE(describe(packet.headers) == describe(headers));
    REQUIRE(std::ranges::equal(packet.payload, payload));
  }
}

TEST_CASE("Each service has exactly its operations, with headers of the right size") {
  const auto defined = [](Service service) {
    unsigned count = 0;
    for (std::uint8_t low = 0; low < 32; ++low)
      count += Opcode{service, Operation{low}}.family() != Family::kUndefined ? 1 : 0;
    return count;
  };
  CHECK(defined(Service::kRc) == 25);
  CHECK(defined(Service::kUc) == 12);
  CHECK(defined(Service::kUd) == 2);

  const auto [raw_opcode, bytes] = GENERATE(table<std::uint8_t, std::size_t>({{0x00, 0},
                                                                              {0x03, 4},
                                                                              {0x06, 16},
                                                                              {0x0B, 20},
                                                                              {0x0C, 16},
                                                                              {0x0D, 4},
                                                                              {0x0E, 0},
                                                                              {0x11, 4},
                                                                              {0x12, 12},
                                                                              {0x13, 28},
                                                                              {0x17, 4},
                                                                              {0x1C, 20},
                                                                              {0x2B, 20},
                                                                              {0x64, 8},
                                                                              {0x65, 12},
                                                                              {0x81, 0},
                                                                              {0xAA, 20},
                                                                              {0xB1, 4}}));
  CHECK(Opcode{raw_opcode}.extension_bytes() == bytes);
}

TEST_CASE("Padding is zero, whatever the buffer held") {
  const std::vector<std::byte> frame =
      test::build_frame(route_over(false, false), {}, std::vector(1, std::byte{1}));
  CHECK(std::ranges::count(Bytes{frame}.subspan(55, 3), std::byte{}) == 3);
  CHECK(std::ranges::count(Bytes{test::build_frame(route_over(false, false), {}, {})}.last(2), std::byte{}) ==
        2);
}

TEST_CASE("The ICRC covers every bit from the IP header on, except those that the network may change") {
  const bool ipv6 = GENERATE(false, true);
  const std::vector<std::byte> frame =
      test::build_frame(route_over(ipv6, false), every_header(Opcode{0x0A}), std::vector(5, std::byte{1}));
  Packet packet;
  REQUIRE_FALSE(parse(frame, packet));

  const std::vector<std::size_t> variable = ipv6 ? std::vector<std::size_t>{0, 1, 2, 3, 7, 46, 47, 52}
                                                 : std::vector<std::size_t>{1, 8, 10, 11, 26, 27, 32};
  for (std::size_t offset = 0; offset < packet.covered.size(); ++offset) {
    std::vector<std::byte> changed{packet.covered.begin(), packet.covered.end()};
    changed[offset] ^= std::byte{1};
    INFO("offset " << offset);
    CHECK((compute_icrc(changed) == packet.icrc) == (std::ranges::count(variable, offset) == 1));
  }
}

TEST_CASE("A frame that is cut anywhere is refused, and one with a trailer is not") {
  std::vector<std::byte> frame = test::build_frame(route_over(GENERATE(false, true), GENERATE(false, true)),
                                                   every_header(Opcode{0x13}), {});
  Packet packet;
  for (auto end = frame.begin(); end != frame.end(); ++end)
    REQUIRE(parse(std::vector(frame.begin(), end), packet) == ParseError::kTruncated);
  frame.resize(frame.size() + 4, std::byte{0xFC});
  REQUIRE_FALSE(parse(frame, packet));
  CHECK(packet.has_good_icrc());
}

TEST_CASE("A fragment is refused") {
  std::vector<std::byte> frame = test::build_frame(route_over(false, false), {}, {});
  const MutableBytes ip_header = MutableBytes{frame}.subspan(kEthernetHeaderSize, kIpv4HeaderSize);
  Writer{ip_header.subspan(6)}.write<2>(GENERATE(0x2000U, 0x0001U));
  Writer{ip_header.subspan(10)}.write<2>(0);
  Writer{ip_header.subspan(10)}.write<2>(internet_checksum(ip_header));
  Packet packet;
  CHECK(parse(frame, packet) == ParseError::kFragment);
}

TEST_CASE("However its headers are damaged, a parsed packet stays inside its frame") {
  std::mt19937 random{GENERATE(1U, 2U)};
  unsigned accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::vector<std::byte> frame = test::build_frame(route_over(round % 2 == 0, round % 3 == 0), {},
                                                     std::vector(random() % 40, std::byte{}));
    for (int hit = 0; hit < 2; ++hit) frame[random() % frame.size()] = static_cast<std::byte>(random());
    frame.shrink_to_fit();
    Packet packet;
    if (parse(frame, packet)) continue;
    ++accepted;
    packet.has_good_icrc();
    REQUIRE(packet.payload.data() + packet.payload.size() + kIcrcSize <= frame.data() + frame.size());
  }
  CHECK(accepted > 1000);
}

TEST_CASE("Headers and enums print with their names") {
  Packet packet;
  const std::vector<std::byte> frame =
      test::build_frame(route_over(true, true), every_header(Opcode{0x0B}), std::vector(3, std::byte{}));
  REQUIRE_FALSE(parse(frame, packet));
  CHECK_THAT(
      fmt::format("{}", packet),
      Catch::Matchers::StartsWith(
          "Ethernet{source=02:00:00:00:00:01, destination=02:00:00:00:00:02} VLAN{id=4094, priority=5} "
          "IPv6{source=2001:db8::1, destination=2001:db8::2, traffic_class=166, hop_limit=17, "
          "flow_label=0xf1234} UDP{source_port=49443} BTH{opcode=RC write-only-immediate, solicited=1, "
          "migrated=1, pkey=0x8001, fecn=0, becn=1, dest_qp=0xabcdef, ack_request=1, psn=0xfedcba} "
          "RETH{address=0xf102030405060708, rkey=0x0a0b0c0d, length=2147483648} "
          "ImmDt{value=0x11223344} payload=3 icrc=0x"));

  const TransportHeaders all = every_header({});
  CHECK(fmt::format("{} {}", all.aeth, all.deth) ==
        "AETH{syndrome=NAK(remote-access-error), msn=16777215} DETH{qkey=0x80010000, source_qp=0x654321}");
  CHECK(fmt::format("{}", all.atomic) ==
        "AtomicETH{address=0x1000, rkey=0x00000077, swap_or_add=0xffeeddccbbaa9988, compare=0x3}");
  CHECK(fmt::format("{} {} {}", Syndrome{0x38}, Syndrome{0x05}, Opcode{0x2C}) ==
        "RNR-NAK(40960us) ACK(credits=6) UC reserved-0x2c");
  CHECK(fmt::format("{:>8} {} {}", Position::kMiddle, Family::kReadResponse, ParseError::kFragment) ==
        "  middle read-response fragment");
}

TEST_CASE("Each RNR timer code from 4 on is twice the one two before it") {
  CHECK(rnr_delay(2).count() == 20);
  CHECK(rnr_delay(3).count() == 30);
  for (std::uint8_t code = 4; code <= 32; ++code) CHECK(rnr_delay(code % 32) == 2 * rnr_delay(code - 2));
}

}  // namespace
}  // namespace rocemu::wire
