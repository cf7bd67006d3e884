#include "emulator/capture/report/html_page.hpp"

#include "emulator/capture/report/figures.hpp"
#include "emulator/capture/report/ladders.hpp"
#include "emulator/capture/report/markup.hpp"
#include "emulator/capture/report/plots.hpp"

namespace rocemu::report {
namespace {

constexpr std::uint64_t kFindingsOfOneKindOnPage = 25;
constexpr std::size_t kConnectionsOnPage = 40;

constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5d6879; --line: #dde2ea; --paper: #fff; --tint: #fff3c9;
        --blue: #1f66c1; --green: #1a8a5c; --orange: #c96a00; --red: #cf222e }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e2e7ef; --faint: #9aa5b5; --line: #303846; --paper: #141820; --tint: #4a3f14;
          --blue: #6aa9f5; --green: #4cc593; --orange: #f0a040; --red: #ff6b72 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1040px;
       margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 4px } h2 { font-size: 19px; margin: 28px 0 6px } h3 { font-size: 15px; margin: 18px 0 4px }
p { margin: 4px 0 } p, th, .faint { color: var(--faint) } a { color: var(--blue) }
.finding { border-top: 1px solid var(--line); padding: 6px 0 } .finding:target { background: var(--tint) }
summary { cursor: pointer } div.finding { padding-left: 16px }
b { display: inline-block; width: 72px; font-size: 13px }
th { text-align: left; font-weight: normal; vertical-align: top; width: 110px }
.request { color: var(--blue) } .response { color: var(--green) } .again, .event { color: var(--orange) }
.nak, .damaged, .violation, .damage { color: var(--red) } .note { color: var(--faint) }
svg { display: block; width: 100%; margin-top: 8px }
text { font-size: 13px; fill: currentColor } .middle { text-anchor: middle } .end { text-anchor: end } .heading { font-weight: 600 }
.grid { stroke: var(--line) } .pole { stroke: var(--faint); stroke-width: 2 }
.mark, .arrow { stroke: currentColor; fill: none; stroke-width: 1.6; stroke-linecap: round }
.mark.request { stroke-width: 5 } .mark.nak { stroke-width: 2 } .arrow.damaged { stroke-dasharray: 4 4 }
.bar, .flag { fill: currentColor } .chosen { fill: var(--tint) } .related { fill: var(--line); opacity: .5 }
</style>
)";

class Page {
 public:
  Page(const CaptureReport& report, Trace& trace)
      : report_{report},
        selection_{select_findings(report.findings(), kFindingsOfOneKindOnPage)},
        ladders_{selection_.findings, report.connections, report.totals().first_time} {
    choose_connections();
    trace.for_each([&](const TraceRow& row) {
      if (Plots* plots = plots_of(row)) plots->measure(row);
    });
    std::multimap<std::uint64_t, std::size_t> anchors;
    for (std::size_t index = 0; index < selection_.findings.size(); ++index)
      anchors.emplace(selection_.findings[index]->frame, index);
    trace.for_each([&](const TraceRow& row) {
      ladders_.collect(row);
      Plots* plots = plots_of(row);
      if (plots == nullptr) return;
      plots->draw(row);
      const auto anchor = anchors.find(row.frame);
      if (anchor != anchors.end()) plots->flag(row, *selection_.findings[anchor->second], anchor->second);
    });
  }

  void write(std::ostream& out) const {
    out << kPageHead
        << fmt::format("<title>{0}</title>\n<h1>{0}</h1>\n", escaped(printable(report_.file_name)));
    for (const std::string& line : summary_of(report_)) out << "<p>" << escaped(line) << "</p>\n";
    out << "<h2>Findings: " << verdict_of(report_.findings()) << "</h2>\n";
    for (std::size_t index = 0; index < selection_.findings.size(); ++index) write_finding(out, index);
    for (const std::string& omission : selection_.omissions) out << "<p>" << escaped(omission) << "</p>\n";
    for (const analysis::ConnectionSummary* connection : chosen_) write_connection(out, *connection);
    if (const std::size_t more = report_.connections.all().size() - chosen_.size())
      out << fmt::format("<h2>And {}</h2>\n<p>--qp and --address choose others.</p>\n",
                         analysis::counted(more, "more connection"));
    out << "</html>\n";
  }

 private:
  /// Those with the gravest findings, and then the busiest.
  void choose_connections() {
    std::unordered_map<const analysis::ConnectionSummary*, std::size_t> ranks;
    for (const analysis::Finding* finding : selection_.findings)
      ranks.emplace(report_.connections.of(finding->flow), ranks.size());
    const auto priority = [&](const analysis::ConnectionSummary* connection) {
      const auto rank = ranks.find(connection);
      return std::pair{rank != ranks.end() ? rank->second : ranks.size(),
                       ~connection->first().stats.packets.count};
    };
    for (const analysis::ConnectionSummary& connection : report_.connections.all())
      chosen_.push_back(&connection);
    std::ranges::stable_sort(chosen_, {}, priority);
    chosen_.resize(std::min(chosen_.size(), kConnectionsOnPage));
    std::ranges::sort(chosen_, {}, &analysis::ConnectionSummary::number);
    for (const analysis::ConnectionSummary* connection : chosen_) {
      for (const analysis::Flow* flow : connection->directions())
        plots_.try_emplace(flow, *connection, report_.totals().first_time);
    }
  }

  Plots* plots_of(const TraceRow& row) {
    const auto found = plots_.find(row.requester());
    return found != plots_.end() ? &found->second : nullptr;
  }

  void write_finding(std::ostream& out, std::size_t index) const {
    const analysis::Finding& finding = *selection_.findings[index];
    std::string line =
        fmt::format(R"(<b class="{0}">{0}</b> {1})", finding.severity(), escaped(finding.text()));
    const analysis::ConnectionSummary* connection = report_.connections.of(finding.flow);
    if (connection != nullptr && report_.connections.all().size() > 1) {
      line += plots_.contains(&connection->first())
                  ? fmt::format(R"( <a href="#c{0}">Connection {0}</a>)", connection->number)
                  : fmt::format(" ({})", escaped(connection->title()));
    }
    const std::string ladder = ladders_.svg(index);
    if (ladder.empty()) {
      out << fmt::format("<div class=\"finding\" id=\"f{}\">{}</div>\n", index, line);
    } else {
      out << fmt::format("<details class=\"finding\" id=\"f{}\"{}><summary>{}</summary>{}</details>\n", index,
                         index == 0 ? " open" : "", line, ladder);
    }
  }

  void write_connection(std::ostream& out, const analysis::ConnectionSummary& connection) const {
    out << fmt::format("<h2 id=\"c{0}\">Connection {0}: {1}</h2>\n<p>{2}</p>\n", connection.number,
                       escaped(connection.title()), escaped(summary_of(connection)));
    for (std::size_t direction = 0; direction < connection.directions().size(); ++direction) {
      const analysis::Flow& flow = *connection.flows.at(direction);
      out << fmt::format("<h3>{} &rarr; {} QP {}</h3>\n<table>", escaped(flow.sender), escaped(flow.receiver),
                         flow.key.destination_qp);
      for (const auto& [label, text] : figures_of(connection, direction))
        out << fmt::format("<tr><th>{}<td>{}", label, escaped(text));
      out << "</table>\n" << plots_.at(&flow).psn_svg() << plots_.at(&flow).throughput_svg() << '\n';
    }
  }

  const CaptureReport& report_;
  FindingSelection selection_;
  Ladders ladders_;
  std::vector<const analysis::ConnectionSummary*> chosen_;
  std::unordered_map<const analysis::Flow*, Plots> plots_;
};

}  // namespace

void write_html(std::ostream& out, const CaptureReport& report, Trace& trace) {
  Page{report, trace}.write(out);
}

}  // namespace rocemu::report
