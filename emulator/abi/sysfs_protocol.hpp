// The protocol by which the library asks `rocemu run` for the sysfs tree, the directory that stands in for
// sysfs.
//
// Connecting to the socket is the whole request. The one message in reply is the tree's path, sent once its
// files are up to date. Each file lies at its usual absolute path below the tree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rocemu::abi {

/// This variable holds "@name", the name of an abstract socket.
inline constexpr const char* kTreeSocketVariable = "ROCEMU_SYSFS_SOCKET";

/// How much of the tree a request brings up to date. Counters cost far more than the list of devices, and
/// only a program that opens a file needs them.
enum class SysfsRefresh : std::uint8_t { kNames, kContents };
/// A request for `SysfsRefresh::kContents` goes to the socket whose name has this suffix.
inline constexpr std::string_view kContentsSuffix = "-contents";

/// How the directory's own name starts, so that a path can be recognised without asking.
inline constexpr std::string_view kTreeNamePrefix = "/rocemu-sysfs-";
inline constexpr std::size_t kMaxTreeLocation = 512;

inline constexpr std::string_view kDevicesDirectory = "/sys/class/infiniband";
inline constexpr std::string_view kVerbsDirectory = "/sys/class/infiniband_verbs";
inline constexpr std::string_view kCmDirectory = "/sys/class/misc/rdma_cm";
inline constexpr std::string_view kNodesDirectory = "/dev/infiniband";
inline constexpr std::string_view kCmDeviceNode = "/dev/infiniband/rdma_cm";

/// Creating a device node takes privilege, so each node in the tree is a link to this one.
inline constexpr const char* kStandInNode = "/dev/null";

}  // namespace rocemu::abi
