#include "emulator/daemon/dma/direct_access.hpp"

#include <poll.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <string>

#include "emulator/daemon/dma/process.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

/// The kernel makes one copy for each local range, and x86 keeps those in order without a barrier. Elsewhere
/// an ordered write starts a new remote range. Before that, the kernel lets go of the last range's pages with
/// an atomic operation that is a full barrier.
#ifdef __x86_64__
constexpr bool kCopiesLandInOrder = true;
#else
constexpr bool kCopiesLandInOrder = false;
#endif

/// Everything that the kernel shows of what a process may do.
struct Privileges {
  /// Empty if the process cannot be read.
  std::string credentials;
  std::string capabilities;
  std::string user_namespace;
  std::string mount_namespace;
};

Privileges privileges_of(const std::filesystem::path& process) try {
  Privileges found{.credentials = std::filesystem::read_symlink(process / "ns/pid"),
                   .user_namespace = std::filesystem::read_symlink(process / "ns/user"),
                   .mount_namespace = std::filesystem::read_symlink(process / "ns/mnt")};
  std::ifstream status{process / "status"};
  for (std::string line; std::getline(status, line);) {
    for (const char* field : {"Uid:", "Gid:", "Groups:", "NoNewPrivs:", "Seccomp"}) {
      if (line.starts_with(field)) found.credentials += line;
    }
    if (line.starts_with("CapPrm:") || line.starts_with("CapEff:")) found.capabilities += line;
  }
  std::string security_label;
  std::getline(std::ifstream{process / "attr/current"}, security_label);
  found.credentials += security_label;
  return found;
} catch (const std::filesystem::filesystem_error&) {
  return {};
}

/// A file under /proc keeps its inode while it is open, and a later process with that id gets another.
bool was_opened_on(pid_t process, const os::UniqueFd& memory) {
  std::error_code error;
  const std::string path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(memory.get()), error);
  struct stat named{};
  struct stat opened{};
  return path.starts_with("/proc/" + std::to_string(process) + '/') && stat(path.c_str(), &named) == 0 &&
         fstat(memory.get(), &opened) == 0 && named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

iovec remote_range(std::uint64_t address, std::size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is in another process.
  return {.iov_base = reinterpret_cast<void*>(address), .iov_len = size};
}

}  // namespace

// The pidfd is opened first and checked last. So everything that is learnt through the process id in between
// is about the pidfd's process.
std::shared_ptr<const DirectAccess> DirectAccess::offer(const os::UniqueFd& socket,
                                                        const os::UniqueFd& memory,
                                                        std::uint64_t identity_page,
                                                        std::shared_ptr<const NamespaceNames> of_nodes) {
  const ucred peer = os::peer_credentials(socket);
  if (identity_page == 0 || peer.uid != geteuid() || peer.gid != getegid()) return nullptr;
  DirectAccess access{peer.pid, open_peer_process(socket), identity_page, std::move(of_nodes)};
  const bool is_proved = access.pidfd_ && was_opened_on(peer.pid, memory) && access.is_as_privileged() &&
                         access.has_address_space_of(memory);
  return is_proved ? std::make_shared<DirectAccess>(std::move(access)) : nullptr;
}

bool DirectAccess::is_as_privileged() const {
  static const Privileges own = privileges_of("/proc/self");
  const Privileges its = privileges_of("/proc/" + std::to_string(client_));
  // Capabilities in the nodes' user namespace mean nothing outside it.
  const bool has_same_rights =
      of_nodes_->contains(its.user_namespace) ||
      (its.user_namespace == own.user_namespace && its.capabilities == own.capabilities);
  const bool has_same_files =
      its.mount_namespace == own.mount_namespace || of_nodes_->contains(its.mount_namespace);
  return !own.credentials.empty() && its.credentials == own.credentials && has_same_rights &&
         has_same_files && is_running();
}

bool DirectAccess::is_running() const {
  pollfd ended{.fd = pidfd_.get(), .events = POLLIN};
  return poll(&ended, 1, 0) == 0;
}

// Writes a secret through the descriptor, and reads it back through the process id. The descriptor keeps the
// address space that it was opened on, even after an exec. The check also fails where Yama, or a container's
// seccomp filter, forbids the calls.
bool DirectAccess::has_address_space_of(const os::UniqueFd& memory) const {
  std::uint64_t secret = 0;
  std::uint64_t found = 0;
  const memory::DmaRead look{.address = identity_page_,
                             .bytes = std::as_writable_bytes(std::span{&found, 1})};
  return getrandom(&secret, sizeof secret, 0) == sizeof secret &&
         pwrite(memory.get(), &secret, sizeof secret, static_cast<off_t>(identity_page_)) == sizeof secret &&
         run({&look, 1}).value_or(Copied{}).is_whole && found == secret;
}

template <typename Piece, typename Call>
std::optional<DirectAccess::Copied> DirectAccess::transfer(Call call,
                                                           std::span<const memory::DmaOp<Piece>> ops) const {
  std::byte identity_byte{};
  std::array<iovec, kMaxOps + 1> local;
  std::array<iovec, kMaxOps + 1> remote;
  local[0] = {.iov_base = &identity_byte, .iov_len = 1};
  remote[0] = remote_range(identity_page_, 1);
  std::size_t locals = 1;
  std::size_t remotes = 1;
  std::size_t wanted = 0;
  for (auto op = ops.begin(); op != ops.end();) {
    // Each remote range costs a walk of the page tables, and a local one much less.
    const std::uint64_t start = op->address;
    std::uint64_t end = start;
    do {
      local[locals++] = {.iov_base = const_cast<std::byte*>(op->bytes.data()), .iov_len = op->bytes.size()};
      end += op->bytes.size();
      ++op;
    } while (op != ops.end() && op->address == end && (kCopiesLandInOrder || !op->is_ordered));
    remote[remotes++] = remote_range(start, end - start);
    wanted += end - start;
  }
  if (!is_running()) return std::nullopt;
  const ssize_t copied = call(client_, local.data(), locals, remote.data(), remotes, 0);
  if (copied <= 0) return std::nullopt;
  const auto bytes = static_cast<std::size_t>(copied - 1);
  return Copied{.bytes = bytes, .is_whole = bytes == wanted};
}

std::optional<DirectAccess::Copied> DirectAccess::run(std::span<const memory::DmaRead> ops) const {
  return transfer(process_vm_readv, ops);
}

std::optional<DirectAccess::Copied> DirectAccess::run(std::span<const memory::DmaWrite> ops) const {
  std::atomic_thread_fence(std::memory_order_release);  // For earlier writes through a mapping.
  return transfer(process_vm_writev, ops);
}

}  // namespace rocemu::daemon
