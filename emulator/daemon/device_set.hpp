// All the devices of one daemon, with the ports and the fault rules that they refer to.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/daemon/port_provider.hpp"

namespace rocemu::daemon {

using RandomSource = std::function<std::uint32_t()>;

class DeviceSet {
 public:
  struct Settings {
    /// Devices beyond the end of this list get the defaults.
    std::vector<DeviceSpec> specs;
    unsigned ports_per_device = 1;
    /// Each port's P_Key table has these after its two built-in entries.
    std::vector<std::uint16_t> more_pkeys;
    abi::Limits limits;
    /// The fault rules that apply from the start.
    std::vector<std::string> rules;
    /// The seed of the fault rules. Without one, it is random.
    std::optional<std::uint64_t> seed;
    transport::Tuning tuning;
  };

  /// Opens the ports, and creates as many devices as they fill. Throws with the cause and the remedy.
  DeviceSet(Settings settings, std::unique_ptr<PortProvider> ports, Poller& poller,
            const LiveCapture& capture, RandomSource random);
  DeviceSet(const DeviceSet&) = delete;
  DeviceSet& operator=(const DeviceSet&) = delete;

  Adapters& adapters() { return adapters_; }
  fabric::RuleSet& rules() { return rules_; }
  SimulatorPort* simulator() { return ports_->simulator(); }

  /// Throws an `ErrnoError` if the device cannot be added. Returns a device that must be removed first, if
  /// there is one.
  device::Device* check_addition(const DeviceSpec& spec);
  /// The engine must have stopped its workers, and must look at the adapters again afterwards.
  device::Device& add(const DeviceSpec& spec);

 private:
  Adapter& attach(device::PortConfig config, netdev::FramePort& link, fabric::SwitchPort* switch_port);
  Adapter& create(const DeviceSpec& spec, device::PortConfig config, netdev::FramePort& link,
                  fabric::SwitchPort* switch_port);
  void configure(device::PortConfig& config, const DeviceSpec& spec) const;
  std::string unique_name(const std::string& name, const std::string& node) const;
  /// If the added device has an address of the removed one, it also gets that one's fault rules and link
  /// state.
  void take_over(device::Device& removed, device::Device& added);
  /// A removed device whose port on the switch can be used again, or null.
  Adapter* find_vacated();
  std::uint32_t first_qpn_of(std::uint32_t device_index) const;

  Settings settings_;
  RandomSource random_;
  fabric::RuleSet rules_;
  std::unique_ptr<PortProvider> ports_;
  Adapters adapters_;
};

}  // namespace rocemu::daemon
