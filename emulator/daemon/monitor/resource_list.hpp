// The objects on one device, for `rdma resource`. Unlike the other reports, this one is not public.
#pragma once

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/report_query.hpp"

namespace rocemu::daemon {

/// Writes the array "resources". Each element has its `kind`, and the `pid` and `uid` of its owner.
IncrementalTask write_resources(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
