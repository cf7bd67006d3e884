// Asks a daemon for what sysfs and netlink show of its devices.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/json.hpp"

namespace rocemu::sysfs {

using CounterValues = std::map<std::string, std::uint64_t, std::less<>>;

/// One port, with the facts of its device.
struct PortView {
  std::string name;
  std::uint64_t guid = 0;
  std::uint32_t device_index = 0;
  abi::PciAddress pci;
  int numa_node = -1;
  unsigned capabilities = 0;
  std::uint32_t number = 0;
  std::uint32_t gbps = 0;
  std::string interface;
  bool is_up = false;
  std::vector<abi::Gid> gids;
  std::vector<std::uint16_t> pkeys;
  CounterValues counters;

  bool operator==(const PortView&) const = default;
};

Json read_report(os::ControlClient& daemon, const abi::Report& request);

class DaemonReader {
 public:
  DaemonReader(std::string socket, const abi::Selector& view) : socket_{std::move(socket)}, view_{view} {}

  const abi::Selector& view() const { return view_; }
  /// A connection for other requests. They throw `ErrnoError`, also if the daemon does not answer in time.
  os::ControlClient connect() const;

  /// Returns no ports if the daemon is gone, and the ports of the last call if it does not answer in time.
  const std::vector<PortView>& ports(abi::SysfsRefresh refresh);

 private:
  std::string socket_;
  abi::Selector view_;
  /// A connection whose request timed out. The daemon is not asked again until it answers or closes this one.
  std::optional<os::ControlClient> unanswered_;
  std::vector<PortView> ports_;
};

}  // namespace rocemu::sysfs
