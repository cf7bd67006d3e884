#include "emulator/daemon/sysfs/layout.hpp"

#include <fmt/format.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#include <bit>
#include <filesystem>
#include <fstream>

#include "emulator/abi/capabilities.hpp"
#include "emulator/abi/link_speed.hpp"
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

  /// As in sysfs, the link is relative, so it also works for a program that is given the tree's real path.
  void link(std::string_view name, const Folder& target) const {
    link(name, std::filesystem::path{target.path_}.lexically_relative(path_));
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
  folder.file("unicast_rcv_packets", counters.at("rcvd_pkts") - counters.at("multicast_rcv_packets") -
                                         counters.at("drop_not_joined"));
  for (const char* name : kInfinibandOnly) folder.file(name, 0);
  for (const char* name : kPhysicalErrors) folder.file(name, 0);
}

// The constants are those that ibv_query_port() gives.
void add_port(const Folder& port, const PortView& view) {
  port.file("state", view.is_up ? "4: ACTIVE" : "1: DOWN");
  port.file("phys_state", view.is_up ? "5: LinkUp" : "3: Disabled");
  port.file("rate", fmt::format("{} Gb/sec ({})", view.gbps, abi::link_speed_of(view.gbps).lanes));
  port.file("link_layer", "Ethernet");
  port.file("cap_mask", fmt::format("{:#010x}", abi::kPortCapabilities));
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

/// A device on no NUMA node, or on one that this machine lacks, is equally near to every CPU.
void add_nearby_cpus(const Folder& function, int numa_node) {
  static const auto cpus = static_cast<unsigned long>(sysconf(_SC_NPROCESSORS_CONF));
  const auto of_node = [&](const char* file, std::string otherwise) {
    std::ifstream{fmt::format("/sys/devices/system/node/node{}/{}", numa_node, file)} >> otherwise;
    return otherwise;
  };
  function.file("numa_node", numa_node);
  function.file("local_cpus", of_node("cpumap", cpu_mask(cpus)));
  function.file("local_cpulist", of_node("cpulist", cpus == 1 ? "0" : fmt::format("0-{}", cpus - 1)));
}

/// Returns the function's folder. Its PCIe link is wide enough for the port's speed, since topology code
/// takes the lesser of the two.
Folder add_pci_function(Entries& entries, const PortView& view) {
  constexpr unsigned kEthernetClass = 0x02'00'00;
  constexpr unsigned kVendor = abi::kVendorId & UINT16_MAX;
  const std::string bus = fmt::format("{:04x}:{:02x}", view.pci.domain, view.pci.bus);
  const std::string address = fmt::format("{}:{:02x}.{}", bus, view.pci.slot / 8, view.pci.slot % 8);
  const Folder root{entries, "/sys/devices/pci" + bus};
  const Folder function = root / address;
  Folder{entries, "/sys/bus/pci/devices"}.link(address, function);
  Folder{entries, "/sys/class/pci_bus"}.link(bus, root / "pci_bus" / bus);

  for (const char* name : {"vendor", "subsystem_vendor"})
    function.file(name, fmt::format("{:#06x}", kVendor));
  for (const char* name : {"device", "subsystem_device"}) function.file(name, "0x0000");
  function.file("class", fmt::format("{:#08x}", kEthernetClass));
  function.file("revision", "0x00");
  function.file("modalias", fmt::format("pci:v{0:08X}d00000000sv{0:08X}sd00000000bc02sc00i00", kVendor));
  function.file("uevent", fmt::format("PCI_CLASS={:X}\nPCI_ID={:04X}:0000\nPCI_SLOT_NAME={}", kEthernetClass,
                                      kVendor, address));
  const unsigned transfers = std::max(16U, std::bit_ceil(view.gbps / 16));
  for (const std::string kind : {"current", "max"}) {
    function.file(kind + "_link_speed", fmt::format("{}.0 GT/s PCIe", transfers));
    function.file(kind + "_link_width", 16);
  }
  add_nearby_cpus(function, view.numa_node);
  (function / "net").link(view.interface, "/sys/class/net/" + view.interface);
  return function;
}

void add_device(const Folder& folder, const PortView& view) {
  const std::string guid = in_groups_of_four(fmt::format("{:016x}", view.guid));
  folder.file("node_guid", guid);
  folder.file("sys_image_guid", guid);
  folder.file("node_type", "1: CA");
  folder.file("node_desc", view.name);
  folder.file("fw_ver", ROCEMU_VERSION);
  folder.file("board_id", "rocemu");
  folder.file("hca_type", "rocemu");
  folder.file("hw_rev", 0);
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
    const Folder function = add_pci_function(entries, view);
    const Folder device = function / "infiniband" / view.name;
    add_device(device, view);
    device.link("device", function);
    device_class.link(view.name, device);

    const std::string node = abi::verbs_file_of(view.name);
    nodes.link(node, abi::kStandInNode);
    (verbs_class / node).file("ibdev", view.name);
    (verbs_class / node).file("abi_version", abi::kVersion);
    (verbs_class / node).link("device", function);
  }
  return entries;
}

}  // namespace rocemu::sysfs
