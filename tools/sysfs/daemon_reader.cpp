#include "tools/sysfs/daemon_reader.hpp"

#include <poll.h>

#include <nlohmann/json.hpp>

#include "emulator/os/shared_memory.hpp"

namespace rocemu::sysfs {
namespace {

constexpr timeval kPatience{.tv_sec = 2};

bool has_hung_up_or_answered(const os::ControlClient& daemon) {
  pollfd watched{.fd = daemon.socket().get(), .events = POLLIN};
  return poll(&watched, 1, 0) > 0;
}

nlohmann::json counters_report(os::ControlClient& daemon) {
  std::array<os::UniqueFd, 1> file;
  daemon.call(abi::Report{.subject = abi::Report::Subject::kCounters}, {}, file);
  const os::Mapping text{file.front()};
  return nlohmann::json::parse(std::string_view{reinterpret_cast<const char*>(text.data()), text.size()});
}

// The status report would do for the list, but the engine visits every QP to write it.
std::vector<DeviceState> read_devices(os::ControlClient& daemon) {
  const abi::ListDevices::Reply list = daemon.call(abi::ListDevices{});
  const nlohmann::json report = counters_report(daemon);
  std::vector<DeviceState> devices;
  for (const abi::DeviceIdentity& identity : std::span{list.devices}.first(list.count)) {
    for (const nlohmann::json& counted : report.at("devices")) {
      if (counted.at("name") != identity.name.data()) continue;
      devices.push_back({.name = identity.name.data(),
                         .guid = identity.guid,
                         .gids = {identity.gids.begin(), identity.gids.begin() + identity.gid_count},
                         .counters = counted.at("counters").get<Counters>()});
    }
  }
  return devices;
}

}  // namespace

const std::vector<DeviceState>& DaemonReader::devices() {
  if (unanswered_ && !has_hung_up_or_answered(*unanswered_)) return devices_;
  unanswered_.reset();

  std::optional<os::ControlClient> daemon;
  try {
    daemon.emplace(socket_);
    setsockopt(daemon->socket().get(), SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
    devices_ = read_devices(*daemon);
  } catch (const os::DaemonGone&) {
    // A timeout looks the same. If the daemon has really gone, the next call cannot connect.
    unanswered_ = std::move(daemon);
  } catch (const abi::Refusal&) {
    devices_.clear();
  }
  return devices_;
}

}  // namespace rocemu::sysfs
