// A DPDK device that the daemon has to itself: a NIC, a tap, a memif or a vhost port.
#pragma once

#include "dpdk_port/eal.hpp"
#include "dpdk_port/ethernet_link.hpp"

namespace rocemu::dpdk {

/// Throws with the cause and the remedy unless DPDK could drive the device. Returns its full address.
std::string check_pci_device(const std::string& address);

/// Makes a virtual device, with what it needs for IP packets of this size, and returns its port. Throws if
/// the device cannot be made so.
std::uint16_t add_owned_device(const Eal& eal, const std::string& specification, std::uint32_t mtu);

class OwnedLink final : public EthernetLink {
 public:
  struct Settings {
    /// The RDMA MTU.
    std::uint32_t mtu = 0;
    /// Zero means no VLAN.
    std::uint16_t vlan_id = 0;
    bool is_pci = false;

    /// The largest IP packet that the link should carry. It is never under 1500 bytes, so that pings work.
    std::uint32_t link_mtu() const;
  };

  /// Throws if the device cannot carry the MTU.
  OwnedLink(std::uint16_t port_id, const Settings& settings);

  netdev::LinkState state() override;
  netdev::RxNotification rx_notification() const override { return rx_notification_; }
  void listen_to(std::span<const wire::MacAddress> groups) override;
  void set_promiscuous(bool is_on) override;

 private:
  std::uint32_t mtu_;
  wire::MacAddress mac_;
  bool refuses_all_multicast_ = false;
  std::vector<wire::MacAddress> groups_;
  netdev::RxNotification rx_notification_{.kind = netdev::RxNotification::Kind::kPolled};
};

}  // namespace rocemu::dpdk
