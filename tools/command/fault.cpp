// `rocemu fault` and `rocemu link`: make something go wrong on a running daemon.
#include <fmt/format.h>

#include "emulator/os/control_client.hpp"
#include "tools/command/commands.hpp"

namespace rocemu::command {
namespace {

std::uint64_t guid_of(os::ControlClient& daemon, const std::string& name) {
  const abi::ListPorts::Reply list = daemon.call(abi::ListPorts{});
  std::string known;
  for (const abi::PortIdentity& port : std::span{list.ports}.first(list.count)) {
    if (name == port.device_name.data()) return port.guid;
    if (port.number == abi::kFirstPort)
      known += fmt::format("{} {}", known.empty() ? "" : ",", port.device_name.data());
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

int execute(const SetLink& link) {
  os::ControlClient daemon{link.socket};
  daemon.call(
      abi::SetLink{.guid = guid_of(daemon, link.device), .port = link.port, .is_up = link.is_up ? 1U : 0U});
  return 0;
}

int execute(const RemoveDevice& fault) {
  os::ControlClient daemon{fault.socket};
  daemon.call(abi::RemoveDevice{.guid = guid_of(daemon, fault.device)});
  return 0;
}

}  // namespace rocemu::command
