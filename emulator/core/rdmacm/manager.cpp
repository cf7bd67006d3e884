#include "emulator/core/rdmacm/manager.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/cm/private_data.hpp"
#include "emulator/core/rdmacm/id.hpp"
#include "emulator/core/transport/routing.hpp"

namespace rocemu::rdmacm {

Manager::Manager(const std::vector<device::Device*>& devices, std::function<std::uint32_t()> random)
    : random_{std::move(random)}, ports_{random_()} {
  for (device::Device* device : devices) {
    for (device::Port& port : device->ports()) local_ports_.push_back(&port);
  }

  for (device::Port* local_port : local_ports_) local_port->cm().set_acceptor(this);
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
  const auto header = wire::IpServiceHeader::parse(cm::private_data_of(params.parameters));
  if (!service || !header || header->destination != local) return Admission::kNoSuchService;
  const Binding* server = ports_.find_server(*service, local);
  if (server == nullptr)
    return ports_.has_admitted(*service) ? Admission::kNotYet : Admission::kNoSuchService;
  if (server->listener == nullptr) return Admission::kNotYet;
  if (ids_.size() == abi::kMaxCmIds) return Admission::kBacklogFull;
  device::Port* local_port = port_with(local);
  return local_port != nullptr ? server->listener->admit(*local_port, *header, params, create_id)
                               : Admission::kNoSuchService;
}

abi::CmId Manager::register_id(Id& id) {
  if (ids_.size() == abi::kMaxCmIds)
    throw abi::ErrnoError{ENOMEM, fmt::format("the daemon has reached its limit of {} ids", abi::kMaxCmIds)};
  abi::CmId handle{};
  while (handle == abi::CmId::kNone || ids_.contains(handle)) handle = abi::CmId{++last_handle_};
  ids_.emplace(handle, &id);
  return handle;
}

device::Port* Manager::port_with(const wire::IpAddress& address) const {
  const auto found = std::ranges::find_if(local_ports_, [&](const device::Port* local_port) {
    return !local_port->is_removed() && local_port->has_address(address);
  });
  return found != local_ports_.end() ? *found : nullptr;
}

device::Port* Manager::port_on_loopback(const wire::IpAddress& address) const {
  const auto found = std::ranges::find_if(local_ports_, [&](const device::Port* local_port) {
    return !local_port->is_removed() && local_port->interface.empty() && local_port->address_like(address);
  });
  return found != local_ports_.end() ? *found : nullptr;
}

device::Port* Manager::port_for(const wire::IpAddress& destination, std::string_view scope) const {
  if (device::Port* owner = port_with(destination)) return owner;
  // Only the chosen ports are tried, since each try may send an ARP request or a neighbour solicitation.
  const auto first_to_reach = [&](auto is_chosen) {
    const auto found = std::ranges::find_if(local_ports_, [&](const device::Port* local_port) {
      return is_chosen(*local_port) && reach(*local_port, destination) != wire::Reachability::kUnreachable;
    });
    return found != local_ports_.end() ? *found : nullptr;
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

std::optional<wire::IpAddress> Manager::first_address_like(const wire::IpAddress& address) const {
  for (const device::Port* local_port : local_ports_) {
    const std::optional<wire::IpAddress> own = local_port->address_like(address);
    if (own && !local_port->is_removed()) return own;
  }
  return std::nullopt;
}

}  // namespace rocemu::rdmacm
