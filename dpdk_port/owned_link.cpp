#include "dpdk_port/owned_link.hpp"

#include <fmt/format.h>
#include <rte_ethdev.h>
#include <rte_pci.h>

#include <bit>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "dpdk_port/shared_interface.hpp"
#include "emulator/os/log.hpp"
#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::dpdk {
namespace {

rte_eth_dev_info info_of(std::uint16_t port_id) {
  rte_eth_dev_info info{};
  if (rte_eth_dev_info_get(port_id, &info) != 0) throw_last_error("cannot query the port");
  return info;
}

bool has_driver(const rte_eth_dev_info& info, std::string_view name) { return info.driver_name == name; }

/// These two drivers report an MTU limit of 1500 bytes, and carry more.
bool ignores_mtu(const rte_eth_dev_info& info) {
  return has_driver(info, "net_memif") || has_driver(info, "net_af_packet");
}

std::uint32_t largest_ip_packet(const rte_eth_dev_info& info) {
  if (ignores_mtu(info)) return UINT16_MAX;
  // netvsc reports a far larger MTU than it negotiates with the hypervisor.
  if (has_driver(info, "net_netvsc")) return RTE_ETHER_MTU;
  const bool states_mtu = info.max_mtu != UINT16_MAX;
  return states_mtu ? info.max_mtu : info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;
}

/// A NIC in a cloud may carry less than 1500 bytes, and still has room for an RDMA MTU of 1024.
std::uint32_t link_mtu_for(const rte_eth_dev_info& info, const OwnedLink::Settings& wanted) {
  const std::uint32_t mtu = std::min(wanted.link_mtu(), largest_ip_packet(info));
  if (wire::mtu_within(mtu) >= wanted.mtu) return mtu;
  throw std::runtime_error{fmt::format("{} takes IP packets of at most {} bytes: use --mtu {}",
                                       info.driver_name, mtu, wire::mtu_within(mtu))};
}

EthernetPort::Settings port_settings(std::uint16_t port_id, const OwnedLink::Settings& wanted) {
  const rte_eth_dev_info info = info_of(port_id);
  EthernetPort::Settings settings = EthernetLink::kSettings;
  const std::uint32_t mtu = link_mtu_for(info, wanted);
  // A virtual device may stand for a kernel interface, whose MTU is not ours to lower.
  if (wanted.is_pci || (mtu > RTE_ETHER_MTU && !ignores_mtu(info))) settings.mtu = mtu;
  // virtio filters VLANs even when it is not asked to.
  if ((info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0) settings.vlan_id = wanted.vlan_id;
  settings.has_interrupts = has_driver(info, "net_tap");
  settings.needs_interrupt_lock = has_driver(info, "net_memif");
  return settings;
}

// memif garbles frames that take several of its buffers, once its ring is full.
std::string fit_to_mtu(const std::string& specification, std::uint32_t mtu) {
  if (!specification.starts_with("net_memif")) return specification;
  const std::size_t needed = std::bit_ceil(mtu + wire::kEthernetHeaderSize + wire::kVlanTagSize);
  constexpr std::string_view kKey = ",bsize=";
  const std::size_t given = specification.find(kKey);
  if (given == std::string::npos) return fmt::format("{}{}{}", specification, kKey, needed);
  if (std::strtoul(specification.c_str() + given + kKey.size(), nullptr, 10) >= needed) return specification;
  throw std::runtime_error{fmt::format("at this MTU, memif needs bsize={} or more", needed)};
}

}  // namespace

std::string check_pci_device(const std::string& address) {
  rte_pci_addr parsed{};
  if (rte_pci_addr_parse(address.c_str(), &parsed) != 0)
    throw std::runtime_error{fmt::format("--pci must be an address such as 0000:03:00.0, not '{}'", address)};
  std::string full =
      fmt::format("{:04x}:{:02x}:{:02x}.{:x}", parsed.domain, parsed.bus, parsed.devid, parsed.function);

  const std::filesystem::path device = "/sys/bus/pci/devices/" + full;
  if (!exists(device))
    throw std::runtime_error{fmt::format("there is no PCI device {}: `lspci -D` lists them", full)};
  std::error_code has_none;
  const std::string driver = read_symlink(device / "driver", has_none).filename();
  // Mellanox devices keep their kernel driver under DPDK.
  for (const char* usable : {"vfio-pci", "uio_pci_generic", "igb_uio", "mlx4_core", "mlx5_core"}) {
    if (driver == usable) return full;
  }
  throw std::runtime_error{fmt::format(
      "PCI device {0} is bound to {1}: run `dpdk-devbind.py --bind vfio-pci {0}`{2}", full,
      driver.empty() ? "no driver" : driver, driver.empty() ? "" : ", or share its interface with --iface")};
}

std::uint16_t add_owned_device(const Eal& eal, const std::string& specification, std::uint32_t mtu) {
  if (specification.starts_with("net_af_packet")) return add_packet_device(eal, specification);
  return eal.add_virtual_device(fit_to_mtu(specification, mtu));
}

std::uint32_t OwnedLink::Settings::link_mtu() const {
  return std::max<std::uint32_t>(RTE_ETHER_MTU, mtu + wire::kLongestHeaders);
}

OwnedLink::OwnedLink(std::uint16_t port_id, const Settings& settings)
    : EthernetLink{port_id, port_settings(port_id, settings)},
      mtu_{link_mtu_for(info_of(port_id), settings)} {
  rte_ether_addr mac{};
  if (rte_eth_macaddr_get(port_id, &mac) != 0) throw_last_error("cannot read the port's MAC address");
  mac_ = wire::MacAddress::from_bytes(std::as_bytes(std::span{mac.addr_bytes}));
  // Neighbour discovery and multicast groups need this. A driver that cannot do this has no filter to open.
  const int result = rte_eth_allmulticast_enable(port_id);
  refuses_all_multicast_ = result != 0 && result != -ENOTSUP;
  if (!has_driver(info_of(port_id), "net_tap")) return;

  // The driver gives the kernel's end of the tap the same address, and a bridge would keep our frames for
  // itself.
  mac_.bytes.front() = (mac_.bytes.front() | std::byte{0x02}) ^ std::byte{0x04};
  // The tap driver reads only after a signal has told it to, and that signal may come after the descriptor
  // has woken the engine.
  const int descriptor = rte_eth_dev_rx_intr_ctl_q_get_fd(port_id, 0);
  if (descriptor >= 0)
    rx_notification_ = {.kind = netdev::RxNotification::Kind::kWhileReadable, .descriptor = descriptor};
}

// A VF that is not trusted gets only the groups that it lists, and is not always told so.
void OwnedLink::listen_to(std::span<const wire::MacAddress> groups) {
  if (std::ranges::equal(groups, groups_)) return;
  groups_.assign(groups.begin(), groups.end());
  std::vector<rte_ether_addr> list;
  list.reserve(groups.size());
  for (const wire::MacAddress& group : groups) list.push_back(std::bit_cast<rte_ether_addr>(group.bytes));
  const int result = rte_eth_dev_set_mc_addr_list(port().id(), list.empty() ? nullptr : list.data(),
                                                  static_cast<std::uint32_t>(list.size()));
  if (result == 0 || list.empty() || !refuses_all_multicast_) return;
  os::log(
      os::LogLevel::kWarn,
      fmt::format(
          "the NIC refuses to receive {} multicast addresses, so IPv6 and groups may not work: for a VF, run "
          "`ip link set PF vf N trust on` on its host",
          list.size()));
}

void OwnedLink::set_promiscuous(bool is_on) {
  const int result =
      is_on ? rte_eth_promiscuous_enable(port().id()) : rte_eth_promiscuous_disable(port().id());
  // A driver that does not support this has no filter to open.
  if (is_on && result != 0 && result != -ENOTSUP)
    os::log(os::LogLevel::kWarn,
            "the NIC refuses to be promiscuous, so flow rules see only the frames for its own address");
}

netdev::LinkState OwnedLink::state() {
  rte_eth_link link{};
  const bool is_up = rte_eth_link_get_nowait(port().id(), &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  return {.mac = mac_, .mtu = mtu_, .is_up = is_up};
}

}  // namespace rocemu::dpdk
