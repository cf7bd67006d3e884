// The protocol by which a process asks `rocemu run` for what the kernel would give it: the directory that
// stands in for sysfs, and RDMA netlink.
//
// A connection starts with one `SysfsRequest`. In the tree, each file lies at its usual absolute path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "emulator/abi/hosts.hpp"

namespace rocemu::abi {

/// This variable holds "@name", the name of an abstract socket.
inline constexpr const char* kTreeSocketVariable = "ROCEMU_SYSFS_SOCKET";

/// How much of the tree a request brings up to date. Counters cost far more than the list of devices, and
/// only a program that opens a file needs them.
enum class SysfsRefresh : std::uint8_t { kNames, kContents };

struct SysfsRequest {
  enum class Kind : std::uint8_t {
    /// The reply is the tree's path, sent once its files are up to date.
    kTree,
    /// The same, and the tree is kept up to date from then on, for programs that no hook reaches.
    kLiveTree,
    /// After a reply of one byte, the connection carries RDMA netlink.
    kNetlink,
    /// Carries an unbound socket and a route socket, both from the caller's network namespace. The reply is
    /// the name at which `view` is served there.
    kOpenView,
  };

  Kind kind{};
  SysfsRefresh refresh{};
  AccessKey key{};
  Name node{};
  Selector view{};
};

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
