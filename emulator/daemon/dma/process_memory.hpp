// DMA through the descriptor that a client has opened on its own /proc/self/mem.
#pragma once

#include <memory>
#include <utility>

#include "emulator/daemon/dma/direct_access.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// The descriptor works across users and containers, and it dies with the client's address space, which a
/// process id does not. It ignores page protection, so the client checks that at registration. Larger
/// transfers use `DirectAccess` where that is available, and whatever fails there is tried again through the
/// descriptor.
class ProcessMemory final : public memory::RangeAddressSpace {
 public:
  /// Throws `ErrnoError` unless the descriptor is of a /proc/PID/mem. The call can block.
  static void check(const os::UniqueFd& descriptor);

  /// The descriptor must have passed `check`. `direct` may be null.
  ProcessMemory(os::UniqueFd descriptor, std::shared_ptr<const DirectAccess> direct)
      : descriptor_{std::move(descriptor)}, direct_{std::move(direct)} {}

  std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) override;
  std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) override;

  std::size_t gather(std::span<const memory::DmaRead> ops) override;
  std::size_t scatter(std::span<const memory::DmaWrite> ops) override;

  bool is_gone() const override { return !descriptor_; }
  /// Asks the kernel, whereas `is_gone` knows only what accesses have found.
  bool has_ended() const;

  memory::AddressSpace& on_demand() override;

  void note_write() { has_writes_ = true; }
  /// Whether the memory has been written since the last call, in any way.
  bool take_writes() { return std::exchange(has_writes_, false); }

  /// Every access fails from now on.
  void revoke() {
    descriptor_.reset();
    direct_.reset();
  }

  /// This is null if the client has no direct access.
  const std::shared_ptr<const DirectAccess>& direct_access() const { return direct_; }

 private:
  /// The address space of on-demand MRs. It prefers direct access, where the kernel enforces page protection,
  /// for as long as that reaches the client.
  class ProtectedView final : public memory::AddressSpace {
   public:
    explicit ProtectedView(ProcessMemory& memory) : memory_{memory} {}

    std::size_t gather(std::span<const memory::DmaRead> ops) override;
    std::size_t scatter(std::span<const memory::DmaWrite> ops) override;
    bool is_gone() const override { return memory_.has_ended(); }

   private:
    ProcessMemory& memory_;
  };

  /// Returns nothing if the operations lie too far apart, or if not all could be read.
  std::optional<std::size_t> gather_nearby(std::span<const memory::DmaRead> ops);
  std::size_t bytes_copied(ssize_t result);
  os::UniqueFd descriptor_;
  std::shared_ptr<const DirectAccess> direct_;
  std::unique_ptr<ProtectedView> protected_;
  bool has_writes_ = false;
};

}  // namespace rocemu::daemon
