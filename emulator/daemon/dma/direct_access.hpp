// DMA through process_vm_readv and process_vm_writev, which copy once and take a whole scatter list.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "emulator/core/memory/address_space.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// The namespaces that the daemon has made for its nodes, as the links in /proc/PID/ns name them.
using NamespaceNames = std::set<std::string>;

/// These calls name a process id, and an id can come to mean another program, through exec or through reuse.
/// So they are used only where all of this holds:
///
/// - The client had the daemon's user and group when it connected, and still has exactly the daemon's
///   privileges. So it could reach by itself whatever the daemon can. The namespaces of a node count as the
///   daemon's, since only the daemon's own user can enter them.
/// - The id names the process and the address space whose /proc/self/mem the client has handed over.
/// - Just before each call, that process has not ended, so that its id is still its own.
/// - Each call starts with one byte of the client's identity page, which lies at a random address. The kernel
///   holds one address space for the whole call and stops at the first fault, so after an exec nothing is
///   touched.
class DirectAccess {
 public:
  /// Returns access to the process that connected `socket`, or null if any of those conditions cannot be
  /// proved. The call can block.
  static std::shared_ptr<const DirectAccess> offer(const os::UniqueFd& socket, const os::UniqueFd& memory,
                                                   std::uint64_t identity_page,
                                                   std::shared_ptr<const NamespaceNames> of_nodes);
  /// Whether the client still has the daemon's privileges. It can block.
  bool is_as_privileged() const;

  static constexpr std::size_t kMaxOps = 256;

  struct Copied {
    std::size_t bytes = 0;
    bool is_whole = false;
  };

  /// Runs up to `kMaxOps` DMA operations in one system call. Returns how many bytes it has copied, or nothing
  /// if the client's address space cannot be reached in this way.
  std::optional<Copied> run(std::span<const memory::DmaRead> ops) const;
  std::optional<Copied> run(std::span<const memory::DmaWrite> ops) const;

 private:
  DirectAccess(pid_t client, os::UniqueFd pidfd, std::uint64_t identity_page,
               std::shared_ptr<const NamespaceNames> of_nodes)
      : client_{client},
        pidfd_{std::move(pidfd)},
        identity_page_{identity_page},
        of_nodes_{std::move(of_nodes)} {}

  bool is_running() const;
  bool has_address_space_of(const os::UniqueFd& memory) const;
  template <typename Piece, typename Call>
  std::optional<Copied> transfer(Call call, std::span<const memory::DmaOp<Piece>> ops) const;

  pid_t client_;
  os::UniqueFd pidfd_;
  std::uint64_t identity_page_;
  std::shared_ptr<const NamespaceNames> of_nodes_;
};

}  // namespace rocemu::daemon
