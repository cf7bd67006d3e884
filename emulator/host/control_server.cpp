#include "emulator/host/control_server.hpp"

#include "emulator/host/reports.hpp"
#include "emulator/host/shares.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::host {
namespace {

/// A client with 100,000 QPs must not stall the others when it exits.
constexpr std::size_t kObjectsFreedPerTurn = 256;

std::vector<device::Device*> devices_of(Adapters& adapters) {
  std::vector<device::Device*> devices;
  for (Adapter& adapter : adapters) devices.push_back(&adapter.device);
  return devices;
}

}  // namespace

ControlServer::ControlServer(const Settings& settings, Adapters& adapters, faults::RuleSet& rules,
                             LiveCapture& capture, Poller& poller, std::function<std::uint32_t()> random)
    : listener_{settings.socket_path, settings.group},
      monitor_{adapters, poller},
      cm_{devices_of(adapters), std::move(random)},
      services_{
          .adapters = adapters,
          .poller = poller,
          .cm = cm_,
          .rules = rules,
          .capture = capture,
          .monitor = monitor_,
          .mappings = mappings_,
          .maps_private = settings.maps_private,
          .report =
              [this](const abi::Report& request, uid_t viewer) {
                return make_report({request, viewer, listener_.path(), services_, connections_, clock_()});
              },
          .remove = [this](device::Device& device) { remove(device); },
          .admits = [this](uid_t user) { return listener_.admits(user); },
          .require_room = std::bind_front(&ControlServer::require_room, this)},
      watch_{poller, listener_.socket(), EPOLLIN, [this] { accept(); }} {}

void ControlServer::accept() {
  os::UniqueFd socket = listener_.accept();
  if (!socket) return;
  try {
    require_room(os::peer_credentials(socket).pid, 0);
    connections_.emplace_back(std::move(socket), services_);
  } catch (const abi::Refusal& refusal) {
    send_refusal(socket, refusal.error(), refusal.what());
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kWarn, std::string{"a client is turned away: "} + error.what());
  }
}

void ControlServer::require_room(pid_t process, std::size_t held_by_asker) const {
  std::uint64_t held = 0;
  for (const Connection& connection : connections_)
    held += connection.owner().pid == process ? connection.descriptors_held() : 0;
  // Processes outside our pid namespace cannot be told apart.
  if (process == 0) held = held_by_asker;
  if (const std::uint64_t most = most_descriptors(); held >= most) {
    throw abi::Refusal{
        EMFILE,
        fmt::format("one process may hold {} of the daemon's descriptors, half of its `ulimit -n`", most)};
  }
}

// To a program, a device that is removed is a daemon that has died: its library raises the fatal event,
// flushes its work, and lets it destroy its objects.
void ControlServer::remove(device::Device& device) {
  os::log(os::LogLevel::kInfo, device.name() + " is removed");
  cm_.remove(device);
  for (Connection& connection : connections_) {
    const Attachment* attachment = connection.attachment();
    if (attachment != nullptr && &attachment->context().device() == &device) connection.end();
  }
}

bool ControlServer::lets_devices_run_apart() const {
  return services_.rules.is_empty() && services_.capture.writer() == nullptr &&
         services_.adapters.front().device.port().traced.empty() &&
         std::ranges::none_of(connections_, &Connection::has_leftovers);
}

void ControlServer::end_all() {
  for (Connection& connection : connections_) connection.end();
}

bool ControlServer::clean_up() {
  monitor_.clean_up();
  const auto found = std::ranges::find_if(connections_, &Connection::has_leftovers);
  if (found == connections_.end()) return false;
  if (found->dismantle(kObjectsFreedPerTurn)) connections_.erase(found);
  return true;
}

}  // namespace rocemu::host
