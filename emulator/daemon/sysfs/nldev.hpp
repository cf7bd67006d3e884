// Answers RDMA netlink as the kernel's nldev module does, for the `rdma` tool and for middleware.
#pragma once

#include <sys/socket.h>

#include <deque>
#include <span>

#include "emulator/daemon/netdev/route_socket.hpp"
#include "emulator/daemon/sysfs/daemon_reader.hpp"
#include "emulator/daemon/sysfs/netlink_message.hpp"

namespace rocemu::sysfs {

struct NldevContext {
  DaemonReader& daemon;
  /// In the network namespace of the asking process.
  const netdev::RouteSocket& interfaces;
  ucred asker;
};

/// Answers every request in a datagram, which may hold anything. A refusal is a reply like any other.
std::deque<Datagram> answer_netlink(Datagram requests, const NldevContext& context);

}  // namespace rocemu::sysfs
