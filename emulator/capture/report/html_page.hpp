// The report as one page that needs no other file, and runs no script.
#pragma once

#include "emulator/capture/report/report.hpp"
#include "emulator/capture/report/trace.hpp"

namespace rocemu::report {

/// `trace` must have observed the report's analysis.
void write_html(std::ostream& out, const CaptureReport& report, Trace& trace);

}  // namespace rocemu::report
