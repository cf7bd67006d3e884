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

  static constexpr std::size_t kMostMoves = 128;

  /// One call, for up to `kMostMoves`. Returns how many bytes it has moved.
  std::size_t move(std::span<const memory::ReadMove> moves) const;
  std::size_t move(std::span<const memory::WriteMove> moves) const;

 private:
  DirectAccess(pid_t client, std::uint64_t canary) : client_{client}, canary_{canary} {}

  template <typename Piece, typename Call>
  std::optional<std::size_t> transfer(Call call, std::span<const memory::Move<Piece>> moves) const;

  pid_t client_;
  std::uint64_t canary_;
};

}  // namespace rocemu::host
