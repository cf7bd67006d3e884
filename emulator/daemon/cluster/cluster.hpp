// The namespaces of `--nodes`, which last for as long as the daemon or a process in them.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "emulator/abi/hosts.hpp"
#include "emulator/daemon/cluster/cluster_plan.hpp"
#include "emulator/daemon/dma/direct_access.hpp"
#include "emulator/daemon/netdev/route_socket.hpp"

namespace rocemu::daemon {

/// A bridge joins the hosts for TCP. RDMA frames never enter it, and stay on the built-in switch.
class Cluster {
 public:
  struct Host {
    std::array<os::UniqueFd, abi::kNodeNamespaces.size()> namespaces;
    /// An abstract socket can be reached only from its own network namespace, so the daemon listens on this
    /// one too.
    os::UniqueFd control_socket;
  };
  using Hosts = std::map<std::string, Host, std::less<>>;

  /// With no devices, there is no cluster. Throws with the cause and the remedy.
  explicit Cluster(std::span<const DeviceSpec> devices);

  Hosts& hosts() { return hosts_; }
  const std::shared_ptr<const NamespaceNames>& namespace_names() const { return namespace_names_; }

  /// Pulls or plugs in the cable of a device's interface, if the cluster has that. The call can block, and
  /// any thread may make it.
  void set_link(const DeviceSpec& device, bool is_up);

 private:
  ClusterPlan plan_;
  Hosts hosts_;
  std::shared_ptr<const NamespaceNames> namespace_names_ = std::make_shared<NamespaceNames>();
  std::mutex hub_mutex_;
  std::optional<netdev::RouteSocket> hub_;
};

}  // namespace rocemu::daemon
