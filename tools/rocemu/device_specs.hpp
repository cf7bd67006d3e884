// Reads `--device`, `--devices` and `--nodes`, which together say what devices there are.
#pragma once

#include <vector>

#include "dpdk_port/ports.hpp"
#include "tools/options/options.hpp"

namespace rocemu::command {

/// One for each device, with the default addresses filled in on the switch. `ports` says what the devices are
/// plugged into. Throws with one line that has the word at fault.
std::vector<daemon::DeviceSpec> device_specs_from(const Options& given, const dpdk::ProviderSettings& ports);

bool is_host_address(const wire::IpAddress& address);

}  // namespace rocemu::command
