// ARP, neighbour discovery and ping, into a port with addresses of its own.
#include "emulator/daemon/netdev/own_stack.hpp"
#include "emulator/daemon/netdev/wire_port.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/scripted_link.hpp"

namespace rocemu::fuzz {
namespace {

wire::IpAddress address_of(unsigned host, bool is_v6) {
  return wire::IpAddress::parse((is_v6 ? "2001:db8::" : "192.0.2.") + std::to_string(host)).value();
}

struct Station {
  explicit Station(unsigned host)
      : stack{{.addresses = {{address_of(host, false), 24}, {address_of(host, true), 64}}}} {
    link.now.mac = wire::MacAddress::from_number(0x0200'0000'0000 + host);
  }

  netdev::ScriptedLink link;
  netdev::OwnStack stack;
  netdev::WirePort port{link, stack, {.on_change = [](auto&&...) {}, .on_loss = [](auto&&...) {}}};
};

}  // namespace

// Two ports talk, which gives well-formed frames to damage.
void neighbours(Bytes bytes) {
  Input input{bytes};
  std::array<Station, 2> stations{Station{1}, Station{2}};
  for (Time now{}; input.has_more(); now += input.pause()) {
    const unsigned index = input.below(2);
    Station& station = stations.at(index);
    station.port.tick(now);
    if (input.flag()) station.port.reach(address_of(1 + input.below(3), input.flag()));
    if (input.flag()) station.link.inbound.push_back(input.ConsumeBytes<std::byte>(input.below(200)));
    for (Frame& frame : std::exchange(stations.at(1 - index).link.sent, {})) {
      input.damage(frame);
      station.link.inbound.push_back(std::move(frame));
    }
    station.port.receive();
  }
}

}  // namespace rocemu::fuzz
