// The report behind `rocemu counters`: the counters of each port, and their sums for each device.
#pragma once

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

IncrementalTask write_counters(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
