// What else on this host takes the frames that are meant for a daemon, or would lose its own to it.
#pragma once

#include <optional>
#include <string>

namespace rocemu::netdev {

/// A NIC that does RoCE itself keeps UDP port 4791, and passes no such frame to the host. This gives the bus
/// address of the NIC behind an interface, or below it as for a VLAN or a bond, if it is such a one.
std::optional<std::string> roce_nic_below(const std::string& interface);
bool does_roce_itself(const std::string& pci_address);

/// An interface of this PCI device that the kernel uses: it has an address beyond the link-local one, or a
/// VLAN, bond or bridge on top.
std::optional<std::string> interface_in_use_on(const std::string& pci_address);

/// By default Linux answers ARP for any of its addresses on any interface. This gives another interface that
/// does so in a subnet of this one.
std::optional<std::string> arp_rival_of(const std::string& interface);

}  // namespace rocemu::netdev
