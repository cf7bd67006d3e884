#include "dpdk_port/owned_link.hpp"

#include <fmt/format.h>
#include <rte_ethdev.h>
#include <rte_pci.h>

#include <bit>
#include <filesystem>

#include "wire/route.hpp"

namespace rocemu::dpdk {
namespace {

rte_eth_dev_info info_of(std::uint16_t port_id) {
  rte_eth_dev_info info{};
  if (rte_eth_dev_info_get(port_id, &info) != 0) throw_last_error("cannot query the port");
  return info;
}

bool has_driver(const rte_eth_dev_info& info, std::string_view name) { return info.driver_name == name; }

EthernetPort::Settings port_settings(std::uint16_t port_id, const OwnedLink::Settings& wanted) {
  const rte_eth_dev_info info = info_of(port_id);
  EthernetPort::Settings settings = EthernetLink::kSettings;
  // These two report Ethernet's usual limit, and carry more.
  if (wanted.mtu > RTE_ETHER_MTU && !has_driver(info, "net_memif") && !has_driver(info, "net_af_packet")) {
    if (info.max_rx_pktlen < wanted.mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN) {
      throw std::runtime_error{fmt::format("{} takes frames of at most {} bytes: use --mtu 1024",
                                           info.driver_name, info.max_rx_pktlen)};
    }
    settings.mtu = wanted.mtu;
  }
  settings.has_interrupts = has_driver(info, "net_tap");
  return settings;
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

OwnedLink::OwnedLink(std::uint16_t port_id, const Settings& settings)
    : EthernetLink{port_id, port_settings(port_id, settings)}, mtu_{settings.mtu} {
  rte_ether_addr mac{};
  if (rte_eth_macaddr_get(port_id, &mac) != 0) throw_last_error("cannot read the port's MAC address");
  mac_ = wire::MacAddress::from_bytes(std::as_bytes(std::span{mac.addr_bytes}));
  // For neighbour discovery and groups. A driver that cannot do this has no filter to open.
  rte_eth_allmulticast_enable(port_id);
  if (!has_driver(info_of(port_id), "net_tap")) return;

  // The driver gives the kernel's end of the tap the same address, and a bridge would keep our frames for
  // itself.
  mac_.bytes.front() = (mac_.bytes.front() | std::byte{0x02}) ^ std::byte{0x04};
  // It reads only once a signal has told it to, and that may come after the descriptor has woken the engine.
  const int descriptor = rte_eth_dev_rx_intr_ctl_q_get_fd(port_id, 0);
  if (descriptor >= 0) wake_up_ = {.kind = net::WakeUp::Kind::kWhileReadable, .descriptor = descriptor};
}

net::LinkState OwnedLink::state() {
  rte_eth_link link{};
  const bool is_up = rte_eth_link_get_nowait(port().id(), &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  return {.mac = mac_, .mtu = mtu_, .is_up = is_up};
}

}  // namespace rocemu::dpdk
