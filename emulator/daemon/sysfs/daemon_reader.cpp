#include "emulator/daemon/sysfs/daemon_reader.hpp"

#include <poll.h>

#include "emulator/abi/capabilities.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::sysfs {
namespace {

constexpr timeval kWaitLimit{.tv_sec = 2};

bool has_hung_up_or_answered(const os::ControlClient& daemon) {
  pollfd watched{.fd = daemon.socket().get(), .events = POLLIN};
  return poll(&watched, 1, 0) > 0;
}

// The status report would do too, but it lists every QP.
std::vector<PortView> list_ports(os::ControlClient& daemon, const abi::Selector& view) {
  const abi::ListPorts::Reply list = daemon.call(abi::ListPorts{view});
  std::vector<PortView> ports;
  for (const abi::PortIdentity& identity : std::span{list.ports}.first(list.count)) {
    ports.push_back({.name = identity.device_name.data(),
                     .guid = identity.guid,
                     .device_index = identity.device_index,
                     .pci = identity.pci,
                     .numa_node = identity.numa_node,
                     .capabilities = abi::capabilities(list.limits),
                     .number = identity.number,
                     .gbps = identity.gbps,
                     .interface = abi::interface_for_programs(identity.interface),
                     .is_up = identity.is_up != 0,
                     .gids = {identity.gids.begin(), identity.gids.begin() + identity.gid_count},
                     .pkeys = {list.pkeys.values.begin(), list.pkeys.values.begin() + list.pkeys.count}});
  }
  return ports;
}

bool is_same_port(const PortView& listed, PortView known) {
  known.counters.clear();
  return listed == known;
}

/// Leaves out a device that has been removed since it was listed.
std::vector<PortView> with_counters(const std::vector<PortView>& listed, const Json& report) {
  std::vector<PortView> ports;
  for (const Json& counted : report.at("devices")) {
    for (const PortView& port : listed) {
      if (port.guid == std::stoull(counted.at("guid").get<std::string>(), nullptr, 16))
        counted.at("ports")
            .at(port.number - abi::kFirstPort)
            .at("counters")
            .get_to(ports.emplace_back(port).counters);
    }
  }
  return ports;
}

}  // namespace

Json read_report(os::ControlClient& daemon, const abi::Report& request) {
  std::array<os::UniqueFd, 1> file;
  daemon.call(request, {}, file);
  const os::Mapping text{file.front()};
  return Json::parse(std::string_view{reinterpret_cast<const char*>(text.data()), text.size()});
}

os::ControlClient DaemonReader::connect() const {
  if (unanswered_ && !has_hung_up_or_answered(*unanswered_))
    throw abi::ErrnoError{ETIMEDOUT, "the daemon does not answer"};
  os::ControlClient daemon{socket_};
  setsockopt(daemon.socket().get(), SOL_SOCKET, SO_RCVTIMEO, &kWaitLimit, sizeof kWaitLimit);
  return daemon;
}

const std::vector<PortView>& DaemonReader::ports(abi::SysfsRefresh refresh) {
  if (unanswered_ && !has_hung_up_or_answered(*unanswered_)) return ports_;
  unanswered_.reset();

  std::optional<os::ControlClient> daemon;
  try {
    daemon.emplace(connect());
    const std::vector<PortView> listed = list_ports(*daemon, view_);
    if (refresh == abi::SysfsRefresh::kContents || !std::ranges::equal(listed, ports_, is_same_port))
      ports_ = with_counters(listed, read_report(*daemon, {.subject = abi::Report::Subject::kCounters}));
  } catch (const os::DaemonGone&) {
    // A timeout looks the same. If the daemon has really gone, the next call cannot connect.
    unanswered_ = std::move(daemon);
  } catch (const abi::ErrnoError&) {
    ports_.clear();
  }
  return ports_;
}

}  // namespace rocemu::sysfs
