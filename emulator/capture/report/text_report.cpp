#include "emulator/capture/report/figures.hpp"

namespace rocemu::report {
namespace {

constexpr std::uint64_t kFindingsOfOneKindInText = 20;
constexpr std::size_t kConnectionsInText = 50;

void write_connection(std::ostream& out, const analysis::ConnectionSummary& connection) {
  out << fmt::format("\nConnection {}: {}\n  {}\n", connection.number, connection.title(),
                     summary_of(connection));
  for (std::size_t direction = 0; direction < connection.directions().size(); ++direction) {
    const analysis::Flow& flow = *connection.flows.at(direction);
    out << fmt::format("  {} -> {} QP {}\n", flow.sender, flow.receiver, flow.key.destination_qp);
    for (const auto& [label, text] : figures_of(connection, direction))
      out << fmt::format("    {:<12} {}\n", label, text);
  }
}

}  // namespace

void write_text(std::ostream& out, const CaptureReport& report, bool complete) {
  const FindingSelection selection = select_findings(
      report.findings(), complete ? analysis::Findings::kMaxOfOneKind : kFindingsOfOneKindInText);
  const std::vector<analysis::ConnectionSummary>& connections = report.connections.all();
  out << fmt::format("Findings in {}: {}\n", printable(report.file_name), verdict_of(report.findings()));
  for (const analysis::Finding* finding : selection.findings) {
    const analysis::ConnectionSummary* connection =
        connections.size() > 1 ? report.connections.of(finding->flow) : nullptr;
    out << fmt::format("  {:<10} {}{}\n", finding->severity(), finding->text(),
                       connection != nullptr ? fmt::format(" (Connection {})", connection->number) : "");
  }
  for (const std::string& omission : selection.omissions) out << "  " << omission << '\n';

  out << '\n';
  for (const std::string& line : summary_of(report)) out << line << '\n';
  const std::size_t shown = complete ? connections.size() : std::min(connections.size(), kConnectionsInText);
  for (const analysis::ConnectionSummary& connection : std::span{connections}.first(shown))
    write_connection(out, connection);
  if (shown < connections.size())
    out << fmt::format("\nAnd {} more, which --all lists.\n", connections.size() - shown);
}

}  // namespace rocemu::report
