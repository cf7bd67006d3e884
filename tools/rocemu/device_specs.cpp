#include "tools/rocemu/device_specs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <map>
#include <set>

#include "emulator/daemon/cluster/cluster_plan.hpp"
#include "emulator/fabric/quantities.hpp"
#include "wire/format.hpp"

namespace rocemu::command {
namespace {

using daemon::DeviceSpec;

constexpr unsigned kDefaultDevices = 2;

unsigned usual_prefix_of(const wire::IpAddress& address) { return address.is_v4() ? 24 : 64; }

/// Reads one `--device`.
class DeviceReader {
 public:
  DeviceReader(const Option& option, bool is_on_wire) : option_{option} {
    std::set<std::string> seen;
    for (const std::string_view spaced : split(option.value, ',')) {
      const std::string word = boost::trim_copy(std::string{spaced});
      const std::size_t sign = word.find('=');
      if (sign == std::string_view::npos)
        option.complain(fmt::format("has '{}', which is not KEY=VALUE, as in name=mlx5_0", word));
      key_ = word.substr(0, sign);
      value_ = word.substr(sign + 1);
      if (!seen.insert(key_).second && key_ != "ip") option.complain(fmt::format("has '{}' twice", key_));
      if (is_on_wire && (key_ == "ip" || key_ == "gid-index"))
        refuse("is for the built-in switch: a wire has its own addresses");
      read_value();
    }
  }

  const DeviceSpec& spec() const { return spec_; }

 private:
  [[noreturn]] void refuse(std::string_view fault) const {
    option_.complain(fmt::format("has '{}={}', which {}", key_, value_, fault));
  }

  void read_value() {
    if (key_ == "name") {
      spec_.name = name();
    } else if (key_ == "node") {
      spec_.node = name();
    } else if (key_ == "ip") {
      spec_.addresses.push_back(address());
    } else if (key_ == "gid-index") {
      spec_.gid_index = number_below(abi::kGidTableSize);
    } else if (key_ == "speed") {
      spec_.gbps = speed();
    } else if (key_ == "pci") {
      spec_.pci = pci_address();
    } else if (key_ == "numa") {
      constexpr unsigned kMostNumaNodes = 1024;
      spec_.numa_node =
          static_cast<std::int16_t>(value_ == "-1" ? -1 : static_cast<int>(number_below(kMostNumaNodes)));
    } else {
      option_.complain(
          fmt::format("has the unknown key '{}': use name, ip, gid-index, node, speed, pci or numa", key_));
    }
  }

  const std::string& name() const {
    if (const std::string_view fault = abi::fault_in_name(value_); !fault.empty()) refuse(fault);
    return value_;
  }

  unsigned number_below(unsigned limit) const {
    const unsigned number = parse_unsigned<unsigned>(value_).value_or(limit);
    if (number >= limit) refuse(fmt::format("is not a number from 0 to {}", limit - 1));
    return number;
  }

  wire::IpPrefix address() const {
    std::optional<wire::IpPrefix> prefix = wire::IpPrefix::parse(value_);
    if (const std::optional<wire::IpAddress> bare = wire::IpAddress::parse(value_))
      prefix = {*bare, usual_prefix_of(*bare)};
    if (!prefix || !is_host_address(prefix->address))
      refuse("is not a host's address, such as 192.0.2.1 or 192.0.2.1/24");
    if (prefix->length == 0) refuse("has a prefix that leaves no subnet");
    // One slot is kept for a default address of the other IP version.
    if (spec_.addresses.size() + 1 == daemon::kMostAddresses) refuse("does not fit into the GID table");
    return *prefix;
  }

  std::uint16_t speed() const {
    constexpr double kGiga = 1e9;
    std::vector<std::uint32_t> choices;
    for (const abi::LinkSpeed& speed : abi::kLinkSpeeds) {
      const std::string plain = std::to_string(speed.gbps);
      if (value_ == plain || value_ == plain + 'G' || fabric::parse_rate(value_) == speed.gbps * kGiga)
        return static_cast<std::uint16_t>(speed.gbps);
      choices.push_back(speed.gbps);
    }
    refuse(fmt::format("is none of {} Gb/s", fmt::join(choices, ", ")));
  }

  abi::PciAddress pci_address() const {
    std::vector<std::string_view> parts = split(value_, ':');
    if (parts.size() == 2) parts.insert(parts.begin(), "0");
    const std::vector<std::string_view> slot = split(parts.back(), '.');
    const auto field = [&](std::string_view digits, unsigned most) {
      const unsigned number = parse_unsigned<unsigned>(fmt::format("0x{}", digits)).value_or(most + 1);
      if (parts.size() != 3 || slot.size() != 2 || number > most)
        refuse("is not a PCI address, such as 0000:3b:00.0");
      return number;
    };
    // The first call checks the sizes, so it must come before any other element is read.
    const unsigned domain = field(parts.front(), UINT16_MAX);
    return {.domain = static_cast<std::uint16_t>(domain),
            .bus = static_cast<std::uint8_t>(field(parts[1], UINT8_MAX)),
            .slot = static_cast<std::uint8_t>((8 * field(slot[0], 31)) + field(slot[1], 7))};
  }

  const Option& option_;
  std::string key_;
  std::string value_;
  DeviceSpec spec_;
};

unsigned count_from(const Option& option) {
  return option.number(fmt::format("from 1 to {}", abi::kMaxDevices),
                       [](unsigned count) { return count >= 1 && count <= abi::kMaxDevices; });
}

void add_unless_given(DeviceSpec& spec, const wire::IpAddress& address) {
  const auto is_same_version = [&](const wire::IpPrefix& own) {
    return own.address.is_v4() == address.is_v4();
  };
  if (std::ranges::none_of(spec.addresses, is_same_version))
    spec.addresses.push_back({address, usual_prefix_of(address)});
}

void check_fit_for_node(const Option& option, const DeviceSpec& spec) {
  if (spec.name == abi::kHeadNode)
    option.complain(fmt::format("makes a node '{}', so no device can have that name", spec.name));
  for (const wire::IpPrefix& prefix : spec.addresses) {
    if (prefix.address.is_v4() ? prefix.address.bytes().front() == std::byte{127}
                               : prefix.address == wire::IpAddress::from_halves(0, 1))
      option.complain(
          fmt::format("cannot use {}, since no other node reaches a loopback address", prefix.address));
  }
}

/// A device that names no node goes to the first that has none yet.
std::vector<DeviceSpec> place_on_nodes(const Option& option, std::vector<DeviceSpec> specs) {
  std::vector<std::string> nodes(count_from(option));
  for (std::size_t index = 0; index < nodes.size(); ++index) nodes[index] = fmt::format("node{}", index);
  for (const std::string& node : nodes) {
    if (std::ranges::count(specs, node, &DeviceSpec::node) != 0) continue;
    const auto unplaced = std::ranges::find(specs, "", &DeviceSpec::node);
    (unplaced != specs.end() ? *unplaced : specs.emplace_back()).node = node;
  }
  const auto number_of = [&](const DeviceSpec& spec) {
    return static_cast<std::uint64_t>(std::ranges::find(nodes, spec.node) - nodes.begin());
  };
  std::ranges::stable_sort(specs, {}, number_of);
  if (const DeviceSpec& last = specs.back(); number_of(last) == nodes.size()) {
    option.complain(last.node.empty()
                        ? "has no node left for a --device: say where it goes, as in node=node0"
                        : fmt::format("makes no node '{}': the last is {}", last.node, nodes.back()));
  }

  std::map<std::string, std::uint64_t> interfaces;
  for (DeviceSpec& spec : specs) {
    check_fit_for_node(option, spec);
    const std::uint64_t interface = interfaces[spec.node]++;
    const std::uint64_t ending = (interface << 8U) + number_of(spec) + 1;
    spec.interface = fmt::format("eth{}", interface);
    add_unless_given(spec, wire::IpAddress::from_halves(0, 0xFFFF'0A4D'0000 + ending));
    add_unless_given(spec, wire::IpAddress::from_halves(0xFD77ULL << 48U, ending));
  }
  return specs;
}

/// Devices on different nodes may have the same name and PCI address, as on real hosts.
void check_names(const Option& option, const std::vector<DeviceSpec>& specs) {
  for (std::size_t one = 0; one < specs.size(); ++one) {
    const std::string name = name_of(specs[one], one);
    for (std::size_t other = 0; other < specs.size(); ++other) {
      if (name == specs[other].node)
        option.complain(fmt::format("gives the name '{}' to a device and to a node", name));
      const bool is_apart =
          specs[one].node != specs[other].node && !specs[one].node.empty() && !specs[other].node.empty();
      if (other >= one || is_apart) continue;
      if (name == name_of(specs[other], other))
        option.complain(fmt::format("gives the name '{}' to two devices", name));
      if (const abi::PciAddress pci = pci_address_of(specs[one], one);
          pci == pci_address_of(specs[other], other))
        option.complain(fmt::format("gives the PCI address {:04x}:{:02x}:{:02x}.{} to two devices",
                                    pci.domain, pci.bus, pci.slot / 8, pci.slot % 8));
    }
  }
}

void check_addresses(const Option& option, const std::vector<DeviceSpec>& specs,
                     std::set<wire::IpAddress> taken) {
  for (const DeviceSpec& spec : specs) {
    for (const wire::IpPrefix& prefix : spec.addresses) {
      if (!taken.insert(prefix.address).second)
        option.complain(
            fmt::format("uses the address {} twice, counting the default addresses", prefix.address));
    }
  }
}

/// The addresses that belong to second ports, or to the head of a cluster.
std::set<wire::IpAddress> other_addresses(std::size_t devices, unsigned ports_of_each, bool has_cluster) {
  std::set<wire::IpAddress> addresses;
  for (std::size_t device = 0; device < devices && ports_of_each > 1; ++device) {
    for (const wire::IpAddress& address : fabric::SwitchPlan::default_addresses(device, 1).ips)
      addresses.insert(address);
  }
  if (!has_cluster) return addresses;
  for (const wire::IpPrefix& prefix : daemon::ClusterPlan::addresses_of_head())
    addresses.insert(prefix.address);
  return addresses;
}

}  // namespace

bool is_host_address(const wire::IpAddress& address) {
  return !address.is_multicast() && address != wire::IpAddress::parse("255.255.255.255") &&
         std::ranges::any_of(address.bytes(), [](std::byte byte) { return byte != std::byte{}; });
}

std::vector<DeviceSpec> device_specs_from(const Options& given, const dpdk::ProviderSettings& ports) {
  std::vector<DeviceSpec> specs;
  for (const Option& option : given.all("device"))
    specs.push_back(DeviceReader{option, ports.has_wire()}.spec());

  const Option* nodes = given.find("nodes");
  std::size_t count = specs.empty() ? kDefaultDevices : specs.size();
  if (const Option* devices = given.find("devices")) count = count_from(*devices);
  if (ports.has_wire()) count = std::max<std::size_t>(ports.interfaces.size() / ports.ports_per_device, 1);
  if (nodes != nullptr) count = (specs = place_on_nodes(*nodes, std::move(specs))).size();
  const Option* first = given.find("device");
  if (first != nullptr && specs.size() > std::min<std::size_t>(count, abi::kMaxDevices))
    first->complain(fmt::format("makes {} devices, and there is room for {}", specs.size(),
                                std::min<std::size_t>(count, abi::kMaxDevices)));
  specs.resize(count);

  for (std::size_t index = 0; index < count && !ports.has_wire(); ++index) {
    for (const wire::IpAddress& address : fabric::SwitchPlan::default_addresses(index).ips)
      add_unless_given(specs[index], address);
  }
  if (first != nullptr) {
    check_names(*first, specs);
    check_addresses(*first, specs, other_addresses(count, ports.ports_per_device, nodes != nullptr));
  }
  return specs;
}

}  // namespace rocemu::command
