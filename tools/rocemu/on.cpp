// `rocemu on`, `ssh` and `sysfs`: the commands for a process that has a place among the devices.
#include <unistd.h>

#include <cstdio>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/host_entry.hpp"
#include "tools/rocemu/installation.hpp"
#include "tools/rocemu/processes.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

/// ssh is given addresses as well as names.
std::string host_with(const std::string& address) {
  RemoteDaemon daemon{{.socket = os::socket_path_from_environment()}};
  const Json status = daemon.report(abi::Report::Subject::kStatus);
  for (const Json& device : status.at("devices")) {
    if (std::ranges::count(device.at("gids"), Json(address)) != 0)
      return device.at(device.at("node").is_null() ? "name" : "node");
  }
  return address;
}

}  // namespace

// The command takes the place of this process, so what it leaves in the background lasts until `run` ends.
int execute(const OnCommand& on) {
  const bool is_in_run =
      std::getenv(abi::kTreeSocketVariable) != nullptr && on.socket == os::socket_path_from_environment();
  if (is_in_run && on.host != "localhost")
    enter_host(wire::IpAddress::parse(on.host) ? host_with(on.host) : on.host);
  if (on.has_no_input && std::freopen("/dev/null", "r", stdin) == nullptr)
    os::throw_errno("cannot open /dev/null");
  if (on.goes_to_background && os::checked(fork(), "cannot start a process") != 0) return 0;
  if (!is_in_run) {
    RunCommand run{.socket = on.socket, .command = {own_executable(), "on", on.host, "--"}};
    run.command.insert(run.command.end(), on.command.begin(), on.command.end());
    return execute(run);
  }
  return replace_process(on.command);
}

int execute(const SysfsCommand& sysfs) {
  const abi::SysfsRequest request{.kind = abi::SysfsRequest::Kind::kLiveTree,
                                  .refresh = abi::SysfsRefresh::kContents};
  const std::string path = ask(connect_to_sysfs_server(), request) + "/sys";
  sysfs.json ? print_json({{"path", path}}) : print(path + '\n');
  return 0;
}

}  // namespace rocemu::command
