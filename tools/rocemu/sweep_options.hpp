// The options of `rocemu sweep`.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/rocemu/device_options.hpp"

namespace rocemu::command {

inline constexpr std::array kSweepOptions{
    OptionSpec{"jobs", "N", "runs at a time (default: one for each CPU)"},
    OptionSpec{"timeout", "TIME",
               "of each run, as in 30s (default: ten times the first run's time, and at least 10s)"},
    OptionSpec{"verb", "NAME", "fail only this call; repeat it for more", true},
    OptionSpec{"junit", "FILE", "also write the results as JUnit XML"},
};

struct SweepCommand {
  /// Throws with one line that says what is wrong.
  static SweepCommand from(const Options& given, std::span<const std::string> command);

  DeviceOptions device_options;
  std::optional<std::string> log_level;
  std::vector<std::string> command;
  unsigned jobs = 1;
  std::optional<std::chrono::nanoseconds> timeout;
  /// Empty for every call.
  std::vector<std::string> verbs;
  bool json = false;
  std::optional<std::string> junit;
};

}  // namespace rocemu::command
