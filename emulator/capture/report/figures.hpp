// A report's figures in words, for the text and the page alike.
#pragma once

#include "emulator/capture/report/markup.hpp"
#include "emulator/capture/report/report.hpp"

namespace rocemu::report {

struct Figure {
  std::string_view label;
  std::string text;
};

/// A value with three digits and an SI prefix, such as "1.5 Gb/s" for the unit "b/s".
std::string with_prefix(double value, std::string_view unit);

/// The summary of the whole capture, as lines of text.
std::vector<std::string> summary_of(const CaptureReport& report);
std::string summary_of(const analysis::ConnectionSummary& connection);
std::string verdict_of(const analysis::Findings& findings);
/// The figures of one direction. Those that are zero and of no interest are left out.
std::vector<Figure> figures_of(const analysis::ConnectionSummary& connection, std::size_t direction);

struct FindingSelection {
  std::vector<const analysis::Finding*> findings;
  /// A sentence for each kind that has more findings than were selected.
  std::vector<std::string> omissions;
};

FindingSelection select_findings(const analysis::Findings& findings, std::uint64_t max_of_one_kind);

/// The name of the kind of message at an index of `FlowStats::messages`.
std::string_view message_name(std::size_t family);

}  // namespace rocemu::report
