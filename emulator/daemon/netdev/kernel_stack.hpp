// The IP layer of an interface that is shared with the kernel: its addresses, its routes and its neighbours.
#pragma once

#include <map>

#include "emulator/daemon/netdev/host_conflicts.hpp"
#include "emulator/daemon/netdev/kernel_interface.hpp"

namespace rocemu::netdev {

/// It changes nothing that outlasts its sockets.
class KernelStack final : public netdev::IpLayer {
 public:
  /// Throws if something else serves RoCE on the interface.
  explicit KernelStack(Interface& interface);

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
  std::optional<std::string> arp_rival() override { return arp_rival_of(interface_.state().interface); }
  void set_membership(const wire::IpAddress& group, bool is_member) override;

 private:
  /// One for each IP version. That of IPv6 is empty where the kernel has none.
  struct Sockets {
    const os::UniqueFd& like(const wire::IpAddress& address) const { return address.is_v4() ? v4 : v6; }
    os::UniqueFd v4;
    os::UniqueFd v6;
  };

  os::UniqueFd open_deaf_socket(int family, int type, int protocol) const;
  os::UniqueFd occupy_roce_port(int family) const;

  Interface& interface_;
  Listener* listener_ = nullptr;
  /// The kernel sees our frames too, and would answer each with "port unreachable".
  Sockets roce_port_;
  Sockets icmp_;
  /// A socket for each, since the kernel lets one join only 20.
  std::map<wire::IpAddress, os::UniqueFd> groups_;
};

}  // namespace rocemu::netdev
