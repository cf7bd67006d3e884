#include "tools/rocemu/run_verdict.hpp"

#include <fmt/format.h>

#include <cstring>

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/daemon/daemon.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/random.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

using Topic = abi::ReportToRun::Topic;

std::string text_of_finding(const Json& finding) {
  std::string text = fmt::format("{} in process {}: {}: {} [{}]", text_of(finding.at("severity")),
                                 text_of(finding.at("pid")), text_of(finding.at("object")),
                                 text_of(finding.at("text")), text_of(finding.at("kind")));
  for (const Json& stack : finding.at("stacks")) {
    text += fmt::format("\n    {} by", text_of(stack.at("role")));
    for (const Json& frame : stack.at("frames")) text += "\n        " + describe_frame(frame);
  }
  return text;
}

std::string_view missing_traffic(const Json& traffic) {
  if (traffic.at("opened_device") == false) return "no process opened a device";
  return traffic.at("connected_qp") == false ? "a process opened a device, but none connected a QP"
                                             : "a QP was connected, but no work request on it succeeded";
}

}  // namespace

RunVerdict::RunVerdict(CheckOptions options, std::uint64_t seed, bool is_quiet)
    : options_{std::move(options)},
      is_quiet_{is_quiet},
      id_{std::uint64_t{os::random_word()} << 32U | os::random_word() | 1U},
      seed_{options_.seed.value_or(seed)} {
  if (options_.json) json_file_.emplace(*options_.json);
}

std::string RunVerdict::variable(const std::string& socket) const {
  return fmt::format("{:x} {:x} {:x} {:x} {}", static_cast<std::uint64_t>(id_), options_.enabled.bits(),
                     options_.options.bits(), seed_, socket);
}

void RunVerdict::take(const Json& record) {
  const std::string kind = record.at("kind");
  has_lost_records_ |= kind == "gap";
  if (kind == "traffic") {
    traffic_ = record;
    traffic_.erase("kind");
  }
  if (kind != "report") return;
  const Topic topic = record.at("topic");
  if (topic == Topic::kFinding) return take_finding(record);
  if (topic == Topic::kCrash) return crashes_.push_back(record.at("number"));

  Json call{{"verb", record.at("subject")},
            {"site", fmt::format("{:#014x}", record.at("site").get<std::uint64_t>())}};
  if (!seen_.insert(record.at("topic").dump() + call.dump()).second) return;
  if (topic == Topic::kFailedCall) {
    const char* name = strerrorname_np(record.at("number"));
    call["errno"] = name != nullptr ? name : "unknown";
  }
  call["frames"] = stacks_of(record).at(0).at("frames");
  (topic == Topic::kCall ? calls_ : failed_calls_).push_back(call);
}

Json RunVerdict::stacks_of(const Json& record) {
  Json stacks = Json::array();
  for (const Json& stack : record.at("stacks"))
    stacks.push_back({{"role", stack.at("role")}, {"frames", symbols_.resolve(text_of(stack.at("frames")))}});
  return stacks;
}

void RunVerdict::take_finding(const Json& record) {
  const abi::Check check = record.at("check");
  Json finding{{"kind", describe(check)},   {"severity", is_error(check) ? "error" : "note"},
               {"pid", record.at("pid")},   {"object", record.at("subject")},
               {"text", record.at("text")}, {"stacks", stacks_of(record)}};
  if (check == abi::Check::kLeak) finding["count"] = record.at("number");
  std::string place{describe(check)};
  for (const Json& frame : finding.at("stacks").at(0).at("frames")) place += '\n' + describe_frame(frame);
  if (!seen_.insert(place).second) return;
  if (is_error(check) || !is_quiet_) os::log(os::LogLevel::kError, text_of_finding(finding));
  findings_.push_back(std::move(finding));
}

std::size_t RunVerdict::count_findings(std::string_view severity) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      findings_, [&](const Json& each) { return text_of(each.at("severity")) == severity; }));
}

std::string RunVerdict::shortfall() const {
  const bool is_checked = options_.options.has(abi::RunOption::kCheck);
  if (const std::size_t errors = count_findings("error"))
    return fmt::format("--check has found {}", analysis::counted(errors, "error"));
  if ((is_checked || options_.requires_traffic) && (!has_all_records() || has_lost_records_))
    return "the run cannot be judged, because the daemon has not passed on all its reports";
  if (options_.requires_traffic && traffic_.at("moved_data") == false)
    return fmt::format("--require-traffic is not met, because no data crossed a device: {}",
                       missing_traffic(traffic_));
  return {};
}

int RunVerdict::conclude(int command_status) const {
  const std::string unmet = shortfall();
  const int status = command_status == 0 && !unmet.empty() ? abi::kExitCheckFailed : command_status;
  if (!unmet.empty()) os::log(os::LogLevel::kError, unmet);
  if (status != 0 && options_.options.has(abi::RunOption::kPerturb))
    os::log(os::LogLevel::kError, fmt::format("--perturb has made its choices from --seed {}", seed_));

  if (!json_file_) return status;
  Json report{{"status", status},      {"command_status", command_status},
              {"seed", seed_},         {"traffic", traffic_},
              {"findings", findings_}, {"failed_calls", failed_calls_}};
  if (options_.options.has(abi::RunOption::kListCalls)) report["calls"] = calls_;
  if (options_.options.has(abi::RunOption::kReportCrashes)) report["crashes"] = crashes_;
  json_file_->write(report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  return status;
}

}  // namespace rocemu::command
