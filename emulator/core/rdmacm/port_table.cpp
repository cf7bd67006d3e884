#include "emulator/core/rdmacm/port_table.hpp"

#include <utility>

#include "emulator/abi/cm.hpp"
#include "emulator/abi/errno_error.hpp"
#include "wire/format.hpp"

namespace rocemu::rdmacm {
namespace {

// Linux's default range.
constexpr std::uint32_t kFirstEphemeralPort = 32768;
constexpr std::uint32_t kEphemeralPorts = 28232;

constexpr wire::IpAddress kLoopbackV4 = wire::IpAddress::from_halves(0, 0xFFFF'7F00'0001);
constexpr wire::IpAddress kLoopbackV6 = wire::IpAddress::from_halves(0, 1);

}  // namespace

bool is_loopback(const wire::IpAddress& address) { return address == kLoopbackV4 || address == kLoopbackV6; }

bool is_any(const wire::IpAddress& address) {
  return address == wildcard_like(address) || is_loopback(address);
}

wire::IpAddress wildcard_like(const wire::IpAddress& address) {
  return address.is_v4() ? kWildcardV4 : wire::IpAddress{};
}

PortTable::PortTable(std::uint32_t random) : next_ephemeral_{random % kEphemeralPorts} {}

void PortTable::add(Binding& binding) {
  if (binding.service.port == 0) binding.service.port = unused_port(binding.service.port_space);
  check_conflicts(binding);
  bindings_.emplace(binding.service, &binding);
}

void PortTable::remove(const Binding& binding) {
  admitted_.erase({binding.service, &binding});
  for (auto [entry, end] = bindings_.equal_range(binding.service); entry != end; ++entry) {
    if (entry->second != &binding) continue;
    bindings_.erase(entry);
    return;
  }
}

void PortTable::make_exclusive(Binding& binding) const {
  if (!std::exchange(binding.reuses_address, false)) return;
  try {
    check_conflicts(binding);
  } catch (const abi::ErrnoError&) {
    binding.reuses_address = true;
    throw;
  }
}

void PortTable::check_conflicts(const Binding& binding) const {
  for (auto [entry, end] = bindings_.equal_range(binding.service); entry != end; ++entry) {
    const Binding& other = *entry->second;
    if (&other == &binding || (binding.reuses_address && other.reuses_address)) continue;
    if (!binding.devices.overlaps(other.devices)) continue;
    if (binding.own_family_only && other.own_family_only && binding.address.is_v4() != other.address.is_v4())
      continue;
    const bool involves_wildcard = is_any(binding.address) || is_any(other.address);
    if (!involves_wildcard && binding.address != other.address) continue;
    throw abi::ErrnoError{
        involves_wildcard ? EADDRNOTAVAIL : EADDRINUSE,
        fmt::format("port {} is already bound, on {}", binding.service.port, other.address)};
  }
}

std::uint16_t PortTable::unused_port(std::uint16_t port_space) {
  for (std::uint32_t tried = 0; tried < kEphemeralPorts; ++tried) {
    next_ephemeral_ = (next_ephemeral_ + 1) % kEphemeralPorts;
    const auto port = static_cast<std::uint16_t>(kFirstEphemeralPort + next_ephemeral_);
    if (!bindings_.contains({port_space, port})) return port;
  }
  throw abi::ErrnoError{EADDRNOTAVAIL, fmt::format("all {} ephemeral ports are in use", kEphemeralPorts)};
}

const Binding* PortTable::find_server(wire::IpService service, const device::DeviceView& device,
                                      const wire::IpAddress& destination) const {
  for (auto [entry, end] = bindings_.equal_range(service); entry != end; ++entry) {
    const Binding& binding = *entry->second;
    const bool takes_family = !binding.own_family_only || binding.address.is_v4() == destination.is_v4();
    const bool matches = is_any(binding.address) ? takes_family : binding.address == destination;
    if (matches && binding.devices.overlaps(device) &&
        (binding.listener != nullptr || binding.may_listen_soon))
      return &binding;
  }
  return nullptr;
}

bool PortTable::has_admitted(wire::IpService service) const {
  const auto holds = [&](wire::IpService wanted) {
    const auto first = admitted_.lower_bound({wanted, nullptr});
    return first != admitted_.end() && first->first == wanted;
  };
  // perftest agrees on a datagram test over a connection, and then listens on that port number for datagrams.
  return holds(service) || holds({static_cast<std::uint16_t>(abi::PortSpace::kTcp), service.port});
}

}  // namespace rocemu::rdmacm
