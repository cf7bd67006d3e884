#include "emulator/daemon/cluster/cluster.hpp"

#include <sys/wait.h>

#include <filesystem>
#include <stdexcept>

#include "emulator/daemon/cluster/cluster_builder.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

/// A child process that runs `build_cluster`. Each of its messages is a descriptor, or the text of an error.
class BuilderProcess {
 public:
  explicit BuilderProcess(const ClusterPlan& plan) {
    std::pair<os::UniqueFd, os::UniqueFd> ends = os::open_socket_pair();
    socket_ = std::move(ends.first);
    pid_ = os::checked(fork(), "cannot start a process");
    if (pid_ != 0) return;
    socket_.reset();
    try {
      build_cluster(plan, [&](const os::UniqueFd& descriptor) {
        if (!os::send_message(ends.second, os::bytes_of('+'), {}, std::array{descriptor.get()})) _exit(1);
      });
    } catch (const std::exception& error) {
      os::send_message(ends.second, std::as_bytes(std::span{std::string_view{error.what()}}));
    }
    _exit(0);
  }
  BuilderProcess(const BuilderProcess&) = delete;
  BuilderProcess& operator=(const BuilderProcess&) = delete;
  ~BuilderProcess() {
    socket_.reset();
    waitpid(pid_, nullptr, 0);
  }

  os::UniqueFd next() const {
    std::array<char, 1024> text{};
    std::optional<os::ReceivedMessage> message =
        os::receive_message(socket_, std::as_writable_bytes(std::span{text}));
    if (!message || message->bytes.empty())
      throw std::runtime_error{"the process that makes the nodes has died"};
    if (message->lost_descriptors)
      throw std::system_error{EMFILE, std::generic_category(), "cannot keep the nodes"};
    if (message->descriptors.empty()) throw std::runtime_error{std::string{abi::text_in(text)}};
    return std::move(message->descriptors.front());
  }

 private:
  os::UniqueFd socket_;
  pid_t pid_ = 0;
};

}  // namespace

Cluster::Cluster(std::span<const DeviceSpec> devices) : plan_{devices} {
  if (devices.empty()) return;
  const BuilderProcess builder{plan_};
  hub_.emplace(builder.next());
  NamespaceNames names;
  for (const std::string& name : plan_.hosts) {
    Host& host = hosts_[name];
    for (os::UniqueFd& each : host.namespaces) {
      each = builder.next();
      names.insert(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(each.get())));
    }
    host.control_socket = builder.next();
  }
  names.erase(std::filesystem::read_symlink("/proc/self/ns/user"));
  namespace_names_ = std::make_shared<NamespaceNames>(std::move(names));
}

void Cluster::set_link(const DeviceSpec& device, bool is_up) {
  const std::scoped_lock lock{hub_mutex_};
  for (const ClusterPlan::Interface& interface : plan_.interfaces) {
    if (hub_ && interface.host == device.node && interface.name == device.interface)
      hub_->set_up(interface.bridge_port, is_up);
  }
}

}  // namespace rocemu::daemon
