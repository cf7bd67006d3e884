// The device options for faults, congestion and checks.
#pragma once

#include "emulator/core/transport/tuning.hpp"
#include "emulator/fabric/switch_queue.hpp"
#include "tools/rocemu/settings.hpp"

namespace rocemu::command {

// Each throws with one line that says what is wrong.

/// Their syntax is checked here, and their devices' names once those exist.
std::vector<std::string> rules_from(const Settings& settings);
std::optional<std::uint64_t> seed_from(const Settings& settings);
/// Nothing unless the switch has a rate.
std::optional<fabric::SwitchSettings> switch_from(const Settings& settings);
transport::Tuning tuning_from(const Settings& settings);

}  // namespace rocemu::command
