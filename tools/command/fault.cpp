// `rocemu fault`: makes something go wrong on a running daemon.
#include <fmt/format.h>

#include "emulator/os/control_client.hpp"
#include "tools/command/commands.hpp"

namespace rocemu::command {
namespace {

std::uint64_t guid_of(os::ControlClient& daemon, const std::string& name) {
  const abi::ListDevices::Reply list = daemon.call(abi::ListDevices{});
  std::string known;
  for (const abi::DeviceIdentity& device : std::span{list.devices}.first(list.count)) {
    if (name == device.name.data()) return device.guid;
    known += fmt::format("{} {}", known.empty() ? "" : ",", device.name.data());
  }
  throw std::invalid_argument{
      fmt::format("there is no device '{}': the daemon has{}", name, known.empty() ? " none" : known)};
}

}  // namespace

int execute(const KillQp& fault) {
  os::ControlClient daemon{fault.socket};
  daemon.call(abi::KillQp{.guid = guid_of(daemon, fault.device), .qpn = fault.qpn});
  return 0;
}

int execute(const RemoveDevice& fault) {
  os::ControlClient daemon{fault.socket};
  daemon.call(abi::RemoveDevice{.guid = guid_of(daemon, fault.device)});
  return 0;
}

}  // namespace rocemu::command
