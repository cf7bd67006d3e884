// A report's figures in words, for the text and the page alike.
#pragma once

#include "emulator/capture/report/report.hpp"

namespace rocemu::report {

struct Figure {
  std::string_view label;
  std::string text;
};

/// With three digits and a prefix, such as "1.5 Gb/s" for the unit "b/s".
std::string with_prefix(double value, std::string_view unit);
/// Control characters and bytes that are no UTF-8 are replaced.
std::string printable(const std::string& text);

/// One line each.
std::vector<std::string> summary_of(const CaptureReport& report);
std::string summary_of(const analysis::ConnectionSummary& connection);
std::string verdict_of(const analysis::Findings& findings);
/// For one of its two directions. What is zero and of no interest is left out.
std::vector<Figure> figures_of(const analysis::ConnectionSummary& connection, std::size_t direction);

struct Selection {
  std::vector<const analysis::Finding*> findings;
  /// A sentence for each kind that has more.
  std::vector<std::string> omissions;
};

Selection select_findings(const analysis::Findings& findings, std::uint64_t most_of_one_kind);

/// The name of the kind of message at an index of `FlowStats::messages`.
std::string_view message_name(std::size_t family);

}  // namespace rocemu::report
