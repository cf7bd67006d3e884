#include "emulator/host/wire_adapter.hpp"

#include "emulator/device/gid_table.hpp"
#include "emulator/os/log.hpp"
#include "wire/format.hpp"

namespace rocemu::host {
namespace {

using transport::Counter;

Counter counter_of(net::WirePort::Loss loss) {
  switch (loss) {
    using enum net::WirePort::Loss;
    case kLinkDown: return Counter::kDropLinkDown;
    case kNoNeighbour: return Counter::kDropNoNeighbour;
    case kTooLarge: return Counter::kDropTooLarge;
    case kMissed: return Counter::kDropMissed;
    case kUnsent: break;
  }
  return Counter::kDropUnsent;
}

}  // namespace

WireAdapter::WireAdapter(Adapters& adapters, device::DeviceConfig config, net::Link& link,
                         net::IpLayer& layer, capture::CaptureWriter* capture)
    : largest_mtu_{config.port.mtu},
      capture_{capture},
      port_{link,
            layer,
            {.on_change = [this](const auto& state, const auto& addresses) { follow(state, addresses); },
             .on_loss = [this](auto loss, std::uint64_t frames) { device_->count(counter_of(loss), frames); },
             .on_frame = capture != nullptr ? [this](Bytes frame) { record(frame); }
                                            : std::function<void(Bytes)>{}}} {
  config.port.mac = link.state().mac;
  config.port.is_up = false;
  config.port.offloads_ip_checksum = link.offloads_ip_checksum();
  // The port fills the address in as each frame leaves.
  config.port.find_neighbour = [](const wire::IpAddress& /*address*/) { return wire::MacAddress{}; };
  config.port.probe = std::bind_front(&net::WirePort::reach, &port_);
  config.on_membership = std::bind_front(&net::IpLayer::set_membership, &layer);
  device_ = &adapters.emplace_back(std::move(config), port_).device;
  port_.tick({});
}

void WireAdapter::follow(const net::LinkState& link, const std::vector<wire::IpAddress>& addresses) {
  const std::uint32_t mtu = std::min(wire::mtu_within(link.mtu), largest_mtu_);
  const device::PortStatus status{.mac = link.mac,
                                  .gids = device::arrange_gids(device_->port().gids, addresses),
                                  .mtu = std::max(mtu, wire::kMinMtu),
                                  .is_up = link.is_up && mtu != 0,
                                  .interface = link.interface};
  if (!device_->update_port(status)) return;
  os::log(os::LogLevel::kInfo,
          fmt::format("{} is {}, with MTU {} and the addresses [{}]", device_->name(),
                      status.is_up ? "up" : "down", status.mtu, fmt::join(addresses, " ")));
  const auto has_no_gid = [&](const wire::IpAddress& address) {
    return !device_->port().has_address(address);
  };
  if (std::ranges::any_of(addresses, has_no_gid))
    os::log(os::LogLevel::kWarn,
            fmt::format("{} has more addresses than its GID table holds", device_->name()));
}

// Peers do not wait as the built-in switch can, so a slow file gets gaps.
void WireAdapter::record(Bytes frame) {
  if (capture_->is_behind()) return device_->count(Counter::kCaptureGaps, 1);
  capture_->record(frame, std::chrono::system_clock::now());
}

}  // namespace rocemu::host
