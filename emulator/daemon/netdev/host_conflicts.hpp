// Finds what else on this host would take the daemon's frames, or would lose its own frames to the daemon.
#pragma once

#include <optional>
#include <string>

namespace rocemu::netdev {

/// A NIC that does RoCE itself keeps UDP port 4791, and passes no such frame to the host. This returns the
/// PCI address of such a NIC, if one is behind the interface, or below it as for a VLAN or a bond.
std::optional<std::string> roce_nic_below(const std::string& interface);
bool does_roce_itself(const std::string& pci_address);

/// Names an interface of this PCI device that the kernel uses. Such an interface has an address beyond the
/// link-local one, or a VLAN, bond or bridge on top.
std::optional<std::string> interface_in_use_on(const std::string& pci_address);

/// By default Linux answers ARP for any of its addresses on any interface, which is known as ARP flux. This
/// names another interface that does so in a subnet of this one.
std::optional<std::string> competing_arp_interface_of(const std::string& interface);

}  // namespace rocemu::netdev
