// The report behind `rocemu qp`, `top` and `counters --qps`: a list of QPs.
#pragma once

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

/// For `kQps` it has each QP's whole context. For `kBusyQps` it has the counters of those that have had
/// traffic.
IncrementalTask write_qps(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
