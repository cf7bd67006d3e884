#include "tools/rocemu/sweep_options.hpp"

#include <fmt/format.h>
#include <sched.h>

#include "emulator/abi/calls.hpp"
#include "emulator/fabric/quantities.hpp"

namespace rocemu::command {
namespace {

unsigned jobs_from(const Options& given, const DeviceOptions& devices) {
  constexpr unsigned kMostJobs = 256;
  const Option* jobs = given.find("jobs");
  if (jobs == nullptr) {
    cpu_set_t cpus{};
    sched_getaffinity(0, sizeof cpus, &cpus);
    return devices.ports.has_wire() ? 1 : static_cast<unsigned>(std::max(CPU_COUNT(&cpus), 1));
  }
  const unsigned count = jobs->number(fmt::format("from 1 to {}", kMostJobs),
                                      [](unsigned each) { return each >= 1 && each <= kMostJobs; });
  if (count > 1 && devices.ports.has_wire())
    jobs->complain("must be 1 on a wire, which only one daemon can have");
  return count;
}

std::vector<std::string> verbs_from(const Options& given) {
  std::vector<std::string> verbs;
  for (const Option& verb : given.all("verb")) {
    if (!abi::find_call(verb.value)) {
      std::string names;
      for (const abi::FallibleCall& call : abi::kFallibleCalls) names += fmt::format(" {}", call.name);
      verb.must_be("one of" + names);
    }
    verbs.push_back(verb.value);
  }
  return verbs;
}

}  // namespace

SweepCommand SweepCommand::from(const Options& given, std::span<const std::string> command) {
  if (command.empty()) throw UsageError{"no command is given, as in `rocemu sweep -- ibv_devinfo`"};
  if (const Option* capture = given.find("capture"))
    capture->complain("would be overwritten by each run: add it to the command that repeats one");
  if (const Option* simulator = given.find("sim-port"))
    simulator->complain("serves one simulation, and a sweep has many runs");
  SweepCommand sweep{.device_options = DeviceOptions::from(given),
                     .command = {command.begin(), command.end()},
                     .verbs = verbs_from(given),
                     .json = given.has("json"),
                     .junit = given.optional_text("junit")};
  sweep.jobs = jobs_from(given, sweep.device_options);
  if (const Option* timeout = given.find("timeout")) {
    const bool has_unit = timeout->value.find_first_not_of("0123456789.") != std::string::npos;
    sweep.timeout = fabric::parse_duration(timeout->value + (has_unit ? "" : "s"));
    if (sweep.timeout <= std::chrono::nanoseconds{})
      timeout->must_be("a time of up to an hour, as in 30s or 500ms");
  }
  return sweep;
}

}  // namespace rocemu::command
