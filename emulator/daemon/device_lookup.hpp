// What the names that users give for devices and nodes stand for.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/core/device/device_view.hpp"
#include "emulator/daemon/engine/adapter.hpp"

namespace rocemu::daemon {

// A selector is a node, a device, or "NODE/DEVICE". Each of these throws an `ErrnoError` with the choices if
// nothing has that name.

/// What a process sees, given the selector that `rocemu on` has left it. With an empty selector it sees every
/// device, and so it does on the head of a cluster until the head has a device of its own.
device::DeviceView view_of(const Adapters& adapters, std::string_view selector);

/// What a user on `node` means by a selector. That node's own devices are tried first, and of two devices
/// with one name the newer is meant.
device::DeviceView look_up(const Adapters& adapters, std::string_view selector, const std::string& node);

/// The name under which a process knows a device. If it sees namesakes on other nodes, that is NODE.DEVICE.
std::string name_in(const Adapters& adapters, const device::DeviceView& view, const Adapter& adapter);

/// The devices in a view. Removed ones are given only if there is no other, since their failures can still be
/// asked about.
std::vector<const Adapter*> devices_in(const Adapters& adapters, const device::DeviceView& view);

/// Returns the id of the first new rule. Throws `std::invalid_argument` if any rule is bad, and then adds
/// none.
std::uint32_t add_rules(fabric::RuleSet& rules, std::span<const std::string> texts, const Adapters& adapters,
                        const std::string& node = {});

}  // namespace rocemu::daemon
