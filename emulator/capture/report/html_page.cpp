#include "emulator/capture/report/html_page.hpp"

#include "emulator/capture/report/figures.hpp"
#include "emulator/capture/report/ladders.hpp"
#include "emulator/capture/report/markup.hpp"
#include "emulator/capture/report/page_head.hpp"
#include "emulator/capture/report/plots.hpp"

namespace rocemu::report {
namespace {

constexpr std::uint64_t kFindingsOfOneKindOnPage = 25;
constexpr std::size_t kConnectionsOnPage = 40;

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
