// What the library and `rocemu run` agree on about the directory that stands in for sysfs.
//
// To connect to a socket is to ask. The one message in reply is the directory's path, sent once its
// files are up to date. Each lies at its usual absolute path below that directory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rocemu::abi {

/// Holds "@name", an abstract socket.
inline constexpr const char* kTreeSocketVariable = "ROCEMU_SYSFS_SOCKET";

/// Counters are far dearer than the list of devices, and only a program that opens something needs them.
enum class Need : std::uint8_t { kNames, kContents };
/// Added to the name above, for the socket at which to ask for `Need::kContents`.
inline constexpr std::string_view kContentsSuffix = "-contents";

/// How the directory's own name starts, so that a path can be recognised without asking.
inline constexpr std::string_view kTreeNamePrefix = "/rocemu-sysfs-";
inline constexpr std::size_t kMaxTreeLocation = 512;

inline constexpr std::string_view kDevicesDirectory = "/sys/class/infiniband";
inline constexpr std::string_view kVerbsDirectory = "/sys/class/infiniband_verbs";
inline constexpr std::string_view kCmDirectory = "/sys/class/misc/rdma_cm";
inline constexpr std::string_view kNodesDirectory = "/dev/infiniband";
inline constexpr std::string_view kCmDeviceNode = "/dev/infiniband/rdma_cm";

/// Making a device node takes privilege, so each node is a link to this one.
inline constexpr const char* kStandInNode = "/dev/null";

}  // namespace rocemu::abi
