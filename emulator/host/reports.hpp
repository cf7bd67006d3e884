// What `rocemu status` and `rocemu counters` show, as JSON. The field names are a public interface.
#pragma once

#include <span>
#include <string>

#include "emulator/host/adapter.hpp"
#include "emulator/host/attachment.hpp"

namespace rocemu::host {

std::string status_report(const std::string& socket_path, const Adapters& adapters,
                          std::span<const Attachment* const> clients);
std::string counters_report(const Adapters& adapters);

}  // namespace rocemu::host
