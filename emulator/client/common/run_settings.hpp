// What the surrounding `rocemu run` asks of this process.
#pragma once

#include <array>

#include "emulator/abi/run.hpp"

namespace rocemu::client {

struct RunSettings {
  bool has(abi::RunOption option) const { return options.has(option); }
  bool checks(abi::Check check) const { return enabled.has(check); }

  /// `kNone` if no run wants reports.
  abi::RunId id{};
  abi::Flags<abi::Check> enabled = abi::kSanitizerChecks;
  abi::Flags<abi::RunOption> options;
  std::uint64_t seed = 0;
  /// The daemon that takes the reports. Under a second `rocemu run`, the devices are those of another.
  std::array<char, 128> socket{};
};

/// The settings are read as the library is loaded, so a program that clears its environment keeps them.
const RunSettings& run_settings();

}  // namespace rocemu::client
