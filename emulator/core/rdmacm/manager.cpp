#include "emulator/core/rdmacm/manager.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/rdmacm/id.hpp"
#include "emulator/core/rdmacm/request_header.hpp"
#include "emulator/core/transport/routing.hpp"

namespace rocemu::rdmacm {

Manager::Manager(const std::vector<device::Device*>& devices, std::function<std::uint32_t()> random)
    : random_{std::move(random)}, ports_{random_()} {
  for (device::Device* device : devices) add(*device);
}

void Manager::add(device::Device& device) {
  for (device::Port& port : device.ports()) {
    local_ports_.push_back(&port);
    port.cm().set_acceptor(this);
  }
}

Manager::~Manager() {
  for (device::Port* local_port : local_ports_) local_port->cm().set_acceptor(nullptr);
}

Id* Manager::find(abi::CmId handle) const {
  const auto found = ids_.find(handle);
  return found != ids_.end() ? found->second : nullptr;
}

void Manager::remove(device::Device& device) {
  device.remove();
  for (const auto& [handle, id] : ids_) {
    for (const device::Port& port : device.ports()) id->on_port_removed(port);
  }
}

abi::CmId Manager::notify_next_of_removal(const device::Device& device, abi::CmId after) {
  const auto next = ids_.upper_bound(after);
  if (next == ids_.end()) return abi::CmId::kNone;
  const auto [handle, id] = *next;
  for (const device::Port& port : device.ports()) id->on_port_removed(port);
  return handle;
}

void Manager::expire(Time now) {
  if (now < next_deadline()) return;
  next_poll_ = now + std::chrono::milliseconds{1};
  std::erase_if(resolving_, [&](abi::CmId handle) { return ids_.at(handle)->finish_resolving(now); });
}

Manager::Admission Manager::admit(const wire::IpAddress& local, const cm::ConnectParams& params,
                                  const CreateId& create_id) {
  const auto service = wire::IpService::from_id(params.service_id);
  if (!service) return Admission::kNoSuchService;
  const auto header = request_header_in(params.parameters, abi::PortSpace{service->port_space});
  if (!header || header->destination != local) return Admission::kNoSuchService;
  device::Port* local_port = port_with({}, local);
  if (local_port == nullptr) return Admission::kNoSuchService;
  const Binding* server = ports_.find_server(*service, device::DeviceView::of(*local_port), local);
  if (server == nullptr)
    return ports_.has_admitted(*service) ? Admission::kNotYet : Admission::kNoSuchService;
  if (server->listener == nullptr) return Admission::kNotYet;
  if (ids_.size() == abi::kMaxCmIds) return Admission::kBacklogFull;
  return server->listener->admit(*local_port, *header, params, create_id);
}

abi::CmId Manager::register_id(Id& id) {
  if (ids_.size() == abi::kMaxCmIds)
    throw abi::ErrnoError{ENOMEM, fmt::format("the daemon has reached its limit of {} ids", abi::kMaxCmIds)};
  abi::CmId handle{};
  while (handle == abi::CmId::kNone || ids_.contains(handle)) handle = abi::CmId{++last_handle_};
  ids_.emplace(handle, &id);
  return handle;
}

template <typename IsChosen>
device::Port* Manager::first_port(const device::DeviceView& view, IsChosen is_chosen) const {
  const auto found = std::ranges::find_if(local_ports_, [&](const device::Port* port) {
    return !port->is_removed() && view.has(*port) && is_chosen(*port);
  });
  return found != local_ports_.end() ? *found : nullptr;
}

device::Port* Manager::port_with(const device::DeviceView& view, const wire::IpAddress& address) const {
  return first_port(view, [&](const device::Port& port) { return port.has_address(address); });
}

device::Port* Manager::port_on_loopback(const device::DeviceView& view,
                                        const wire::IpAddress& address) const {
  if (device::Port* owner = port_with(view, address)) return owner;
  return first_port(
      view, [&](const device::Port& port) { return port.interface.empty() && port.address_like(address); });
}

device::Port* Manager::port_for(const device::DeviceView& view, const wire::IpAddress& destination,
                                std::string_view scope) const {
  if (device::Port* owner = port_with(view, destination)) return owner;
  // Only the chosen ports are tried, since each try may send an ARP request or a neighbour solicitation.
  const auto first_to_reach = [&](auto is_chosen) {
    return first_port(view, [&](const device::Port& port) {
      return is_chosen(port) && reach(port, destination) != wire::Reachability::kUnreachable;
    });
  };
  device::Port* best = first_to_reach([&](const transport::PortSettings& port) {
    if (!scope.empty()) return port.interface == scope;
    return !port.is_preferred_for || port.is_preferred_for(destination);
  });
  return best != nullptr ? best
                         : first_to_reach([](const transport::PortSettings& /*port*/) { return true; });
}

wire::Reachability Manager::reach(const device::Port& local_port, const wire::IpAddress& destination,
                                  const wire::IpAddress& source) const {
  const auto had_it = [&](const device::Port* other) {
    return other->is_removed() && other->has_address(destination);
  };
  if (local_port.is_removed() || std::ranges::any_of(local_ports_, had_it) ||
      !local_port.address_like(destination))
    return wire::Reachability::kUnreachable;
  return transport::reachability(local_port, destination,
                                 local_port.has_address(source) ? source : wire::IpAddress{});
}

std::optional<wire::IpAddress> Manager::first_address_like(const device::DeviceView& view,
                                                           const wire::IpAddress& address) const {
  if (port_with(view, address) != nullptr) return address;
  const device::Port* first =
      first_port(view, [&](const device::Port& port) { return port.address_like(address).has_value(); });
  return first != nullptr ? first->address_like(address) : std::nullopt;
}

}  // namespace rocemu::rdmacm
