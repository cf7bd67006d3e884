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

 private:
  Adapter& attach(device::PortConfig config, netdev::FramePort& link, fabric::SwitchPort* switch_port);
  std::uint32_t first_qpn_of(std::uint32_t device_index) const;

  Settings settings_;
  RandomSource random_;
  fabric::RuleSet rules_;
  std::unique_ptr<PortProvider> ports_;
  Adapters adapters_;
};

}  // namespace rocemu::daemon
