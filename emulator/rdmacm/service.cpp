#include "emulator/rdmacm/service.hpp"

#include <fmt/format.h>

#include "emulator/abi/refusal.hpp"
#include "emulator/rdmacm/id.hpp"

namespace rocemu::rdmacm {

Service::Service(std::vector<device::Device*> devices, std::function<std::uint32_t()> random)
    : devices_{std::move(devices)}, random_{std::move(random)}, ports_{random_()} {
  for (device::Device* device : devices_) device->cm().set_acceptor(this);
}

Service::~Service() {
  for (device::Device* device : devices_) device->cm().set_acceptor(nullptr);
}

Id* Service::find(abi::CmId handle) const {
  const auto found = ids_.find(handle);
  return found != ids_.end() ? found->second : nullptr;
}

void Service::remove(device::Device& device) {
  device.remove();
  for (const auto& [handle, id] : ids_) id->lose(device);
}

void Service::expire(Time now) {
  if (now < next_deadline()) return;
  next_look_ = now + std::chrono::milliseconds{1};
  std::erase_if(resolving_, [&](abi::CmId handle) { return ids_.at(handle)->finish_resolving(now); });
}

Service::Verdict Service::admit(const wire::IpAddress& local, const cm::Call& call, const Open& open) {
  const auto service = wire::IpService::from_id(call.service_id);
  const auto header = wire::IpServiceHeader::parse(cm::private_data_of(call.parameters));
  if (!service || !header || header->destination != local) return Verdict::kNoSuchService;
  const Binding* server = ports_.find_server(*service, local);
  if (server == nullptr) return Verdict::kNoSuchService;
  if (server->listener == nullptr) return Verdict::kNotYet;
  if (ids_.size() == abi::kMaxCmIds) return Verdict::kBacklogFull;
  device::Device* device = device_with(local);
  return device != nullptr ? server->listener->admit(*device, *header, call, open) : Verdict::kNoSuchService;
}

abi::CmId Service::enrol(Id& id) {
  if (ids_.size() == abi::kMaxCmIds)
    throw abi::Refusal{ENOMEM, fmt::format("the daemon has reached its limit of {} ids", abi::kMaxCmIds)};
  abi::CmId handle{};
  while (handle == abi::CmId::kNone || ids_.contains(handle)) handle = abi::CmId{++last_handle_};
  ids_.emplace(handle, &id);
  return handle;
}

device::Device* Service::device_with(const wire::IpAddress& address) const {
  const auto found = std::ranges::find_if(devices_, [&](const device::Device* device) {
    return !device->is_removed() && device->port().has_address(address);
  });
  return found != devices_.end() ? *found : nullptr;
}

device::Device* Service::device_for(const wire::IpAddress& destination, std::string_view scope) const {
  if (device::Device* owner = device_with(destination)) return owner;
  // Only the chosen ones are tried, since trying sends a question out.
  const auto first_to_reach = [&](auto is_chosen) {
    const auto found = std::ranges::find_if(devices_, [&](const device::Device* device) {
      return is_chosen(device->port()) && reach(*device, destination) != wire::Reach::kUnreachable;
    });
    return found != devices_.end() ? *found : nullptr;
  };
  device::Device* best = first_to_reach([&](const transport::LocalPort& port) {
    if (!scope.empty()) return port.interface == scope;
    return !port.is_preferred_for || port.is_preferred_for(destination);
  });
  return best != nullptr ? best : first_to_reach([](const transport::LocalPort& /*port*/) { return true; });
}

wire::Reach Service::reach(const device::Device& device, const wire::IpAddress& destination) const {
  const auto had_it = [&](const device::Device* other) {
    return other->is_removed() && other->port().has_address(destination);
  };
  if (device.is_removed() || std::ranges::any_of(devices_, had_it) ||
      !device.port().address_like(destination))
    return wire::Reach::kUnreachable;
  return device.port().reach(destination);
}

std::optional<wire::IpAddress> Service::first_address_like(const wire::IpAddress& address) const {
  for (const device::Device* device : devices_) {
    const std::optional<wire::IpAddress> own = device->port().address_like(address);
    if (own && !device->is_removed()) return own;
  }
  return std::nullopt;
}

}  // namespace rocemu::rdmacm
