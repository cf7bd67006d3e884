// What the commands that look at a daemon show, as JSON. The field names are a public interface.
#pragma once

#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/monitor/json_file.hpp"

namespace rocemu::daemon {

struct ReportQuery {
  abi::Report request;
  /// Who asks. What belongs to other users is left out, unless this one is an operator.
  uid_t viewer = 0;
  const ControlServices& services;
  /// For the status. Measuring it walks all of the heap's free blocks, so the caller has had a worker do
  /// that.
  std::size_t heap_bytes = 0;
};

/// Clients go on working meanwhile. An object that lasts throughout is listed once, as it was at some moment.
/// Throws a refusal.
IncrementalTask write_report(const ReportQuery& query, JsonFile& out);

}  // namespace rocemu::daemon
