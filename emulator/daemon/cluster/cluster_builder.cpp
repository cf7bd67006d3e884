#include "emulator/daemon/cluster/cluster_builder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>
#include <stdexcept>

#include "emulator/abi/hosts.hpp"
#include "emulator/daemon/netdev/route_socket.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

constexpr const char* kBridge = "switch";
constexpr const char* kBootId = "/proc/sys/kernel/random/boot_id";

std::string contents_of(const char* path) {
  std::ostringstream contents;
  contents << std::ifstream{path}.rdbuf();
  return contents.str();
}

void write_file(const std::string& path, std::string_view text) {
  const os::UniqueFd file{open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0)};
  if (!file || write(file.get(), text.data(), text.size()) < 0) os::throw_errno("cannot write " + path);
}

os::UniqueFd open_own_namespace(const std::string& kind) {
  return os::UniqueFd{
      os::checked(open(("/proc/self/ns/" + kind).c_str(), O_RDONLY | O_CLOEXEC), "cannot open a namespace")};
}

/// A file system that is mounted for a moment, so that parts of it can be mounted in their real places. It
/// lies over /dev, which every system has and which nothing here needs meanwhile.
class ScratchMount {
 public:
  explicit ScratchMount(const char* type) {
    if (mount(type, kPlace, type, MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0)
      os::throw_errno(fmt::format("cannot mount a {}", type));
  }
  ScratchMount(const ScratchMount&) = delete;
  ScratchMount& operator=(const ScratchMount&) = delete;
  ~ScratchMount() { umount2(kPlace, MNT_DETACH); }

  std::string path_of(std::string_view part) const { return place_ + std::string{part}; }
  void show(std::string_view part, const std::string& target) const {
    if (mount(path_of(part).c_str(), target.c_str(), nullptr, MS_BIND, nullptr) != 0)
      os::throw_errno("cannot mount over " + target);
  }

 private:
  static constexpr const char* kPlace = "/dev";
  std::string place_ = kPlace;
};

/// Only this mount namespace sees the new contents.
void replace_file(const std::string& path, std::string_view text) {
  constexpr mode_t kReadable = 0644;
  const ScratchMount scratch{"tmpfs"};
  write_file(scratch.path_of("/file"), text);
  chmod(scratch.path_of("/file").c_str(), kReadable);
  scratch.show("/file", path);
}

// Root needs no user namespace, and without one its programs can still become other users.
void leave_namespaces() try {
  if (unshare(CLONE_NEWNS | CLONE_NEWNET) != 0) {
    const std::string user = fmt::format("{0} {0} 1", geteuid());
    const std::string group = fmt::format("{0} {0} 1", getegid());
    os::checked(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET), "cannot make a user namespace");
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user);
    write_file("/proc/self/gid_map", group);
  }
  // AppArmor lets the namespace be made, and refuses the first use of it.
  os::checked(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "cannot use a user namespace");
} catch (const std::system_error& error) {
  throw std::runtime_error{fmt::format(
      "--nodes needs user namespaces, which this machine forbids ({}). On Ubuntu, run `sudo sysctl "
      "kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, look at user.max_user_namespaces or the "
      "container's seccomp profile. Without them, use plain devices: `rocemu run --devices 4 -- rocemu on "
      "rocemu0 "
      "-- COMMAND`",
      error.what())};
}

// sysfs lists the interfaces of the namespace that has mounted it. The kernel refuses a new one in a
// container that hides parts of its own.
void show_own_interfaces(bool warns) try {
  const ScratchMount sysfs{"sysfs"};
  for (const std::string part : {"/devices/virtual/net", "/class/net"}) sysfs.show(part, "/sys" + part);
} catch (const std::system_error& error) {
  if (warns)
    os::log(os::LogLevel::kWarn,
            fmt::format("/sys/class/net will not show the nodes' interfaces: {}", error.what()));
}

/// A kernel may have IPv6 turned off. The devices have their IPv6 addresses all the same.
template <typename Add>
void add_where_supported(const std::vector<wire::IpPrefix>& prefixes, Add add) {
  for (const wire::IpPrefix& prefix : prefixes) {
    try {
      add(prefix);
    } catch (const std::system_error& error) {
      if (prefix.address.is_v4() || error.code() != std::errc::operation_not_supported) throw;
    }
  }
}

void connect_host(const ClusterPlan& plan, const std::string& host, const netdev::RouteSocket& hub) {
  const netdev::RouteSocket own;
  own.set_up("lo", true);
  for (const ClusterPlan::Interface& interface : plan.interfaces) {
    if (interface.host != host) continue;
    hub.add_cable(kBridge, interface.bridge_port, interface.name);
    add_where_supported(interface.addresses,
                        [&](const wire::IpPrefix& prefix) { own.add_address(interface.name, prefix); });
  }
  // On the switch every address reaches every other, whatever their subnets, and so it is here.
  for (const ClusterPlan::Interface& interface : plan.interfaces) {
    if (interface.host != host)
      add_where_supported(interface.addresses,
                          [&](const wire::IpPrefix& subnet) { own.add_route("eth0", subnet); });
  }
}

}  // namespace

void build_cluster(const ClusterPlan& plan, const std::function<void(const os::UniqueFd&)>& keep) {
  leave_namespaces();
  keep(netdev::RouteSocket::open_here());
  const netdev::RouteSocket hub;
  hub.add_bridge(kBridge);
  replace_file("/etc/hosts", plan.host_table() + contents_of("/etc/hosts"));
  const os::UniqueFd common_mounts = open_own_namespace("mnt");

  for (const std::string& host : plan.hosts) {
    os::checked(setns(common_mounts.get(), CLONE_NEWNS), "cannot enter a mount namespace");
    os::checked(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS), "cannot make a node's namespaces");
    os::checked(sethostname(host.data(), host.size()), "cannot name a node");
    connect_host(plan, host, hub);
    show_own_interfaces(host == plan.hosts.front());
    // UCX and NCCL take processes with the same boot id for neighbours, and would use shared memory.
    replace_file(kBootId, contents_of("/proc/sys/kernel/random/uuid"));
    for (const char* kind : abi::kNodeNamespaces) keep(open_own_namespace(kind));
    keep(os::open_socket(SOCK_NONBLOCK));
  }
}

}  // namespace rocemu::daemon
