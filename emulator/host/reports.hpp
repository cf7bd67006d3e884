// What `rocemu status` and `rocemu counters` show, as JSON. The field names are a public interface.
#pragma once

#include <list>
#include <string>

#include "emulator/host/connection.hpp"

namespace rocemu::host {

std::string status_report(const std::string& socket_path, const Services& services,
                          const std::list<Connection>& connections);
std::string counters_report(const Adapters& adapters);

}  // namespace rocemu::host
