// JUnit XML, which CI systems show as a list of tests.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace rocemu::command {

/// Any of its text may have any bytes.
struct JunitCase {
  std::string group;
  std::string name;
  double seconds = 0;
  std::optional<std::string> failure{};
  std::string failure_details{};
  std::optional<std::string> skip_reason{};
  std::string output{};
};

std::string junit_xml(std::string_view suite, std::span<const JunitCase> cases);

}  // namespace rocemu::command
