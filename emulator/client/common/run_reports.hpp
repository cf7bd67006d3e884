// Sends findings and calls to the surrounding `rocemu run`, which prints them and decides its exit status.
#pragma once

#include <string_view>

#include "emulator/abi/run.hpp"
#include "emulator/client/common/call_site.hpp"

namespace rocemu::client {

struct RunReport {
  struct Stack {
    std::string_view role;
    /// Null leaves the stack out.
    const CallSite* site = nullptr;
  };

  abi::ReportToRun::Topic topic = abi::ReportToRun::Topic::kFinding;
  abi::Check check{};
  std::uint64_t number = 0;
  std::string subject;
  std::string text{};
  Stack first;
  Stack second{};
};

/// Returns once the daemon has the report, so a crash that follows cannot lose it. A finding that cannot be
/// delivered goes to standard error, and an error ends the process if it is out of descriptors. This keeps
/// errno.
void send_to_run(const RunReport& report);

/// Whether the check is on, and has not yet been reported for this site. A caller that gets true must report.
bool is_new_finding(abi::Check check, CallSite& site);

}  // namespace rocemu::client
