// The fast way to a client's memory: process_vm_readv and process_vm_writev, which copy once and scatter.
#pragma once

#include <sys/types.h>

#include <optional>

#include "emulator/memory/address_space.hpp"

namespace rocemu::host {

/// These calls name a process id, and an id can come to mean another program: by exec, or by reuse. Two
/// things make them safe. They are only used for a client that is as privileged as the daemon, and so
/// could reach whatever the daemon can. And every call starts with one byte of the client's canary, a
/// page at a random address: the kernel holds one address space for the whole call and stops at the first
/// fault, so in any other address space nothing is touched.
class DirectAccess {
 public:
  /// Nothing if the client has no canary, differs from the daemon in privilege, or cannot be reached.
  static std::optional<DirectAccess> offer(pid_t client, std::uint64_t canary);

  /// False unless every byte was moved.
  bool read(std::uint64_t address, std::span<const MutableBytes> pieces) const;
  bool write(std::uint64_t address, std::span<const Bytes> pieces) const;

 private:
  DirectAccess(pid_t client, std::uint64_t canary) : client_{client}, canary_{canary} {}

  template <typename Piece, typename Call>
  bool transfer(Call call, std::uint64_t address, std::span<const Piece> pieces) const;

  pid_t client_;
  std::uint64_t canary_;
};

}  // namespace rocemu::host
