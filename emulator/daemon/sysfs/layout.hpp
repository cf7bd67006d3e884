// The files that Linux has for an RDMA device, with the same names and formats.
#pragma once

#include <span>

#include "emulator/daemon/sysfs/daemon_reader.hpp"
#include "emulator/daemon/sysfs/tree_on_disk.hpp"

namespace rocemu::sysfs {

Entries lay_out(std::span<const PortView> ports);

}  // namespace rocemu::sysfs
