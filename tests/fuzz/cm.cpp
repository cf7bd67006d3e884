// Fuzzes CM messages, into a device whose program listens, connects and disconnects.
#include <iterator>

#include "emulator/abi/errno_error.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/cm_user.hpp"
#include "tests/support/frames.hpp"

namespace rocemu::fuzz {
namespace {

/// The two sides connect to each other, which gives well-formed messages to damage, repeat and relabel.
struct Side {
  explicit Side(std::size_t index) : station{index} {
    for (const abi::PortSpace space : {abi::PortSpace::kTcp, abi::PortSpace::kUdp})
      user.listen(space, kPort, 2);
  }

  void act(Input& input) {
    if (input.flag()) user.channel.take_event();
    if (input.below(4) == 0) {
      const auto& peer = test::Host::network().ports().at(1 - station);
      user.resolve(input.flag() ? abi::PortSpace::kUdp : abi::PortSpace::kTcp,
                   input.flag() ? peer.ips.back() : peer.ips.front(), kPort)
          .serve(abi::Connect{.parameters = {.qpn = raw(qp.qpn) + input.below(4)}});
    }
    const auto& ids = user.channel.ids();
    if (ids.empty()) return;
    rdmacm::Id& id = *std::next(ids.begin(), input.below(ids.size()))->second;
    switch (input.below(8)) {
      case 0: id.serve(abi::Accept{.parameters = {.qpn = raw(qp.qpn)}}); break;
      case 1: id.serve(abi::Reject{}); break;
      case 2: id.serve(abi::Disconnect{}); break;
      case 3: id.serve(abi::NotifyEstablished{}); break;
      case 4:
        host.move_to(qp, abi::QpState::kReset);
        user.bring_up(id, qp);
        break;
      case 5: user.channel.destroy_id(id); break;
      default: break;
    }
  }

  static constexpr std::uint16_t kPort = 7174;
  std::size_t station;
  test::Host host{station, 0};
  test::CmUser user{host};
  test::Cq cq = host.create_cq(4);
  test::Qp qp = host.create_qp(abi::QpType::kRc, cq, 1);
  std::vector<Frame> sent;
};

Frame altered(const Frame& frame, Input& input) {
  constexpr std::size_t kAttributeAt = 17;
  wire::Packet packet;
  insist(!parse(frame, packet), "it has sent a malformed frame");
  Frame message{packet.payload.begin(), packet.payload.end()};
  if (input.below(4) == 3) message.at(kAttributeAt) = static_cast<std::byte>(0x10 + input.below(16));
  if (input.flag()) input.damage(message);
  return test::build_frame(packet.route, packet.headers, message);
}

}  // namespace

void cm(Bytes bytes) {
  Input input{bytes};
  std::array<Side, 2> sides{Side{0}, Side{1}};
  for (Time now{}; input.has_more(); now += input.pause()) {
    Side& side = sides.at(input.below(2));
    side.host.device.expire(now);
    side.user.service.expire(now);
    try {
      side.act(input);
    } catch (const abi::ErrnoError& refusal) {
      insist(refusal.error() != 0, "a refusal has no errno");
    }
    for (Frame& frame : side.host.transmit(now)) side.sent.push_back(std::move(frame));
    for (unsigned count = input.below(3); count > 0 && !side.sent.empty(); --count) {
      const Frame frame = altered(side.sent.at(side.sent.size() - 1 - input.below(side.sent.size())), input);
      sides.at(1 - side.station).host.receive(std::array{Bytes{frame}}, now);
    }
  }
}

}  // namespace rocemu::fuzz
