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

// The status report would do too, but the engine visits every QP to write it.
std::vector<DeviceState> list_devices(os::ControlClient& daemon) {
  const abi::ListDevices::Reply list = daemon.call(abi::ListDevices{});
  std::vector<DeviceState> devices;
  for (const abi::DeviceIdentity& identity : std::span{list.devices}.first(list.count)) {
    devices.push_back({.name = identity.name.data(),
                       .guid = identity.guid,
                       .interface = abi::interface_for_programs(identity.interface),
                       .is_up = identity.is_up != 0,
                       .gids = {identity.gids.begin(), identity.gids.begin() + identity.gid_count}});
  }
  return devices;
}

bool is_same_device(const DeviceState& listed, DeviceState known) {
  known.counters.clear();
  return listed == known;
}

/// Leaves out a device that has been removed since it was listed.
std::vector<DeviceState> with_counters(const std::vector<DeviceState>& listed, const nlohmann::json& report) {
  std::vector<DeviceState> devices;
  for (const nlohmann::json& counted : report.at("devices")) {
    const auto device = std::ranges::find(listed, counted.at("name").get<std::string>(), &DeviceState::name);
    if (device != listed.end()) counted.at("counters").get_to(devices.emplace_back(*device).counters);
  }
  return devices;
}

}  // namespace

const std::vector<DeviceState>& DaemonReader::devices(surroundings::Need need) {
  if (unanswered_ && !has_hung_up_or_answered(*unanswered_)) return devices_;
  unanswered_.reset();

  std::optional<os::ControlClient> daemon;
  try {
    daemon.emplace(socket_);
    setsockopt(daemon->socket().get(), SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
    const std::vector<DeviceState> listed = list_devices(*daemon);
    if (need == surroundings::Need::kContents || !std::ranges::equal(listed, devices_, is_same_device))
      devices_ = with_counters(listed, counters_report(*daemon));
  } catch (const os::DaemonGone&) {
    // A timeout looks the same. If the daemon has really gone, the next call cannot connect.
    unanswered_ = std::move(daemon);
  } catch (const abi::Refusal&) {
    devices_.clear();
  }
  return devices_;
}

}  // namespace rocemu::sysfs
