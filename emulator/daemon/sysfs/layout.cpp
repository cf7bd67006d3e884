#include "emulator/daemon/sysfs/layout.hpp"

#include <fmt/format.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#include "emulator/abi/sysfs_protocol.hpp"

namespace rocemu::sysfs {
namespace {

/// The counters of frames that were damaged or malformed.
constexpr std::array kReceiveErrors{"drop_truncated",  "drop_bad_ip_header", "drop_bad_ip_checksum",
                                    "drop_bad_length", "drop_bad_version",   "drop_bad_icrc"};
/// Standard counters of what cannot happen without a cable.
constexpr std::array kPhysicalErrors{"symbol_error", "link_error_recovery", "local_link_integrity_errors",
                                     "port_rcv_remote_physical_errors"};

/// The counters of frames that the port could not send.
constexpr std::array kTransmitDiscards{"drop_no_neighbour", "drop_too_large", "drop_unsent"};
/// Standard counters of what only an InfiniBand link has. RoCE adapters show them as zero.
constexpr std::array kInfinibandOnly{"VL15_dropped", "excessive_buffer_overrun_errors",
                                     "port_rcv_switch_relay_errors", "port_xmit_constraint_errors",
                                     "port_xmit_wait"};

/// A directory that is being filled.
class Folder {
 public:
  Folder(Entries& entries, std::string_view path) : entries_{entries}, path_{path} {
    for (std::string_view rest = path; !rest.empty(); rest = rest.substr(0, rest.rfind('/')))
      entries_.try_emplace(std::string{rest});
  }

  Folder operator/(std::string_view name) const { return {entries_, path_of(name)}; }

  template <typename Value>
  void file(std::string_view name, const Value& value) const {
    entries_[path_of(name)] = {.kind = Entry::Kind::kFile, .text = fmt::format("{}\n", value)};
  }

  void link(std::string_view name, std::string target) const {
    entries_[path_of(name)] = {.kind = Entry::Kind::kLink, .text = std::move(target)};
  }

 private:
  std::string path_of(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

  Entries& entries_;
  std::string path_;
};

std::string in_groups_of_four(std::string digits) {
  for (std::size_t at = 4; at < digits.size(); at += 5) digits.insert(at, 1, ':');
  return digits;
}

/// A mask with every CPU in it, in words of 32 bits.
std::string cpu_mask(unsigned long count) {
  std::string mask = fmt::format("{:x}", (2ULL << ((count - 1) % 32)) - 1);
  for (unsigned long word = 0; word < (count - 1) / 32; ++word) mask += ",ffffffff";
  return mask;
}

void add_gids(const Folder& port, const PortView& view) {
  const std::vector<abi::Gid>& gids = view.gids;
  for (std::size_t index = 0; index < abi::kGidTableSize; ++index) {
    const std::string name = std::to_string(index);
    const abi::Gid gid = index < gids.size() ? gids[index] : abi::Gid{};
    (port / "gids").file(name, in_groups_of_four(fmt::format("{:02x}", fmt::join(gid, ""))));
    if (gid == abi::Gid{}) continue;
    (port / "gid_attrs/types").file(name, "RoCE v2");
    (port / "gid_attrs/ndevs").file(name, view.interface);
  }
}

std::uint64_t sum_of(const CounterValues& counters, std::span<const char* const> names) {
  std::uint64_t sum = 0;
  for (const char* name : names) sum += counters.at(name);
  return sum;
}

void add_standard_counters(const Folder& folder, const CounterValues& counters) {
  constexpr std::uint64_t kBytesInDataUnit = 4;
  folder.file("port_xmit_data", counters.at("sent_bytes") / kBytesInDataUnit);
  folder.file("port_rcv_data", counters.at("rcvd_bytes") / kBytesInDataUnit);
  folder.file("port_xmit_packets", counters.at("sent_pkts"));
  folder.file("port_rcv_packets", counters.at("rcvd_pkts"));
  folder.file("port_rcv_constraint_errors", counters.at("drop_bad_pkey"));
  folder.file("link_downed", counters.at("link_downed"));
  folder.file("port_rcv_errors", sum_of(counters, kReceiveErrors));
  folder.file("port_xmit_discards", sum_of(counters, kTransmitDiscards));
  folder.file("multicast_rcv_packets", counters.at("multicast_rcv_packets"));
  for (const char* name : kInfinibandOnly) folder.file(name, 0);
  for (const char* name : kPhysicalErrors) folder.file(name, 0);
}

// The constants are those that ibv_query_port() gives.
void add_port(const Folder& port, const PortView& view) {
  port.file("state", view.is_up ? "4: ACTIVE" : "1: DOWN");
  port.file("phys_state", view.is_up ? "5: LinkUp" : "3: Disabled");
  port.file("rate", "25 Gb/sec (1X EDR)");
  port.file("link_layer", "Ethernet");
  port.file("cap_mask", fmt::format("{:#010x}", IBV_PORT_IP_BASED_GIDS | IBV_PORT_CM_SUP));
  port.file("lid", "0x0");
  port.file("lid_mask_count", 0);
  port.file("sm_lid", "0x0");
  port.file("sm_sl", 0);
  for (std::size_t index = 0; index < view.pkeys.size(); ++index)
    (port / "pkeys").file(std::to_string(index), fmt::format("{:#06x}", view.pkeys[index]));
  add_gids(port, view);
  add_standard_counters(port / "counters", view.counters);
  const Folder own_counters = port / "hw_counters";
  for (const auto& [name, value] : view.counters) own_counters.file(name, value);
}

/// The device is on no bus, so it is equally near to every CPU.
void add_parent_device(const Folder& parent, const std::string& interface) {
  static const auto cpus = static_cast<unsigned long>(sysconf(_SC_NPROCESSORS_CONF));
  parent.file("numa_node", -1);
  parent.file("local_cpus", cpu_mask(cpus));
  parent.file("local_cpulist", cpus == 1 ? "0" : fmt::format("0-{}", cpus - 1));
  (parent / "net").link(interface, "/sys/class/net/" + interface);
}

void add_device(const Folder& folder, const PortView& view) {
  const std::string guid = in_groups_of_four(fmt::format("{:016x}", view.guid));
  folder.file("node_guid", guid);
  folder.file("sys_image_guid", guid);
  folder.file("node_type", "1: CA");
  folder.file("node_desc", view.name);
  folder.file("fw_ver", ROCEMU_VERSION);
  add_parent_device(folder / "device", view.interface);
  add_port(folder / "ports" / std::to_string(view.number), view);
}

}  // namespace

Entries lay_out(std::span<const PortView> ports) {
  Entries entries;
  const Folder device_class{entries, abi::kDevicesDirectory};
  const Folder verbs_class{entries, abi::kVerbsDirectory};
  const Folder nodes{entries, abi::kNodesDirectory};
  verbs_class.file("abi_version", IB_USER_VERBS_ABI_VERSION);
  Folder{entries, abi::kCmDirectory}.file("abi_version", RDMA_USER_CM_ABI_VERSION);
  entries[std::string{abi::kCmDeviceNode}] = {.kind = Entry::Kind::kLink, .text = abi::kStandInNode};

  for (const PortView& view : ports) {
    add_device(device_class / view.name, view);
    const std::string node = "uverbs-" + view.name;
    nodes.link(node, abi::kStandInNode);
    (verbs_class / node).file("ibdev", view.name);
    (verbs_class / node).file("abi_version", abi::kVersion);
  }
  return entries;
}

}  // namespace rocemu::sysfs
