#include "tools/rocemu/sweep_report.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <cstring>

#include "emulator/capture/analysis/findings.hpp"
#include "tools/rocemu/junit.hpp"
#include "tools/rocemu/remote_daemon.hpp"
#include "tools/rocemu/symbols.hpp"

namespace rocemu::command {
namespace {

constexpr auto kOutcomes =
    std::to_array<std::string_view>({"carried-on", "error", "leaked", "hung", "crashed", "not-reached"});

std::uint64_t leaked_objects(const JobResult& job) {
  std::uint64_t count = 0;
  for (const Json& finding : job.report.is_null() ? Json::array() : job.report.at("findings"))
    count += finding.value("count", 0U);
  return count;
}

/// The name of the signal that has crashed a process of the run, or null. Some test suites crash on purpose,
/// so only crashes beyond those of the first run count.
Json crash_in(const JobResult& job, const JobResult& first) {
  if (job.has_timed_out) return {};
  const Json& crashes = job.report.at("crashes");
  const int signal =
      crashes.size() > first.report.at("crashes").size() ? crashes.back().get<int>() : job.status - 128;
  if (std::ranges::find(abi::kCrashSignals, signal) == abi::kCrashSignals.end()) return {};
  return fmt::format("SIG{}", sigabbrev_np(signal));
}

std::string_view outcome_of(const JobResult& job, bool has_crashed, std::uint64_t leaked) {
  if (job.has_timed_out) return "hung";
  if (has_crashed) return "crashed";
  if (job.report.at("failed_calls").empty()) return "not-reached";
  if (job.status != 0) return "error";
  return leaked > 0 ? "leaked" : "carried-on";
}

std::string outcome_in_words(const Json& result) {
  const std::string outcome = result.at("outcome");
  const std::uint64_t leaked = result.at("leaked_objects");
  const std::string objects = analysis::counted(leaked, "object");
  if (outcome == "error")
    return fmt::format("exited with {}{}", text_of(result.at("status")),
                       leaked > 0 ? ", leaked " + std::to_string(leaked) : "");
  if (outcome == "leaked") return "leaked " + objects;
  if (outcome == "crashed") return "CRASHED with " + text_of(result.at("signal"));
  return outcome == "hung" ? "HUNG" : boost::replace_all_copy(outcome, "-", " ");
}

}  // namespace

std::string shell_words(std::span<const std::string> words) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=,./:%@";
  std::vector<std::string> quoted;
  for (const std::string& word : words) {
    const bool is_plain = !word.empty() && word.find_first_not_of(kPlain) == std::string::npos;
    quoted.push_back(is_plain ? word : '\'' + boost::replace_all_copy(word, "'", R"('\'')") + '\'');
  }
  return fmt::format("{}", fmt::join(quoted, " "));
}

std::string rule_for(const Json& call) {
  return fmt::format("fail,verb={},site={},nth=1", text_of(call.at("verb")), text_of(call.at("site")));
}

Json judge_job(const SweepCommand& sweep, const Json& call, const JobResult& job, const JobResult& first) {
  const std::uint64_t leaked = leaked_objects(job) - std::min(leaked_objects(job), leaked_objects(first));
  const Json signal = crash_in(job, first);
  const std::string_view outcome = outcome_of(job, !signal.is_null(), leaked);

  std::vector<std::string> repeat{"rocemu", "run"};
  if (outcome == "leaked") repeat.emplace_back("--check");
  repeat.insert(repeat.end(), sweep.device_options.arguments.begin(), sweep.device_options.arguments.end());
  repeat.insert(repeat.end(), {"--fault", rule_for(call), "--"});
  repeat.insert(repeat.end(), sweep.command.begin(), sweep.command.end());

  Json result = call;
  result.update({{"outcome", outcome},
                 {"signal", signal},
                 {"status", job.has_timed_out ? Json{} : Json(job.status)},
                 {"leaked_objects", leaked},
                 {"seconds", job.time.count()},
                 {"repeat", shell_words(repeat)},
                 {"output", job.output}});
  return result;
}

bool is_finding(const Json& result) {
  return result.at("outcome") == "hung" || result.at("outcome") == "crashed";
}

std::string sweep_table(const Json& report) {
  const Json& results = report.at("results");
  std::vector<std::array<std::string, 4>> rows{{"call", "outcome", "called by", "repeat it with"}};
  for (const Json& result : results)
    rows.push_back({text_of(result.at("verb")), outcome_in_words(result),
                    describe_caller(result.at("frames")), text_of(result.at("repeat"))});
  // A C++ function's name can be very long, and must not widen every row.
  constexpr std::size_t kWidest = 48;
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column)
      widths.at(column) = std::min(std::max(widths.at(column), row.at(column).size()), kWidest);
  }
  std::string text;
  for (const auto& row : rows)
    text += fmt::format("{:<{}}  {:<{}}  {:<{}}  {}\n", row[0], widths[0], row[1], widths[1], row[2],
                        widths[2], row[3]);

  std::vector<std::string> totals;
  for (const std::string_view outcome : kOutcomes) {
    const auto count = std::ranges::count_if(
        results, [&](const Json& each) { return text_of(each.at("outcome")) == outcome; });
    if (count > 0)
      totals.push_back(fmt::format("{} {}", count,
                                   outcome == "error"
                                       ? "exited with an error"
                                       : boost::replace_all_copy(std::string{outcome}, "-", " ")));
  }
  return text +
         fmt::format("{}: {}\n", analysis::counted(results.size(), "call site"), fmt::join(totals, ", "));
}

std::string sweep_junit(const Json& report) {
  std::vector<JunitCase> cases;
  for (const Json& result : report.at("results")) {
    JunitCase& each = cases.emplace_back(JunitCase{
        .group = text_of(result.at("verb")),
        .name = fmt::format("{} ({})", describe_caller(result.at("frames")), text_of(result.at("site"))),
        .seconds = result.at("seconds"),
        .failure_details = result.at("repeat"),
        .output = result.at("output")});
    if (is_finding(result)) each.failure = outcome_in_words(result);
    if (result.at("outcome") == "not-reached") each.skip_reason = "the command did not make this call again";
  }
  return junit_xml("rocemu sweep", cases);
}

}  // namespace rocemu::command
