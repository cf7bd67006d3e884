#include "tools/rocemu/check_options.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <sstream>

#include "tools/rocemu/tuning_options.hpp"

namespace rocemu::command {

CheckOptions CheckOptions::from(const Options& given) {
  CheckOptions checks{.seed = seed_from(given),
                      .requires_traffic = given.has("require-traffic"),
                      .json = given.optional_text("json")};
  checks.options.set(abi::RunOption::kCheck, given.has("check"));
  checks.options.set(abi::RunOption::kPerturb, given.has("perturb"));
  if (given.has("check")) checks.enabled = abi::kAllChecks;
  // Options of its own make a run take over its processes' reports, so it must make those of a run around it.
  if (const char* outer = std::getenv(abi::kRunVariable);
      outer != nullptr && (!checks.is_default() || given.has("suppress"))) {
    std::uint64_t id = 0;
    std::uint32_t enabled = 0;
    std::uint32_t options = 0;
    std::istringstream{outer} >> std::hex >> id >> enabled >> options;
    if (!given.has("check")) checks.enabled = abi::Flags<abi::Check>::from_bits(enabled);
    for (const abi::RunOption option : {abi::RunOption::kCheck, abi::RunOption::kPerturb}) {
      if (abi::Flags<abi::RunOption>::from_bits(options).has(option)) checks.options.set(option);
    }
  }
  for (const Option& option : given.all("suppress")) {
    for (const std::string_view name : split(option.value, ',')) {
      const auto* found = std::ranges::find(abi::kCheckNames, name);
      if (found == abi::kCheckNames.end())
        option.must_be(fmt::format("one of {}", fmt::join(abi::kCheckNames, ", ")));
      checks.enabled = checks.enabled.without({abi::Check{1U << (found - abi::kCheckNames.begin())}});
    }
  }
  return checks;
}

}  // namespace rocemu::command
