#include "emulator/client/common/run_reports.hpp"

#include <csignal>
#include <cstdlib>
#include <system_error>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client {
namespace {

template <std::size_t Size>
std::array<char, Size> cut_to(std::string_view text) {
  std::array<char, Size> field{};
  text.copy(field.data(), Size);
  return field;
}

abi::ReportedStack encode_stack(const RunReport::Stack& stack) {
  if (stack.site == nullptr) return {};
  return {.role = cut_to<sizeof(abi::ReportedStack::role)>(stack.role),
          .frames = cut_to<sizeof(abi::Text)>(stack.site->frames())};
}

void deliver_report(const RunReport& report) {
  using abi::ReportToRun;
  os::ControlClient{run_settings().socket.data()}.call(
      ReportToRun{.run = run_settings().id,
                  .topic = report.topic,
                  .check = report.check,
                  .site = report.first.site != nullptr ? report.first.site->id() : 0,
                  .number = report.number,
                  .subject = cut_to<sizeof(ReportToRun::subject)>(report.subject),
                  .text = cut_to<sizeof(ReportToRun::text)>(report.text),
                  .stacks = {encode_stack(report.first), encode_stack(report.second)}});
}

void report_crash(int signal) {
  send_to_run({.topic = abi::ReportToRun::Topic::kCrash,
               .number = static_cast<std::uint64_t>(signal),
               .subject = {},
               .first = {}});
  std::ignore = std::raise(signal);
}

/// A handler that the program installs later takes the place of these.
[[gnu::constructor]] void catch_crashes() {
  if (!run_settings().has(abi::RunOption::kReportCrashes)) return;
  for (const int signal : abi::kCrashSignals) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = report_crash;
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

void send_to_run(const RunReport& report) {
  const ErrnoGuard errno_guard;
  const NoCancellation no_cancellation;
  const bool is_finding = report.topic == abi::ReportToRun::Topic::kFinding;
  std::string obstacle;
  bool lacks_descriptors = false;
  try {
    if (is_finding ? run_settings().has(abi::RunOption::kCheck) : run_settings().id != abi::RunId::kNone)
      return deliver_report(report);
  } catch (const std::exception& error) {
    const auto* refusal = dynamic_cast<const std::system_error*>(&error);
    lacks_descriptors =
        refusal != nullptr && (refusal->code().value() == EMFILE || refusal->code().value() == ENFILE);
    obstacle = joined(" (this could not be reported to `rocemu run`: ", error.what(), ')');
  }
  if (is_finding)
    os::log(os::LogLevel::kError,
            joined(report.subject, ": ", report.text, " [", describe(report.check), ']', obstacle));
  // The run would otherwise pass.
  if (is_finding && is_error(report.check) && lacks_descriptors) std::_Exit(abi::kExitCheckFailed);
}

bool is_new_finding(abi::Check check, CallSite& site) {
  return run_settings().checks(check) && site.is_first(check);
}

}  // namespace rocemu::client
