#include "tools/rocemu/junit.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/capture/report/markup.hpp"

namespace rocemu::command {
namespace {

/// XML has no way to write most control characters, or bytes that are not UTF-8.
std::string xml_text(const std::string& text) { return report::escaped(report::printable(text, "\n\t")); }

}  // namespace

std::string junit_xml(std::string_view suite, std::span<const JunitCase> cases) {
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"{}\" "
      "tests=\"{}\" failures=\"{}\" skipped=\"{}\">\n",
      suite, cases.size(),
      std::ranges::count_if(cases, [](const JunitCase& each) { return each.failure.has_value(); }),
      std::ranges::count_if(cases, [](const JunitCase& each) { return each.skip_reason.has_value(); }));
  for (const JunitCase& each : cases) {
    xml += fmt::format("  <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">\n", xml_text(each.group),
                       xml_text(each.name), each.seconds);
    if (each.failure)
      xml += fmt::format("    <failure message=\"{}\">{}</failure>\n", xml_text(*each.failure),
                         xml_text(each.failure_details));
    if (each.skip_reason) xml += fmt::format("    <skipped message=\"{}\"/>\n", xml_text(*each.skip_reason));
    xml += fmt::format("    <system-out>{}</system-out>\n  </testcase>\n", xml_text(each.output));
  }
  return xml + "</testsuite>\n</testsuites>\n";
}

}  // namespace rocemu::command
