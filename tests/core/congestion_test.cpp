// ECN, CNPs and DCQCN, packet by packet.
#include "wire/congestion.hpp"

#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

constexpr Frame kCnpFrame{.operation = wire::kCnp.operation(), .length = 16, .service = wire::Service::kCnp};

std::vector<wire::Packet> cnps_in(const std::vector<std::vector<std::byte>>& frames) {
  std::vector<wire::Packet> cnps;
  for (const Bytes frame : frames) {
    wire::Packet packet;
    REQUIRE_FALSE(parse(frame, packet));
    if (packet.opcode() == wire::kCnp) cnps.push_back(packet);
  }
  return cnps;
}

double rate_of(const Script& s) { return s.host.device.find_qp(s.qp.qpn)->context().path.dcqcn().rate(); }

TEST_CASE("Packets are ECN-capable only with DCQCN") {
  const bool uses_dcqcn = GENERATE(false, true);
  Script s{{.ipv6 = GENERATE(false, true), .tuning = {.uses_dcqcn = uses_dcqcn}}};
  s.post({});
  CHECK(s.expect(kSendOnly, 100).route.traffic_class == (uses_dcqcn ? wire::kEcnCapable : 0));
}

TEST_CASE("Marked packets get one CNP in each interval, on every transport") {
  Script s{{.type = GENERATE(QpType::kRc, QpType::kUc, QpType::kUd)}};
  std::uint32_t psn = 100;
  const auto cnps_after = [&](Time pause, bool is_marked) {
    s.advance(pause);
    s.post_receive(1, {0, 64});
    s.inject({.operation = kSendOnly, .psn = psn++, .is_marked = is_marked});
    s.expect_completion(1);
    const auto frames = s.drain();
    const std::vector<wire::Packet> cnps = cnps_in(frames);
    for (const wire::Packet& cnp : cnps) {
      CHECK(std::tuple{cnp.headers.bth.dest_qp, cnp.headers.bth.becn, cnp.payload.size(),
                       cnp.route.traffic_class} == std::tuple{kPeerQpn, true, 16U, 0xC0});
      CHECK((cnp.has_good_icrc() && cnp.route.destination == s.peer_route().source));
    }
    return cnps.size();
  };
  CHECK(std::array{cnps_after(0us, false), cnps_after(0us, true), cnps_after(49us, true),
                   cnps_after(1us, true)} == std::array<std::size_t, 4>{0, 1, 0, 1});
  CHECK(s.count(Counter::kMarkedPackets) == 3);
}

TEST_CASE("Without DCQCN a CNP is only counted") {
  Script s;
  s.inject(kCnpFrame);
  s.expect_silence();
  CHECK(std::pair{s.count(Counter::kCnpsIgnored), rate_of(s)} == std::pair{1UL, 0.0});
}

TEST_CASE("A CNP halves the rate, which then climbs back by halves until the QP is free again") {
  Script s{{.type = QpType::kUc, .tuning = {.uses_dcqcn = true, .dcqcn = {.line_rate = 8e9}}}};
  const auto rate_after = [&](Time pause) {
    s.advance(pause);
    s.post({});
    s.drain();
    return rate_of(s);
  };
  s.inject(kCnpFrame);
  s.inject(kCnpFrame);
  CHECK(rate_after(0us) == 4e9);
  CHECK(rate_after(300us) == 6e9);
  CHECK(rate_after(300us) == 7e9);
  CHECK(rate_after(10ms) == 0);
}

TEST_CASE("With DCQCN a QP that has had no CNP keeps to the line rate") {
  Script s{{.type = QpType::kUc, .tuning = {.uses_dcqcn = true, .dcqcn = {.line_rate = 80e6}}}};
  s.post({.opcode = SendOpcode::kWrite, .length = Script::kMemorySize});
  for (Time left = 10ms; left > Time{}; left -= 50us) {
    s.advance(50us);
    s.drain();
  }
  CHECK(static_cast<double>(s.count(Counter::kSentBytes)) == Approx(100'000).epsilon(0.1));
}

TEST_CASE("However many CNPs come, a QP keeps its least rate, and keeps to it") {
  Script s{{.type = QpType::kUc, .tuning = {.uses_dcqcn = true, .dcqcn = {.min_rate = 80e6}}}};
  const auto congest_for = [&](Time duration) {
    for (; duration > Time{}; duration -= 50us) {
      s.inject(kCnpFrame);
      s.advance(50us);
      s.drain();
    }
  };
  congest_for(1ms);
  s.post({.opcode = SendOpcode::kWrite, .length = Script::kMemorySize});
  congest_for(10ms);
  CHECK(static_cast<double>(s.count(Counter::kSentBytes)) == Approx(100'000).epsilon(0.1));
}

TEST_CASE("A CNP counts only from the QP's peer, and with its P_Key") {
  Script s{{.tuning = {.uses_dcqcn = true}}};
  wire::Route route = s.peer_route();
  wire::TransportHeaders headers = s.headers_of(kCnpFrame);
  Counter reason = Counter::kDropWrongPeer;
  SECTION("another source") { route.source.gid.back() = std::byte{99}; }
  SECTION("another partition") {
    headers.bth.pkey = 0x8001;
    reason = Counter::kDropBadPkey;
  }
  std::array<std::byte, wire::kMaxFrameSize> buffer{};
  s.inject_bytes(wire::build_frame(buffer, route, headers, std::array<std::byte, wire::kCnpSize>{}));
  CHECK(std::tuple{s.count(reason), s.count(Counter::kCnpsHandled), rate_of(s)} == std::tuple{1UL, 0UL, 0.0});
}

}  // namespace
}  // namespace rocemu::test
