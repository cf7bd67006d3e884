// The ports of the built-in switch.
#include <algorithm>
#include <functional>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "dpdk_port/eal.hpp"
#include "dpdk_port/ports.hpp"
#include "dpdk_port/quick_start.hpp"
#include "dpdk_port/ring_switch.hpp"
#include "emulator/core/device/gid_table.hpp"
#include "emulator/fabric/switch.hpp"

namespace rocemu::dpdk {
namespace {

/// DPDK takes all its memory at the start, so the room for `rdma link add` is set aside then.
constexpr std::size_t kSparePorts = 8;

std::vector<wire::IpAddress> ips_of(const daemon::DeviceSpec& spec, const wire::MacAddress& mac) {
  constexpr std::uint64_t kLinkLocalPrefix = 0xFE80ULL << 48U;
  std::vector<wire::IpAddress> ips;
  ips.reserve(spec.addresses.size() + 1);
  for (const wire::IpPrefix& prefix : spec.addresses) ips.push_back(prefix.address);
  if (spec.gid_index) ips.push_back(wire::IpAddress::from_halves(kLinkLocalPrefix, mac.eui64()));
  return ips;
}

class SwitchPorts final : public daemon::PortProvider {
 public:
  explicit SwitchPorts(ProviderSettings settings)
      : settings_{std::move(settings)},
        most_ports_{std::min<std::size_t>(
            (settings_.devices.size() * settings_.ports_per_device) + kSparePorts, abi::kMaxDevices)} {}

  bool is_wire() const override { return false; }

  void open(const AttachPort& attach, daemon::Poller& /*poller*/,
            const daemon::LiveCapture& capture) override {
    // The user's own arguments may name any driver.
    std::optional<QuickStart> quick_start;
    if (settings_.eal_arguments.empty()) quick_start.emplace();
    const Eal& eal = eal_.emplace(Eal::Settings{.memory_bytes = RingSwitch::memory_needed(most_ports_),
                                                .more_arguments = settings_.eal_arguments});
    quick_start.reset();
    rings_.emplace(eal, switch_.emplace(plan_, settings_.switch_queue, &capture), most_ports_);

    for (std::size_t device = 0; device < settings_.devices.size(); ++device) {
      const wire::MacAddress mac = fabric::SwitchPlan::default_addresses(device).mac;
      const daemon::DeviceSpec& spec = settings_.devices[device];
      plug(attach, plan_.ports().size(), {mac, ips_of(spec, mac)}, spec);
      for (std::size_t port = 1; port < settings_.ports_per_device; ++port)
        plug(attach, plan_.ports().size(), fabric::SwitchPlan::default_addresses(device, port), {});
    }
  }

  std::size_t unused_ports() const override { return most_ports_ - plan_.ports().size(); }

  // Each device gets a MAC address that none has had before, since its GUID derives from that.
  void add(const AttachPort& attach, const daemon::DeviceSpec& spec,
           const device::Port* predecessor) override {
    constexpr std::uint64_t kFirstAddedMac = 0x02'00'7F'4E'00'00;
    const wire::MacAddress mac = wire::MacAddress::from_number(kFirstAddedMac + ++added_);
    const std::optional<std::size_t> old =
        predecessor != nullptr ? plan_.port_with(predecessor->mac) : std::nullopt;
    plug(attach, old.value_or(plan_.ports().size()), {mac, ips_of(spec, mac)}, spec);
  }

 private:
  void plug(const AttachPort& attach, std::size_t index, const fabric::SwitchPlan::Addresses& addresses,
            const daemon::DeviceSpec& spec) {
    if (!rings_ || !switch_) throw std::logic_error{"the switch is not open"};
    netdev::FramePort& link = rings_->renew_port(index);
    plan_.assign(index, addresses);
    const auto is_in_subnet = [prefixes = spec.addresses](const wire::IpAddress& address) {
      return std::ranges::any_of(prefixes, [&](const wire::IpPrefix& own) { return own.contains(address); });
    };
    attach({{.mac = addresses.mac,
             .gids = spec.gid_index ? device::arrange_gids_around(*spec.gid_index, addresses.ips)
                                    : device::arrange_gids({}, addresses.ips),
             .mtu = settings_.mtu.value_or(wire::kMaxMtu),
             .interface = spec.interface,
             .find_neighbour = std::bind_front(&fabric::SwitchPlan::find_neighbour, &plan_),
             .is_preferred_for = is_in_subnet}},
           link, &switch_->renew_port(index));
  }

  ProviderSettings settings_;
  std::size_t most_ports_;
  std::uint64_t added_ = 0;
  fabric::SwitchPlan plan_{0};
  std::optional<Eal> eal_;
  std::optional<fabric::Switch> switch_;
  std::optional<RingSwitch> rings_;
};

}  // namespace

std::unique_ptr<daemon::PortProvider> make_switch_ports(const ProviderSettings& settings) {
  return std::make_unique<SwitchPorts>(settings);
}

}  // namespace rocemu::dpdk
