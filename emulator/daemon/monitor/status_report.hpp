// The report behind `rocemu status`: devices, clients and listeners.
#pragma once

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

IncrementalTask write_status(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
