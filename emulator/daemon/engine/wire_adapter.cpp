#include "emulator/daemon/engine/wire_adapter.hpp"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "emulator/core/device/gid_table.hpp"
#include "emulator/os/log.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

using transport::Counter;

Counter counter_of(netdev::WirePort::Loss loss) {
  switch (loss) {
    using enum netdev::WirePort::Loss;
    case kLinkDown: return Counter::kDropLinkDown;
    case kNoNeighbour: return Counter::kDropNoNeighbour;
    case kTooLarge: return Counter::kDropTooLarge;
    case kMissed: return Counter::kDropMissed;
    case kUnsent: break;
  }
  return Counter::kDropUnsent;
}

}  // namespace

WireAdapter::WireAdapter(const PortProvider::AttachPort& attach, device::PortConfig config,
                         netdev::Link& link, netdev::IpLayer& layer, const LiveCapture& capture)
    : largest_mtu_{config.mtu},
      capture_{capture},
      wire_{link,
            layer,
            {.on_change = [this](const auto& state, const auto& addresses) { follow(state, addresses); },
             .on_loss = std::bind_front(&WireAdapter::note_loss, this),
             .on_frame = [this](Bytes frame) { record(frame); }}} {
  config.mac = link.state().mac;
  config.is_up = false;
  // The `WirePort` fills in the next hop's MAC address as each frame leaves.
  config.find_neighbour = [](const wire::IpAddress& /*address*/) { return netdev::WirePort::kNextHop; };
  config.probe = std::bind_front(&netdev::WirePort::reach, &wire_);
  config.is_preferred_for = std::bind_front(&netdev::IpLayer::is_preferred_for, &layer);
  config.find_competing_arp_interface = std::bind_front(&netdev::IpLayer::competing_arp_interface, &layer);
  config.set_promiscuous = std::bind_front(&netdev::WirePort::set_promiscuous, &wire_);
  config.on_membership = std::bind_front(&netdev::WirePort::set_membership, &wire_);
  device_ = &attach(std::move(config), wire_, nullptr).device;
  port_ = &device_->ports().back();
  wire_.tick({});
}

void WireAdapter::follow(const netdev::LinkState& link, const std::vector<wire::IpAddress>& addresses) {
  const std::uint32_t mtu = std::min(wire::mtu_within(link.mtu), largest_mtu_);
  const device::PortStatus status{.mac = link.mac,
                                  .gids = device::arrange_gids(port_->gids, addresses),
                                  .mtu = std::max(mtu, wire::kMinMtu),
                                  .is_up = link.is_up && mtu != 0,
                                  .interface = link.interface};
  // Other devices read this port's addresses, to match fault rules and to serve rdma_cm.
  const auto alone = device_->act_alone();
  port_->link_mtu = link.mtu;
  if (!device_->update_port(*port_, status)) return;
  const std::string name = port_->number == abi::kFirstPort
                               ? device_->name()
                               : fmt::format("port {} of {}", port_->number, device_->name());
  os::log(os::LogLevel::kInfo,
          fmt::format("{} is {}, with MTU {} and the addresses [{}]", name, status.is_up ? "up" : "down",
                      status.mtu, fmt::join(addresses, " ")));
  const auto has_no_gid = [&](const wire::IpAddress& address) { return !port_->has_address(address); };
  if (std::ranges::any_of(addresses, has_no_gid))
    os::log(os::LogLevel::kWarn, fmt::format("{} has more addresses than its GID table holds", name));
}

void WireAdapter::note_loss(netdev::WirePort::Loss loss, std::uint64_t frames, Bytes frame) {
  if (frame.empty())
    port_->drop_unread(counter_of(loss), frames, device_->now());
  else
    port_->drop(counter_of(loss), frame, device_->now());
}

// Peers on a wire cannot be made to wait, so a slow capture file gets gaps.
void WireAdapter::record(Bytes frame) {
  if (!capture_.is_recording()) return;
  if (capture_.is_behind()) return port_->counters.add(Counter::kCaptureGaps, 1);
  capture_.record(frame);
}

}  // namespace rocemu::daemon
