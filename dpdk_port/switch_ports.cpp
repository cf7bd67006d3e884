// The ports of the built-in switch.
#include <functional>
#include <optional>
#include <utility>

#include "dpdk_port/eal.hpp"
#include "dpdk_port/ports.hpp"
#include "dpdk_port/ring_switch.hpp"
#include "emulator/core/device/gid_table.hpp"
#include "emulator/fabric/switch.hpp"

namespace rocemu::dpdk {
namespace {

class SwitchPorts final : public daemon::PortProvider {
 public:
  explicit SwitchPorts(ProviderSettings settings)
      : settings_{std::move(settings)}, plan_{settings_.devices, settings_.ports_per_device} {}

  bool is_wire() const override { return false; }

  void open(const AttachPort& attach, daemon::Poller& /*poller*/,
            const daemon::LiveCapture& capture) override {
    const Eal& eal = eal_.emplace(Eal::Settings{.memory_bytes = RingSwitch::memory_needed(plan_),
                                                .more_arguments = settings_.eal_arguments});
    fabric::Switch& forwarding = switch_.emplace(plan_, settings_.switch_queue, &capture);
    RingSwitch& rings = rings_.emplace(eal, forwarding);
    // The plan lists every device's first port, and then every device's second.
    for (std::size_t device = 0; device < settings_.devices; ++device) {
      for (std::size_t index = device; index < plan_.ports().size(); index += settings_.devices) {
        const fabric::SwitchPlan::Addresses& addresses = plan_.ports()[index];
        attach({{.mac = addresses.mac,
                 .gids = device::arrange_gids({}, {addresses.ipv4, addresses.ipv6}),
                 .mtu = settings_.mtu.value_or(wire::kMaxMtu),
                 .find_neighbour = std::bind_front(&fabric::SwitchPlan::find_neighbour, &plan_)}},
               rings.port(index), &forwarding.port(index));
      }
    }
  }

 private:
  ProviderSettings settings_;
  fabric::SwitchPlan plan_;
  std::optional<Eal> eal_;
  std::optional<fabric::Switch> switch_;
  std::optional<RingSwitch> rings_;
};

}  // namespace

std::unique_ptr<daemon::PortProvider> make_switch_ports(const ProviderSettings& settings) {
  return std::make_unique<SwitchPorts>(settings);
}

}  // namespace rocemu::dpdk
