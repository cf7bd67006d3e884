// The IP layer of an interface that is shared with the kernel: its addresses, its routes and its neighbours.
#pragma once

#include <map>

#include "emulator/daemon/netdev/host_conflicts.hpp"
#include "emulator/daemon/netdev/kernel_interface.hpp"

namespace rocemu::netdev {

/// Whatever this class changes in the kernel ends when its sockets close.
class KernelStack final : public netdev::IpLayer {
 public:
  /// Throws if something else serves RoCE on the interface.
  explicit KernelStack(KernelInterface& interface);

  void attach(Listener& listener) override;
  std::vector<wire::IpAddress> addresses() override { return interface_.queries().addresses(); }
  std::optional<wire::IpAddress> next_hop(const wire::IpAddress& destination,
                                          const wire::IpAddress& source) override {
    return interface_.queries().next_hop(destination, source);
  }
  bool is_preferred_for(const wire::IpAddress& destination) override {
    return interface_.queries().has_best_route_to(destination);
  }
  void solicit(const wire::IpAddress& neighbour, const wire::IpAddress& source) override;
  std::optional<std::string> competing_arp_interface() override {
    return competing_arp_interface_of(interface_.state().interface);
  }
  void set_membership(const wire::IpAddress& group, bool is_member) override;

 private:
  /// A socket for each IP version. `v6` is empty if the kernel has no IPv6.
  struct Sockets {
    const os::UniqueFd& like(const wire::IpAddress& address) const { return address.is_v4() ? v4 : v6; }
    os::UniqueFd v4;
    os::UniqueFd v6;
  };

  os::UniqueFd open_discarding_socket(int family, int type, int protocol) const;
  os::UniqueFd occupy_roce_port(int family) const;

  KernelInterface& interface_;
  Listener* listener_ = nullptr;
  /// The kernel sees RoCE frames too. Without these sockets it would answer each with "port unreachable".
  Sockets roce_port_;
  Sockets icmp_;
  /// Each group has its own socket, since the kernel lets one socket join only 20 groups.
  std::map<wire::IpAddress, os::UniqueFd> groups_;
};

}  // namespace rocemu::netdev
