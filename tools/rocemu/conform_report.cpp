#include "tools/rocemu/conform_report.hpp"

#include "emulator/capture/report/ladder_drawing.hpp"
#include "emulator/capture/report/markup.hpp"
#include "emulator/capture/report/page_head.hpp"
#include "tools/rocemu/junit.hpp"
#include "wire/packet.hpp"

namespace rocemu::command {
namespace {

using conformance::CaseOutcome;
using conformance::CaseStep;
using report::escaped;

constexpr std::array kGravestFirst{CaseOutcome::kFail, CaseOutcome::kNote, CaseOutcome::kSkip,
                                   CaseOutcome::kPass};

double in_seconds(Time time) { return std::chrono::duration<double>{time}.count(); }

std::string remark_on(const conformance::CaseResult& result) {
  if (!result.is_memory_unchecked) return result.message;
  return result.message + (result.message.empty() ? "" : "; ") + "its memory could not be seen";
}

Json json_of(const conformance::ConformanceCase& definition) {
  return {{"name", definition.name}, {"rule", definition.rule}, {"source", definition.source}};
}

std::string_view colour_of(const CaseStep& step) {
  wire::Packet packet;
  if (parse(step.frame, packet) || !packet.has_good_icrc()) return "damaged";
  if (!packet.opcode().is_response()) return "request";
  return packet.headers.aeth.syndrome.kind() == wire::SyndromeKind::kAck ? "response" : "nak";
}

std::string ladder_of(const JudgedCase& judged, const wire::Route& route) {
  // A case that has passed is only there to show what it does.
  const std::size_t most_rows = judged.result.outcome == CaseOutcome::kPass ? 16 : judged.result.steps.size();
  report::LadderDrawing drawing;
  std::size_t frames = 0;
  for (std::size_t rows = 0; const CaseStep& step : judged.result.steps) {
    if (rows++ == most_rows) {
      drawing.add_remark("and so on");
      break;
    }
    if (step.kind == CaseStep::Kind::kAtHost) {
      drawing.add_remark("at the peer's host, " + step.text);
      continue;
    }
    drawing.add({.goes_right = step.kind == CaseStep::Kind::kToPeer,
                 .label = step.text,
                 .number = fmt::format("frame {}", ++frames),
                 .time = conformance::in_microseconds(step.time - judged.result.steps.front().time),
                 .colour = colour_of(step)});
  }
  return drawing.svg(judged.definition.name, fmt::format("tester {}", route.source),
                     fmt::format("peer {}", route.destination));
}

std::string section_of(const JudgedCase& judged, const wire::Route& route) {
  constexpr std::array kColours{"response", "event", "note", "violation"};
  const conformance::CaseResult& result = judged.result;
  const bool has_failed = result.outcome == CaseOutcome::kFail;
  std::string rows;
  const auto add_row = [&](std::string_view label, const std::string& text) {
    if (!text.empty()) rows += fmt::format("<tr><th>{}<td>{}", label, escaped(report::printable(text)));
  };
  add_row("Rule", std::string{judged.definition.rule});
  add_row("Source", std::string{judged.definition.source});
  add_row("Expected", result.expected);
  add_row("Seen", result.seen);
  add_row("Capture", judged.capture.value_or(""));
  return fmt::format(
      "<details class=\"finding\" id=\"{0}\"{1}><summary><b class=\"{2}\">{3}</b> {0} "
      "<span class=\"faint\">{4}</span></summary><table>{5}</table>{6}</details>\n",
      judged.definition.name, has_failed ? " open" : "",
      kColours.at(static_cast<std::size_t>(result.outcome)), result.outcome,
      has_failed ? "" : escaped(remark_on(result)), rows,
      result.steps.empty() ? "" : ladder_of(judged, route));
}

}  // namespace

std::size_t ConformReport::count(CaseOutcome outcome) const {
  return static_cast<std::size_t>(
      std::ranges::count(cases, outcome, [](const JudgedCase& each) { return each.result.outcome; }));
}

std::string ConformReport::summary() const {
  return fmt::format("{} passed, {} failed, {} with a note, {} skipped", count(CaseOutcome::kPass),
                     count(CaseOutcome::kFail), count(CaseOutcome::kNote), count(CaseOutcome::kSkip));
}

Json ConformReport::json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json{} : Json(text); };
  Json report{{"peer", describe(route.destination)},
              {"peer_name", peer_name},
              {"tester", describe(route.source)},
              {"patience_seconds", in_seconds(patience)},
              {"error", or_null(error.value_or(""))}};
  for (const CaseOutcome outcome : kGravestFirst)
    report["totals"][std::string{describe(outcome)}] = count(outcome);
  report["cases"] = Json::array();
  for (const auto& [definition, result, capture] : cases) {
    Json entry = json_of(definition);
    entry.update({{"result", describe(result.outcome)},
                  {"message", or_null(result.message)},
                  {"expected", or_null(result.expected)},
                  {"seen", or_null(result.seen)},
                  {"memory_unchecked", result.is_memory_unchecked},
                  {"seconds", in_seconds(result.duration)},
                  {"capture", or_null(capture.value_or(""))}});
    report["cases"].push_back(std::move(entry));
  }
  return report;
}

std::string ConformReport::junit() const {
  std::vector<JunitCase> all;
  for (const JudgedCase& judged : cases) {
    const auto& [definition, result, capture] = judged;
    JunitCase& each =
        all.emplace_back(JunitCase{.group = std::string{definition.name.substr(0, definition.name.find('.'))},
                                   .name = std::string{definition.name},
                                   .seconds = in_seconds(result.duration),
                                   .failure_details = lines_for(judged)});
    if (result.outcome == CaseOutcome::kFail)
      each.failure = result.message;
    else if (result.outcome == CaseOutcome::kSkip)
      each.skip_reason = result.message;
    else
      each.output = remark_on(result);
  }
  // A run that has broken off must not look green.
  if (error) all.push_back({.group = "conform", .name = "the run reaches its last case", .failure = error});
  return junit_xml("rocemu conform", all);
}

std::string ConformReport::page() const {
  std::string html = fmt::format(
      "{0}<title>Conformance of {1}</title>\n<h1>Conformance of {1}</h1>\n<p>{2}</p>\n<h2>{3}</h2>\n",
      report::kPageHead, route.destination, escaped(peer_name), summary());
  if (error)
    html +=
        fmt::format("<p class=\"violation\">The run broke off: {}</p>\n", escaped(report::printable(*error)));
  for (const CaseOutcome outcome : kGravestFirst) {
    for (const JudgedCase& judged : cases) {
      if (judged.result.outcome == outcome) html += section_of(judged, route);
    }
  }
  return html + "</html>\n";
}

std::string lines_for(const JudgedCase& judged) {
  const auto& [definition, result, capture] = judged;
  if (result.outcome != CaseOutcome::kFail) {
    const std::string remark = remark_on(result);
    return fmt::format("{}  {}{}{}\n", result.outcome, definition.name, remark.empty() ? "" : ": ", remark);
  }
  return fmt::format(
      "FAIL  {}\n        rule      {}\n        source    {}\n        expected  {}\n        seen      {}\n{}",
      definition.name, definition.rule, definition.source, result.expected, result.seen,
      capture ? fmt::format("        capture   {}\n", report::printable(*capture)) : "");
}

std::string case_list(std::span<const conformance::ConformanceCase> cases, bool as_json) {
  std::string text;
  Json all = Json::array();
  for (const conformance::ConformanceCase& each : cases) {
    text += fmt::format("{:<42}{} ({})\n", each.name, each.rule, each.source);
    all.push_back(json_of(each));
  }
  return as_json ? Json{{"cases", all}}.dump(2) + '\n' : text;
}

}  // namespace rocemu::command
