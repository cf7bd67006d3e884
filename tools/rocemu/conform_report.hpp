// The results of `rocemu conform`, as text, JSON, JUnit XML and a page.
#pragma once

#include "emulator/conformance/cases.hpp"
#include "emulator/os/json.hpp"

namespace rocemu::command {

struct JudgedCase {
  conformance::ConformanceCase definition;
  conformance::CaseResult result;
  /// The path of a failure's capture.
  std::optional<std::string> capture{};
};

struct ConformReport {
  std::size_t count(conformance::CaseOutcome outcome) const;
  /// How many cases there are of each result.
  std::string summary() const;
  Json json() const;
  std::string junit() const;
  std::string page() const;

  wire::Route route;
  std::string peer_name;
  Time patience{};
  std::vector<JudgedCase> cases{};
  /// Why the run has ended before its last case.
  std::optional<std::string> error{};
};

/// One line, or a few for a failure.
std::string lines_for(const JudgedCase& judged);
std::string case_list(std::span<const conformance::ConformanceCase> cases, bool as_json);

}  // namespace rocemu::command
