// What the library and `rocemu run` agree on about the directory that stands in for sysfs.
//
// To connect to the socket is to ask. The one message in reply is the directory's path, sent once its
// files are up to date. Each lies at its usual absolute path below that directory.
#pragma once

#include <cstddef>
#include <string_view>

namespace rocemu::surroundings {

/// Holds "@name", an abstract socket.
inline constexpr const char* kTreeSocketVariable = "ROCEMU_SYSFS_SOCKET";
/// How the directory's own name starts, so that a path can be recognised without asking.
inline constexpr std::string_view kTreeNamePrefix = "/rocemu-sysfs-";
inline constexpr std::size_t kMaxTreeLocation = 512;

inline constexpr std::string_view kDevicesDirectory = "/sys/class/infiniband";
inline constexpr std::string_view kVerbsDirectory = "/sys/class/infiniband_verbs";
inline constexpr std::string_view kCmDirectory = "/sys/class/misc/rdma_cm";
inline constexpr std::string_view kNodesDirectory = "/dev/infiniband";

/// Making a device node takes privilege, so each node is a link to this one.
inline constexpr const char* kStandInNode = "/dev/null";

}  // namespace rocemu::surroundings
