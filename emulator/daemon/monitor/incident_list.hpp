// The report behind `rocemu why`: recorded failures, and the stalls and drops that can be seen now.
#pragma once

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

IncrementalTask write_incidents(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
