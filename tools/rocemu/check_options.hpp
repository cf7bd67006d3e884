// The options of `run` that check its command.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "emulator/abi/run.hpp"
#include "tools/options/options.hpp"

namespace rocemu::command {

inline constexpr std::array kCheckOptions{
    OptionSpec{"check", nullptr, "report misuse of verbs that would pass by luck"},
    OptionSpec{"suppress", "KIND", "turn one check off; repeat it for more", true},
    OptionSpec{"perturb", nullptr, "vary the timing and order that verbs leaves open, from --seed"},
    OptionSpec{"require-traffic", nullptr, "fail if no data has crossed a device"},
    OptionSpec{"json", "FILE", "write the findings and the traffic to FILE as JSON"},
};

struct CheckOptions {
  /// Throws with one line that says what is wrong.
  static CheckOptions from(const Options& given);

  /// Whether `run` asks nothing of its command's processes.
  bool is_default() const {
    return options.empty() && enabled == abi::kSanitizerChecks && !requires_traffic && !json;
  }

  abi::Flags<abi::RunOption> options;
  abi::Flags<abi::Check> enabled = abi::kSanitizerChecks;
  /// Without one, `--perturb` takes the daemon's.
  std::optional<std::uint64_t> seed;
  bool requires_traffic = false;
  std::optional<std::string> json;
};

}  // namespace rocemu::command
