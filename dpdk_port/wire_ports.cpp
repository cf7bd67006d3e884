// Ports on a real link: kernel interfaces that the daemon shares, or a DPDK device that it owns.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <list>
#include <stdexcept>
#include <utility>

#include "dpdk_port/owned_link.hpp"
#include "dpdk_port/packet_socket_link.hpp"
#include "dpdk_port/ports.hpp"
#include "dpdk_port/xdp_link.hpp"
#include "emulator/daemon/engine/wire_adapter.hpp"
#include "emulator/daemon/netdev/host_conflicts.hpp"
#include "emulator/daemon/netdev/kernel_interface.hpp"
#include "emulator/daemon/netdev/kernel_stack.hpp"
#include "emulator/daemon/netdev/own_stack.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::dpdk {
namespace {

constexpr std::uint32_t kEthernetMtu = 1500;

void warn_if_forwarding(const std::string& interface) {
  int forwards = 0;
  std::ifstream{"/proc/sys/net/ipv4/conf/" + interface + "/forwarding"} >> forwards;
  if (forwards == 0) return;
  os::log(os::LogLevel::kWarn,
          fmt::format("the kernel forwards on {0}, and so will also route what is meant for --ip: "
                      "set net.ipv4.conf.{0}.forwarding to 0, or use a macvlan that has it off",
                      interface));
}

void warn_of_arp_flux(const std::string& interface, netdev::IpLayer& layer) {
  const std::optional<std::string> other = layer.competing_arp_interface();
  if (!other) return;
  os::log(
      os::LogLevel::kWarn,
      fmt::format("{} shares a subnet with {} and answers ARP for it, so peers may send to the wrong one: "
                  "run `sysctl net.ipv4.conf.all.arp_ignore=1`",
                  *other, interface));
}

void warn_of_roce_nic(const std::string& pci_address) {
  os::log(os::LogLevel::kWarn,
          fmt::format(
              "the NIC {0} does RoCE itself, and may keep all frames for UDP port 4791: turn that off with "
              "`devlink dev param set pci/{0} name enable_roce value false cmode driverinit` and "
              "`devlink dev reload pci/{0}`",
              pci_address));
}

/// Throws unless DPDK may take the NIC. Returns its full PCI address.
std::string check_nic(const std::string& given) {
  std::string address = check_pci_device(given);
  // Only a Mellanox NIC still has interfaces here. DPDK would take all their frames, and reset their MTU.
  if (const std::optional<std::string> interface = netdev::interface_in_use_on(address)) {
    throw std::runtime_error{
        fmt::format("--pci {0} would take all frames away from {1}, which the kernel is using: share it with "
                    "--iface {1}, "
                    "or remove its addresses and the interfaces on top of it",
                    address, *interface)};
  }
  if (netdev::does_roce_itself(address)) warn_of_roce_nic(address);
  return address;
}

class WirePorts final : public daemon::PortProvider {
 public:
  explicit WirePorts(ProviderSettings settings) : settings_{std::move(settings)} {}

  bool is_wire() const override { return true; }

  void open(const AttachPort& attach, daemon::Poller& poller, const daemon::LiveCapture& capture) override {
    const std::uint32_t mtu = settings_.interfaces.empty() ? open_owned_device() : open_interfaces(poller);
    for (std::size_t index = 0; index < links_.size(); ++index) {
      adapters_.emplace_back(attach, device::PortConfig{{.vlan = settings_.vlan, .mtu = mtu}}, *links_[index],
                             *layers_[index], capture);
    }
  }

 private:
  bool is_own_host() const { return !settings_.addresses.empty(); }

  std::unique_ptr<netdev::IpLayer> make_own_stack() const {
    return std::make_unique<netdev::OwnStack>(netdev::OwnStack::Settings{
        .addresses = settings_.addresses, .gateways = settings_.gateways, .vlan = settings_.vlan});
  }

  void add_interface(const std::string& name, daemon::Poller& poller) {
    netdev::KernelInterface& interface = interfaces_.emplace_back(name);
    interface_watches_.emplace_back(poller, interface.change_descriptor(), EPOLLIN,
                                    [&interface] { interface.read_changes(); });
    if (is_own_host()) warn_if_forwarding(name);
    layers_.push_back(is_own_host() ? make_own_stack() : std::make_unique<netdev::KernelStack>(interface));
    warn_of_arp_flux(name, *layers_.back());
    if (const std::optional<std::string> nic = netdev::roce_nic_below(name)) warn_of_roce_nic(*nic);
  }

  /// Returns the largest RDMA MTU that the ports may use.
  std::uint32_t open_interfaces(daemon::Poller& poller) {
    // A mistake in any interface is reported before DPDK starts.
    for (const std::string& name : settings_.interfaces) add_interface(name, poller);
    const std::size_t memory_of_port =
        EthernetPort::memory_needed(settings_.uses_xdp ? XdpLink::kXdpSettings : EthernetLink::kSettings);
    const Eal& eal = eal_.emplace(Eal::Settings{.memory_bytes = interfaces_.size() * memory_of_port,
                                                .more_arguments = settings_.eal_arguments});
    for (const netdev::KernelInterface& interface : interfaces_) {
      if (settings_.uses_xdp) {
        links_.push_back(open_xdp_link(eal, interface.state()));
      } else {
        links_.push_back(PacketSocketLink::open(
            eal, interface.state(), {.is_own_host = is_own_host(), .is_tagged = settings_.vlan.has_value()}));
      }
    }
    const std::uint32_t mtu = settings_.mtu.value_or(wire::kMaxMtu);
    return settings_.uses_xdp ? std::min(mtu, XdpLink::kLargestMtu) : mtu;
  }

  /// Returns the port's RDMA MTU.
  std::uint32_t open_owned_device() {
    const Eal& eal = eal_.emplace(
        Eal::Settings{.memory_bytes = EthernetPort::memory_needed(EthernetLink::kSettings),
                      .wants_hugepages = true,
                      .pci_device = settings_.pci ? std::optional{check_nic(*settings_.pci)} : std::nullopt,
                      .more_arguments = settings_.eal_arguments});
    const OwnedLink::Settings link{.mtu = settings_.mtu.value_or(wire::mtu_within(kEthernetMtu)),
                                   .vlan_id = vlan_id(settings_.vlan),
                                   .is_pci = settings_.pci.has_value()};
    const std::uint16_t port =
        settings_.vdev ? add_owned_device(eal, *settings_.vdev, link.link_mtu()) : eal.pci_port();
    links_.push_back(std::make_unique<OwnedLink>(port, link));
    layers_.push_back(make_own_stack());
    return link.mtu;
  }

  ProviderSettings settings_;
  std::list<netdev::KernelInterface> interfaces_;
  std::list<daemon::Poller::Watch> interface_watches_;
  std::optional<Eal> eal_;
  // These three have one element for each port.
  std::vector<std::unique_ptr<netdev::Link>> links_;
  std::vector<std::unique_ptr<netdev::IpLayer>> layers_;
  std::list<daemon::WireAdapter> adapters_;
};

}  // namespace

std::unique_ptr<daemon::PortProvider> make_wire_ports(const ProviderSettings& settings) {
  return std::make_unique<WirePorts>(settings);
}

}  // namespace rocemu::dpdk
