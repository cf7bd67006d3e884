// Makes the namespaces of a cluster. This changes the calling process for good, so it runs in a child.
#pragma once

#include <functional>

#include "emulator/daemon/cluster/cluster_plan.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// Calls `keep` with a route socket in the bridge's namespace. Then, for each host in turn, it calls `keep`
/// with each of `abi::kNodeNamespaces`, and with an unbound control socket in that host's namespace.
///
/// Nothing else holds the namespaces, so they end with those descriptors. Throws with the cause and the
/// remedy.
void build_cluster(const ClusterPlan& plan, const std::function<void(const os::UniqueFd&)>& keep);

}  // namespace rocemu::daemon
