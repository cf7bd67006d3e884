#include "emulator/daemon/control/control_server.hpp"

#include <malloc.h>

#include <exception>

#include "emulator/daemon/control/control_connection.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

/// A client with 100,000 QPs must not stall the others when it exits.
constexpr std::size_t kObjectsFreedPerTurn = 256;
constexpr Cost kTaskCostPerTurn = 256;

std::vector<device::Device*> devices_of(Adapters& adapters) {
  std::vector<device::Device*> devices;
  for (Adapter& adapter : adapters) devices.push_back(&adapter.device);
  return devices;
}

}  // namespace

ControlServer::ControlServer(const Settings& settings, DeviceSet& devices, std::shared_ptr<Cluster> cluster,
                             LiveCapture& capture, Poller& poller, std::function<std::uint32_t()> random)
    : devices_{devices},
      blocking_calls_{poller, settings.has_helper_threads},
      listener_{settings.socket_path, settings.group},
      monitor_{devices.adapters(), poller},
      cm_{devices_of(devices.adapters()), std::move(random)},
      call_rules_{devices.rules()},
      services_{.adapters = devices.adapters(),
                .cluster = std::move(cluster),
                .connections = connections_,
                .socket_path = listener_.path(),
                .poller = poller,
                .blocking_calls = blocking_calls_,
                .cm = cm_,
                .rules = devices.rules(),
                .call_rules = call_rules_,
                .capture = capture,
                .monitor = monitor_,
                .mappings = mappings_,
                .maps_private = settings.maps_private,
                .key = settings.key,
                .schedule = [this](IncrementalTask task) { tasks_.push_back(std::move(task)); },
                .remove = [this](device::Device& device) { remove(device); },
                .add = [this](DeviceSpec spec,
                              auto then) { additions_.push_back({std::move(spec), std::move(then)}); },
                .admits = [this](uid_t user) { return listener_.admits(user); },
                .require_room = std::bind_front(&ControlServer::require_room, this)} {
  watches_.emplace_back(poller, listener_.socket(), EPOLLIN, [this] { accept(listener_); });
  if (!os::UnixAddress::is_abstract(listener_.path())) return;
  for (auto& [name, host] : services_.cluster->hosts()) {
    Listener& listener = listeners_on_nodes_.emplace_back(listener_.path(), std::move(host.control_socket));
    watches_.emplace_back(poller, listener.socket(), EPOLLIN, [this, &listener] { accept(listener); });
  }
}

ControlServer::~ControlServer() {
  watches_.clear();
  blocking_calls_.discard({}, listener_.release_socket());
  for (Listener& listener : listeners_on_nodes_) blocking_calls_.discard({}, listener.release_socket());
}

void ControlServer::accept(Listener& listener) {
  os::UniqueFd accepted = listener.accept(&blocking_calls_);
  if (!accepted) return;
  const ClientIdentity owner = ClientIdentity::peer_of(accepted);
  const std::shared_ptr<const os::UniqueFd> socket = blocking_calls_.adopt(owner, std::move(accepted));
  try {
    require_room(owner, 0);
    connections_.try_emplace(++connections_made_, socket, owner, services_);
  } catch (const abi::ErrnoError& error) {
    send_error_reply(*socket, error.error(), error.what());
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kWarn, std::string{"a client is turned away: "} + error.what());
    shutdown(socket->get(), SHUT_RDWR);
  }
}

void ControlServer::require_room(const ClientIdentity& client, std::size_t held_by_connection) const {
  std::uint64_t held = 0;
  for (const auto& [number, connection] : connections_)
    held += connection.owner().is_same_as(client) ? connection.descriptors_held() : 0;
  // Processes outside our pid namespace cannot be told apart.
  if (client.pid == 0) held = held_by_connection;
  if (const std::uint64_t most = descriptor_quota(); held >= most) {
    throw abi::ErrnoError{
        EMFILE,
        fmt::format("one process may hold {} of the daemon's descriptors, half of its `ulimit -n`", most)};
  }
}

void ControlServer::add_devices() {
  for (const Addition& addition : std::exchange(additions_, {})) {
    std::exception_ptr failure;
    try {
      add(addition.spec);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    addition.then(failure);
  }
}

void ControlServer::add(const DeviceSpec& spec) {
  if (device::Device* gives_way = devices_.check_addition(spec)) remove(*gives_way);
  device::Device& device = devices_.add(spec);
  cm_.add(device);
  monitor_.add(device);
  os::log(os::LogLevel::kInfo, device.name() + " is added");
}

// To a program, a device that is removed is a daemon that has died: its library raises the fatal event,
// flushes its work, and lets it destroy its objects.
void ControlServer::remove(device::Device& device) {
  os::log(os::LogLevel::kInfo, device.name() + " is removed");
  device.remove();
  tasks_.push_back(notify_ids_of_removal(device));
  for (auto& [number, connection] : connections_) {
    const ClientContext* client_context = connection.client_context();
    if (client_context != nullptr && &client_context->context().device() == &device) connection.end();
  }
}

IncrementalTask ControlServer::notify_ids_of_removal(const device::Device& device) {
  constexpr Cost kCostOfEvent = 3;
  for (abi::CmId id = cm_.notify_next_of_removal(device, {}); id != abi::CmId::kNone;
       id = cm_.notify_next_of_removal(device, id))
    co_yield kCostOfEvent;
}

bool ControlServer::has_deferred_requests() const {
  return std::ranges::any_of(connections_,
                             [](const auto& entry) { return entry.second.has_deferred_request(); });
}

void ControlServer::end_all() {
  for (auto& [number, connection] : connections_) connection.end();
}

// A stalled QP is examined before anything is freed, since that would make its peer look gone. Reports wait
// too, so that a report which is requested after a program has exited includes that program's stalls.
bool ControlServer::clean_up() {
  monitor_.clean_up();
  if (examine_departed()) return true;
  const bool has_freed = free_leftovers();
  return advance_a_task() || has_freed;
}

bool ControlServer::examine_departed() {
  const auto found =
      std::ranges::find_if(connections_, [](const auto& entry) { return entry.second.awaits_examination(); });
  if (found == connections_.end()) return false;
  ControlConnection& departed = found->second;
  departed.examine(kObjectsFreedPerTurn);
  if (departed.awaits_examination()) return true;
  // The sockets of a process that has died close one after another. Its other connections are ended at once,
  // so that their QPs are also examined before any is freed.
  for (auto& [number, other] : connections_) {
    const ClientContext* client_context = other.client_context();
    if (client_context != nullptr && other.owner().is_same_as(departed.owner()) &&
        client_context->has_departed())
      other.end();
  }
  return true;
}

bool ControlServer::free_leftovers() {
  const auto found =
      std::ranges::find_if(connections_, [](const auto& entry) { return entry.second.has_leftovers(); });
  if (found == connections_.end()) return false;
  if (!found->second.dismantle(kObjectsFreedPerTurn)) return true;
  const bool had_device = found->second.had_device();
  connections_.erase(found);
  // Trimming a large heap blocks every allocation meanwhile, so it waits until no device is open.
  if (had_device &&
      std::ranges::none_of(connections_, [](const auto& entry) { return entry.second.had_device(); }))
    blocking_calls_.run({}, [] { malloc_trim(0); });
  return true;
}

bool ControlServer::advance_a_task() {
  if (tasks_.empty()) return false;
  IncrementalTask task = std::move(tasks_.front());
  tasks_.pop_front();
  if (!task.advance(kTaskCostPerTurn)) tasks_.push_back(std::move(task));
  return true;
}

}  // namespace rocemu::daemon
