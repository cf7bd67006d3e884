// An incident as JSON. The field names are a public interface.
#pragma once

#include "emulator/host/json.hpp"
#include "emulator/host/monitor.hpp"

namespace rocemu::host {

Json incident_json(const Recorded& recorded);

}  // namespace rocemu::host
