// The control messages about which devices there are and where, and the variables by which `rocemu run` and
// `rocemu on` place a process among them.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/abi/control.hpp"

namespace rocemu::abi {

/// Holds the `Selector` of the devices that the process sees.
inline constexpr const char* kViewVariable = "ROCEMU_ON";

/// Holds an `AccessKey`, if root has started the run.
inline constexpr const char* kKeyVariable = "ROCEMU_KEY";

/// Holds the target of /proc/self/ns/net as it was where the sockets of `rocemu run` could be reached.
inline constexpr const char* kNamespaceVariable = "ROCEMU_NETNS";

/// A random text that the processes of a run inherit. It is all zeros if the run has none.
using AccessKey = std::array<char, 32>;

inline bool opens(const AccessKey& shown, const AccessKey& own) { return own != AccessKey{} && shown == own; }

/// Lets a process that has become another user go on using its private daemon.
struct ShowKey {
  static constexpr RequestType kType = RequestType::kShowKey;
  AccessKey key{};
  using Reply = Done;
};

/// Fails with ENODEV, and lists the choices, if nothing has that name.
struct FindDevices {
  static constexpr RequestType kType = RequestType::kFindDevices;
  Selector name{};
  /// The caller's view. A device on the same node is preferred to its namesakes on other nodes.
  Selector view{};
  struct Reply {
    /// A selector that means the same from anywhere.
    Selector view{};
    Name node{};
    std::uint32_t has_namespaces = 0;
    std::uint32_t count = 0;
    std::array<std::uint64_t, kMaxDevices> guids{};
  };
};

/// The reply carries descriptors of a node's namespaces, in the order of `kNodeNamespaces`.
struct OpenNode {
  static constexpr RequestType kType = RequestType::kOpenNode;
  Name node{};
  using Reply = Done;
};

/// Their names in /proc/self/ns. The user namespace comes first, since it gives the right to enter the
/// others.
inline constexpr std::array kNodeNamespaces{"user", "mnt", "net", "uts"};

/// Plugs a new device into the switch, on the node that `view` selects.
struct AddDevice {
  static constexpr RequestType kType = RequestType::kAddDevice;
  Selector view{};
  Name name{};
  InterfaceName interface{};
  /// Unused entries are zero.
  std::array<Gid, kGidTableSize> addresses{};
  using Reply = Done;
};

}  // namespace rocemu::abi
