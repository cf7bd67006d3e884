// A client's memory, through the descriptor that it opened on its own /proc/self/mem.
#pragma once

#include "emulator/memory/address_space.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::host {

/// The descriptor works across users and containers and dies with the client's address space, which a
/// process id does not. It ignores page protection, so the client checks that at registration.
class ProcessMemory final : public memory::AddressSpace {
 public:
  /// Throws a refusal for a descriptor of any other kind.
  explicit ProcessMemory(os::UniqueFd descriptor);

  std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) override;
  std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) override;

  /// Every access fails from now on.
  void revoke() { descriptor_.reset(); }

 private:
  os::UniqueFd descriptor_;
};

}  // namespace rocemu::host
