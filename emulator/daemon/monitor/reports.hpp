// The JSON reports that the commands ask a daemon for. Their field names are a public interface.
#pragma once

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

/// Clients go on working while the task runs. An object that exists throughout is listed once, as it was at
/// some moment. Throws EINVAL for an unknown subject.
IncrementalTask write_report(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
