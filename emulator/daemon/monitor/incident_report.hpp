// An incident as JSON. The field names are a public interface.
#pragma once

#include "emulator/daemon/monitor/monitor.hpp"
#include "emulator/os/json.hpp"

namespace rocemu::daemon {

Json incident_json(const IncidentRecord& recorded);

}  // namespace rocemu::daemon
