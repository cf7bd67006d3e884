// What keeps healthy QPs from timing out on a wire: the floor of the ACK timeout, and the port's window.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("An ACK timeout below the floor is raised to it, and zero still means none") {
  const auto [asked, wait] =
      GENERATE(table<std::uint8_t, Time>({{1, kAckTimeout}, {15, 2 * kAckTimeout}, {0, 1h}}));
  Script s{{.timeout = asked, .tuning = {.min_ack_timeout = 14}}};
  s.post({});
  s.expect(kSendOnly, 100);
  s.expect_silence(wait - 1ns);
  s.advance(1ns);
  CHECK(s.drain().size() == (asked == 0 ? 0U : 1U));
  CHECK(s.host.context.serve(abi::QueryQp{s.qp.handle}).timeout == asked);
}

/// Many QPs on one port with a window, each of which has posted one write of 8 packets to a silent peer.
class CrowdedPort {
 public:
  static constexpr std::size_t kWindow = 64;
  static constexpr std::size_t kPackets = 8;

  CrowdedPort() {
    const Cq cq = host.create_cq(64);
    const abi::Sge buffer{0, kPackets * kMtu, host.register_mr({0, kPackets * kMtu}).key};
    while (qps.size() < 3 * kWindow / kPackets) {
      host.bring_up(qps.emplace_back(host.create_qp(QpType::kRc, cq, 1)), peer_.attributes());
      host.post_send(qps.back(), {.opcode = abi::SendOpcode::kWrite}, std::as_bytes(std::span{&buffer, 1}));
    }
  }

  std::size_t frames_sent_at(Time now) {
    host.device.expire(now);
    std::size_t frames = 0;
    while (host.wants_to_transmit()) frames += host.transmit(now).size();
    return frames;
  }

  void acknowledge(const Qp& qp) {
    peer_.qp.qpn = qp.qpn;
    host.receive(std::array{Bytes{peer_.build({.operation = kAcknowledge, .psn = 100 + kPackets - 1})}}, {});
  }

  Host host{config(), kPackets* kMtu};
  std::vector<Qp> qps;

 private:
  static device::DeviceConfig config() {
    device::DeviceConfig config = Host::config_for(Host::network(), 0);
    config.port.tuning.port_window = kWindow;
    return config;
  }

  /// Only for its attributes and frames.
  Script peer_;
};

TEST_CASE("A port's QPs share one window, and those that wait for it run no timer") {
  CrowdedPort port;
  CHECK(port.frames_sent_at({}) == CrowdedPort::kWindow);
  SECTION("an ACK makes room") { port.acknowledge(port.qps.front()); }
  SECTION("so does a QP that fails") { port.host.move_to(port.qps.front(), QpState::kError); }
  SECTION("and one that is destroyed") {
    port.host.context.serve(abi::Destroy{abi::ObjectKind::kQp, port.qps.front().handle});
  }
  CHECK(port.frames_sent_at({}) == CrowdedPort::kPackets);
  port.frames_sent_at(kAckTimeout);
  CHECK(port.host.device.counters()[Counter::kAckTimeouts] == CrowdedPort::kWindow / CrowdedPort::kPackets);
}

TEST_CASE("QPs whose peers are gone do not keep the window shut") {
  CrowdedPort port;
  CHECK(port.frames_sent_at({}) == CrowdedPort::kWindow);
  const Time lapse = port.host.device.next_deadline();
  CHECK(lapse < kAckTimeout);
  CHECK(port.frames_sent_at(lapse - 1ns) == 0);
  CHECK(port.frames_sent_at(lapse) == 2 * CrowdedPort::kWindow);
}

}  // namespace
}  // namespace rocemu::test
