// The report as one page that needs no other file, and runs no script.
#pragma once

#include "tools/report/report.hpp"
#include "tools/report/trace.hpp"

namespace rocemu::report {

/// `trace` has observed the report's analysis.
void write_html(std::ostream& out, const Report& report, Trace& trace);

}  // namespace rocemu::report
