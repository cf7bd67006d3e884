#include "emulator/daemon/engine/adapter.hpp"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::daemon {

device::Device& find_device(Adapters& adapters, std::uint64_t guid) {
  for (Adapter& adapter : adapters) {
    if (adapter.device.guid() != guid) continue;
    if (adapter.device.is_removed())
      throw abi::ErrnoError{ENODEV, adapter.device.name() + " has been removed"};
    return adapter.device;
  }
  throw abi::ErrnoError{ENODEV, "the daemon has no such device"};
}

Poller& poller_for(Adapters& adapters, const device::Device& device, Poller& shared) {
  for (Adapter& adapter : adapters) {
    if (&adapter.device == &device && adapter.worker_poller) return *adapter.worker_poller;
  }
  return shared;
}

fabric::Endpoint endpoint_with(const Adapters& adapters, const wire::IpAddress& address) {
  for (const Adapter& adapter : adapters) {
    for (const device::Port& port : adapter.device.ports()) {
      if (port.has_address(address))
        return {.device = port.device_name, .port = port.number, .address = address};
    }
  }
  return {.address = address};
}

}  // namespace rocemu::daemon
