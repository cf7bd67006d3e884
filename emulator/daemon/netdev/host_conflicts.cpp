#include "emulator/daemon/netdev/host_conflicts.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <string_view>
#include <system_error>
#include <vector>

#include "wire/address.hpp"

namespace rocemu::netdev {
namespace {

namespace fs = std::filesystem;

fs::path interface_folder(const std::string& name) { return fs::path{"/sys/class/net"} / name; }
fs::path pci_folder(const std::string& address) { return fs::path{"/sys/bus/pci/devices"} / address; }

/// Returns nothing if there is no such folder.
std::vector<fs::path> entries_of(const fs::path& folder, std::string_view prefix = {}) {
  std::vector<fs::path> entries;
  std::error_code has_none;
  for (const auto& entry : std::filesystem::directory_iterator{folder, has_none}) {
    if (entry.path().filename().string().starts_with(prefix)) entries.push_back(entry.path());
  }
  return entries;
}

/// With RoCE turned off, mlx5 keeps its RDMA device for raw Ethernet, but that has no GID table.
bool has_gid_table(const fs::path& device) {
  return std::ranges::any_of(entries_of(device / "infiniband"),
                             [](const fs::path& rdma) { return !entries_of(rdma / "ports/1/gids").empty(); });
}

struct HostAddress {
  std::string interface;
  wire::IpPrefix prefix;
  bool answers_arp = false;
};

wire::IpAddress ip_of(const sockaddr* address) {
  return wire::IpAddress::from_bytes(
      address->sa_family == AF_INET
          ? std::as_bytes(std::span{&reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 1})
          : std::as_bytes(std::span{&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 1}));
}

std::vector<HostAddress> host_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner{first, freeifaddrs};
  std::vector<HostAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    wire::IpPrefix prefix{.address = ip_of(entry->ifa_addr)};
    const wire::IpAddress mask = ip_of(entry->ifa_netmask);
    for (const std::byte byte : mask.bytes())
      prefix.length += static_cast<unsigned>(std::popcount(std::to_integer<unsigned>(byte)));
    // An IPv4 address may have a label, such as eth0:1.
    const std::string label = entry->ifa_name;
    found.push_back({.interface = label.substr(0, label.find(':')),
                     .prefix = prefix,
                     .answers_arp = family == AF_INET &&
                                    (entry->ifa_flags & (IFF_UP | IFF_NOARP | IFF_LOOPBACK)) == IFF_UP});
  }
  return found;
}

/// The kernel uses the higher of the interface's own value and the value under `all`.
int ipv4_setting(const std::string& interface, const char* name) {
  const auto read = [&](const std::string& scope) {
    int value = 0;
    std::ifstream{fs::path{"/proc/sys/net/ipv4/conf"} / scope / name} >> value;
    return value;
  };
  return std::max(read("all"), read(interface));
}

bool answers_for_other_interfaces(const std::string& interface) {
  constexpr int kIgnoreAll = 8;
  const int ignore = ipv4_setting(interface, "arp_ignore");
  return ignore != 1 && ignore != 2 && ignore != kIgnoreAll && ipv4_setting(interface, "arp_filter") == 0;
}

}  // namespace

std::optional<std::string> roce_nic_below(const std::string& interface) {
  for (std::vector<fs::path> left{interface_folder(interface)}; !left.empty();) {
    const fs::path folder = left.back();
    left.pop_back();
    std::error_code is_no_link;
    if (has_gid_table(folder / "device")) return read_symlink(folder / "device", is_no_link).filename();
    std::ranges::copy(entries_of(folder, "lower_"), std::back_inserter(left));
  }
  return std::nullopt;
}

bool does_roce_itself(const std::string& pci_address) { return has_gid_table(pci_folder(pci_address)); }

std::optional<std::string> interface_in_use_on(const std::string& pci_address) {
  const std::vector<HostAddress> addresses = host_addresses();
  for (const fs::path& folder : entries_of(pci_folder(pci_address) / "net")) {
    std::string name = folder.filename();
    const auto is_configured = [&](const HostAddress& address) {
      return address.interface == name && !address.prefix.address.is_link_local();
    };
    if (std::ranges::any_of(addresses, is_configured) || !entries_of(folder, "upper_").empty()) return name;
  }
  return std::nullopt;
}

std::optional<std::string> competing_arp_interface_of(const std::string& interface) {
  const std::vector<HostAddress> addresses = host_addresses();
  for (const HostAddress& own : addresses) {
    if (own.interface != interface || !own.answers_arp) continue;
    for (const HostAddress& other : addresses) {
      if (other.interface != interface && other.answers_arp && other.prefix.contains(own.prefix.address) &&
          answers_for_other_interfaces(other.interface))
        return other.interface;
    }
  }
  return std::nullopt;
}

}  // namespace rocemu::netdev
