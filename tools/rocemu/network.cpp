#include "tools/rocemu/network.hpp"

#include <fmt/format.h>
#include <sys/random.h>

#include <fstream>

#include "dpdk_port/owned_link.hpp"
#include "dpdk_port/packet_socket_link.hpp"
#include "dpdk_port/xdp_link.hpp"
#include "emulator/core/device/gid_table.hpp"
#include "emulator/daemon/netdev/kernel_stack.hpp"
#include "emulator/daemon/netdev/own_stack.hpp"
#include "emulator/daemon/netdev/rivals.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::command {
namespace {

/// Each device numbers its QPs from its own multiple of this.
constexpr std::uint32_t kQpNumberSpacing = 0x100;
constexpr std::uint32_t kEthernetMtu = 1500;

std::unique_ptr<netdev::IpLayer> own_stack_for(const DeviceOptions& options) {
  return std::make_unique<netdev::OwnStack>(netdev::OwnStack::Settings{
      .addresses = options.addresses, .gateways = options.gateways, .vlan = options.vlan});
}

void warn_if_forwarding(const std::string& interface) {
  int forwards = 0;
  std::ifstream{"/proc/sys/net/ipv4/conf/" + interface + "/forwarding"} >> forwards;
  if (forwards == 0) return;
  os::log(os::LogLevel::kWarn,
          fmt::format("the kernel forwards on {0}, and so will also route what is meant for --ip: "
                      "set net.ipv4.conf.{0}.forwarding to 0, or use a macvlan that has it off",
                      interface));
}

void warn_of_arp_rival(const std::string& interface, netdev::IpLayer& layer) {
  const std::optional<std::string> rival = layer.arp_rival();
  if (!rival) return;
  os::log(
      os::LogLevel::kWarn,
      fmt::format("{} shares a subnet with {} and answers ARP for it, so peers may send to the wrong one: "
                  "run `sysctl net.ipv4.conf.all.arp_ignore=1`",
                  *rival, interface));
}

void warn_of_roce_nic(const std::string& pci_address) {
  os::log(os::LogLevel::kWarn,
          fmt::format(
              "the NIC {0} does RoCE itself, and may keep all frames for UDP port 4791: turn that off with "
              "`devlink dev param set pci/{0} name enable_roce value false cmode driverinit` and "
              "`devlink dev reload pci/{0}`",
              pci_address));
}

/// Returns its full address.
std::string check_nic(const std::string& given) {
  std::string address = dpdk::check_pci_device(given);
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

}  // namespace

std::uint32_t random_word() {
  std::uint32_t word = 0;
  os::checked(getrandom(&word, sizeof word, 0), "cannot get random bytes");
  return word;
}

Network::Network(const DeviceOptions& options, daemon::Poller& poller, const daemon::LiveCapture& capture)
    : options_{options},
      capture_{capture},
      rules_{options.seed.value_or(random_word()),
             [this](const wire::IpAddress& address) { return station_with(adapters_, address); }} {
  if (!options.interfaces.empty()) {
    share_interfaces(poller);
  } else if (options.pci || options.vdev) {
    own_port();
  } else {
    build_switch();
  }
  add_rules(rules_, options.rules, adapters_);
}

daemon::Adapter& Network::install(device::PortConfig config, netdev::Port& link) {
  config.pkeys.insert(config.pkeys.end(), options_.more_pkeys.begin(), options_.more_pkeys.end());
  config.tuning = options_.tuning;
  config.switch_queue = options_.switch_queue;
  if (!adapters_.empty() && adapters_.back().cables.size() < options_.ports) {
    adapters_.back().add_port(std::move(config), link);
    return adapters_.back();
  }
  const auto index = static_cast<std::uint32_t>(adapters_.size());
  // Peers on a wire may still have connections to the QPs of a daemon that was killed, and would take ours
  // for those.
  const std::uint32_t first_qpn = options_.has_wire() ? abi::kFirstQpNumber + (random_word() % abi::kMaxQps)
                                                      : (index + 1) * kQpNumberSpacing;
  return adapters_.emplace_back(device::DeviceConfig{.name = fmt::format("rocemu{}", index),
                                                     .port = std::move(config),
                                                     .random = random_word,
                                                     .first_qpn = first_qpn,
                                                     .limits = options_.limits,
                                                     .rules = &rules_},
                                link);
}

void Network::build_switch() {
  const fabric::SwitchPlan& plan = plan_.emplace(options_.devices, options_.ports);
  const dpdk::Eal& eal = eal_.emplace(dpdk::Eal::Settings{
      .memory_bytes = dpdk::RingSwitch::memory_needed(plan), .more_arguments = options_.eal});
  dpdk::RingSwitch& ring_switch = switch_.emplace(eal, plan);
  for (std::size_t device = 0; device < options_.devices; ++device) {
    for (std::size_t index = device; index < plan.stations().size(); index += options_.devices) {
      const fabric::SwitchPlan::Station& station = plan.stations()[index];
      netdev::Port& link = ring_switch.port(index);
      install({{.mac = station.mac,
                .gids = device::arrange_gids({}, {station.ipv4, station.ipv6}),
                .mtu = options_.mtu.value_or(wire::kMaxMtu),
                .find_neighbour = std::bind_front(&fabric::SwitchPlan::find_neighbour, &plan)}},
              capturing_ports_.emplace_back(link, capture_));
    }
  }
}

void Network::share_interfaces(daemon::Poller& poller) {
  const bool is_own_host = !options_.addresses.empty();
  // All that can be wrong with them is found before DPDK starts.
  std::vector<std::unique_ptr<netdev::IpLayer>> layers;
  for (const std::string& name : options_.interfaces) {
    netdev::Interface& interface = interfaces_.emplace_back(name);
    news_watches_.emplace_back(poller, interface.news_descriptor(), EPOLLIN,
                               [&interface] { interface.read_news(); });
    if (is_own_host) warn_if_forwarding(name);
    layers.push_back(is_own_host ? own_stack_for(options_)
                                 : std::make_unique<netdev::KernelStack>(interface));
    warn_of_arp_rival(name, *layers.back());
    if (const std::optional<std::string> nic = netdev::roce_nic_below(name)) warn_of_roce_nic(*nic);
  }

  const std::size_t memory = interfaces_.size() * dpdk::EthernetPort::memory_needed(
                                                      options_.uses_xdp ? dpdk::XdpLink::kXdpSettings
                                                                        : dpdk::EthernetLink::kSettings);
  const dpdk::Eal& eal =
      eal_.emplace(dpdk::Eal::Settings{.memory_bytes = memory, .more_arguments = options_.eal});
  for (const netdev::Interface& interface : interfaces_) {
    std::unique_ptr<netdev::IpLayer>& layer = layers.at(links_.size());
    const std::uint32_t mtu = options_.mtu.value_or(wire::kMaxMtu);
    if (options_.uses_xdp) {
      plug_in(dpdk::XdpLink::open(eal, interface.state()), std::move(layer),
              std::min(mtu, dpdk::XdpLink::kLargestMtu));
    } else {
      plug_in(
          dpdk::PacketSocketLink::open(eal, interface.state(),
                                       {.is_own_host = is_own_host, .is_tagged = options_.vlan.has_value()}),
          std::move(layer), mtu);
    }
  }
}

void Network::own_port() {
  const dpdk::Eal& eal = eal_.emplace(
      dpdk::Eal::Settings{.memory_bytes = dpdk::EthernetPort::memory_needed(dpdk::EthernetLink::kSettings),
                          .wants_hugepages = true,
                          .pci_device = options_.pci ? std::optional{check_nic(*options_.pci)} : std::nullopt,
                          .more_arguments = options_.eal});
  const std::uint32_t mtu = options_.mtu.value_or(wire::mtu_within(kEthernetMtu));
  const dpdk::OwnedLink::Settings settings{
      .mtu = mtu, .vlan_id = vlan_id(options_.vlan), .is_pci = options_.pci.has_value()};
  const std::uint16_t port =
      options_.vdev ? dpdk::add_owned_device(eal, *options_.vdev, settings.link_mtu()) : eal.pci_port();
  plug_in(std::make_unique<dpdk::OwnedLink>(port, settings), own_stack_for(options_), mtu);
}

void Network::plug_in(std::unique_ptr<netdev::Link> link, std::unique_ptr<netdev::IpLayer> layer,
                      std::uint32_t largest_mtu) {
  wires_.emplace_back(std::bind_front(&Network::install, this),
                      device::PortConfig{{.vlan = options_.vlan, .mtu = largest_mtu}},
                      *links_.emplace_back(std::move(link)), *layers_.emplace_back(std::move(layer)),
                      capture_);
}

}  // namespace rocemu::command
