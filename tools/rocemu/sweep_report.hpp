// What each run of a sweep has shown, as JSON, as a table and as JUnit XML.
#pragma once

#include <string>

#include "emulator/os/json.hpp"
#include "tools/rocemu/sweep_job.hpp"
#include "tools/rocemu/sweep_options.hpp"

namespace rocemu::command {

/// The rule that fails the first call from that site. `call` is an entry of a report's `calls`.
std::string rule_for(const Json& call);

/// One entry of the sweep's `results`. `first` is the run in which no call has failed.
Json judge_job(const SweepCommand& sweep, const Json& call, const JobResult& job, const JobResult& first);
bool is_finding(const Json& result);

// These take the whole report.
std::string sweep_table(const Json& report);
std::string sweep_junit(const Json& report);

/// The words as a shell must be given them.
std::string shell_words(std::span<const std::string> words);

}  // namespace rocemu::command
