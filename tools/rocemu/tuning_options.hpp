// The device options for faults, congestion and checks.
#pragma once

#include "emulator/core/transport/tuning.hpp"
#include "emulator/fabric/switch.hpp"
#include "tools/options/options.hpp"

namespace rocemu::command {

// Each throws with one line that says what is wrong.

/// Checks the rules' syntax. The daemon checks their device names, once it has its devices.
std::vector<std::string> rules_from(const Options& given);
std::optional<std::uint64_t> seed_from(const Options& given);
/// Returns nothing unless the switch has a rate.
std::optional<fabric::SwitchSettings> switch_from(const Options& given);
transport::Tuning tuning_from(const Options& given);

}  // namespace rocemu::command
