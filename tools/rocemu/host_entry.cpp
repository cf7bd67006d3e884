#include "tools/rocemu/host_entry.hpp"

#include <fmt/format.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>

#include "emulator/daemon/netdev/route_socket.hpp"
#include "emulator/os/placement.hpp"
#include "tools/rocemu/installation.hpp"
#include "tools/rocemu/processes.hpp"
#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {
namespace {

namespace fs = std::filesystem;

// Entering a user namespace gives every capability in it, and exec() would take them all away again. With the
// first two a process can go on to another node, and with the others `ip`, `tc` and `ping` work.
void keep_capabilities() {
  constexpr std::array kKept{CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_NET_ADMIN, CAP_NET_RAW, CAP_NET_BIND_SERVICE};
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  os::checked(syscall(SYS_capget, &header, sets.data()), "cannot read the capabilities");
  for (const int capability : kKept) sets.front().inheritable |= 1U << static_cast<unsigned>(capability);
  os::checked(syscall(SYS_capset, &header, sets.data()), "cannot keep the capabilities");
  for (const int capability : kKept)
    os::checked(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0),
                "cannot keep the capabilities");
}

// If the library's path has a space in it, `run` preloads it through one of its own descriptors. Those cannot
// be opened from another user namespace.
void preload_by_name_if_needed() {
  const fs::path library = verbs_library();
  if (library.string().find(' ') == std::string::npos) return;
  const char* preloaded = std::getenv("LD_PRELOAD");
  std::vector<std::string_view> others = split(preloaded != nullptr ? preloaded : "", ':');
  std::erase_if(others, [](std::string_view each) { return each.starts_with("/proc/"); });
  setenv("LD_PRELOAD", fmt::format("{}", fmt::join(others, ":")).c_str(), 1);
  add_to_list("LD_PRELOAD", library.filename(), /*at_front=*/false);
  add_to_list("LD_LIBRARY_PATH", library.parent_path(), /*at_front=*/false);
}

void enter_namespaces(os::ControlClient& daemon, const abi::Name& node) {
  std::array<os::UniqueFd, abi::kNodeNamespaces.size()> namespaces;
  daemon.call(abi::OpenNode{node}, {}, namespaces);
  std::error_code has_none;
  const fs::path working_directory = fs::current_path(has_none);
  const std::string failure = fmt::format("cannot enter {}", abi::text_in(node));

  const os::UniqueFd& users = namespaces.front();
  if (fs::read_symlink(fmt::format("/proc/self/fd/{}", users.get())) !=
      fs::read_symlink("/proc/self/ns/user")) {
    preload_by_name_if_needed();
    os::checked(setns(users.get(), CLONE_NEWUSER), failure.c_str());
    keep_capabilities();
  }
  for (const os::UniqueFd& each : std::span{namespaces}.subspan(1))
    os::checked(setns(each.get(), 0), failure.c_str());
  // Entering a mount namespace has moved the process to its root.
  if (!has_none && chdir(working_directory.c_str()) != 0)
    os::throw_errno(fmt::format("{} in {}", failure, working_directory.string()));
  if (std::getenv("HOSTNAME") != nullptr) setenv("HOSTNAME", node.data(), 1);
  note_network_namespace();
}

}  // namespace

void enter_host(const std::string& name) {
  const std::string socket = os::socket_path_from_environment();
  os::ControlClient daemon{socket};
  const abi::FindDevices::Reply host = find_devices(daemon, socket, name);
  const os::UniqueFd sysfs_server = connect_to_sysfs_server();
  if (host.has_namespaces != 0) enter_namespaces(daemon, host.node);

  const os::UniqueFd listener = os::open_socket(SOCK_NONBLOCK);
  const os::UniqueFd interfaces = netdev::RouteSocket::open_here();
  const std::string served_at =
      ask(sysfs_server, {.kind = abi::SysfsRequest::Kind::kOpenView, .node = host.node, .view = host.view},
          std::array{listener.get(), interfaces.get()});
  setenv(abi::kTreeSocketVariable, served_at.c_str(), 1);
  setenv(abi::kViewVariable, host.view.data(), 1);
}

os::UniqueFd connect_to_sysfs_server() {
  const char* name = std::getenv(abi::kTreeSocketVariable);
  if (name == nullptr) throw UsageError{"this works only inside `rocemu run`"};
  const os::UnixAddress address{name};
  os::UniqueFd server = os::open_socket();
  if (connect(server.get(), address.get(), address.size()) == 0) return server;
  const char* cause = os::explain_other_namespace();
  throw UsageError{cause != nullptr ? cause : "the surrounding `rocemu run` has ended"};
}

std::string ask(const os::UniqueFd& sysfs_server, abi::SysfsRequest request,
                std::span<const int> descriptors) {
  request.key = os::own_key();
  std::string reply(2 * abi::kMaxTreeLocation, '\0');
  os::send_message(sysfs_server, os::bytes_of(request), {}, descriptors);
  const auto message = os::receive_message(sysfs_server, std::as_writable_bytes(std::span{reply}));
  if (!message || message->bytes.empty())
    throw std::runtime_error{
        "the surrounding `rocemu run` has refused this process, which needs to be of the same user"};
  reply.resize(message->bytes.size());
  return reply;
}

void note_network_namespace() { setenv(abi::kNamespaceVariable, os::network_namespace().data(), 1); }

}  // namespace rocemu::command
